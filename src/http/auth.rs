//! The bearer token, checked before routing has any effect and before any body is read.

use super::{State, failure};
use axum::{
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::Response,
};
use subtle::ConstantTimeEq;

pub async fn guard(api: State, request: Request, next: Next) -> Response {
    let is_open = !request.uri().path().starts_with("/api/v1");
    if is_open || bearer(&request).is_some_and(|given| given.ct_eq(api.token.as_bytes()).into()) {
        return next.run(request).await;
    }
    let mut refusal = failure::plain(StatusCode::UNAUTHORIZED, "unauthorized");
    refusal.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    refusal
}

fn bearer(request: &Request) -> Option<&[u8]> {
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}
