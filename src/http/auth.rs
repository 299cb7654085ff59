//! The bearer token, checked before routing has any effect and before any body is read.

use super::{State, failure, request::run_in_path};
use crate::{ExecutionId, sandbox::run_of_token};
use axum::{
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::Response,
};
use subtle::ConstantTimeEq;

/// All other paths need a token, known or not.
const OPEN_ROUTES: [&str; 2] = ["/health", "/ready"];
/// What a run's own token is good for, below that run's path.
const RUN_ROUTES: [&str; 8] = ["", "status", "complete", "exec", "execs", "packages", "files", "workspace"];

pub async fn guard(api: State, request: Request, next: Next) -> Response {
    if is_open(&request) || has_token(&request, &api.token) {
        return next.run(request).await;
    }
    let is_valid = |token: &[u8], id| api.sandboxes.get(id).is_ok_and(|sandbox| sandbox.accepts_token(token));
    match bearer(&request).and_then(|token| run_of_token(token).filter(|id| is_valid(token, *id))) {
        Some(id) if is_run_route(request.uri().path(), id) => next.run(request).await,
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

pub fn has_token(request: &Request, token: &str) -> bool {
    bearer(request).is_some_and(|given| given.ct_eq(token.as_bytes()).into())
}

pub fn unauthorized() -> Response {
    let mut refusal = failure::plain(StatusCode::UNAUTHORIZED, "unauthorized");
    refusal.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    refusal
}

fn is_run_route(path: &str, run: ExecutionId) -> bool {
    run_in_path(path)
        .is_some_and(|(id, rest)| id == run && RUN_ROUTES.contains(&rest.split('/').nth(1).unwrap_or_default()))
}

pub fn bearer(request: &Request) -> Option<&[u8]> {
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}
