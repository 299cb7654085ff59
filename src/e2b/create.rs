//! Creates and forks sandboxes.

use super::{
    description::{self, AUTO_RESUME, MASKED_HOST, OWN_LABELS, PRIVATE_PORTS, TEMPLATE, describe_with_tokens},
    edge::{Edge, Shared, header, parse_json, read, read_json},
    failure::{Failure, Reply},
    network::{Network, refuse_others},
    target::{HOME, wake},
};
use crate::{
    client::{Client, CreateOptions},
    error::ErrorCode,
    model::{AtTimeLimit, ExecutionId, Labels, sha256},
};
use axum::{
    Json,
    body::Body,
    extract::Path,
    http::{HeaderMap, StatusCode},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::{collections::BTreeMap, time::Duration};

const DEFAULT_TIMEOUT_SECONDS: u32 = 300;
const MAX_FORKS: u32 = 100;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NewSandbox {
    #[serde(rename = "templateID")]
    template: String,
    timeout: Option<u32>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u32>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    /// Every sandbox needs its token here.
    #[serde(rename = "secure")]
    _secure: Option<bool>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<Network>,
    metadata: Option<Labels>,
    env_vars: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
struct AutoResume {
    enabled: bool,
}

#[derive(Deserialize)]
pub struct Fork {
    timeout: Option<u32>,
    count: Option<u32>,
}

pub fn time_limit(seconds: Option<u32>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into())
}

pub async fn create(edge: Shared, headers: HeaderMap, body: Body) -> Reply<(StatusCode, Json<Value>)> {
    let body = read(body).await?;
    let options = options_for(&edge, parse_json(&body)?)?;
    // A create that is sent again gets the same id, and so the same sandbox. One that asks for anything else does not.
    let id = match header(&headers, "idempotency-key") {
        Some(key) => ExecutionId::from_hash(edge.sign(&format!("create {} {key}", sha256(&body))).as_ref()),
        None => ExecutionId::random(),
    };
    let info =
        edge.client
            .create(id, &options)
            .await
            .map_err(|error| match error.has_code(ErrorCode::PullFailed) {
                true => error
                    .with_hint("`sandbox-executor image build --kind e2b` makes the built-in templates' image".into()),
                false => error,
            })?;
    if info.open_network && (options.egress.is_some() || !options.egress_deny.is_empty()) {
        edge.client.destroy(id).await?;
        let alternative = "the operator can use SANDBOX_EGRESS_ALLOW in its place";
        return Err(Failure::unsupported(
            "network rules with SANDBOX_NETWORK_EGRESS",
            alternative,
        ));
    }
    Ok((StatusCode::CREATED, Json(describe_with_tokens(&edge, &info, &headers))))
}

fn options_for(edge: &Edge, asked: NewSandbox) -> Reply<CreateOptions> {
    refuse_others(&asked.others)?;
    let Some(image) = edge.images.get(&asked.template) else {
        let message = format!(
            "template {:.200} not found: SANDBOX_E2B_TEMPLATES gives a name its image",
            asked.template
        );
        return Err(Failure::new(StatusCode::NOT_FOUND, message));
    };
    let mut network = asked.network.unwrap_or_default();
    network.allow_internet_access = asked.allow_internet_access.or(network.allow_internet_access);
    let egress = network.egress()?;

    let mut labels = asked.metadata.unwrap_or_default();
    if labels.keys().any(|key| key.starts_with(OWN_LABELS)) {
        return Err(Failure::invalid(format!(
            "invalid metadata: keys that begin with {OWN_LABELS} are reserved"
        )));
    }
    labels.insert(TEMPLATE.into(), asked.template);
    if asked.auto_resume.is_some_and(|resume| resume.enabled) {
        labels.insert(AUTO_RESUME.into(), "true".into());
    }
    if network.allow_public_traffic == Some(false) {
        labels.insert(PRIVATE_PORTS.into(), "true".into());
    }
    labels.extend(network.mask_request_host.map(|host| (MASKED_HOST.into(), host)));

    Ok(CreateOptions {
        image: Some(image.clone()),
        writable: Some(vec![HOME.into()]),
        workdir: Some(HOME.into()),
        env: asked.env_vars.unwrap_or_default(),
        egress: egress.allow,
        egress_deny: egress.deny,
        time_limit: Some(time_limit(asked.timeout)),
        at_time_limit: match (asked.auto_pause, asked.auto_pause_memory) {
            (Some(true), Some(false)) => AtTimeLimit::PauseFilesOnly,
            (Some(true), _) => AtTimeLimit::Pause,
            _ => AtTimeLimit::End,
        },
        ignore_idleness: true,
        memory: asked.memory_mib.map(|mib| u64::from(mib) << 20),
        cpus: asked.cpu_count.map(f64::from),
        labels,
        ..CreateOptions::default()
    })
}

/// Each fork succeeds or fails by itself.
pub async fn fork(
    edge: Shared,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Reply<(StatusCode, Json<Value>)> {
    let asked: Fork = read_json(body).await?;
    let count = asked.count.unwrap_or(1);
    if !(1..=MAX_FORKS).contains(&count) {
        return Err(Failure::invalid(format!("invalid count: use 1 to {MAX_FORKS}")));
    }
    let source = description::find(&edge, description::parse_id(&id)?).await?;
    let source = wake(&edge, source).await?;
    let mut options = CreateOptions {
        from: Some(source.workflow_execution_id),
        inherit_env: true,
        time_limit: Some(time_limit(asked.timeout)),
        at_time_limit: source.at_time_limit.unwrap_or_default(),
        ignore_idleness: true,
        labels: source.labels,
        ..CreateOptions::default()
    };
    let mut unreported = Unreported {
        client: edge.client.clone(),
        ids: Vec::new(),
    };
    let mut results = Vec::new();
    for _ in 0..count {
        let id = ExecutionId::random();
        unreported.ids.push(id);
        results.push(match edge.client.create(id, &options).await {
            Ok(info) => {
                // Nothing changes this one yet, so all forks are of one instant.
                options.from = Some(id);
                json!({"sandbox": describe_with_tokens(&edge, &info, &headers)})
            }
            Err(error) => json!({"error": Failure::from(error).to_json()}),
        });
    }
    unreported.ids.clear();
    Ok((StatusCode::CREATED, Json(results.into())))
}

/// Forks that are ended again if their caller hangs up, since nobody would know of them.
struct Unreported {
    client: Client,
    ids: Vec<ExecutionId>,
}

impl Drop for Unreported {
    fn drop(&mut self) {
        for id in self.ids.drain(..) {
            let client = self.client.clone();
            tokio::spawn(async move { client.destroy(id).await });
        }
    }
}
