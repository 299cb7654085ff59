//! Carries a request and its reply over plain NATS messages, which are never stored or repeated.
//!
//! Each direction is a head, chunks and an end. A frame is its kind, a number and its payload. The
//! numbers show a loss, and the sender stays within a window of what the receiver has taken.

use super::{BEAT, unavailable};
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
    time::Duration,
};
use tokio::{
    sync::mpsc,
    time::{Instant, interval_at},
};

pub const CHUNK: usize = 256 << 10;
const WINDOW: u64 = 8;
/// Longer than the lease, so that a lost host is called that.
const SILENCE: Duration = Duration::from_secs(15);

const DATA: u8 = 0;
const END: u8 = 1;
/// Its number is how many frames have been taken, and its payload how many have been sent.
const ACK: u8 = 2;
const ABORT: u8 = 3;

/// The first is the head.
pub type Chunks = BoxStream<'static, Result<Bytes>>;

/// Hands messages to the calls that are under way, by the last word of their subject.
#[derive(Clone, Default)]
pub struct Switchboard(Arc<Mutex<HashMap<String, mpsc::Sender<Message>>>>);

/// One end of a call.
pub struct Line {
    board: Switchboard,
    id: String,
    inbox: mpsc::Receiver<Message>,
    client: Client,
    /// The peer's subject, and this end's.
    subjects: (Subject, Subject),
}

impl Switchboard {
    pub fn open(&self, client: Client, peer: Subject, own: Subject) -> Line {
        let ((sender, inbox), id) = (mpsc::channel(64), last_word(&own).to_owned());
        lock(&self.0).insert(id.clone(), sender);
        Line { board: self.clone(), id, inbox, client, subjects: (peer, own) }
    }

    /// Gives the message back if it is the first of a call that is not under way.
    pub fn deliver(&self, message: Message) -> Option<Message> {
        match lock(&self.0).get(last_word(&message.subject)) {
            // Only a peer that ignores the window fills it, and its loss is then noticed.
            Some(call) => call.try_send(message).ok().and(None),
            None => message.payload.starts_with(&[DATA, 0, 0, 0, 0, 0, 0, 0, 0]).then_some(message),
        }
    }
}

fn last_word(subject: &str) -> &str {
    subject.rsplit('.').next().unwrap_or_default()
}

impl Drop for Line {
    fn drop(&mut self) {
        lock(&self.board.0).remove(&self.id);
    }
}

/// Which direction's end is the call's.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Caller,
    Callee,
}

impl Line {
    /// Sends `outgoing`, and gives what comes in. The call goes on in a task of its own until the
    /// reply is complete, `broken` completes or the caller drops what it was given.
    pub fn run(mut self, role: Role, outgoing: Chunks, broken: impl Future<Output = Error> + Send + 'static) -> Chunks {
        let (incoming, mut received) = mpsc::channel(1);
        let (fail, mut failure) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let ended = tokio::select! {
                ended = self.pump(role, outgoing, &incoming) => ended,
                error = broken => Err(error),
            };
            if let Err(error) = ended {
                drop((fail.send(error), incoming));
                let _ = super::ask(self.send(ABORT, 0, &[])).await;
            }
        });
        let mut is_over = false;
        futures::stream::poll_fn(move |context| {
            if is_over {
                return None.into();
            }
            received.poll_recv(context).map(|chunk| {
                is_over = !matches!(chunk, Some(Some(_)));
                chunk.map_or_else(
                    || Some(Err(failure.try_recv().unwrap_or_else(|_| unavailable("the call ended")))),
                    |chunk| chunk.map(Ok),
                )
            })
        })
        .boxed()
    }

    /// `None` in `incoming` is the end.
    async fn pump(&mut self, role: Role, mut outgoing: Chunks, incoming: &mpsc::Sender<Option<Bytes>>) -> Result<()> {
        let (mut sent, mut acknowledged, mut arrived, mut taken) = (0u64, 0, 0, 0);
        let (mut rest, mut queue, mut has_sent_all, mut has_all) = (Bytes::new(), VecDeque::new(), false, false);
        let (mut beat, mut heard) = (interval_at(Instant::now() + BEAT, BEAT), Instant::now());
        loop {
            let may_send = !has_sent_all && sent < acknowledged + WINDOW;
            let next =
                async { if rest.is_empty() { outgoing.next().await } else { Some(Ok(std::mem::take(&mut rest))) } };
            tokio::select! {
                chunk = next, if may_send => {
                    (has_sent_all, rest) = (chunk.is_none(), chunk.transpose()?.unwrap_or_default());
                    self.send(if has_sent_all { END } else { DATA }, sent, &rest.split_to(rest.len().min(CHUNK))).await?;
                    sent += 1;
                    if has_sent_all && role == Role::Callee {
                        return Ok(());
                    }
                }
                Some(message) = self.inbox.recv(), if !(has_all && role == Role::Caller) => {
                    heard = Instant::now();
                    // NATS's own answer that nobody listens has no payload.
                    let mut frame = message.payload;
                    match (frame.try_get_u8(), frame.try_get_u64()) {
                        (Ok(kind @ (DATA | END)), Ok(number)) if number == arrived && arrived < taken + WINDOW => {
                            (has_all, arrived) = (kind == END, arrived + 1);
                            queue.push_back((kind == DATA).then_some(frame));
                        }
                        (Ok(ACK), Ok(number)) if frame.try_get_u64() == Ok(arrived) => acknowledged = number.min(sent),
                        (Ok(ABORT), _) => return Err(unavailable("the other side gave the request up")),
                        (Ok(_), _) => return Err(unavailable("a message was lost")),
                        (Err(_), _) => return Err(unavailable("the run's host does not answer")),
                    }
                }
                room = incoming.reserve(), if !queue.is_empty() => {
                    // A callee may have no use for the rest of a request.
                    if let (Some(chunk), Ok(room)) = (queue.pop_front(), room) {
                        room.send(chunk);
                    }
                    taken += 1;
                    if has_all && queue.is_empty() && role == Role::Caller {
                        return Ok(());
                    }
                    if taken % (WINDOW / 2) == 0 && !has_all {
                        self.send(ACK, taken, &sent.to_be_bytes()).await?;
                    }
                }
                () = incoming.closed(), if role == Role::Caller => return Err(ErrorKind::Failed.error("the caller left")),
                _ = beat.tick(), if !(has_all && role == Role::Caller) => {
                    if heard.elapsed() > SILENCE {
                        return Err(unavailable("the other side has fallen silent"));
                    }
                    self.send(ACK, taken, &sent.to_be_bytes()).await?;
                }
            }
        }
    }

    async fn send(&self, kind: u8, number: u64, payload: &[u8]) -> Result<()> {
        let ((peer, own), frame) = (self.subjects.clone(), [&[kind][..], &number.to_be_bytes(), payload].concat());
        let sent = tokio::time::timeout(SILENCE, self.client.publish_with_reply(peer, own, frame.into())).await;
        sent.map_err(|_| unavailable("NATS does not answer"))?.map_err(unavailable)
    }
}
