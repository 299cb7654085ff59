//! Routes for operators and their monitors.

use super::{
    failure::Reply,
    request::Live,
    state::{App, Readiness},
};
use crate::{
    api::{DEFAULT_POOL, ErrorBody, Health, HostInfo, Stats, paths},
    error::ErrorKind,
};
use axum::{Json, http::header, response::IntoResponse};
use std::time::{Duration, Instant};

pub const METRICS_TYPE: &str = "text/plain; version=0.0.4";
const READINESS_CACHE_TIME: Duration = Duration::from_secs(1);

/// Tells that the daemon is up.
#[utoipa::path(get, path = paths::HEALTH, operation_id = "health", tag = "observe",
    security(()), responses((status = 200, description = "It is up", body = Health)))]
pub async fn health() -> Json<Health> {
    Json(Health { status: "ok" })
}

/// Tells whether sandboxes can be served.
#[utoipa::path(get, path = paths::READY, operation_id = "ready", tag = "observe",
    security(()),
    responses((status = 200, description = "They can", body = Health),
        (status = 503, description = "They can not", body = ErrorBody)))]
pub async fn ready(app: App) -> Reply<Json<Health>> {
    let mut last = app.last_readiness.lock().await;
    if last.is_none_or(|last| last.checked_at.elapsed() > READINESS_CACHE_TIME) {
        *last = Some(Readiness {
            is_ready: app.sandboxes.is_ready().await,
            checked_at: Instant::now(),
        });
    }
    readiness_reply(last.is_some_and(|last| last.is_ready))
}

pub fn readiness_reply(is_ready: bool) -> Reply<Json<Health>> {
    if is_ready {
        Ok(Json(Health { status: "ready" }))
    } else {
        Err(ErrorKind::Unavailable.error("not ready").into())
    }
}

/// Gives metrics in Prometheus's format.
#[utoipa::path(get, path = paths::METRICS, operation_id = "metrics", tag = "observe",
    params(("host" = Option<String>, Query, description = "On a gateway, the id of the host to ask")),
    responses((status = 200, description = "Metrics", content_type = "text/plain", body = String)))]
pub async fn metrics(app: App) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, METRICS_TYPE)], app.sandboxes.metrics_text())
}

/// Lists the hosts that are reporting in. A single daemon lists itself.
#[utoipa::path(get, path = paths::HOSTS, operation_id = "listHosts", tag = "observe",
    responses((status = 200, description = "Done", body = Vec<HostInfo>)))]
pub async fn hosts(app: App) -> Json<[HostInfo; 1]> {
    Json([HostInfo::of(&app.sandboxes, DEFAULT_POOL)])
}

/// Tells what a sandbox uses. Asking does not restart its idle time.
#[utoipa::path(get, path = paths::STATS, operation_id = "getStats", tag = "observe",
    responses((status = 200, description = "Done", body = Stats)))]
pub async fn stats(Live(sandbox): Live) -> Reply<Json<Stats>> {
    let instance = sandbox.instance();
    let (load, disk_usage) = tokio::join!(instance.load(), sandbox.disk().measure());
    Ok(Json(Stats::new(load?, disk_usage, instance.spec.limits)))
}
