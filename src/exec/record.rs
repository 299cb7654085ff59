//! One command, with its id, its progress, its result and perhaps its output.

use super::{
    event::Event,
    journal::{Batch, Journal},
    request::window_size,
};
use crate::{
    error::{ErrorKind, Result},
    history::{CommandExit, Mask, Recorder},
    model::{Exit, Progress, Tail, TerminalSize},
    runner::Controls,
};
use std::time::SystemTime;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// How much of the end of every command's output can be shown.
pub(super) const TAIL_BYTES: usize = 8 << 10;
const MAX_ERROR_BYTES: usize = 1000;

pub struct ExecRecord {
    pub id: String,
    /// Its program and arguments, masked and shortened.
    pub line: String,
    pub started_at: SystemTime,
    /// Whether its caller is told its id. A plain exec's caller is not.
    pub(super) is_known_to_caller: bool,
    pub(super) mask: Mask,
    pub(super) tail: Tail,
    /// Only a detached command reports one.
    pub(super) pid: watch::Sender<Option<u32>>,
    /// The last event that was sent to a follower who wants the command slowed to its pace.
    pub pace: watch::Sender<Option<u64>>,
    pub as_text: bool,
    pub is_service: bool,
    pub has_terminal: bool,
    pub controls: Controls,
    pub(super) children_ended: CancellationToken,
    /// A hash of the command. It tells a retry from another command under the same id, without keeping secrets.
    pub(super) fingerprint: u64,
    pub(super) cancel: CancellationToken,
    /// Subscribers are also woken whenever the journal grows.
    pub(super) state: watch::Sender<RecordState>,
    /// Only a detached command's output is kept.
    pub(super) journal: Option<Journal>,
}

#[derive(Clone, Default)]
pub struct RecordState {
    pub progress: Option<Progress>,
    /// There is none while the command runs.
    pub result: Option<Result<Exit>>,
}

/// What a follower of a detached command is told next.
pub enum Followed {
    Events(Batch),
    Exit { event_number: u64, result: Result<Exit> },
}

impl ExecRecord {
    pub fn state(&self) -> RecordState {
        self.state.borrow().clone()
    }

    pub fn has_ended(&self) -> bool {
        self.state.borrow().result.is_some()
    }

    /// Whether it has exited, and some of the children that it has kept are still running.
    pub fn has_running_children(&self) -> bool {
        let has_kept_children = matches!(&self.state.borrow().result, Some(Ok(exit)) if exit.has_kept_children);
        has_kept_children && !self.children_ended.is_cancelled()
    }

    pub async fn resize(&self, size: TerminalSize) -> Result<()> {
        size.check()?;
        if !self.has_terminal {
            return Err(ErrorKind::Conflict.error("this command has no terminal: start it with a tty"));
        }
        self.controls.resize(window_size(size)).await
    }

    /// Cancels the command, and returns once none of its processes is left.
    pub async fn cancel(&self) {
        self.cancel.cancel();
        let _ = self.state.subscribe().wait_for(|state| state.result.is_some()).await;
        if self.has_running_children() {
            self.children_ended.cancelled().await;
        }
    }

    /// The id of its first process in the container, as the sandbox has reported it.
    pub fn pid(&self) -> Option<u32> {
        *self.pid.borrow()
    }

    /// Returns once it has a process, or has ended without one.
    pub async fn wait_for_process(&self) {
        let mut pid = self.pid.subscribe();
        let mut state = self.state.subscribe();
        tokio::select! {
            _ = pid.wait_for(Option::is_some) => {}
            _ = state.wait_for(|state| state.result.is_some()) => {}
        }
    }

    pub fn is_detached(&self) -> bool {
        self.journal.is_some()
    }

    /// The end of its output so far, masked.
    pub fn output_tail(&self) -> String {
        self.mask.end_of(&self.tail.to_vec(), TAIL_BYTES)
    }

    pub(super) fn set_progress(&self, progress: Progress) {
        self.state.send_modify(|state| state.progress = Some(progress));
    }

    /// Keeps a detached command's output or progress for replay.
    pub(super) fn add_event(&self, event: Event) {
        if let Some(journal) = &self.journal {
            journal.push(event);
        }
        self.state.send_modify(|_| {});
    }

    pub(super) fn note_exit_in(&self, recorder: &Recorder, result: &Result<Exit>) {
        let exit = result.as_ref().ok();
        let (code, error) = match result {
            Ok(exit) => exit
                .failure()
                .map(|failure| (failure.code.as_str().to_owned(), failure.message))
                .unzip(),
            Err(error) => (
                error.code().map(Into::into),
                Some(self.mask.start_of(&error.to_string(), MAX_ERROR_BYTES)),
            ),
        };
        recorder.note_exit(CommandExit {
            id: self.id.clone(),
            line: self.line.clone(),
            exit_code: exit.map_or(-1, |exit| exit.exit_code),
            duration_ms: exit.map_or(0, |exit| exit.duration.as_millis() as u64),
            hint: exit.and_then(|exit| exit.hint).map(Into::into),
            output: (error.is_some() && recorder.keeps_output).then(|| self.output_tail()),
            code,
            error,
        });
    }

    pub(super) fn finish(&self, result: Result<Exit>) {
        self.state.send_modify(|state| state.result = Some(result));
    }

    /// Fails for a command that was streamed to its caller.
    pub fn journal(&self) -> Result<&Journal> {
        let not_kept = || ErrorKind::Conflict.error("this command's output went to its caller, and was not kept");
        self.journal.as_ref().ok_or_else(not_kept)
    }

    /// Waits for what comes after the event of that number. It is cancel-safe.
    pub async fn follow(&self, last_seen: u64) -> Result<Followed> {
        let journal = self.journal()?;
        let mut changes = self.state.subscribe();
        loop {
            // The result is read first, because the journal is complete once there is one.
            let result = changes.borrow_and_update().result.clone();
            let batch = journal.read_after(last_seen);
            if !batch.is_empty() {
                return Ok(Followed::Events(batch));
            }
            if let Some(result) = result {
                return Ok(Followed::Exit {
                    event_number: journal.last_number() + 1,
                    result,
                });
            }
            let _ = changes.changed().await;
        }
    }
}
