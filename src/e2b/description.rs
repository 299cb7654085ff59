//! One of our sandboxes as E2B's API describes it, and the labels that tell what it was created with.

use super::{
    edge::{Access, Edge, header},
    failure::{Failure, Reply},
};
use crate::{
    api::SandboxInfo,
    error::Error,
    model::{AtTimeLimit, ExecutionId, Labels},
};
use axum::http::{HeaderMap, uri::Authority};
use serde_json::{Value, json};

pub const OWN_LABELS: &str = "e2b.";
/// Only a sandbox with this label can be reached through this listener.
pub const TEMPLATE: &str = "e2b.template";
pub const AUTO_RESUME: &str = "e2b.autoResume";
pub const PRIVATE_PORTS: &str = "e2b.privatePorts";
pub const MASKED_HOST: &str = "e2b.maskRequestHost";
/// The SDKs choose their features by it.
const ENVD_VERSION: &str = "0.6.4";

pub async fn find(edge: &Edge, id: ExecutionId) -> crate::Result<SandboxInfo> {
    let info = edge.client.get(id).await?;
    match info.labels.contains_key(TEMPLATE) {
        true => Ok(info),
        false => Err(Error::no_sandbox()),
    }
}

/// The SDKs make up ids that are no UUIDs, and expect those not to be found.
pub fn parse_id(text: &str) -> Reply<ExecutionId> {
    text.parse().map_err(|_| Failure::from(Error::no_sandbox()))
}

pub fn metadata_of(info: &SandboxInfo) -> Labels {
    let mut labels = info.labels.clone();
    labels.retain(|key, _| !key.starts_with(OWN_LABELS));
    labels
}

pub fn state_of(info: &SandboxInfo) -> &'static str {
    if info.paused_at.is_some() { "paused" } else { "running" }
}

/// It has every field that any of the SDKs' models needs, but no token.
pub fn describe(info: &SandboxInfo) -> Value {
    let pauses = info.at_time_limit.is_some_and(|action| action != AtTimeLimit::End);
    json!({
        "sandboxID": info.workflow_execution_id,
        "templateID": info.labels.get(TEMPLATE),
        "alias": info.labels.get(TEMPLATE),
        "clientID": "sandbox-executor",
        "envdVersion": ENVD_VERSION,
        "startedAt": info.created_at,
        "endAt": info.paused_at.as_ref().or(info.ends_at.as_ref()),
        "state": state_of(info),
        "cpuCount": cpu_count(info),
        "memoryMB": info.limits.map_or(0, |limits| limits.memory_bytes >> 20),
        "diskSizeMB": info.disk_limit_bytes >> 20,
        "metadata": metadata_of(info),
        "lifecycle": {
            "autoResume": info.labels.contains_key(AUTO_RESUME),
            "onTimeout": if pauses { "pause" } else { "kill" },
        },
        "pausedRetentionSeconds": null,
        "expiresAt": null,
    })
}

pub fn cpu_count(info: &SandboxInfo) -> u32 {
    info.limits.map_or(1, |limits| limits.cpus.ceil() as u32)
}

pub fn describe_with_tokens(edge: &Edge, info: &SandboxInfo, headers: &HeaderMap) -> Value {
    let mut description = describe(info);
    description["envdAccessToken"] = edge.token(info.workflow_execution_id, Access::Envd).into();
    description["trafficAccessToken"] = edge.token(info.workflow_execution_id, Access::Traffic).into();
    description["domain"] = domain_for(header(headers, "host").unwrap_or_default()).into();
    description
}

/// The SDKs put a sandbox's names below this. Without it they would use a domain of E2B's own.
fn domain_for(host: &str) -> String {
    match host.parse::<Authority>() {
        Ok(authority) if matches!(url::Host::parse(authority.host()), Ok(url::Host::Domain(_))) => {
            host.strip_prefix("api.").unwrap_or(host).into()
        }
        // An address has no names below it.
        authority => match authority.ok().and_then(|authority| authority.port_u16()) {
            Some(port) => format!("localhost:{port}"),
            None => "localhost".into(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sandboxs_names_are_below_the_name_that_the_caller_used() {
        for (host, domain) in [
            ("api.boxes.example", "boxes.example"),
            ("boxes.example:8081", "boxes.example:8081"),
            ("127.0.0.1:8081", "localhost:8081"),
            ("[::1]:8081", "localhost:8081"),
            ("", "localhost"),
        ] {
            assert_eq!(domain_for(host), domain);
        }
    }
}
