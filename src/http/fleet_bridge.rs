//! Converts between axum's requests and responses and those that a fleet carries over NATS.

use super::routes::router;
use crate::{
    ErrorKind, Sandboxes,
    fleet::{self, Chunks, RequestHead, ResponseHead},
};
use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hyper::{
    body::{Frame, SizeHint},
    service::Service,
};
use hyper_util::service::TowerToHyperService;
use std::{
    pin::Pin,
    task::{Context, Poll},
};

/// The headers that any route reads. The gateway passes on no others.
const REQUEST_HEADERS: [&str; 10] = [
    "accept",
    "content-encoding",
    "content-length",
    "content-range",
    "range",
    "if-range",
    "if-none-match",
    "last-event-id",
    "traceparent",
    "x-request-id",
];

/// With `is_trusted` the API token has been checked, and is left out.
pub fn head_of(parts: &Parts, is_trusted: bool) -> RequestHead {
    let headers = pairs(&parts.headers, |name| {
        REQUEST_HEADERS.contains(&name) || name == "authorization" && !is_trusted
    });
    let uri = parts.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    RequestHead {
        method: parts.method.to_string(),
        uri,
        headers,
        is_trusted,
        ..RequestHead::default()
    }
}

pub fn chunks_of(body: Body) -> Chunks {
    let broken = |error| ErrorKind::Invalid.error(format!("the body broke off: {error}"));
    body.into_data_stream()
        .map_err(broken)
        .try_filter(|chunk| std::future::ready(!chunk.is_empty()))
        .boxed()
}

pub fn response_of((head, chunks): (ResponseHead, Chunks)) -> Response {
    let status = StatusCode::from_u16(head.status).unwrap_or(StatusCode::BAD_GATEWAY);
    (status, map_of(head.headers), Body::from_stream(chunks)).into_response()
}

/// The daemon's own routes, behind a token that never leaves this process.
pub fn host_router(sandboxes: Sandboxes) -> fleet::Router {
    let token = uuid::Uuid::new_v4().to_string();
    let router = TowerToHyperService::new(router(sandboxes, token.as_str().into()));
    Box::new(move |mut head, claim, chunks| {
        if head.is_trusted {
            head.headers.push(("authorization".into(), format!("Bearer {token}")));
        }
        let headers = map_of(head.headers);
        let size = headers
            .get(header::CONTENT_LENGTH)
            .and_then(|size| size.to_str().ok()?.parse().ok());
        let mut request = Request::new(Body::new(SizedBody { chunks, size }));
        *request.headers_mut() = headers;
        *request.method_mut() = head.method.parse().unwrap_or_default();
        *request.uri_mut() = head.uri.parse().unwrap_or_default();
        if let Some(claim) = claim {
            request.extensions_mut().insert(claim);
        }
        let reply = router.call(request).map(|Ok(response)| {
            let (parts, body) = response.into_parts();
            (
                ResponseHead {
                    status: parts.status.as_u16(),
                    headers: pairs(&parts.headers, |_| true),
                },
                chunks_of(body),
            )
        });
        reply.boxed()
    })
}

fn pairs(headers: &HeaderMap, is_wanted: impl Fn(&str) -> bool) -> Vec<(String, String)> {
    let wanted = headers.iter().filter(|(name, _)| is_wanted(name.as_str()));
    wanted
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
        .collect()
}

fn map_of(pairs: Vec<(String, String)>) -> HeaderMap {
    let valid = pairs
        .into_iter()
        .filter_map(|(name, value)| Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?)));
    valid.take(100).collect()
}

/// A body that knows its size. Routes use that to refuse it early, and to budget memory for it.
struct SizedBody {
    chunks: Chunks,
    size: Option<u64>,
}

impl HttpBody for SizedBody {
    type Data = Bytes;
    type Error = crate::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<crate::Result<Frame<Bytes>>>> {
        self.chunks.poll_next_unpin(context).map_ok(Frame::data)
    }

    fn size_hint(&self) -> SizeHint {
        self.size.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
