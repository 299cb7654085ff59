//! Commands.

use super::{Sandbox, lease::Lease};
use crate::{
    error::{Doing, ErrorKind, Result},
    model::{Command, Exit, Outcome, Transcript},
    remotion,
    runner::{
        Chunk, Lost, Outlet, Stream,
        wire::{Cause, Request, WORKSPACE},
    },
};
use bytes::Bytes;
use std::{collections::VecDeque, time::Duration};
use tokio::{sync::mpsc, task::JoinHandle, time::Instant};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

/// Commands at once in one sandbox.
pub const MAX_RUNNING: usize = 32;
/// Chunks, of at most 64 KiB each, that wait for a reader before the command is held back.
const READ_AHEAD: usize = 8;
const KILLED: i32 = 137;

/// Something that a command did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// It wrote this to stdout. A chunk may end in the middle of a character.
    Stdout(Bytes),
    /// It wrote this to stderr.
    Stderr(Bytes),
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

/// A running command. Dropping it cancels the command; not reading it slows the command down.
pub struct Execution {
    live: mpsc::Receiver<Chunk>,
    task: Option<JoinHandle<(VecDeque<Chunk>, Result<Exit>)>>,
    backlog: VecDeque<Chunk>,
    result: Option<Result<Exit>>,
    cancel: DropGuard,
}

impl Execution {
    /// The next event, or `None` after the exit or an error. It is cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Event>> {
        let mut chunk = self.live.recv().await;
        if chunk.is_none() {
            if let Some(task) = &mut self.task {
                let (backlog, result) =
                    task.await.doing("run the command").unwrap_or_else(|error| (VecDeque::new(), Err(error)));
                (self.task, self.backlog, self.result) = (None, backlog, Some(result));
            }
            chunk = self.backlog.pop_front();
        }
        match chunk {
            Some((Stream::Stdout, bytes)) => Some(Ok(Event::Stdout(bytes))),
            Some((Stream::Stderr, bytes)) => Some(Ok(Event::Stderr(bytes))),
            None => self.result.take().map(|result| result.map(Event::Exit)),
        }
    }

    /// Ends the command. Its remaining events still arrive.
    pub fn cancel(&self) {
        self.cancel.token().cancel();
    }

    async fn collect(mut self) -> Result<Output> {
        let mut transcript = Transcript::default();
        loop {
            match self.next().await.unwrap_or_else(|| Err(ErrorKind::Failed.error("the command has no result"))) {
                Ok(Event::Stdout(bytes) | Event::Stderr(bytes)) => transcript.push(&bytes),
                Ok(Event::Exit(exit)) => {
                    return Ok(Output { exit, truncated: transcript.is_truncated(), text: transcript.into_text() });
                }
                Err(error) => return Err(error.with_output(transcript.into_text())),
            }
        }
    }
}

impl Sandbox {
    /// Runs a command to its end. Dropping the future cancels it.
    pub async fn exec(&self, command: Command) -> Result<Output> {
        self.start(self.allowed(command)?, true)?.collect().await
    }

    /// Starts a command whose output is read as it comes.
    pub fn spawn(&self, command: Command) -> Result<Execution> {
        self.start(self.allowed(command)?, false)
    }

    /// Adds npm packages to the project.
    pub async fn install(&self, packages: &[String]) -> Result<Output> {
        let command = remotion::install_command(packages)?;
        if self.host().ground.settings.engine.network.as_ref().is_none_or(|network| network.internal) {
            let advice = "this sandbox has no way out to a registry: add the package to template/package.json and \
                          rebuild the runtime image, or allow egress with SANDBOX_NETWORK_EGRESS=true";
            return Err(ErrorKind::Conflict.error(advice).with_code("NO_EGRESS"));
        }
        self.start(command, true)?.collect().await
    }

    fn allowed(&self, command: Command) -> Result<Command> {
        if !self.host().ground.settings.allowlist.allows(&command.argv) {
            return Err(ErrorKind::Invalid.error("command not allowed").with_output(String::new()));
        }
        command.check().map(|()| command)
    }

    fn start(&self, command: Command, merge_output: bool) -> Result<Execution> {
        let ground = &self.host().ground;
        let timeout = command.timeout.unwrap_or(ground.settings.exec_timeout).min(ground.settings.exec_max_timeout);
        let mut request = Request {
            argv: command.argv,
            cwd: WORKSPACE.into(),
            timeout_ms: timeout.as_millis() as u64,
            merge_output,
            ..Request::default()
        };
        remotion::adapt(&mut request);

        let lease = self.lease()?;
        let slot = self.0.command_slots.clone().try_acquire_owned().map_err(|_| {
            ErrorKind::Busy
                .error(format!("this sandbox already runs {MAX_RUNNING} commands"))
                .with_code("TOO_MANY_COMMANDS")
        })?;
        let (sender, live) = mpsc::channel(READ_AHEAD);
        let cancel = self.0.ended.child_token();
        let guard = cancel.clone().drop_guard();
        let task = async move {
            let mut outlet = Outlet { live: sender, backlog: VecDeque::new() };
            let result = supervise(lease, request, &mut outlet, &cancel).await;
            drop(slot);
            (outlet.backlog, result)
        };
        let task = Some(ground.tasks.spawn(task.instrument(self.0.span.clone())));
        Ok(Execution { live, task, backlog: VecDeque::new(), result: None, cancel: guard })
    }
}

/// Returns once none of the command's processes is left.
async fn supervise(
    mut lease: Lease,
    request: Request,
    outlet: &mut Outlet,
    cancel: &CancellationToken,
) -> Result<Exit> {
    let run = lease.sandbox.0.clone();
    let (cell, timeout) = (&run.cell, Duration::from_millis(request.timeout_ms));
    let (mut runner, generation) = cell.runner(|| run.command_slots.available_permits() == MAX_RUNNING - 1).await?;
    lease.carry_out();

    let started = Instant::now();
    let status = runner.run(request, outlet, cancel).await;
    let duration = started.elapsed();
    let (outcome, exit_code) = match status {
        Ok(status) => {
            cell.keep(runner, generation).await;
            let outcome = match status.cause {
                Cause::Exited => Outcome::Exited,
                Cause::OutOfMemory => Outcome::OutOfMemory(cell.container.limits.memory.0),
                Cause::TimedOut => Outcome::TimedOut(timeout),
                Cause::Cancelled => Outcome::Cancelled,
            };
            (outcome, status.code.into())
        }
        // Teardown is removing the container.
        Err(_) if run.ended.is_cancelled() => (Outcome::Cancelled, KILLED),
        Err(lost) => {
            tracing::warn!(%lost, "a command's runner was lost");
            cell.restart(generation).await?;
            match lost {
                _ if cancel.is_cancelled() => (Outcome::Cancelled, KILLED),
                Lost::Silent => (Outcome::TimedOut(timeout), KILLED),
                _ => (Outcome::Interrupted, KILLED),
            }
        }
    };
    tracing::debug!(?outcome, exit_code, ?duration, "command ended");
    Ok(Exit { outcome, exit_code, duration })
}
