//! The listener's routes: E2B's own API, envd, and every other port of a sandbox.

use super::{
    connect, control, create, description,
    edge::{Edge, Shared},
    failure::{Failure, Reply},
    filesystem, limits, listing, ports, processes,
    target::{ENVD_PORT, Target},
    transfers, watches,
};
use crate::{client::Client, config::E2bSettings};
use axum::{
    Router,
    extract::Request,
    http::{HeaderMap, StatusCode},
    middleware::{self, Next},
    response::Response,
    routing::{get, post, put},
};
use secrecy::SecretString;
use std::sync::Arc;

pub fn router(client: Client, settings: E2bSettings, api_token: SecretString) -> Router {
    let edge = Edge::new(client, settings.images, api_token);
    let budget = middleware::from_fn_with_state(edge.clone(), limits::budget_body);
    let files = get(transfers::download).post(transfers::upload);
    let envd = envd_methods().route_layer(budget.clone());
    let api = api_routes().route_layer(budget.clone());
    Router::new()
        .route("/health", get(health))
        .route("/files", files.route_layer(budget))
        .merge(envd.route_layer(middleware::from_fn(connect::translate_failures)))
        .merge(api.layer(middleware::from_fn_with_state(edge.clone(), check_api_key)))
        .layer(middleware::from_fn_with_state(edge.clone(), forward_other_ports))
        .layer(middleware::from_fn_with_state(edge.clone(), limits::count_request))
        .with_state(edge)
}

/// Older SDKs use some of these without `/v2`.
fn api_routes() -> Router<Arc<Edge>> {
    Router::new()
        .route("/sandboxes", get(listing::list).post(create::create))
        .route("/v2/sandboxes", get(listing::list).post(create::create))
        .route("/sandboxes/{id}", get(control::get).delete(control::kill))
        .route("/sandboxes/{id}/connect", post(control::connect))
        .route("/v2/sandboxes/{id}/connect", post(control::connect))
        .route("/sandboxes/{id}/timeout", post(control::set_timeout))
        .route("/sandboxes/{id}/pause", post(control::pause))
        .route("/sandboxes/{id}/fork", post(create::fork))
        .route("/sandboxes/{id}/metrics", get(control::metrics))
        .route("/sandboxes/{id}/network", put(control::set_network))
        .fallback(control::unsupported)
}

fn envd_methods() -> Router<Arc<Edge>> {
    Router::new()
        .route("/process.Process/Start", post(processes::start))
        .route("/process.Process/Connect", post(processes::connect))
        .route("/process.Process/List", post(processes::list))
        .route("/process.Process/SendInput", post(processes::send_input))
        .route("/process.Process/StreamInput", post(processes::stream_input))
        .route("/process.Process/CloseStdin", post(processes::close_stdin))
        .route("/process.Process/SendSignal", post(processes::send_signal))
        .route("/process.Process/Update", post(processes::resize))
        .route("/filesystem.Filesystem/Stat", post(filesystem::stat))
        .route("/filesystem.Filesystem/MakeDir", post(filesystem::make_folder))
        .route("/filesystem.Filesystem/Move", post(filesystem::rename))
        .route("/filesystem.Filesystem/ListDir", post(filesystem::list))
        .route("/filesystem.Filesystem/Remove", post(filesystem::remove))
        .route("/filesystem.Filesystem/WatchDir", post(watches::stream))
        .route("/filesystem.Filesystem/CreateWatcher", post(watches::create))
        .route("/filesystem.Filesystem/GetWatcherEvents", post(watches::events))
        .route("/filesystem.Filesystem/RemoveWatcher", post(watches::remove))
}

async fn forward_other_ports(edge: Shared, request: Request, next: Next) -> Reply<Response> {
    match Target::of(request.headers()).filter(|target| target.port != ENVD_PORT) {
        Some(target) => ports::forward(&edge, target, request).await,
        None => Ok(next.run(request).await),
    }
}

async fn check_api_key(edge: Shared, request: Request, next: Next) -> Reply<Response> {
    if !edge.has_api_key(request.headers()) {
        return Err(Failure::unauthorized(
            "E2B_API_KEY must be this server's SANDBOX_API_TOKEN",
        ));
    }
    Ok(next.run(request).await)
}

/// Asking does not resume a sandbox.
async fn health(edge: Shared, headers: HeaderMap) -> Reply<StatusCode> {
    let target = Target::of(&headers).ok_or_else(Failure::not_running)?;
    match description::find(&edge, target.id)
        .await
        .map_err(Failure::inside)?
        .paused_at
    {
        Some(_) => Err(Failure::not_running()),
        None => Ok(StatusCode::NO_CONTENT),
    }
}
