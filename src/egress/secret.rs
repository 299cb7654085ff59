//! A secret that a run may use without holding it, as the daemon describes it to the proxy.

use super::{policy::Rule, request_rule::RequestRule};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use url::Url;

/// The name under which a checkout's credential is logged and replaced.
const CHECKOUT_SECRET: &str = "checkout";
const MAX_VALUE_BYTES: usize = 16 << 10;
const GIT_REQUESTS: [(&str, &str); 3] = [
    ("GET", "info/refs"),
    ("POST", "git-upload-pack"),
    ("POST", "git-receive-pack"),
];

/// All of a secret but its value, and so all of it that may be written to disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretRule {
    /// The variable that holds the placeholder.
    pub name: String,
    /// A checkout's credential has none. The proxy adds it to each allowed request that has no login of its own.
    pub placeholder: Option<String>,
    /// Each has a port.
    pub hosts: Vec<Rule>,
    /// With none, every request is allowed.
    pub allow: Option<Vec<RequestRule>>,
}

#[derive(Clone)]
pub struct Secret {
    pub rule: SecretRule,
    pub value: SecretString,
}

/// One of the lines on the proxy's stdin that follow the first.
#[derive(Clone, Serialize, Deserialize)]
pub struct SecretValue {
    pub name: String,
    #[serde(serialize_with = "expose_to_the_proxy")]
    pub value: SecretString,
}

fn expose_to_the_proxy<S: Serializer>(secret: &SecretString, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(secret.expose_secret())
}

impl SecretRule {
    pub fn for_variable(name: String, hosts: Vec<Rule>, allow: Option<Vec<RequestRule>>) -> Self {
        Self {
            name,
            placeholder: Some(format!("sandbox-secret-{}", uuid::Uuid::new_v4().simple())),
            hosts,
            allow,
        }
    }

    /// Allows what git sends to fetch from that repository and to push to it.
    pub fn for_repository(url: &Url) -> Result<Self, String> {
        let host = url.host().filter(|_| url.scheme() == "https");
        let host = host.ok_or("the URL must be https://, since a secret never goes over plain HTTP")?;
        let path = url.path().trim_end_matches('/');
        let allow: Result<Vec<RequestRule>, String> = GIT_REQUESTS
            .iter()
            .map(|(method, rest)| format!("{method} {path}/{rest}").parse())
            .collect();
        let allow = allow
            .ok()
            .filter(|_| !percent_encoding::percent_decode_str(path).any(|byte| byte == b'*'));
        Ok(Self {
            name: CHECKOUT_SECRET.into(),
            placeholder: None,
            hosts: vec![
                format!("{host}:{}", url.port().unwrap_or(443))
                    .parse::<Rule>()?
                    .for_tls()?,
            ],
            allow: Some(allow.ok_or("servers may read the URL's path in different ways")?),
        })
    }

    /// Whether they differ in nothing but their placeholders.
    pub fn is_for_the_same_use(&self, other: &Self) -> bool {
        self.name == other.name && self.hosts == other.hosts && self.allow == other.allow
    }

    /// Checks a value for this secret. A key is often pasted with a line break after it, so it is trimmed.
    pub fn parse_value(&self, text: &SecretString) -> Result<SecretString, &'static str> {
        match text.expose_secret().trim() {
            "" => Err("it is empty"),
            long if long.len() > MAX_VALUE_BYTES => Err("it is over 16 KiB"),
            value if value.contains(char::is_control) => Err("a header can't hold its line break or control character"),
            credential if self.placeholder.is_none() => Ok(git_login(credential)),
            value => Ok(value.into()),
        }
    }
}

/// Returns `user:password`. A credential with no colon is a token.
pub fn git_login(credential: &str) -> SecretString {
    if credential.contains(':') {
        credential.into()
    } else {
        format!("x-access-token:{credential}").into()
    }
}
