//! The Connect protocol with JSON, which envd speaks.
//!
//! A stream is frames of one byte of flags, a length of four bytes, and JSON. Its last frame holds its error, if any.

use super::{
    edge::{MAX_MESSAGE_BYTES, header, parse_json, read},
    failure::{Failure, Reply},
};
use axum::{
    Json,
    body::Body,
    extract::Request,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::Next,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::{convert::Infallible, io, time::Duration};
use tokio::time::timeout;
use tokio_util::{codec::LengthDelimitedCodec, io::StreamReader};

const STREAM_TYPE: &str = "application/connect+json";
const FRAME_HEAD_BYTES: usize = 5;
const MESSAGE: u8 = 0;
const END: u8 = 2;
/// It is shorter than any interval that the SDKs ask for.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

/// Gives the failures of the routes within it Connect's form.
pub async fn translate_failures(request: Request, next: Next) -> Response {
    let is_stream = header(request.headers(), "content-type").is_some_and(|given| given.starts_with(STREAM_TYPE));
    let mut response = next.run(request).await;
    match response.extensions_mut().remove::<Failure>() {
        Some(failure) if is_stream => ([(CONTENT_TYPE, STREAM_TYPE)], last_frame(Some(failure))).into_response(),
        Some(failure) => (failure.status, Json(error_of(&failure))).into_response(),
        None => response,
    }
}

fn error_of(failure: &Failure) -> Value {
    let code = match failure.status {
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => "invalid_argument",
        StatusCode::UNAUTHORIZED => "unauthenticated",
        StatusCode::FORBIDDEN => "permission_denied",
        StatusCode::NOT_FOUND => "not_found",
        StatusCode::CONFLICT => "failed_precondition",
        StatusCode::TOO_MANY_REQUESTS | StatusCode::INSUFFICIENT_STORAGE => "resource_exhausted",
        StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => "unavailable",
        _ => "internal",
    };
    json!({"code": failure.connect_code.unwrap_or(code), "message": failure.message})
}

fn frame(flags: u8, message: &Value) -> Bytes {
    let json = message.to_string();
    [&[flags], &(json.len() as u32).to_be_bytes()[..], json.as_bytes()]
        .concat()
        .into()
}

fn last_frame(failure: Option<Failure>) -> Bytes {
    frame(
        END,
        &failure.map_or(json!({}), |failure| json!({"error": error_of(&failure)})),
    )
}

/// The one message with which a caller asks for a stream.
pub async fn read_message<T: DeserializeOwned>(body: Body) -> Reply<T> {
    parse_json(read(body).await?.get(FRAME_HEAD_BYTES..).unwrap_or_default())
}

pub fn read_messages<T: DeserializeOwned>(body: Body) -> impl Stream<Item = Reply<T>> {
    let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let mut codec = LengthDelimitedCodec::builder();
    let frames = codec
        .length_field_offset(1)
        .max_frame_length(MAX_MESSAGE_BYTES)
        .new_read(bytes);
    frames.map(|frame| parse_json(&frame.map_err(Failure::invalid)?))
}

/// The stream ends at its first failure. `keep_alive` is sent whenever it has been quiet for a while.
pub fn respond(messages: impl Stream<Item = Reply<Value>> + Send + 'static, keep_alive: Value) -> Response {
    let keep_alive = frame(MESSAGE, &keep_alive);
    let frames = stream::unfold(Some(messages.boxed()), move |messages| {
        let keep_alive = keep_alive.clone();
        async move {
            let mut messages = messages?;
            Some(match timeout(KEEP_ALIVE_INTERVAL, messages.next()).await {
                Err(_) => (keep_alive, Some(messages)),
                Ok(Some(Ok(message))) => (frame(MESSAGE, &message), Some(messages)),
                Ok(last) => (last_frame(last.and_then(Result::err)), None),
            })
        }
    });
    (
        [(CONTENT_TYPE, STREAM_TYPE)],
        Body::from_stream(frames.map(Ok::<_, Infallible>)),
    )
        .into_response()
}
