//! A running command, as its reader sees it.

use super::{
    event::{Event, Output},
    record::ExecRecord,
};
use crate::{
    error::{Doing, Error, ErrorKind, Result},
    model::{Exit, Progress, Transcript, WholeCharacters},
    remotion::ProgressReader,
    runner::{Chunk, Stream},
};
use bytes::Bytes;
use prometheus::IntCounter;
use std::{collections::VecDeque, sync::Arc};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_util::sync::DropGuard;

/// The reader's connection to the task that runs a command.
pub(super) struct CommandHandle {
    pub output_rx: mpsc::Receiver<Chunk>,
    /// Tells whether the command got a runner.
    pub started_rx: oneshot::Receiver<Result<()>>,
    pub task: JoinHandle<Finished>,
    pub cancel_on_drop: DropGuard,
}

/// What that task returns.
pub(super) struct Finished {
    /// Output that was not sent through the channel, because the command had to end without waiting for its reader.
    pub backlog: VecDeque<Chunk>,
    pub result: Result<Exit>,
}

/// A running command. Dropping it cancels the command; not reading it slows the command down.
pub struct Execution {
    handle: CommandHandle,
    pub(crate) record: Arc<ExecRecord>,
    /// There is none until the task has finished.
    backlog: Option<VecDeque<Chunk>>,
    /// Set when the task has finished, and taken when it is reported.
    result: Option<Result<Exit>>,
    pending_events: VecDeque<Event>,
    stdout: StreamReader,
    stderr: StreamReader,
    output_bytes: IntCounter,
}

/// What must be remembered between the chunks of one stream.
struct StreamReader {
    progress: ProgressReader,
    /// Holds back the start of a character that a chunk has cut. There is none if the output is read as bytes.
    characters: Option<WholeCharacters>,
}

impl Execution {
    pub(super) fn new(handle: CommandHandle, record: Arc<ExecRecord>, output_bytes: IntCounter) -> Self {
        let reader = || StreamReader {
            progress: ProgressReader::default(),
            characters: record.as_text.then(WholeCharacters::default),
        };
        Self {
            handle,
            backlog: None,
            result: None,
            pending_events: VecDeque::new(),
            stdout: reader(),
            stderr: reader(),
            record,
            output_bytes,
        }
    }

    /// The next event, or `None` after the exit or an error. It is cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Event>> {
        while self.pending_events.is_empty() {
            let Some((stream, bytes)) = self.next_chunk().await else {
                self.queue_held_back_bytes();
                break;
            };
            self.queue_events_of(stream, bytes);
        }
        if let Some(event) = self.pending_events.pop_front() {
            return Some(Ok(event));
        }
        Some(self.result.take()?.map(Event::Exit))
    }

    /// Ends the command. Its remaining events still arrive.
    pub fn cancel(&self) {
        self.handle.cancel_on_drop.token().cancel();
    }

    /// Waits until the command has a runner. After an error, the command has not run. Call it at most once.
    pub(super) async fn wait_until_started(&mut self) -> Result<()> {
        (&mut self.handle.started_rx)
            .await
            .unwrap_or_else(|_| Err(ErrorKind::Failed.error("the command was lost")))
    }

    /// Waits for the command's end, and gathers its output.
    pub(super) async fn collect(mut self) -> Result<Output> {
        // Clients read `output` from every failure with status 500.
        let with_empty_output = |error: Error| {
            if error.kind() == ErrorKind::Failed {
                error.with_output(String::new())
            } else {
                error
            }
        };
        self.wait_until_started().await.map_err(with_empty_output)?;
        let mut transcript = Transcript::default();
        while let Some((stream, bytes)) = self.next_chunk().await {
            self.read_progress(stream, &bytes);
            transcript.push(&bytes);
        }
        let no_result = || Err(ErrorKind::Failed.error("the command has no result"));
        match self.result.unwrap_or_else(no_result) {
            Ok(exit) => Ok(Output {
                exit,
                truncated: transcript.is_truncated(),
                text: transcript.into_text(),
            }),
            Err(error) => Err(error.with_output(transcript.into_text())),
        }
    }

    fn reader_of(&mut self, stream: Stream) -> &mut StreamReader {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }

    fn read_progress(&mut self, stream: Stream, bytes: &[u8]) -> Vec<Progress> {
        let progress = self.reader_of(stream).progress.read(bytes);
        if let Some(latest) = progress.last() {
            self.record.set_progress(*latest);
        }
        progress
    }

    fn queue_events_of(&mut self, stream: Stream, bytes: Bytes) {
        let progress = self.read_progress(stream, &bytes);
        let bytes = match &mut self.reader_of(stream).characters {
            Some(characters) => characters.push(bytes),
            None => bytes,
        };
        self.queue_output(stream, bytes);
        self.pending_events.extend(progress.into_iter().map(Event::Progress));
    }

    fn queue_held_back_bytes(&mut self) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if let Some(characters) = &mut self.reader_of(stream).characters {
                let rest = characters.finish();
                self.queue_output(stream, rest);
            }
        }
    }

    fn queue_output(&mut self, stream: Stream, bytes: Bytes) {
        if bytes.is_empty() {
            return;
        }
        self.pending_events.push_back(match stream {
            Stream::Stdout => Event::Stdout(bytes),
            Stream::Stderr => Event::Stderr(bytes),
        });
    }

    /// Reads the channel to its end, and then the backlog.
    async fn next_chunk(&mut self) -> Option<Chunk> {
        if let Some((stream, bytes)) = self.handle.output_rx.recv().await {
            self.output_bytes.inc_by(bytes.len() as u64);
            return Some((stream, bytes));
        }
        if self.backlog.is_none() {
            let joined = (&mut self.handle.task).await.doing("run the command");
            let finished = joined.unwrap_or_else(|error| Finished {
                backlog: VecDeque::new(),
                result: Err(error),
            });
            self.backlog = Some(finished.backlog);
            self.result = Some(finished.result);
        }
        self.backlog.as_mut()?.pop_front()
    }
}
