//! The bodies that carry secrets. No message here quotes a field, since a value may have been put in the wrong one.

use super::common::{expose, invalid};
use crate::{
    egress::{RequestRule, Rule, Secret, SecretRule},
    error::Result,
};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MAX_SECRETS: usize = 64;
const MAX_NAME_BYTES: usize = 128;
const MAX_HOSTS: usize = 64;
const MAX_REQUEST_RULES: usize = 256;

/// A value that the run's requests can use, and that its commands never see.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Secret)]
#[non_exhaustive]
pub struct SecretOptions {
    /// The variable in which commands find a placeholder.
    #[schema(required)]
    #[serde(default)]
    pub env: String,
    #[schema(value_type = String)]
    #[serde(serialize_with = "expose")]
    value: SecretString,
    /// The hosts for which the placeholder is replaced. They must lie within the run's egress list.
    #[schema(required)]
    #[serde(default)]
    pub hosts: Vec<String>,
    /// The only requests that these hosts may be sent, such as `GET /v1/models/*`.
    pub allow: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SecretValueRequest {
    #[schema(value_type = String)]
    #[serde(serialize_with = "expose")]
    pub value: SecretString,
}

impl SecretOptions {
    /// Allows every request to those hosts.
    pub fn new<S: Into<String>>(env: &str, value: &str, hosts: impl IntoIterator<Item = S>) -> Self {
        Self {
            env: env.into(),
            value: value.into(),
            hosts: hosts.into_iter().map(Into::into).collect(),
            allow: None,
        }
    }

    fn parse(self, index: usize) -> Result<Secret> {
        let refuse = |field: &str, why: &str| invalid(&format!("secrets[{index}].{field}"), why);
        let name = self.env.trim();
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_name || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(refuse(
                "env",
                "use a variable's name, of up to 128 letters, digits and underscores",
            ));
        }
        if !(1..=MAX_HOSTS).contains(&self.hosts.len()) {
            return Err(refuse("hosts", "name 1 to 64 hosts"));
        }
        let parse_host = |text: &String| {
            let rule = text.parse::<Rule>();
            let rule = rule.map_err(|_| refuse("hosts", "use host, *.host or host:port, with no scheme or path"))?;
            rule.for_tls().map_err(|why| refuse("hosts", &why))
        };
        let hosts = self.hosts.iter().map(parse_host).collect::<Result<_>>()?;
        let parse_allow = |rules: Vec<String>| {
            if !(1..=MAX_REQUEST_RULES).contains(&rules.len()) {
                return Err(refuse("allow", "name 1 to 256 requests, or leave it out to allow all"));
            }
            let parse_rule = |text: &String| text.parse::<RequestRule>().map_err(|why| refuse("allow", &why));
            rules.iter().map(parse_rule).collect()
        };
        let rule = SecretRule::for_variable(name.into(), hosts, self.allow.map(parse_allow).transpose()?);
        let value = rule.parse_value(&self.value).map_err(|why| refuse("value", why))?;
        Ok(Secret { rule, value })
    }
}

pub(super) fn parse_secrets(secrets: Vec<SecretOptions>) -> Result<Vec<Secret>> {
    if secrets.len() > MAX_SECRETS {
        return Err(invalid("secrets", "a run may have up to 64"));
    }
    let numbered = secrets.into_iter().enumerate();
    numbered.map(|(index, secret)| secret.parse(index)).collect()
}
