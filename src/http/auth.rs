//! The bearer token, checked before routing has any effect and before any body is read.

use super::{failure, state::App};
use crate::{api::paths, manager::Sandboxes, model::ExecutionId, sandbox::run_of_token};
use axum::{
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::Response,
};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

/// All other paths need a token, whether they exist or not.
const OPEN_ROUTES: [&str; 2] = [paths::HEALTH, paths::READY];
/// A run's own token is good for paths in which one of these follows that run's id.
const RUN_TOKEN_ROUTES: [&str; 9] = [
    "",
    "status",
    "complete",
    "exec",
    "execs",
    "packages",
    "ports",
    "files",
    "workspace",
];

pub async fn check_token(app: App, request: Request, next: Next) -> Response {
    if is_open(&request) || has_api_token(&request, &app.token) {
        return next.run(request).await;
    }
    match run_of_valid_token(&request, &app.sandboxes) {
        Some(run) if is_allowed_for_run(request.uri().path(), run) => next.run(request).await,
        Some(_) => failure::plain(
            StatusCode::FORBIDDEN,
            "a run's token is good only for that run's commands, files, status and ending",
        ),
        None => unauthorized(),
    }
}

pub fn is_open(request: &Request) -> bool {
    OPEN_ROUTES.contains(&request.uri().path())
}

pub fn has_api_token(request: &Request, token: &SecretString) -> bool {
    bearer(request).is_some_and(|given| given.ct_eq(token.expose_secret().as_bytes()).into())
}

pub fn unauthorized() -> Response {
    let mut refusal = failure::plain(StatusCode::UNAUTHORIZED, "unauthorized");
    refusal
        .headers_mut()
        .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    refusal
}

fn run_of_valid_token(request: &Request, sandboxes: &Sandboxes) -> Option<ExecutionId> {
    let token = bearer(request)?;
    let run = run_of_token(token)?;
    sandboxes.get(run).ok()?.tokens().accepts(token).then_some(run)
}

fn is_allowed_for_run(path: &str, run: ExecutionId) -> bool {
    let Some((id, rest)) = paths::split_run(path) else {
        return false;
    };
    id == run && RUN_TOKEN_ROUTES.contains(&rest.split('/').nth(1).unwrap_or_default())
}

pub fn bearer(request: &Request) -> Option<&[u8]> {
    let (scheme, token) = request
        .headers()
        .get(header::AUTHORIZATION)?
        .as_bytes()
        .split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}
