//! Turns E2B's rules for a sandbox's network into ours, which can only narrow what the operator allows.

use super::failure::{Failure, Reply};
use crate::{api::EgressRequest, egress::parse_range};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    allow_out: Option<Vec<String>>,
    deny_out: Option<Vec<String>>,
    pub allow_public_traffic: Option<bool>,
    pub mask_request_host: Option<String>,
    /// It is here in an update, and beside `network` in a create.
    #[serde(rename = "allow_internet_access")]
    pub allow_internet_access: Option<bool>,
    expose_localhost_ports: Option<bool>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Network {
    /// With E2B an allowed host is an exception to a denial. Here it is one only to a denial of everything, which errs
    /// on the side of less.
    pub fn egress(&self) -> Reply<EgressRequest> {
        refuse_others(&self.others)?;
        if self.expose_localhost_ports == Some(false) {
            let alternative = "every port is on localhost here, and allowPublicTraffic=false makes them need a token";
            return Err(Failure::unsupported("exposeLocalhostPorts=false", alternative));
        }
        let denied = self.deny_out.clone().unwrap_or_default();
        let is_everything =
            |text: &String| parse_range(text).is_ok_and(|range| range.prefix_len() == 0 && range.addr().is_ipv4());
        if self.allow_internet_access != Some(false) && !denied.iter().any(is_everything) {
            if denied.is_empty() && self.allow_out.as_ref().is_some_and(|hosts| !hosts.is_empty()) {
                return Err(Failure::invalid(
                    "allowOut alone would narrow nothing: add 0.0.0.0/0 to denyOut",
                ));
            }
            return Ok(EgressRequest {
                allow: None,
                deny: denied,
            });
        }
        let allowed = self.allow_out.iter().flatten();
        if allowed.clone().any(is_everything) {
            return Ok(EgressRequest::default());
        }
        Ok(EgressRequest {
            allow: Some(allowed.map(|text| host_of(text)).collect::<Reply<_>>()?),
            deny: Vec::new(),
        })
    }
}

fn host_of(text: &str) -> Reply<String> {
    match parse_range(text) {
        Ok(range) if range.prefix_len() < range.max_prefix_len() => Err(Failure::unsupported(
            "a range in allowOut",
            "name hosts or single addresses",
        )),
        Ok(range) if range.addr().is_ipv6() => Ok(format!("[{}]", range.addr())),
        Ok(range) => Ok(range.addr().to_string()),
        Err(_) => Ok(text.into()),
    }
}

/// A field that we don't know may ask for something safer than we give, so only an empty one is passed over.
pub fn refuse_others(others: &Map<String, Value>) -> Reply<()> {
    let is_empty = |value: &Value| match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    };
    let Some((name, _)) = others.iter().find(|(_, value)| !is_empty(value)) else {
        return Ok(());
    };
    let alternative = match name.as_str() {
        "volumeMounts" => "fork a sandbox that has the files, or use a workspaceKey through its own API",
        "rules" | "iam" => "its own API has secrets, which the egress proxy puts into requests",
        "egressProxy" | "dnsServers" => "the operator sets these for all sandboxes",
        "mcp" => "start the MCP server as a command, from an image that has it",
        "pausedRetentionSeconds" => "the operator sets SANDBOX_KEEP_PAUSED",
        _ => "leave it out",
    };
    Err(Failure::unsupported(&format!("{name:.100}"), alternative))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn egress(network: Value) -> Result<Value, String> {
        let network: Network = serde_json::from_value(network).unwrap();
        network
            .egress()
            .map(|rules| json!(rules))
            .map_err(|failure| failure.message)
    }

    #[test]
    fn rules_narrow_or_are_refused() {
        let closed = json!({"denyOut": ["0.0.0.0/0"], "allowOut": ["a.test", "192.0.2.1/32"]});
        assert_eq!(egress(closed).unwrap()["allow"], json!(["a.test", "192.0.2.1"]));
        assert_eq!(
            egress(json!({"allow_internet_access": false})).unwrap()["allow"],
            json!([])
        );
        let in_part = egress(json!({"denyOut": ["192.0.2.0/24"], "rules": {}})).unwrap();
        assert_eq!(in_part, json!({"allow": null, "deny": ["192.0.2.0/24"]}));
        assert!(egress(json!({"denyOut": ["0.0.0.0/0"], "allowOut": ["10.0.0.0/8"]})).is_err());
        assert!(egress(json!({"allowOut": ["a.test"]})).is_err());
        assert!(egress(json!({"denyIn": ["a"]})).unwrap_err().contains("denyIn"));
    }
}
