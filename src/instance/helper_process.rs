//! Runs the helper inside a sandbox's container, to do something for the daemon as the sandbox's user.

use super::{container::Instance, process::Process, runner_pool::Role};
use crate::{
    error::{Doing, Error, ErrorCode, ErrorKind, Result},
    model::{Exit, Outcome, Transcript},
    protocol::{HELPER, NO_TIMEOUT_MS, Request, SYSTEM_CALL_FAILED, WORKSPACE},
    runner::{Chunk, Controls, Stream, Streams, control_channel},
};
use bytes::Bytes;
use rustix::io::Errno;
use std::sync::Arc;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

const MAX_STDERR_BYTES: usize = 1 << 10;

/// It counts as one of the sandbox's commands, and has no deadline. Dropping it ends it.
pub struct HelperProcess {
    pub input: Arc<Controls>,
    output_rx: mpsc::Receiver<Chunk>,
    stderr: Transcript,
    /// It is taken when its result has been read.
    task: Option<JoinHandle<Result<Exit>>>,
    cancel_on_drop: DropGuard,
}

/// Why the helper did not finish its work.
pub enum HelperFailure {
    /// One of its own system calls failed.
    SystemCall(Errno),
    Other(Error),
}

impl HelperProcess {
    pub fn start(instance: &Arc<Instance>, arguments: &[&str], sandbox_ended: &CancellationToken) -> Result<Self> {
        let mut process = Process::reserve(instance, Role::Command)?;
        let request = Request {
            argv: [HELPER].iter().chain(arguments).map(|&word| word.into()).collect(),
            cwd: WORKSPACE.into(),
            timeout_ms: NO_TIMEOUT_MS,
            keep_stdin_open: true,
            ..Request::default()
        };
        let (input, control_queue) = control_channel(true);
        let cancel = sandbox_ended.child_token();
        let (mut streams, output_rx) = Streams::new(Some(control_queue), cancel.clone());
        let run = async move { process.run(request, &mut streams).await };
        Ok(Self {
            input: Arc::new(input),
            output_rx,
            stderr: Transcript::with_limit(MAX_STDERR_BYTES),
            task: Some(tokio::spawn(run.in_current_span())),
            cancel_on_drop: cancel.drop_guard(),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.task.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Ends it, and returns once it has ended.
    pub async fn stop(self) {
        drop(self.cancel_on_drop);
        if let Some(task) = self.task {
            let _ = task.await;
        }
    }

    /// The next piece of its stdout, or `None` once it has succeeded. Like all that comes from a sandbox, it is untrusted.
    pub async fn read(&mut self) -> Result<Option<Bytes>, HelperFailure> {
        while let Some((stream, bytes)) = self.output_rx.recv().await {
            match stream {
                Stream::Stdout => return Ok(Some(bytes)),
                Stream::Stderr => self.stderr.push(&bytes),
            }
        }
        let Some(task) = &mut self.task else {
            return Ok(None);
        };
        let exit = task.await.doing("run the helper").flatten();
        self.task = None;
        let exit = exit.map_err(HelperFailure::Other)?;
        if exit.success() {
            return Ok(None);
        }
        Err(failure_of(&exit, std::mem::take(&mut self.stderr).into_text().trim()))
    }
}

fn failure_of(exit: &Exit, stderr: &str) -> HelperFailure {
    if exit.exit_code == i32::from(SYSTEM_CALL_FAILED)
        && let Ok(number @ 1..=4095) = stderr.parse()
    {
        return HelperFailure::SystemCall(Errno::from_raw_os_error(number));
    }
    HelperFailure::Other(match exit.outcome {
        Outcome::Cancelled => Error::no_sandbox(),
        Outcome::Interrupted | Outcome::TimedOut(_) => ErrorKind::Conflict
            .error("the container was restarted")
            .with_code(ErrorCode::Interrupted),
        _ => {
            let message = format!("the helper failed with status {}: {stderr:?}", exit.exit_code);
            ErrorKind::Failed.error(message)
        }
    })
}
