//! The routes that describe or change one sandbox as a whole.

use super::{
    create::time_limit,
    description::{cpu_count, describe_with_tokens, find, parse_id},
    edge::{Edge, Shared, parameter, query_of, read_json},
    failure::{Failure, Reply},
    network::{Network, refuse_others},
};
use crate::{api::SandboxInfo, error::ErrorKind};
use axum::{
    Json,
    body::Body,
    extract::{FromRequestParts, Path},
    http::{HeaderMap, StatusCode, Uri, request::Parts},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

/// The use of CPU is measured over this time.
const SAMPLE_TIME: Duration = Duration::from_millis(200);

/// The sandbox that `{id}` names.
pub struct Named(SandboxInfo);

#[derive(Deserialize)]
struct Timeout {
    timeout: u32,
}

#[derive(Deserialize)]
struct Pause {
    memory: Option<bool>,
}

#[derive(Deserialize)]
struct Connect {
    timeout: Option<u32>,
    /// With false, a paused sandbox's processes are to be dropped.
    memory: Option<bool>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl FromRequestParts<Arc<Edge>> for Named {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, edge: &Arc<Edge>) -> Reply<Self> {
        let Path(id) = Path::<String>::from_request_parts(parts, edge)
            .await
            .map_err(Failure::invalid)?;
        Ok(Self(find(edge, parse_id(&id)?).await?))
    }
}

pub async fn get(edge: Shared, Named(info): Named, headers: HeaderMap) -> Json<Value> {
    Json(describe_with_tokens(&edge, &info, &headers))
}

pub async fn kill(edge: Shared, Named(info): Named) -> Reply<StatusCode> {
    edge.client.destroy(info.workflow_execution_id).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn set_timeout(edge: Shared, Named(info): Named, body: Body) -> Reply<StatusCode> {
    let Timeout { timeout } = read_json(body).await?;
    edge.client
        .set_time_limit(info.workflow_execution_id, time_limit(Some(timeout)))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn pause(edge: Shared, Named(info): Named, body: Body) -> Reply<StatusCode> {
    let Pause { memory } = read_json(body).await?;
    match edge
        .client
        .pause(info.workflow_execution_id, memory.unwrap_or(true))
        .await
    {
        // The SDKs take a 409 to mean that it was paused already.
        Err(error) if error.kind() == ErrorKind::Conflict && !error.is_paused() => Err(Failure::invalid(format!(
            "{error}: a pause of the files alone works on every engine"
        ))),
        paused => Ok(paused.map(|_| StatusCode::NO_CONTENT)?),
    }
}

/// It resumes a paused sandbox, and never shortens the time of a running one.
pub async fn connect(edge: Shared, Named(info): Named, headers: HeaderMap, body: Body) -> Reply<Json<Value>> {
    let asked: Connect = read_json(body).await?;
    refuse_others(&asked.others)?;
    if info.frozen && asked.memory == Some(false) {
        return Err(Failure::unsupported(
            "dropping a paused sandbox's processes",
            "pause its files alone",
        ));
    }
    let client = &edge.client;
    let id = info.workflow_execution_id;
    let limit = time_limit(asked.timeout);
    let ends_at = info
        .ends_at
        .as_deref()
        .and_then(|time| humantime::parse_rfc3339(time).ok());
    let is_paused = info.paused_at.is_some();
    if is_paused || ends_at.is_none_or(|end| end < SystemTime::now() + limit) {
        client.set_time_limit(id, limit).await?;
    }
    // The sandbox may have been paused at its old time limit meanwhile.
    let info = client.resume(id).await?;
    Ok(Json(describe_with_tokens(&edge, &info, &headers)))
}

pub async fn set_network(edge: Shared, Named(info): Named, body: Body) -> Reply<StatusCode> {
    let network: Network = read_json(body).await?;
    if network.allow_public_traffic.is_some() || network.mask_request_host.is_some() {
        return Err(Failure::unsupported(
            "a change of the rules for ports",
            "give them at the create",
        ));
    }
    edge.client
        .set_egress(info.workflow_execution_id, &network.egress()?)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Gives one sample, which is taken now, if now is within the range that is asked for.
pub async fn metrics(edge: Shared, Named(info): Named, uri: Uri) -> Reply<Json<Value>> {
    let now = SystemTime::now();
    let seconds = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let query = query_of(&uri);
    let bound = |name, default| match parameter(&query, name) {
        Some(text) => text
            .parse()
            .map_err(|_| Failure::invalid(format!("invalid {name}: use seconds since 1970"))),
        None => Ok(default),
    };
    if !(bound("start", 0)?..=bound("end", u64::MAX)?.saturating_add(1)).contains(&seconds) {
        return Ok(Json(json!([])));
    }
    let first = edge.client.stats(info.workflow_execution_id).await?;
    let started = Instant::now();
    tokio::time::sleep(SAMPLE_TIME).await;
    let second = edge.client.stats(info.workflow_execution_id).await?;
    let cpu_seconds = second.cpu_seconds.unwrap_or(0.0) - first.cpu_seconds.unwrap_or(0.0);
    let cores_in_use = cpu_seconds.max(0.0) / started.elapsed().as_secs_f64();
    Ok(Json(json!([{
        "timestamp": humantime::format_rfc3339_seconds(now).to_string(),
        "timestampUnix": seconds,
        "cpuCount": cpu_count(&info),
        "cpuUsedPct": 100.0 * cores_in_use / f64::from(cpu_count(&info)),
        "memUsed": second.memory_bytes.unwrap_or(0),
        "memTotal": info.limits.map_or(0, |limits| limits.memory_bytes),
        "memCache": 0,
        "diskUsed": second.disk_bytes,
        "diskTotal": info.disk_limit_bytes,
    }])))
}

pub async fn unsupported(uri: Uri) -> Failure {
    let has = |word: &str| uri.path().split('/').any(|part| part == word);
    let (what, alternative) = if has("snapshots") {
        ("snapshots", "fork the sandbox, or pause it")
    } else if has("templates") {
        (
            "template builds",
            "build an image, and give it a name in SANDBOX_E2B_TEMPLATES",
        )
    } else if has("volumes") {
        (
            "volumes",
            "fork a sandbox that has the files, or use a workspaceKey through its own API",
        )
    } else if has("secrets") {
        ("stored secrets", "its own API takes secrets with each create")
    } else {
        ("this route", "docs/e2b.md lists what it has")
    };
    Failure::unsupported(what, alternative)
}
