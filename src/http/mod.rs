//! The HTTP API. This is the only module that uses axum.

mod admission;
mod archives;
mod auth;
mod base64_file;
mod base64_text;
mod body;
mod carried;
mod create;
mod events;
mod exec;
mod execs;
mod failure;
mod files;
pub mod gateway;
mod large_field;
mod lenient;
mod observe;
pub mod openapi;
mod range;
mod request;
mod sandboxes;
mod server;
mod trace;
mod unread;
mod workspaces;

pub use axum::Router;
pub use carried::host_router;
pub use server::serve;

use crate::Sandboxes;
use axum::{
    Json,
    http::StatusCode,
    middleware,
    routing::{get, post},
};
use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Instant, SystemTime},
};
use tokio::sync::{Mutex, Semaphore};

pub struct Settings {
    pub address: SocketAddr,
    pub token: String,
}

/// What handlers share.
struct Api {
    sandboxes: Sandboxes,
    token: String,
    bodies: body::Budget,
    large_listings: Arc<Semaphore>,
    /// The last answer to `/ready`, and its time. Anyone may ask, so the engine is asked once a second at most.
    readiness: Mutex<Option<(bool, Instant)>>,
}

type State = axum::extract::State<Arc<Api>>;

pub fn router(sandboxes: Sandboxes, token: String) -> Router {
    let api = Arc::new(Api {
        sandboxes,
        token,
        bodies: body::Budget::new(),
        large_listings: Arc::new(Semaphore::new(files::MAX_LARGE_LISTINGS)),
        readiness: Mutex::default(),
    });
    let all = get(sandboxes::list).post(sandboxes::create);
    let one = |rest: &str| format!("/api/v1/sandboxes/{{id}}{rest}");
    Router::new()
        .route("/health", get(observe::health))
        .route("/ready", get(observe::ready))
        .route("/metrics", get(observe::metrics))
        .route("/api/v1/openapi.json", get(openapi::serve))
        .route("/api/v1/hosts", get(observe::hosts))
        .route("/api/v1/workspaces", get(workspaces::list))
        .route("/api/v1/workspaces/{key}", get(workspaces::download).delete(workspaces::delete))
        .route("/api/v1/sandboxes", all.clone())
        .route("/api/v1/sandboxes/", all)
        .route(&one(""), get(sandboxes::get).delete(sandboxes::destroy))
        .route(&one("/complete"), post(sandboxes::complete))
        .route(&one("/stats"), get(observe::stats))
        .route(&one("/status"), get(sandboxes::status))
        .route(&one("/tokens"), post(sandboxes::issue_token))
        .route(&one("/egress"), get(sandboxes::egress))
        .route(&one("/exec"), post(exec::exec))
        .route(&one("/execs"), get(execs::list).post(execs::start))
        .route(&one("/execs/{execId}"), get(execs::get).delete(execs::cancel))
        .route(&one("/execs/{execId}/events"), get(execs::events))
        .route(&one("/packages"), post(exec::packages))
        .route(&one("/files"), get(files::list).delete(files::remove))
        .route(&one("/files/content"), get(base64_file::read).put(base64_file::write))
        .route(&one("/files/raw"), get(files::download).put(files::upload))
        .route(&one("/workspace/archive"), get(archives::export).put(archives::import))
        .fallback(async || failure::plain(StatusCode::NOT_FOUND, "route not found"))
        .method_not_allowed_fallback(async || failure::plain(StatusCode::METHOD_NOT_ALLOWED, "method not allowed"))
        .layer(middleware::from_fn_with_state(admission::Admission::default(), admission::admit))
        .layer(middleware::from_fn_with_state(api.clone(), auth::guard))
        .layer(middleware::from_fn(trace::trace))
        .with_state(api)
}

#[derive(serde::Serialize, utoipa::ToSchema)]
struct Done {
    ok: bool,
}

fn ok() -> Json<Done> {
    Json(Done { ok: true })
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_nanos(time).to_string()
}
