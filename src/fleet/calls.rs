//! Carries a request and its response over plain NATS messages, which are never stored or repeated.
//!
//! Each direction is a series of data frames and an end frame. A frame is its kind, a number and its
//! payload. The numbers reveal a lost frame, and the sender stays within a window of what the receiver has consumed.

use super::nats::{HEARTBEAT_INTERVAL, MAX_CHUNK_BYTES, unavailable, with_timeout};
use crate::{
    error::{Error, ErrorKind, Result},
    task::lock,
};
use async_nats::{Client, Message, Subject};
use bytes::{Buf, Bytes};
use futures::{StreamExt, stream::BoxStream};
use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
    task::{Poll, ready},
    time::Duration,
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, interval_at, timeout},
};

/// How many frames may be sent but not yet consumed.
const WINDOW: u64 = 8;
/// This is longer than `HOST_TIMEOUT`, so that the caller of a lost host is told that it is lost.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);

const DATA: u8 = 0;
const END: u8 = 1;
/// Its number is how many frames its sender has consumed, and its payload how many it has sent.
const ACK: u8 = 2;
const ABORT: u8 = 3;
/// A data frame with the number 0.
const FIRST_FRAME_PREFIX: [u8; 9] = [DATA, 0, 0, 0, 0, 0, 0, 0, 0];

/// One direction of a call. The first chunk is the head of the request or response, and the rest are its body.
pub type Chunks = BoxStream<'static, Result<Bytes>>;

/// The calls under way, by their id, which is the last word of their subjects.
#[derive(Clone, Default)]
pub struct CallTable {
    inboxes: Arc<Mutex<HashMap<String, mpsc::Sender<Message>>>>,
}

pub struct Subjects {
    /// Where this end sends its frames.
    pub peer: Subject,
    /// Where the other end sends its frames.
    pub own: Subject,
}

/// One end of a call.
pub struct Call {
    table: CallTable,
    inbox: mpsc::Receiver<Message>,
    client: Client,
    subjects: Subjects,
}

/// A call is over for the caller when it has the whole response, and for the callee when it has sent it.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Caller,
    Callee,
}

enum Received {
    Chunk(Bytes),
    End,
}

/// The frames that this end sends.
#[derive(Default)]
struct Sending {
    sent: u64,
    acknowledged: u64,
    /// The rest of a chunk that is larger than one frame.
    unsent: Bytes,
    has_sent_end: bool,
}

/// The frames that this end receives.
#[derive(Default)]
struct Receiving {
    arrived: u64,
    consumed: u64,
    unconsumed: VecDeque<Received>,
    has_end: bool,
}

impl CallTable {
    pub fn open(&self, client: Client, subjects: Subjects) -> Call {
        let (inbox_tx, inbox) = mpsc::channel(64);
        lock(&self.inboxes).insert(call_id(&subjects.own).to_owned(), inbox_tx);
        Call {
            table: self.clone(),
            inbox,
            client,
            subjects,
        }
    }

    /// Hands a frame to its call. If it is the first frame of a new call, it is returned instead.
    pub fn deliver(&self, frame: Message) -> Option<Message> {
        let inboxes = lock(&self.inboxes);
        let Some(inbox) = inboxes.get(call_id(&frame.subject)) else {
            return frame.payload.starts_with(&FIRST_FRAME_PREFIX).then_some(frame);
        };
        // Only a peer that ignores the window can fill the inbox, and the numbers then reveal the loss.
        let _ = inbox.try_send(frame);
        None
    }
}

fn call_id(subject: &str) -> &str {
    subject.rsplit('.').next().unwrap_or_default()
}

impl Drop for Call {
    fn drop(&mut self) {
        lock(&self.table.inboxes).remove(call_id(&self.subjects.own));
    }
}

impl Call {
    /// Sends `outgoing`, and returns what comes in. The call runs in a task of its own until the response
    /// is complete, `abort` completes, or the caller drops the returned stream.
    pub fn run(mut self, role: Role, outgoing: Chunks, abort: impl Future<Output = Error> + Send + 'static) -> Chunks {
        let (received_tx, received_rx) = mpsc::channel(1);
        let (failure_tx, failure_rx) = oneshot::channel();
        tokio::spawn(async move {
            let result = tokio::select! {
                result = self.exchange_frames(role, outgoing, &received_tx) => result,
                error = abort => Err(error),
            };
            if let Err(error) = result {
                // The reader looks for the failure once the channel is closed.
                let _ = failure_tx.send(error);
                drop(received_tx);
                let _ = with_timeout(self.send(ABORT, 0, &[])).await;
            }
        });
        into_chunks(received_rx, failure_rx)
    }

