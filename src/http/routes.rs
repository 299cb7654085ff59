//! The list of routes, from which both the router and the OpenAPI document are made.

use super::{
    archives, attach, auth, base64_file, controls, exec, failure, files, lifetime, observe, openapi, ports,
    request_limit::{self, RequestLimiter},
    runs, sandboxes,
    state::AppState,
    trace, tracked_commands, watches, workspaces,
};
use crate::{api::paths, manager::Sandboxes};
use axum::{Json, Router, middleware, routing::get};
use secrecy::SecretString;
use serde_json::Value;
use std::sync::Arc;
use utoipa_axum::{router::OpenApiRouter, routes};

/// The handlers within one `routes!` must have the same path.
fn documented_routes() -> OpenApiRouter<Arc<AppState>> {
    OpenApiRouter::new()
        .routes(routes!(observe::health))
        .routes(routes!(observe::ready))
        .routes(routes!(observe::metrics))
        .routes(routes!(observe::hosts))
        .routes(routes!(observe::stats))
        .routes(routes!(serve_openapi))
        .routes(routes!(sandboxes::list, sandboxes::create))
        .routes(routes!(sandboxes::get, sandboxes::destroy))
        .routes(routes!(sandboxes::complete))
        .routes(routes!(sandboxes::status))
        .routes(routes!(sandboxes::issue_token))
        .routes(routes!(sandboxes::put_secret))
        .routes(routes!(sandboxes::egress, sandboxes::set_egress))
        .routes(routes!(lifetime::pause))
        .routes(routes!(lifetime::resume))
        .routes(routes!(lifetime::set_time_limit))
        .routes(routes!(exec::exec))
        .routes(routes!(exec::packages))
        .routes(routes!(tracked_commands::list, tracked_commands::start))
        .routes(routes!(tracked_commands::get, tracked_commands::cancel))
        .routes(routes!(tracked_commands::events))
        .routes(routes!(tracked_commands::output))
        .routes(routes!(controls::write_stdin))
        .routes(routes!(controls::signal))
        .routes(routes!(controls::resize))
        .routes(routes!(attach::attach))
        .routes(routes!(ports::connect))
        .routes(routes!(files::list, files::remove))
        .routes(routes!(files::stat))
        .routes(routes!(files::rename))
        .routes(routes!(files::mkdir))
        .routes(routes!(files::download, files::upload))
        .routes(routes!(watches::add))
        .routes(routes!(watches::take_changes, watches::remove))
        .routes(routes!(base64_file::read, base64_file::write))
        .routes(routes!(archives::export, archives::import))
        .routes(routes!(runs::list))
        .routes(routes!(runs::timeline))
        .routes(routes!(workspaces::list))
        .routes(routes!(workspaces::download, workspaces::delete))
}

/// A request passes the layers from the last to the first: tracing, then the token check, then the limit on requests.
pub fn router(sandboxes: Sandboxes, token: SecretString) -> Router {
    let state = AppState::new(sandboxes, token);
    Router::from(documented_routes())
        .route(
            paths::SANDBOXES_WITH_SLASH,
            get(sandboxes::list).post(sandboxes::create),
        )
        .fallback(failure::route_not_found)
        .method_not_allowed_fallback(failure::method_not_allowed)
        .layer(middleware::from_fn_with_state(
            RequestLimiter::default(),
            request_limit::admit,
        ))
        .layer(middleware::from_fn_with_state(state.clone(), auth::check_token))
        .layer(middleware::from_fn(trace::trace))
        .with_state(state)
}

pub fn openapi_document() -> Value {
    openapi::complete(documented_routes().into_openapi())
}

/// Gives this document.
#[utoipa::path(get, path = paths::OPENAPI, operation_id = "getOpenApi",
    responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
pub async fn serve_openapi() -> Json<Value> {
    Json(openapi_document())
}
