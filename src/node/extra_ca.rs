//! The operator's own certificate authority, which tools in containers are made to trust.

use super::{files::write_atomically, root::Root};
use crate::{
    engine::{ContainerSpec, Mount},
    error::{Doing, ErrorKind, Result},
};
use std::{
    fs,
    path::{Path, PathBuf},
};

const BUNDLE_IN_CONTAINER: &str = "/.sandbox/ca.pem";
const EXTRA_IN_CONTAINER: &str = "/.sandbox/extra-ca.pem";
const PUBLIC_BUNDLES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const BUNDLE_VARIABLES: [&str; 5] = [
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "GIT_SSL_CAINFO",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
];

#[derive(Clone)]
pub struct ExtraCa {
    /// Has the public CAs too, because most of the variables replace a tool's own list.
    bundle: PathBuf,
    /// Has the operator's certificates alone, for the browser, which keeps its own list of public CAs.
    extra: PathBuf,
}

impl ExtraCa {
    /// Checks the operator's file, and copies it into the root, from where containers can mount it.
    pub fn install(file: &Path, root: &Root) -> Result<Self> {
        let refuse = |why: &str| ErrorKind::Setup.error(format!("SANDBOX_EXTRA_CA_FILE {}: {why}", file.display()));
        let text = fs::read_to_string(file).map_err(|error| refuse(&error.to_string()))?;
        if !text.contains("BEGIN CERTIFICATE") || text.contains("PRIVATE KEY") {
            return Err(refuse(
                "it must hold certificates in PEM and no key, since sandboxes see it",
            ));
        }
        let certificates = text.trim_start_matches('\u{feff}');
        let public = public_cas();
        let installed = Self {
            bundle: root.state_path("ca.pem"),
            extra: root.state_path("extra-ca.pem"),
        };
        write_atomically(&installed.extra, certificates.as_bytes(), 0o444)?;
        write_atomically(&installed.bundle, format!("{certificates}\n{public}").as_bytes(), 0o444)?;
        Ok(installed)
    }

    pub fn add_to(&self, spec: &mut ContainerSpec) {
        spec.mounts.push(Mount::read_only(&self.bundle, BUNDLE_IN_CONTAINER));
        spec.mounts.push(Mount::read_only(&self.extra, EXTRA_IN_CONTAINER));
        let variables = ca_variables(BUNDLE_IN_CONTAINER, EXTRA_IN_CONTAINER);
        spec.env.extend(variables.map(|(name, file)| format!("{name}={file}")));
    }

    /// The operator's certificates, in PEM.
    pub fn read(&self) -> Result<String> {
        fs::read_to_string(&self.extra).doing("read the extra CA")
    }
}

/// The CAs that this machine trusts, in PEM.
pub fn public_cas() -> String {
    let bundle = PUBLIC_BUNDLES.iter().find_map(|file| fs::read_to_string(file).ok());
    bundle.unwrap_or_default()
}

/// The variables that make tools trust the CAs in `extra`. `bundle` must have the public CAs too.
pub fn ca_variables<'a>(bundle: &'a str, extra: &'a str) -> impl Iterator<Item = (&'static str, &'a str)> {
    let for_bundle = BUNDLE_VARIABLES.into_iter().map(move |name| (name, bundle));
    for_bundle.chain([("SANDBOX_EXTRA_CA_FILE", extra)])
}