    async fn exchange_frames(
        &mut self,
        role: Role,
        mut outgoing: Chunks,
        reader: &mpsc::Sender<Received>,
    ) -> Result<()> {
        let mut sending = Sending::default();
        let mut receiving = Receiving::default();
        let mut keep_alive = interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
        let mut last_heard = Instant::now();
        loop {
            let may_send = !sending.has_sent_end && sending.sent < sending.acknowledged + WINDOW;
            let has_whole_response = role == Role::Caller && receiving.has_end;
            tokio::select! {
                payload = sending.next_payload(&mut outgoing), if may_send => {
                    let payload = payload?;
                    sending.has_sent_end = payload.is_none();
                    let kind = if sending.has_sent_end { END } else { DATA };
                    self.send(kind, sending.sent, &payload.unwrap_or_default()).await?;
                    sending.sent += 1;
                    if sending.has_sent_end && role == Role::Callee {
                        return Ok(());
                    }
                }
                Some(message) = self.inbox.recv(), if !has_whole_response => {
                    last_heard = Instant::now();
                    handle_frame(message.payload, &mut sending, &mut receiving)?;
                }
                permit = reader.reserve(), if !receiving.unconsumed.is_empty() => {
                    // There is no permit if a callee has no use for the rest of a request.
                    if let Some(received) = receiving.unconsumed.pop_front() && let Ok(permit) = permit {
                        permit.send(received);
                    }
                    receiving.consumed += 1;
                    if has_whole_response && receiving.unconsumed.is_empty() {
                        return Ok(());
                    }
                    if receiving.consumed % (WINDOW / 2) == 0 && !receiving.has_end {
                        self.send(ACK, receiving.consumed, &sending.sent.to_be_bytes()).await?;
                    }
                }
                () = reader.closed(), if role == Role::Caller => return Err(ErrorKind::Failed.error("the caller left")),
                _ = keep_alive.tick(), if !has_whole_response => {
                    if last_heard.elapsed() > SILENCE_TIMEOUT {
                        return Err(unavailable("the other side has fallen silent"));
                    }
                    self.send(ACK, receiving.consumed, &sending.sent.to_be_bytes()).await?;
                }
            }
        }
    }

    async fn send(&self, kind: u8, number: u64, payload: &[u8]) -> Result<()> {
        let frame = [&[kind][..], &number.to_be_bytes(), payload].concat();
        let publish =
            self.client
                .publish_with_reply(self.subjects.peer.clone(), self.subjects.own.clone(), frame.into());
        timeout(SILENCE_TIMEOUT, publish)
            .await
            .map_err(|_| unavailable("NATS does not answer"))?
            .map_err(unavailable)
    }
}

impl Sending {
    /// Returns the next data frame's payload, or `None` at the end. It is cancel-safe.
    async fn next_payload(&mut self, outgoing: &mut Chunks) -> Result<Option<Bytes>> {
        if self.unsent.is_empty() {
            let Some(chunk) = outgoing.next().await else {
                return Ok(None);
            };
            self.unsent = chunk?;
        }
        Ok(Some(self.unsent.split_to(self.unsent.len().min(MAX_CHUNK_BYTES))))
    }
}

fn handle_frame(mut frame: Bytes, sending: &mut Sending, receiving: &mut Receiving) -> Result<()> {
    // NATS itself answers with an empty message if nobody listens on the subject.
    let kind = frame
        .try_get_u8()
        .map_err(|_| unavailable("the run's host does not answer"))?;
    let is_within_window = receiving.arrived < receiving.consumed + WINDOW;
    match (kind, frame.try_get_u64()) {
        (DATA | END, Ok(number)) if number == receiving.arrived && is_within_window => {
            receiving.arrived += 1;
            receiving.has_end = kind == END;
            receiving.unconsumed.push_back(if kind == END {
                Received::End
            } else {
                Received::Chunk(frame)
            });
        }
        (ACK, Ok(consumed)) if frame.try_get_u64() == Ok(receiving.arrived) => {
            sending.acknowledged = consumed.min(sending.sent);
        }
        (ABORT, _) => return Err(unavailable("the other side gave the request up")),
        _ => return Err(unavailable("a message was lost")),
    }
    Ok(())
}

/// The stream ends after the end frame. If the channel closes before that, the stream gives the call's failure.
fn into_chunks(mut received_rx: mpsc::Receiver<Received>, mut failure_rx: oneshot::Receiver<Error>) -> Chunks {
    let mut is_over = false;
    futures::stream::poll_fn(move |context| {
        if is_over {
            return Poll::Ready(None);
        }
        let received = ready!(received_rx.poll_recv(context));
        is_over = !matches!(received, Some(Received::Chunk(_)));
        Poll::Ready(match received {
            Some(Received::Chunk(chunk)) => Some(Ok(chunk)),
            Some(Received::End) => None,
            None => Some(Err(failure_rx
                .try_recv()
                .unwrap_or_else(|_| unavailable("the call ended")))),
        })
    })
    .boxed()
}
