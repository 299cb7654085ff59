//! Bounds the requests under way and the memory of their bodies, as our own API does.

use super::{
    edge::{MAX_MESSAGE_BYTES, Shared, header},
    failure::Reply,
    target::Target,
};
use crate::http::{holding, without_long_pauses};
use axum::{body::HttpBody, extract::Request, middleware::Next, response::Response};

/// Counts a request until its reply has been sent.
pub async fn count_request(edge: Shared, request: Request, next: Next) -> Reply<Response> {
    let sandbox = Target::of(request.headers()).map(|target| target.id);
    let permit = edge.requests.enter(sandbox, false)?;
    Ok(holding(next.run(request).await, permit))
}

/// A body that is held in memory has its share for as long as its handler runs.
pub async fn budget_body(edge: Shared, request: Request, next: Next) -> Reply<Response> {
    let sandbox = Target::of(request.headers()).map(|target| target.id);
    let is_multipart = header(request.headers(), "content-type").is_some_and(|given| given.starts_with("multipart/"));
    let is_passed_on = request.uri().path() == "/files" && !is_multipart;
    let is_encoded = request.headers().contains_key("content-encoding");
    let announced = request.body().size_hint().upper().filter(|_| !is_encoded);
    let most_bytes = announced.unwrap_or(u64::MAX).min(MAX_MESSAGE_BYTES as u64) as usize;
    let _share = edge
        .bodies
        .reserve(sandbox, if is_passed_on { 0 } else { most_bytes })
        .await?;
    // A caller may type its input as slowly as it likes.
    if request.uri().path().ends_with("/StreamInput") {
        return Ok(next.run(request).await);
    }
    Ok(next.run(request.map(without_long_pauses)).await)
}
