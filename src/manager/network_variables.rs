//! The variables that tell a run's programs what they can reach.

use crate::{
    egress::{ALL_CAS_NAME, EXTRA_CA_NAME, SecretRule},
    node::ca_variables,
    protocol::{EGRESS_FOLDER, HOST_NAME, PROXY_ADDRESS},
};
use secrecy::SecretString;
use std::collections::BTreeMap;

pub type Variables = BTreeMap<String, SecretString>;

/// Not all programs read a range in `NO_PROXY`, so the addresses that people use are also named one by one.
const OWN_ADDRESSES: &str = "localhost,127.0.0.1,::1,.localhost,0.0.0.0,::,127.0.0.0/8,127.0.1.1,\
    127.0.0.2,127.0.0.3,127.0.0.4,127.0.0.5,127.0.0.6,127.0.0.7,127.0.0.8,127.0.0.9";

/// With no way out, npm would try again for over a minute, and pip for several seconds.
pub fn offline_variables() -> Variables {
    let names = ["npm_config_fetch_retries", "PIP_RETRIES"];
    names.into_iter().map(|name| (name.into(), "0".into())).collect()
}

/// Some tools read these in capitals and others in lower case.
pub fn proxy_variables() -> Variables {
    let proxy = format!("http://{PROXY_ADDRESS}");
    let not_proxied = format!("{OWN_ADDRESSES},{HOST_NAME}");
    let mut variables = Variables::new();
    for (name, value) in [
        ("HTTP_PROXY", &*proxy),
        ("HTTPS_PROXY", &*proxy),
        ("NO_PROXY", &*not_proxied),
    ] {
        variables.insert(name.to_owned(), value.into());
        variables.insert(name.to_lowercase(), value.into());
    }
    variables
}

/// The placeholders, and what makes tools trust the run's CA.
pub fn secret_variables(secrets: &[SecretRule]) -> Variables {
    let bundle = format!("{EGRESS_FOLDER}/{ALL_CAS_NAME}");
    let extra = format!("{EGRESS_FOLDER}/{EXTRA_CA_NAME}");
    let mut variables = Variables::new();
    variables.extend(ca_variables(&bundle, &extra).map(|(name, file)| (name.into(), file.into())));
    for secret in secrets {
        if let Some(placeholder) = &secret.placeholder {
            variables.insert(secret.name.clone(), placeholder.as_str().into());
        }
    }
    variables
}
