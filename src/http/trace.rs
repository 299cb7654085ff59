//! Gives each request an id, and puts it and the caller's trace on the log's lines.

use crate::api::paths;
use axum::{
    extract::{MatchedPath, Request},
    http::{HeaderValue, Method},
    middleware::Next,
    response::Response,
};
use std::time::Instant;
use tracing::{Instrument, field::display};
use uuid::Uuid;

const REQUEST_ID: &str = "x-request-id";

pub async fn trace(mut request: Request, next: Next) -> Response {
    let id = plain_header(&request, REQUEST_ID).map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
    let header = HeaderValue::from_str(&id).ok();
    // The span has the highest level, so that no filter removes it from log lines.
    let span =
        tracing::error_span!("request", id = %id, traceparent = plain_header(&request, "traceparent").map(display));
    // The route is logged instead of the path, which holds the caller's own text.
    let method = request.method().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let execution = paths::run_of(request.uri().path()).map(display);
    let started = Instant::now();
    request.headers_mut().extend(
        header
            .clone()
            .map(|id| (axum::http::HeaderName::from_static(REQUEST_ID), id)),
    );

    let mut response = next.run(request).instrument(span.clone()).await;
    let status = response.status().as_u16();
    let route = route.as_ref().map(MatchedPath::as_str);
    let ms = started.elapsed().as_millis() as u64;
    // Reads and keystrokes come by the thousand, and anyone can send a request that is turned away.
    if matches!(method, Method::GET | Method::HEAD)
        || route == Some(paths::EXEC_STDIN)
        || status == 401
        || route.is_none()
    {
        tracing::debug!(parent: &span, %method, route, execution, status, ms, "answered");
    } else {
        tracing::info!(parent: &span, %method, route, execution, status, ms, "answered");
    }
    if let Some(id) = header {
        response.headers_mut().insert(REQUEST_ID, id);
    }
    response
}

/// Its value, if that can do no harm in a log.
fn plain_header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    let value = request.headers().get(name)?.to_str().ok()?;
    crate::model::check_label(name, value).ok().map(|()| value)
}
