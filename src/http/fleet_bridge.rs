//! Converts between axum's requests and responses and those that a fleet carries over NATS.

use super::{
    routes::router,
    upgrade::{Takeover, asks_for_websocket, take_takeover, with_takeover},
};
use crate::{
    ErrorKind, ExecutionId, Result, Sandboxes,
    api::websocket::ByteStream,
    fleet::{self, Chunks, Gateway, KnownHost, RequestHead, ResponseHead},
    sandbox::ConnectionLimit,
};
use axum::{
    body::{Body, HttpBody, to_bytes},
    extract::Request,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use hyper::{
    body::{Frame, SizeHint},
    service::Service,
};
use hyper_util::service::TowerToHyperService;
use serde::de::DeserializeOwned;
use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};
use tokio::{
    io::{AsyncWriteExt, DuplexStream},
    time::timeout,
};
use tokio_util::io::{ReaderStream, StreamReader};

/// How much of a WebSocket's bytes, in one direction, goes into one message to NATS. It is small, because eight of
/// them wait in memory for each peer that does not read.
const WEBSOCKET_CHUNK_BYTES: usize = 32 << 10;

const HOSTS_AT_ONCE: usize = 32;
const MAX_LIST_BYTES: usize = 32 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

/// The headers that any route reads. The gateway passes on no others.
const REQUEST_HEADERS: [&str; 13] = [
    "accept",
    "content-encoding",
    "content-length",
    "content-range",
    "range",
    "if-range",
    "if-none-match",
    "last-event-id",
    "sec-websocket-key",
    "sec-websocket-version",
    "traceparent",
    "upgrade",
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

/// Sends a GET to every host, and gives each one's JSON as it comes. There is none from a host that does not give it in time.
pub fn ask_all_hosts<T: DeserializeOwned>(
    fleet: &Gateway,
    head: RequestHead,
) -> Result<impl Stream<Item = (KnownHost, Option<T>)>> {
    fleet.check_contact()?;
    let ask = |host: KnownHost| {
        let head = RequestHead {
            method: "GET".into(),
            ..head.clone()
        };
        async move {
            let fetch = async {
                let reply = response_of(fleet.ask_host(&host.address, head).await.ok()?);
                serde_json::from_slice(&to_bytes(reply.into_body(), MAX_LIST_BYTES).await.ok()?).ok()
            };
            let answer = timeout(LIST_TIMEOUT, fetch).await.ok().flatten();
            (host, answer)
        }
    };
    let requests: Vec<_> = fleet.hosts().into_iter().map(ask).collect();
    Ok(stream::iter(requests).buffer_unordered(HOSTS_AT_ONCE))
}

/// Passes a request to its run's host.
///
/// The bytes of a WebSocket travel as the bodies of the request and of its response. So the gateway reads none of its frames.
pub async fn forward_to_host(
    fleet: &Gateway,
    websockets: &ConnectionLimit,
    run: Option<ExecutionId>,
    head: RequestHead,
    parts: &Parts,
    body: Body,
) -> Result<Response> {
    if !asks_for_websocket(&parts.method, &parts.headers) {
        return Ok(response_of(fleet.forward(run, head, chunks_of(body)).await?));
    }
    let (to_host, request_chunks) = chunks_of_writes();
    let (head, response_chunks) = fleet.forward(run, head, request_chunks).await?;
    if head.status != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response_of((head, response_chunks)));
    }
    // It is counted only now, because until the host has answered, its token may be made up.
    let permit = websockets.take_permit()?;
    let response = (StatusCode::SWITCHING_PROTOCOLS, map_of(head.headers)).into_response();
    let takeover: Takeover = Box::new(|connection| {
        join_to_host(connection, to_host, response_chunks)
            .map(|()| drop(permit))
            .boxed()
    });
    Ok(with_takeover(response, takeover))
}

/// It is over when the host has sent all that it will, or when the caller has gone.
async fn join_to_host(connection: Box<dyn ByteStream>, mut to_host: DuplexStream, from_host: Chunks) {
    let (reader, mut writer) = tokio::io::split(connection);
    let mut reader = tokio::io::BufReader::with_capacity(WEBSOCKET_CHUNK_BYTES, reader);
    let mut from_host = StreamReader::new(from_host.map_err(io::Error::other));
    let send = async {
        // This fails too when the host has finished, and its last bytes must still get through.
        let _ = tokio::io::copy_buf(&mut reader, &mut to_host).await;
        let _ = to_host.shutdown().await;
        std::future::pending().await
    };
    tokio::select! {
        () = send => {}
        _ = tokio::io::copy_buf(&mut from_host, &mut writer) => {}
    }
}

/// Returns a writer, and the chunks of what is written to it.
fn chunks_of_writes() -> (DuplexStream, Chunks) {
    let (writer, reader) = tokio::io::duplex(WEBSOCKET_CHUNK_BYTES);
    let chunks = ReaderStream::with_capacity(reader, WEBSOCKET_CHUNK_BYTES);
    (writer, chunks.map_err(|error| ErrorKind::Failed.error(error)).boxed())
}

fn chunks_of(body: Body) -> Chunks {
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
        let method = head.method.parse().unwrap_or_default();
        let (body, websocket_chunks) = if asks_for_websocket(&method, &headers) {
            (Body::empty(), Some(chunks))
        } else {
            (Body::new(SizedBody { chunks, size }), None)
        };
        let mut request = Request::new(body);
        *request.headers_mut() = headers;
        *request.method_mut() = method;
        *request.uri_mut() = head.uri.parse().unwrap_or_default();
        if let Some(claim) = claim {
            request.extensions_mut().insert(claim);
        }
        router
            .call(request)
            .map(|Ok(response)| for_gateway(response, websocket_chunks))
            .boxed()
    })
}

fn for_gateway(mut response: Response, websocket_chunks: Option<Chunks>) -> (ResponseHead, Chunks) {
    let head = ResponseHead {
        status: response.status().as_u16(),
        headers: pairs(response.headers(), |_| true),
    };
    let Some((takeover, from_caller)) = take_takeover(&mut response).zip(websocket_chunks) else {
        return (head, chunks_of(response.into_body()));
    };
    let (to_caller, chunks) = chunks_of_writes();
    let from_caller = StreamReader::new(from_caller.map_err(io::Error::other));
    tokio::spawn(takeover(Box::new(tokio::io::join(from_caller, to_caller))));
    (head, chunks)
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
