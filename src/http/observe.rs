//! Routes for operators and their monitors.

use super::{State, failure::Reply, request::Live};
use crate::{ErrorKind, HostInfo};
use axum::{Json, http::header, response::IntoResponse};
use serde::Serialize;
use std::time::{Duration, Instant};

pub const METRICS_TYPE: &str = "text/plain; version=0.0.4";

#[derive(Serialize, utoipa::ToSchema)]
pub struct Health {
    pub status: &'static str,
}

/// What a sandbox uses. The engine may not know CPU, memory and pids.
#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    /// Since its container started.
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_seconds: Option<f64>,
    /// With the page cache, as the limit counts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pids: Option<u64>,
    disk_bytes: u64,
    disk_files: u64,
    cpu_limit: f64,
    memory_limit_bytes: u64,
    pids_limit: u32,
}

/// Tells that the daemon is up.
#[utoipa::path(get, path = "/health", operation_id = "health",
    security(()), responses((status = 200, description = "It is up", body = Health)))]
pub async fn health() -> Json<Health> {
    Json(Health { status: "ok" })
}

/// Tells whether sandboxes can be served.
#[utoipa::path(get, path = "/ready", operation_id = "ready",
    security(()),
    responses((status = 200, description = "They can", body = Health),
        (status = 503, description = "They can not", body = super::failure::ErrorBody)))]
pub async fn ready(api: State) -> Reply<Json<Health>> {
    let mut last = api.readiness.lock().await;
    if last.is_none_or(|(_, time)| time.elapsed() > Duration::from_secs(1)) {
        *last = Some((api.sandboxes.is_ready().await, Instant::now()));
    }
    readiness(last.is_some_and(|(is_ready, _)| is_ready))
}

pub fn readiness(is_ready: bool) -> Reply<Json<Health>> {
    if is_ready { Ok(Json(Health { status: "ready" })) } else { Err(ErrorKind::Unavailable.error("not ready").into()) }
}

/// Gives metrics in Prometheus's format.
#[utoipa::path(get, path = "/metrics", operation_id = "metrics",
    params(("host" = Option<String>, Query, description = "On a gateway, the id of the host to ask")),
    responses((status = 200, description = "Metrics", content_type = "text/plain", body = String)))]
pub async fn metrics(api: State) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, METRICS_TYPE)], api.sandboxes.metrics())
}

/// Lists the hosts that are reporting in. A single daemon lists itself.
#[utoipa::path(get, path = "/api/v1/hosts", operation_id = "listHosts",
    responses((status = 200, description = "Done", body = Vec<HostInfo>)))]
pub async fn hosts(api: State) -> Json<[HostInfo; 1]> {
    Json([api.sandboxes.host_info("default")])
}

/// Tells what a sandbox uses.
#[utoipa::path(get, path = "/api/v1/sandboxes/{id}/stats", operation_id = "getStats",
    responses((status = 200, description = "Done", body = Stats)))]
pub async fn stats(Live(sandbox): Live) -> Reply<Json<Stats>> {
    let (load, usage, limits) = sandbox.stats().await?;
    Ok(Json(Stats {
        cpu_seconds: load.cpu.map(|time| time.as_secs_f64()),
        memory_bytes: load.memory,
        pids: load.pids,
        disk_bytes: usage.bytes,
        disk_files: usage.files,
        cpu_limit: limits.cpus,
        memory_limit_bytes: limits.memory.0,
        pids_limit: limits.pids,
    }))
}
