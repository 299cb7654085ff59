//! An S3 bucket, as the `AWS_*` variables describe it.

use crate::error::{ErrorKind, Result};
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig, aws::AmazonS3Builder, prefix::PrefixStore};
use secrecy::{ExposeSecret, SecretString};
use std::{fmt, sync::Arc, time::Duration};

/// The `AWS_*` variables.
#[derive(Clone, Debug)]
pub struct Options(pub Vec<(String, SecretString)>);

impl Options {
    fn get(&self, wanted: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(name, _)| name == wanted)
            .map(|(_, value)| value.expose_secret())
    }
}

/// `time_limit` limits a pause, and not a whole download. Failed saves are retried by their caller.
pub fn open(bucket: &str, prefix: &str, options: &Options, time_limit: Duration) -> Result<Arc<dyn ObjectStore>> {
    crate::task::install_tls();
    // AWS's own tools also prefer a key in the environment, so with one the profile makes no difference.
    if options.get("AWS_PROFILE").is_some() && options.get("AWS_ACCESS_KEY_ID").is_none() {
        let advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or unset it to use the machine's role";
        return Err(ErrorKind::Setup.error(format!("AWS_PROFILE is not supported: {advice}")));
    }
    let is_plain = options
        .0
        .iter()
        .any(|(name, value)| name.contains("ENDPOINT") && value.expose_secret().starts_with("http://"));
    let mut client = ClientOptions::new()
        .with_allow_http(is_plain)
        .with_timeout_disabled()
        .with_read_timeout(time_limit);
    if let Some(file) = options.get("AWS_CA_BUNDLE") {
        client = certificates_in(file)?
            .into_iter()
            .fold(client, ClientOptions::with_root_certificate);
    }
    let retry = RetryConfig {
        max_retries: 3,
        retry_timeout: Duration::from_secs(10),
        ..RetryConfig::default()
    };
    let mut builder = AmazonS3Builder::new().with_client_options(client).with_retry(retry);
    // Objects are deleted one at a time anyway, and some stores lack the request that deletes many.
    builder = builder.with_disable_bulk_delete(true);
    for (name, value) in &options.0 {
        if let Ok(key) = name.to_lowercase().parse() {
            builder = builder.with_config(key, value.expose_secret());
        }
    }
    let unusable = |error| ErrorKind::Setup.error(format!("SANDBOX_STORE can't be used: {error}"));
    Ok(Arc::new(PrefixStore::new(
        builder.with_bucket_name(bucket).build().map_err(unusable)?,
        prefix,
    )))
}

fn certificates_in(file: &str) -> Result<Vec<Certificate>> {
    let refuse = |why: &dyn fmt::Display| ErrorKind::Setup.error(format!("AWS_CA_BUNDLE {file}: {why}"));
    let text = std::fs::read_to_string(file).map_err(|error| refuse(&error))?;
    let certificates = Certificate::from_pem_bundle(text.trim_start_matches('\u{feff}').as_bytes());
    Some(certificates.map_err(|error| refuse(&error))?)
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| refuse(&"it holds no certificate in PEM"))
}
