//! A command's output as server-sent events. Their data is JSON, so no output can forge a line.

use crate::{
    Event, Execution, Exit, Result,
    sandbox::{Followed, Gap, Record},
};
use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use std::{io::Write, sync::Arc, time::Duration};
use tokio::time::timeout;

pub const MEDIA_TYPE: &str = "text/event-stream";
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// Events that are ready go out together, up to about this size.
const BATCH: usize = 192 << 10;

/// How a command ended.
#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ending {
    /// -1 if it has none.
    exit_code: i32,
    duration_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
}

impl From<Result<Exit>> for Ending {
    fn from(result: Result<Exit>) -> Self {
        match result {
            Ok(exit) => {
                let (code, error) = exit.failure().map(|(code, error)| (code.as_str().to_owned(), error)).unzip();
                Self { exit_code: exit.exit_code, duration_ms: exit.duration.as_millis() as u64, error, code }
            }
            Err(error) => Self {
                exit_code: -1,
                duration_ms: 0,
                error: Some(error.to_string()),
                code: error.code().map(Into::into),
            },
        }
    }
}

/// Events as they go on the wire. Writing to memory can't fail.
#[derive(Default)]
struct Frames(Vec<u8>);

impl Frames {
    fn begin(&mut self, number: Option<u64>, name: &str) {
        number.into_iter().for_each(|number| drop(writeln!(self.0, "id: {number}")));
        let _ = write!(self.0, "event: {name}\ndata: ");
    }

    fn add(&mut self, number: Option<u64>, name: &str, data: &impl Serialize) {
        self.begin(number, name);
        let _ = serde_json::to_writer(&mut self.0, data);
        self.0.extend(b"\n\n");
    }

    fn event(&mut self, number: Option<u64>, event: Result<Event>, as_text: bool) {
        let (name, bytes) = match event {
            Ok(Event::Stdout(bytes)) => ("stdout", bytes),
            Ok(Event::Stderr(bytes)) => ("stderr", bytes),
            Ok(Event::Progress(progress)) => return self.add(number, "progress", &progress),
            Ok(Event::Exit(exit)) => return self.add(number, "exit", &Ending::from(Ok(exit))),
            Err(error) => return self.add(number, "exit", &Ending::from(Err(error))),
        };
        self.begin(number, name);
        if as_text {
            self.0.extend(br#"{"text":"#);
            // The check alone is many times faster than the lossy reading.
            let text = str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
            let _ = serde_json::to_writer(&mut self.0, &text);
        } else {
            self.0.extend(br#"{"base64":""#);
            let start = self.0.len();
            self.0.resize(start + bytes.len().div_ceil(3) * 4, 0);
            let _ = BASE64_STANDARD.encode_slice(&bytes, &mut self.0[start..]);
            self.0.push(b'"');
        }
        self.0.extend(b"}\n\n");
    }
}

/// Nothing is kept: a slow reader slows the command, and one who leaves cancels it.
pub fn live(record: Arc<Record>, execution: Execution) -> Response {
    let mut start = Frames::default();
    start.add(None, "start", &json!({"id": record.id}));
    let rest = stream::unfold((record, execution), async |(record, mut execution)| {
        let (mut frames, mut next) = (Frames::default(), Some(execution.next().await?));
        while let Some(event) = next {
            if let Ok(progress @ Event::Progress(_)) = &event {
                record.note(progress.clone());
            }
            frames.event(None, event, record.as_text);
            next = (frames.0.len() < BATCH).then(|| execution.next().now_or_never()).flatten().flatten();
        }
        Some((frames, (record, execution)))
    });
    respond(start, rest)
}

/// A detached command's events after number `seen`, or all of them. `start` is number 0.
pub fn replay(record: Arc<Record>, seen: Option<u64>) -> Response {
    let mut start = Frames::default();
    if seen.is_none() {
        start.add(Some(0), "start", &json!({"id": record.id}));
    }
    let rest = stream::unfold(Some((record, seen.unwrap_or(0))), async |position| {
        let ((record, mut seen), mut frames) = (position?, Frames::default());
        match record.follow(seen).await.ok()? {
            Followed::Events(gap, events) => {
                if let Some(Gap { from, to, dropped_bytes }) = gap {
                    frames.add(Some(to), "gap", &json!({"from": from, "to": to, "droppedBytes": dropped_bytes}));
                    seen = to;
                }
                for (number, event) in events {
                    frames.event(Some(number), Ok(event), record.as_text);
                    seen = number;
                }
                Some((frames, Some((record, seen))))
            }
            Followed::End(number, _) if number == seen => None,
            Followed::End(number, result) => {
                frames.add(Some(number), "exit", &Ending::from(result));
                Some((frames, None))
            }
        }
    });
    respond(start, rest)
}

fn respond(start: Frames, rest: impl Stream<Item = Frames> + Send + 'static) -> Response {
    let frames = stream::iter([start]).chain(rest).map(|frames| Bytes::from(frames.0)).boxed();
    let body = stream::unfold(frames, async |mut frames| {
        let next = timeout(KEEP_ALIVE, frames.next()).await.unwrap_or(Some(Bytes::from_static(b": keep-alive\n\n")));
        Some((Ok::<_, crate::Error>(next?), frames))
    });
    // The last keeps nginx from holding events back.
    let headers = [("content-type", MEDIA_TYPE), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(body)).into_response()
}
