//! Sends a command's output as server-sent events.

use crate::{
    api::{
        ExecId, RemoteExit,
        events::{EventName, GapData, MEDIA_TYPE},
    },
    error::{Error, Result},
    exec::{Event, ExecRecord, Execution, Followed},
};
use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use base64::{
    Engine,
    engine::{Simd, general_purpose::PAD},
};
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, stream};
use serde::Serialize;
use std::{
    io::Write,
    sync::{Arc, LazyLock},
    time::Duration,
};
use tokio::time::timeout;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
/// Events that are ready go out together, up to about this size.
const BATCH_BYTES: usize = 192 << 10;

/// Standard base64 with the processor's vector instructions, since every byte of output passes through it.
static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));

/// Events as they go on the wire. Results of writes are ignored, because writing to memory can't fail.
#[derive(Default)]
struct EventBuffer {
    bytes: Vec<u8>,
}

impl EventBuffer {
    fn begin_event(&mut self, number: Option<u64>, name: impl Into<&'static str>) {
        if let Some(number) = number {
            let _ = writeln!(self.bytes, "id: {number}");
        }
        let name: &str = name.into();
        let _ = write!(self.bytes, "event: {name}\ndata: ");
    }

    fn add_json(&mut self, number: Option<u64>, name: impl Into<&'static str>, data: &impl Serialize) {
        self.begin_event(number, name);
        let _ = serde_json::to_writer(&mut self.bytes, data);
        self.bytes.extend(b"\n\n");
    }

    fn add(&mut self, number: Option<u64>, event: Result<Event>, as_text: bool) {
        match event {
            Ok(Event::Stdout(output)) => self.add_output(number, EventName::Stdout, &output, as_text),
            Ok(Event::Stderr(output)) => self.add_output(number, EventName::Stderr, &output, as_text),
            Ok(Event::Progress(progress)) => self.add_json(number, EventName::Progress, &progress),
            Ok(Event::Exit(exit)) => self.add_json(number, EventName::Exit, &RemoteExit::of(Ok(exit))),
            Err(error) => self.add_json(number, EventName::Exit, &RemoteExit::of(Err(error))),
        }
    }

    fn add_output(&mut self, number: Option<u64>, name: EventName, output: &[u8], as_text: bool) {
        self.begin_event(number, name);
        if as_text {
            self.bytes.extend(br#"{"text":"#);
            // For valid text, the check alone is many times faster than the lossy conversion.
            let text = str::from_utf8(output).map_or_else(|_| String::from_utf8_lossy(output), Into::into);
            let _ = serde_json::to_writer(&mut self.bytes, &text);
        } else {
            self.bytes.extend(br#"{"base64":""#);
            let start = self.bytes.len();
            self.bytes.resize(start + output.len().div_ceil(3) * 4, 0);
            let _ = BASE64.encode_slice(output, &mut self.bytes[start..]);
            self.bytes.push(b'"');
        }
        self.bytes.extend(b"}\n\n");
    }
}

/// Streams a command without keeping its output. A slow reader slows the command, and one who leaves cancels it.
pub fn live(execution: Execution, warning: Option<String>) -> Response {
    let mut start = EventBuffer::default();
    start.add_json(
        None,
        EventName::Start,
        &ExecId {
            id: execution.record.id.clone(),
            warning,
        },
    );
    let rest = stream::unfold(execution, async |mut execution| {
        Some((next_live_batch(&mut execution).await?, execution))
    });
    respond(start, rest)
}

/// Waits for one event, and adds those that are ready without waiting.
async fn next_live_batch(execution: &mut Execution) -> Option<EventBuffer> {
    let mut batch = EventBuffer::default();
    let mut event = execution.next().await?;
    loop {
        batch.add(None, event, execution.record.as_text);
        if batch.bytes.len() >= BATCH_BYTES {
            return Some(batch);
        }
        match execution.next().now_or_never() {
            Some(Some(next)) => event = next,
            _ => return Some(batch),
        }
    }
}

/// Sends a detached command's events after the one of that number, or all of them. `start` is number 0.
pub fn replay(record: Arc<ExecRecord>, last_seen: Option<u64>, sets_pace: bool) -> Response {
    let mut start = EventBuffer::default();
    if last_seen.is_none() {
        start.add_json(
            Some(0),
            EventName::Start,
            &ExecId {
                id: record.id.clone(),
                warning: None,
            },
        );
    }
    let follower = Follower {
        record,
        last_sent: last_seen.unwrap_or(0),
        sets_pace,
    };
    let rest = stream::unfold(follower, async |mut follower| {
        Some((follower.next_batch().await?, follower))
    });
    respond(start, rest)
}

struct Follower {
    record: Arc<ExecRecord>,
    last_sent: u64,
    sets_pace: bool,
}

impl Follower {
    /// There is none after the exit event.
    async fn next_batch(&mut self) -> Option<EventBuffer> {
        if self.sets_pace {
            self.record.pace.send_replace(Some(self.last_sent));
        }
        let mut buffer = EventBuffer::default();
        match self.record.follow(self.last_sent).await.ok()? {
            Followed::Events(batch) => {
                if let Some(gap) = batch.gap {
                    self.last_sent = gap.to;
                    buffer.add_json(Some(gap.to), EventName::Gap, &GapData::from(gap));
                }
                for numbered in batch.events {
                    buffer.add(Some(numbered.number), Ok(numbered.event), self.record.as_text);
                    self.last_sent = numbered.number;
                }
            }
            Followed::Exit { event_number, .. } if event_number == self.last_sent => return None,
            Followed::Exit { event_number, result } => {
                buffer.add_json(Some(event_number), EventName::Exit, &RemoteExit::of(result));
                self.last_sent = event_number;
            }
        }
        Some(buffer)
    }
}

/// Sends JSON values as numbered events of one name.
pub fn numbered<T: Serialize>(
    name: &'static str,
    batches: impl Stream<Item = Vec<(u64, T)>> + Send + 'static,
) -> Response {
    let encode = move |batch: Vec<(u64, T)>| {
        let mut buffer = EventBuffer::default();
        for (number, data) in batch {
            buffer.add_json(Some(number), name, &data);
        }
        buffer
    };
    respond(EventBuffer::default(), batches.map(encode))
}

fn respond(start: EventBuffer, rest: impl Stream<Item = EventBuffer> + Send + 'static) -> Response {
    let batches = stream::iter([start])
        .chain(rest)
        .map(|batch| Bytes::from(batch.bytes))
        .boxed();
    let with_keep_alives = stream::unfold(batches, async |mut batches| {
        let next = match timeout(KEEP_ALIVE_INTERVAL, batches.next()).await {
            Ok(batch) => batch?,
            Err(_) => Bytes::from_static(b": keep-alive\n\n"),
        };
        Some((Ok::<_, Error>(next), batches))
    });
    // The last header keeps nginx from holding events back.
    let headers = [
        ("content-type", MEDIA_TYPE),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(with_keep_alives)).into_response()
}
