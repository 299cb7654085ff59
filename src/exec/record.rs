//! One command that has an id, with its progress, its result and perhaps its output.

use super::{
    event::Event,
    journal::{Batch, Journal},
    request::window_size,
};
use crate::{
    error::{ErrorKind, Result},
    model::{Exit, Progress, TerminalSize},
    runner::Controls,
};
use std::time::SystemTime;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub struct ExecRecord {
    pub id: String,
    pub started_at: SystemTime,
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

    /// Records output or progress.
    pub fn add_event(&self, event: Event) {
        let progress = if let Event::Progress(progress) = event {
            Some(progress)
        } else {
            None
        };
        if let Some(journal) = &self.journal {
            journal.push(event);
        }
        self.state
            .send_modify(|state| state.progress = progress.or(state.progress));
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
