//! The daemon's end of a runner: the helper process, inside a container, that runs its commands.

mod controls;
pub mod decoder;
mod frames;
mod streams;

pub use controls::{ControlQueue, Controls, control_channel};
pub use decoder::Stream;
pub use frames::{Pipe, RunnerError};
pub use streams::{Chunk, Streams, capture};

use crate::protocol::{self, Kind, Request, Status};
use decoder::Reply;
use frames::{FrameReceiver, FrameSender};
use futures::future::OptionFuture;
use std::time::Duration;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// The helper, compiled by `build.rs`.
pub const HELPER_PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/helper"));

/// How long a runner has to end a command, past its deadline or cancellation.
const GRACE: Duration = Duration::from_secs(4);
/// How long after the deadline the runner has surely killed the command.
const DEADLINE_MARGIN: Duration = Duration::from_millis(500);
/// More than the pipes and the engine can hold between a runner and the daemon.
const MAX_BACKLOG: usize = 16 << 20;

/// How a command's first process ended.
pub struct Ending {
    pub status: Status,
    /// If so, the runner takes no other command before [`Runner::wait_for_children`] has returned.
    pub has_kept_children: bool,
}

pub struct Runner {
    requests: FrameSender,
    replies: FrameReceiver,
    is_paused: watch::Receiver<bool>,
}

impl Runner {
    pub fn new(pipe: Pipe) -> Self {
        let (requests, replies) = pipe.split();
        Self {
            requests,
            replies,
            is_paused: watch::channel(false).1,
        }
    }

    /// Tells it when its container is paused, so that it is not taken for silent then.
    pub fn follow_pauses(&mut self, is_paused: watch::Receiver<bool>) {
        self.is_paused = is_paused;
    }

    pub async fn ping(&mut self, time_limit: Duration) -> Result<(), RunnerError> {
        self.requests.queue(protocol::frame(Kind::Ping, &[]));
        match within(time_limit, self.is_paused.clone(), self.next_reply()).await? {
            Reply::Pong => Ok(()),
            _ => Err(RunnerError::Garbled),
        }
    }

    /// The controls are dropped as soon as the command must end. If it ends by itself, they are left to the caller.
    pub async fn run(&mut self, request: Request, streams: &mut Streams) -> Result<Ending, RunnerError> {
        let Streams {
            output_tx,
            controls,
            cancel,
            tail,
            pid_tx,
            ..
        } = streams;
        let limit = Duration::from_millis(request.timeout_ms) + DEADLINE_MARGIN;
        let may_keep_children = request.keep_children;
        self.requests.queue(request.encode());
        drop(request);
        let is_paused = self.is_paused.clone();
        let too_late = async {
            let _ = timeout(limit, cancel.cancelled()).await;
            sleep_while_running(GRACE, is_paused).await;
        };
        tokio::select! {
            sent = self.requests.flush() => sent?,
            () = too_late => return Err(RunnerError::Silent),
        }

        let mut deadline = std::pin::pin!(sleep(limit));
        loop {
            let is_sending = !self.requests.is_idle();
            let next_control = OptionFuture::from(controls.as_mut().map(ControlQueue::next));
            let next_reply = async { (output_tx.reserve().await, self.replies.next().await) };
            tokio::select! {
                biased;
                () = &mut deadline => break,
                () = cancel.cancelled() => break,
                sent = self.requests.flush(), if is_sending => sent?,
                Some(control) = next_control, if !is_sending => self.requests.queue(control.encode()),
                (permit, reply) = next_reply => match (reply?, &mut *controls) {
                    (Reply::Output(stream, bytes), _) => {
                        if let Some(tail) = tail {
                            tail.push(&bytes);
                        }
                        // There is no permit if the reader has left.
                        if let Ok(permit) = permit {
                            permit.send((stream, bytes));
                        }
                    }
                    (Reply::Started { pid }, _) => {
                        if let Some(pid_tx) = pid_tx {
                            pid_tx.send_replace(Some(pid));
                        }
                    }
                    (Reply::InputTaken, Some(controls)) => controls.note_input_taken(),
                    (last_reply, _) => return ending_of(last_reply, may_keep_children),
                },
            }
        }
        *controls = None;
        let is_paused = self.is_paused.clone();
        let last_reply = within(GRACE, is_paused, self.end(streams)).await?;
        ending_of(last_reply, may_keep_children)
    }

    /// Returns once none of the kept children is left. They are killed if `cancel` is cancelled.
    pub async fn wait_for_children(&mut self, cancel: &CancellationToken) -> Result<(), RunnerError> {
        let reply = match cancel.run_until_cancelled(self.next_reply()).await {
            Some(reply) => reply?,
            None => {
                self.requests.queue(protocol::frame(Kind::Cancel, &[]));
                within(GRACE, self.is_paused.clone(), self.next_reply()).await?
            }
        };
        ending_of(reply, false).map(drop)
    }

    /// Moves the rest of the output to the backlog, and returns the reply that follows it.
    async fn end(&mut self, streams: &mut Streams) -> Result<Reply, RunnerError> {
        let cancelled = streams.cancel.is_cancelled();
        if cancelled {
            self.requests.queue(protocol::frame(Kind::Cancel, &[]));
        }
        let mut held = 0;
        loop {
            match self.next_reply().await? {
                Reply::Output(..) if streams.output_tx.is_closed() => {}
                Reply::Output(stream, bytes) if held < MAX_BACKLOG => {
                    if let Some(tail) = &streams.tail {
                        tail.push(&bytes);
                    }
                    held += bytes.len() + size_of::<Chunk>();
                    streams.backlog.push_back((stream, bytes));
                }
                Reply::InputTaken | Reply::Started { .. } => {}
                // The cancellation ends the children too.
                Reply::FirstExit(_) if cancelled => {}
                last_reply => return Ok(last_reply),
            }
        }
    }

    /// Sends what is queued meanwhile. A runner that is writing does not read, so the sending can't come first.
    async fn next_reply(&mut self) -> Result<Reply, RunnerError> {
        loop {
            tokio::select! {
                biased;
                sent = self.requests.flush(), if !self.requests.is_idle() => sent?,
                reply = self.replies.next() => return reply,
            }
        }
    }
}

fn ending_of(last_reply: Reply, may_keep_children: bool) -> Result<Ending, RunnerError> {
    let has_kept_children = matches!(last_reply, Reply::FirstExit(_));
    match last_reply {
        Reply::FirstExit(_) if !may_keep_children => Err(RunnerError::Garbled),
        Reply::FirstExit(status) | Reply::Exit(status) => Ok(Ending {
            status,
            has_kept_children,
        }),
        _ => Err(RunnerError::Garbled),
    }
}

async fn within<T>(
    time_limit: Duration,
    is_paused: watch::Receiver<bool>,
    work: impl Future<Output = Result<T, RunnerError>>,
) -> Result<T, RunnerError> {
    tokio::select! {
        biased;
        result = work => result,
        () = sleep_while_running(time_limit, is_paused) => Err(RunnerError::Silent),
    }
}

/// Returns once the container has run for that long without a pause.
pub async fn sleep_while_running(duration: Duration, mut is_paused: watch::Receiver<bool>) {
    loop {
        let _ = is_paused.wait_for(|is_paused| !is_paused).await;
        sleep(duration).await;
        if !is_paused.has_changed().unwrap_or(false) {
            return;
        }
    }
}
