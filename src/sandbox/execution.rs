//! A running command, as its reader sees it.

use crate::{
    error::{Doing, ErrorKind, Result},
    model::{Exit, Progress, Transcript, WholeCharacters},
    remotion::ProgressReader,
    runner::{Chunk, Stream},
};
use bytes::Bytes;
use prometheus::IntCounter;
use std::collections::VecDeque;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_util::sync::DropGuard;

/// Something that a command did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// It wrote this to stdout. A chunk may end in the middle of a character.
    Stdout(Bytes),
    /// It wrote this to stderr.
    Stderr(Bytes),
    /// The output before this told how far a render has come.
    Progress(Progress),
    /// It ended. This is the last event.
    Exit(Exit),
}

/// A command that has ended, and what it printed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// How it ended. A status other than 0 is no error of the library's.
    pub exit: Exit,
    /// Stdout and stderr together, with U+FFFD for bad bytes.
    pub text: String,
    /// Whether the middle was dropped, which happens past 8 MiB.
    pub truncated: bool,
}

/// The task that sees a command through, and the ways to and from it.
pub(super) struct Supervisor {
    pub live: mpsc::Receiver<Chunk>,
    pub started: oneshot::Receiver<Result<()>>,
    pub task: JoinHandle<(VecDeque<Chunk>, Result<Exit>)>,
    pub cancel: DropGuard,
}

/// A running command. Dropping it cancels the command; not reading it slows the command down.
pub struct Execution {
    supervisor: Supervisor,
    /// What the supervisor returned, once it has.
    ending: Option<(VecDeque<Chunk>, Option<Result<Exit>>)>,
    ready: VecDeque<Event>,
    streams: [(ProgressReader, Option<WholeCharacters>); 2],
    printed: IntCounter,
}

impl Execution {
    pub(super) fn new(supervisor: Supervisor, as_text: bool, printed: IntCounter) -> Self {
        let streams = [(); 2].map(|()| (ProgressReader::default(), as_text.then(WholeCharacters::default)));
        Self { supervisor, ending: None, ready: VecDeque::new(), streams, printed }
    }

    /// The next event, or `None` after the exit or an error. It is cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Event>> {
        while self.ready.is_empty() {
            let Some((stream, bytes)) = self.chunk().await else {
                for stream in [Stream::Stdout, Stream::Stderr] {
                    let rest = self.streams[stream as usize].1.as_mut().map(WholeCharacters::finish);
                    self.queue(stream, rest.unwrap_or_default());
                }
                break;
            };
            let (progress, characters) = &mut self.streams[stream as usize];
            let found = progress.read(&bytes);
            let bytes = if let Some(characters) = characters { characters.push(bytes) } else { bytes };
            self.queue(stream, bytes);
            self.ready.extend(found.into_iter().map(Event::Progress));
        }
        self.ready.pop_front().map(Ok).or_else(|| Some(self.result()?.map(Event::Exit)))
    }

    /// Ends the command. Its remaining events still arrive.
    pub fn cancel(&self) {
        self.supervisor.cancel.token().cancel();
    }

    /// Waits, once, until the command has a runner. After an error it has not run.
    pub(super) async fn started(&mut self) -> Result<()> {
        (&mut self.supervisor.started).await.unwrap_or_else(|_| Err(ErrorKind::Failed.error("the command was lost")))
    }

    pub(super) async fn collect(mut self) -> Result<Output> {
        let like_a_failed_command = |error: crate::Error| {
            if error.kind() == ErrorKind::Failed { error.with_output(String::new()) } else { error }
        };
        self.started().await.map_err(like_a_failed_command)?;
        let mut transcript = Transcript::default();
        while let Some((_, bytes)) = self.chunk().await {
            transcript.push(&bytes);
        }
        match self.result().unwrap_or_else(|| Err(ErrorKind::Failed.error("the command has no result"))) {
            Ok(exit) => Ok(Output { exit, truncated: transcript.is_truncated(), text: transcript.into_text() }),
            Err(error) => Err(error.with_output(transcript.into_text())),
        }
    }

    fn queue(&mut self, stream: Stream, bytes: Bytes) {
        if !bytes.is_empty() {
            self.ready.push_back(if stream == Stream::Stdout { Event::Stdout(bytes) } else { Event::Stderr(bytes) });
        }
    }

    async fn chunk(&mut self) -> Option<Chunk> {
        if let Some(chunk) = self.supervisor.live.recv().await {
            self.printed.inc_by(chunk.1.len() as u64);
            return Some(chunk);
        }
        if self.ending.is_none() {
            let ending = (&mut self.supervisor.task).await.doing("run the command");
            let (backlog, result) = ending.unwrap_or_else(|error| (VecDeque::new(), Err(error)));
            self.ending = Some((backlog, Some(result)));
        }
        self.ending.as_mut()?.0.pop_front()
    }

    fn result(&mut self) -> Option<Result<Exit>> {
        self.ending.as_mut()?.1.take()
    }
}
