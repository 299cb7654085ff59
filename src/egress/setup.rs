//! What the daemon writes to the proxy's stdin, a line of JSON each: the [`Setup`], and then new values for secrets.

use super::{
    intercept::Interceptor,
    keyring::Keyring,
    policy::Policy,
    secret::{SecretRule, SecretValue},
    tls::{Tls, TrustedCas},
};
use crate::error::{ErrorKind, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{io, sync::Arc};

/// The proxy prints this once for each new value, when requests have begun to use it.
pub const VALUE_TAKEN: &str = "value taken";

#[derive(Default, Serialize, Deserialize)]
pub struct Setup {
    pub policy: Policy,
    pub secrets: Vec<SecretRule>,
    pub values: Vec<SecretValue>,
    /// It is empty if there are no secrets.
    pub trusted: TrustedCas,
}

/// Reads the set-up. If the run has secrets, it goes on reading their values on a thread of its own.
pub(super) fn read() -> Result<(Policy, Option<Arc<Interceptor>>)> {
    let setup: Setup = read_line().ok_or_else(|| ErrorKind::Failed.error("can't read the policy"))?;
    if setup.secrets.is_empty() {
        return Ok((setup.policy, None));
    }
    let interceptor = Arc::new(Interceptor {
        keyring: Keyring::new(setup.secrets),
        tls: Tls::start(&setup.trusted)?,
    });
    for value in setup.values {
        interceptor.keyring.set(value);
    }
    let updated = interceptor.clone();
    std::thread::spawn(move || {
        while let Some(value) = read_line() {
            updated.keyring.set(value);
            println!("{VALUE_TAKEN}");
        }
    });
    Ok((setup.policy, Some(interceptor)))
}

/// The parser's error is dropped, since it could quote a secret.
fn read_line<T: DeserializeOwned>() -> Option<T> {
    serde_json::from_str(&io::stdin().lines().next()?.ok()?).ok()
}
