//! The daemon's end of a runner: the helper process, inside a container, that runs its commands.

pub mod decoder;

pub use decoder::Stream;

use crate::{
    model::Transcript,
    protocol::{self, Kind, Request, Status},
};
use bytes::Bytes;
use decoder::{Decoder, Reply};
use futures::{StreamExt, stream::BoxStream};
use std::{collections::VecDeque, io, pin::Pin, time::Duration};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::{Instant, sleep, timeout},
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

/// A runner's stdin and stdout.
pub struct Pipe {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: BoxStream<'static, io::Result<Bytes>>,
}

pub type Chunk = (Stream, Bytes);

/// Why a runner can't be used any more. Its command may still be running.
#[derive(Debug, thiserror::Error)]
pub enum RunnerError {
    #[error("the runner does not answer")]
    Silent,
    #[error("the runner is gone")]
    Gone,
    #[error("the runner broke the protocol")]
    Garbled,
    #[error("the runner's connection failed: {0}")]
    Connection(#[from] io::Error),
}

/// Where output goes. A full channel holds the command back. Once the command must end, the rest
/// goes to the backlog instead, so that a stalled reader can't hide a runner that fails to end it.
pub struct OutputSink {
    pub live: mpsc::Sender<Chunk>,
    pub backlog: VecDeque<Chunk>,
}

impl OutputSink {
    pub fn new(live: mpsc::Sender<Chunk>) -> Self {
        Self {
            live,
            backlog: VecDeque::new(),
        }
    }
}

pub struct Runner {
    pipe: Pipe,
    unread: Bytes,
    decoder: Decoder,
}

impl Runner {
    pub fn new(pipe: Pipe) -> Self {
        Self {
            pipe,
            unread: Bytes::new(),
            decoder: Decoder::default(),
        }
    }

    pub async fn ping(&mut self, time_limit: Duration) -> Result<(), RunnerError> {
        let exchange = async {
            self.send(&protocol::frame(Kind::Ping, &[])).await?;
            if self.receive().await? == Reply::Pong {
                Ok(())
            } else {
                Err(RunnerError::Garbled)
            }
        };
        timeout(time_limit, exchange).await.unwrap_or(Err(RunnerError::Silent))
    }

    pub async fn run(
        &mut self,
        request: Request,
        output: &mut OutputSink,
        cancel: &CancellationToken,
    ) -> Result<Status, RunnerError> {
        let limit = Duration::from_millis(request.timeout_ms) + DEADLINE_MARGIN;
        let frame = request.encode();
        drop(request);
        tokio::select! {
            sent = self.send(&frame) => sent?,
            () = async { drop(timeout(limit, cancel.cancelled()).await); sleep(GRACE).await } => return Err(RunnerError::Silent),
        }
        drop(frame);

        let mut deadline = std::pin::pin!(sleep(limit));
        loop {
            let next = async { (output.live.reserve().await, self.receive().await) };
            tokio::select! {
                biased;
                () = &mut deadline => break,
                () = cancel.cancelled() => break,
                (permit, reply) = next => match reply? {
                    Reply::Output(stream, bytes) => {
                        // There is no permit if the reader has left.
                        if let Ok(permit) = permit {
                            permit.send((stream, bytes));
                        }
                    }
                    Reply::Exit(status) => return Ok(status),
                    Reply::Pong => return Err(RunnerError::Garbled),
                },
            }
        }
        let ending = self.end(output, cancel.is_cancelled());
        tokio::time::timeout_at(Instant::now() + GRACE, ending)
            .await
            .unwrap_or(Err(RunnerError::Silent))
    }

    /// Runs one of the daemon's own commands, and returns up to 64 KiB of its output.
    pub async fn run_and_capture(
        &mut self,
        request: Request,
        cancel: &CancellationToken,
    ) -> (Result<Status, RunnerError>, String) {
        let (live, mut chunks) = mpsc::channel(4);
        let run = async { self.run(request, &mut OutputSink::new(live), cancel).await };
        let collect = async {
            let mut transcript = Transcript::with_limit(64 << 10);
            while let Some((_, bytes)) = chunks.recv().await {
                transcript.push(&bytes);
            }
            transcript.into_text()
        };
        tokio::join!(run, collect)
    }

    async fn end(&mut self, output: &mut OutputSink, cancelled: bool) -> Result<Status, RunnerError> {
        if cancelled {
            self.send(&protocol::frame(Kind::Cancel, &[])).await?;
        }
        let mut held = 0;
        loop {
            match self.receive().await? {
                Reply::Output(..) if output.live.is_closed() => {}
                Reply::Output(stream, bytes) if held < MAX_BACKLOG => {
                    held += bytes.len() + size_of::<Chunk>();
                    output.backlog.push_back((stream, bytes));
                }
                Reply::Exit(status) => return Ok(status),
                _ => return Err(RunnerError::Garbled),
            }
        }
    }

    async fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        self.pipe.input.write_all(frame).await?;
        self.pipe.input.flush().await
    }

    /// Cancel-safe.
    async fn receive(&mut self) -> Result<Reply, RunnerError> {
        loop {
            if let Some(reply) = self.decoder.next(&mut self.unread).map_err(|_| RunnerError::Garbled)? {
                return Ok(reply);
            }
            self.unread = self.pipe.output.next().await.ok_or(RunnerError::Gone)??;
        }
    }
}
