//! Runs the helper inside a sandbox's container, to do something for the daemon as the sandbox's user.

use super::container::Instance;
use crate::{
    error::{Doing, Error, ErrorCode, ErrorKind, Result},
    model::Transcript,
    protocol::{HELPER, NO_TIMEOUT_MS, Request, WORKSPACE},
    runner::{Chunk, Controls, OutputSink, Stream, control_channel},
};
use bytes::Bytes;
use std::{io, sync::Arc};
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

/// How many chunks wait for the reader before the helper is held back.
const READ_AHEAD: usize = 4;
const MAX_STDERR_BYTES: usize = 1 << 10;

/// It counts as one of the sandbox's commands, and has no deadline. Dropping it ends it.
pub struct HelperProcess {
    pub input: Arc<Controls>,
    output_rx: mpsc::Receiver<Chunk>,
    stderr: Transcript,
    /// It gives the exit code, and is taken when that has been read.
    task: Option<JoinHandle<Result<u8>>>,
    _cancel_on_drop: DropGuard,
}

/// Why the helper did not finish its work.
pub enum HelperFailure {
    /// One of its own system calls failed.
    Io(io::Error),
    Other(Error),
}

impl HelperProcess {
    pub fn start(instance: &Arc<Instance>, arguments: &[&str], sandbox_ended: &CancellationToken) -> Result<Self> {
        let slot = instance.take_command_slot()?;
        let request = Request {
            argv: [HELPER].iter().chain(arguments).map(|&word| word.into()).collect(),
            cwd: WORKSPACE.into(),
            timeout_ms: NO_TIMEOUT_MS,
            keep_stdin_open: true,
            ..Request::default()
        };
        let (input, control_queue) = control_channel(true);
        let (output_tx, output_rx) = mpsc::channel(READ_AHEAD);
        let cancel = sandbox_ended.child_token();
        let cancel_on_drop = cancel.clone().drop_guard();
        let instance = instance.clone();
        let sandbox_ended = sandbox_ended.clone();
        // It has a task of its own, because finding a runner may restart the container, which must not stop halfway.
        let run = async move {
            let _slot = slot;
            let mut ready = instance.runner_for_command().await?;
            let mut output = OutputSink::new(output_tx);
            let ending = ready
                .runner
                .run_with_controls(request, &mut output, &mut Some(control_queue), &cancel)
                .await;
            let ending = match ending {
                Ok(ending) => ending,
                Err(_) if sandbox_ended.is_cancelled() => return Err(Error::no_sandbox()),
                Err(lost) => {
                    // Without its runner, only a restart can end the process.
                    instance.restart(ready.generation).await?;
                    return Err(ErrorKind::Conflict
                        .error(format!("the container was restarted: {lost}"))
                        .with_code(ErrorCode::Interrupted));
                }
            };
            instance.return_runner(ready).await;
            if cancel.is_cancelled() {
                return Err(Error::no_sandbox());
            }
            Ok(ending.status.code)
        };
        Ok(Self {
            input: Arc::new(input),
            output_rx,
            stderr: Transcript::with_limit(MAX_STDERR_BYTES),
            task: Some(tokio::spawn(run.in_current_span())),
            _cancel_on_drop: cancel_on_drop,
        })
    }

    /// The next piece of its stdout, or `None` once it has succeeded. Like all that comes from a sandbox, it is untrusted.
    pub async fn read(&mut self) -> Result<Option<Bytes>, HelperFailure> {
        while let Some((stream, bytes)) = self.output_rx.recv().await {
            match stream {
                Stream::Stdout => return Ok(Some(bytes)),
                Stream::Stderr => self.stderr.push(&bytes),
            }
        }
        let Some(task) = self.task.take() else {
            return Ok(None);
        };
        match task.await.doing("run the helper").flatten() {
            Ok(0) => Ok(None),
            Ok(code) => Err(failure_of(code, &std::mem::take(&mut self.stderr).into_text())),
            Err(error) => Err(HelperFailure::Other(error)),
        }
    }
}

/// The helper prints its error as Rust does, which ends in the number of a system call's error.
fn failure_of(exit_code: u8, stderr: &str) -> HelperFailure {
    let stderr = stderr.trim();
    let number = stderr
        .rsplit_once("(os error ")
        .and_then(|(_, rest)| rest.strip_suffix(')')?.parse().ok());
    match number {
        Some(number @ 1..=4095) => HelperFailure::Io(io::Error::from_raw_os_error(number)),
        _ => HelperFailure::Other(ErrorKind::Failed.error(format!(
            "the helper failed with status {exit_code}: {}",
            stderr.escape_debug()
        ))),
    }
}
