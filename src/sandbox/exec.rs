//! Starts commands and sees them through.

use super::{
    Sandbox,
    cell::Generation,
    execution::{Execution, Output, Supervisor},
    lease::Lease,
};
use crate::{
    error::{ErrorCode, ErrorKind, Result},
    model::{Command, Exit, Outcome, WorkspacePath},
    protocol::{Cause, Request, WORKSPACE},
    remotion,
    runner::{Lost, Outlet, Runner},
    workspace::{MAX_LISTED, TEMPORARY, Workspace},
};
use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// Commands at once in one sandbox.
pub const MAX_RUNNING: usize = 32;
/// Chunks, of at most 64 KiB each, that wait for a reader before the command is held back.
const READ_AHEAD: usize = 8;
/// Of a `package.json` or a lockfile that is read for its version of Remotion.
const MAX_PROJECT_FILE_BYTES: u64 = 8 << 20;
const KILLED: i32 = 137;
/// SIGXFSZ, which `RLIMIT_FSIZE` sends.
const FILE_TOO_LARGE: i32 = 153;

/// What differs between the ways to run a command.
#[derive(Default)]
pub(super) struct Manner {
    pub merge_output: bool,
    /// A child of the run's own token.
    pub cancel: Option<CancellationToken>,
    /// Told the result as soon as there is one, however far behind the reader is.
    pub on_end: Option<OnEnd>,
}

type OnEnd = Box<dyn FnOnce(&Result<Exit>) + Send>;

impl Sandbox {
    /// Runs a command to its end. Dropping the future cancels it.
    pub async fn exec(&self, command: Command) -> Result<Output> {
        self.run_to_end(self.allowed(command)?).await
    }

    /// Starts a command whose output is read as it comes.
    pub fn spawn(&self, command: Command) -> Result<Execution> {
        self.start(self.allowed(command)?, Manner::default())
    }

    /// Adds npm packages to the project.
    pub async fn install(&self, packages: &[String]) -> Result<Output> {
        let read_project = |workspace: &Arc<Workspace>| {
            Ok(remotion::Project::read(|path| workspace.text(path, MAX_PROJECT_FILE_BYTES)))
        };
        let command = remotion::install_command(packages, &self.0.cell.files(read_project).await?)?;
        let has_exit = self.0.cell.gate.as_ref().is_some_and(|gate| gate.was_opened());
        if !has_exit && self.host().ground.settings.engine.network.as_ref().is_none_or(|network| network.internal) {
            let advice = "this sandbox has no way out to a registry: add the package to template/package.json and \
                          rebuild the runtime image, or allow egress with SANDBOX_NPM_REGISTRY or SANDBOX_NETWORK_EGRESS=true";
            return Err(ErrorKind::Conflict.error(advice).with_code(ErrorCode::NoEgress));
        }
        self.run_to_end(command).await
    }

    async fn run_to_end(&self, command: Command) -> Result<Output> {
        self.start(command, Manner { merge_output: true, ..Manner::default() })?.collect().await
    }

    pub(super) fn allowed(&self, command: Command) -> Result<Command> {
        self.host().ground.settings.permit(&command).map(|()| command)
    }

    pub(super) fn start(&self, command: Command, manner: Manner) -> Result<Execution> {
        let (as_text, cwd) = (command.as_text, command.cwd.parse::<WorkspacePath>());
        let cwd = cwd.map_err(|_| ErrorKind::Invalid.error("invalid cwd: it must lie inside the workspace"))?;
        let request = self.request(command, &cwd, manner.merge_output);

        let mut lease = self.lease()?;
        let slot = self.0.command_slots.clone().try_acquire_owned().map_err(|_| {
            ErrorKind::Busy
                .error(format!("this sandbox already runs {MAX_RUNNING} commands"))
                .with_code(ErrorCode::TooManyCommands)
        })?;
        let ((sender, live), (has_started, started)) = (mpsc::channel(READ_AHEAD), oneshot::channel());
        let cancel = manner.cancel.unwrap_or_else(|| self.0.ended.child_token());
        let guard = cancel.clone().drop_guard();
        let task = async move {
            let mut outlet = Outlet { live: sender, backlog: VecDeque::new() };
            let runner = lease.sandbox.runner_in(cwd).await;
            let _ = has_started.send(runner.as_ref().map(drop).map_err(Clone::clone));
            let supervised = async {
                let runner = runner?;
                lease.carry_out();
                lease.sandbox.within_disk_limit(&cancel, supervise(&lease, runner, request, &mut outlet, &cancel)).await
            };
            let result = supervised.await;
            result.iter().for_each(|exit| lease.sandbox.count_exit(exit));
            lease.sandbox.tidy_up(&result).await;
            drop((slot, lease));
            manner.on_end.into_iter().for_each(|on_end| on_end(&result));
            (outlet.backlog, result)
        };
        let task = self.host().ground.tasks.spawn(task.instrument(self.0.span.clone()));
        Ok(Execution::new(
            Supervisor { live, started, task, cancel: guard },
            as_text,
            self.host().ground.metrics.bytes_printed.clone(),
        ))
    }

    fn request(&self, command: Command, cwd: &WorkspacePath, merge_output: bool) -> Request {
        let settings = &self.host().ground.settings;
        let timeout = command.timeout.unwrap_or(settings.exec_timeout).min(settings.exec_max_timeout);
        let mut request = Request {
            argv: command.argv,
            env: self.0.env.iter().chain(&command.env).map(|(name, value)| format!("{name}={value}")).collect(),
            cwd: if cwd.as_str().is_empty() { WORKSPACE.into() } else { format!("{WORKSPACE}/{cwd}") },
            stdin: command.stdin,
            timeout_ms: timeout.as_millis() as u64,
            max_file_bytes: settings.disk.bytes,
            merge_output,
            ..Request::default()
        };
        remotion::adapt(&mut request);
        request
    }

    async fn runner_in(&self, cwd: WorkspacePath) -> Result<(Runner, Generation)> {
        let run = &self.0;
        if !cwd.as_str().is_empty() {
            run.cell.files(move |workspace| workspace.check_cwd(&cwd)).await?;
        }
        run.cell.runner(|| self.running() == 1).await
    }

    async fn within_disk_limit(
        &self,
        cancel: &CancellationToken,
        run: impl Future<Output = Result<Exit>>,
    ) -> Result<Exit> {
        let Some(stop) = self.admit_to_disk().await else {
            return Ok(Exit { outcome: Outcome::DiskLimit, exit_code: KILLED, duration: Duration::ZERO });
        };
        let mut run = std::pin::pin!(run);
        let exit = match stop.run_until_cancelled(&mut run).await {
            Some(exit) => exit,
            None => {
                cancel.cancel();
                run.await
            }
        };
        self.note_command_ended();
        let mut exit = exit?;
        let is_the_cause = match exit.outcome {
            Outcome::Cancelled => stop.is_cancelled(),
            Outcome::Exited if exit.exit_code == FILE_TOO_LARGE => {
                // Free space may not show this write, if others have freed as much meanwhile.
                self.measure_disk().await;
                self.is_over_disk_limit().await
            }
            Outcome::Exited if exit.exit_code != 0 => self.is_over_disk_limit().await,
            _ => false,
        };
        exit.outcome = if is_the_cause { Outcome::DiskLimit } else { exit.outcome };
        Ok(exit)
    }

    /// Removes what killed renders have left in `TMPDIR`, once no command is there that may own it.
    async fn tidy_up(&self, result: &Result<Exit>) {
        let was_killed = !result.as_ref().is_ok_and(|exit| exit.outcome == Outcome::Exited && exit.exit_code <= 128);
        if !(self.0.littered.fetch_or(was_killed, Ordering::AcqRel) || was_killed) || self.0.ended.is_cancelled() {
            return;
        }
        let sandbox = self.clone();
        let tidy = move |workspace: &Arc<Workspace>| {
            let entries = workspace.list(&TEMPORARY.parse()?, MAX_LISTED);
            // Asked after the listing: whatever starts later has names of its own.
            if sandbox.running() == 1 && sandbox.0.littered.swap(false, Ordering::AcqRel) {
                for entry in entries?.iter().filter(|entry| remotion::is_litter(&entry.name)) {
                    workspace.remove(&entry.path.parse()?)?;
                }
                sandbox.note_disk_change();
            }
            Ok(())
        };
        let _ = self.0.cell.files(tidy).await;
    }
}

/// Returns once none of the command's processes is left.
async fn supervise(
    lease: &Lease,
    (mut runner, generation): (Runner, Generation),
    request: Request,
    outlet: &mut Outlet,
    cancel: &CancellationToken,
) -> Result<Exit> {
    let run = &lease.sandbox.0;
    let (cell, timeout) = (&run.cell, Duration::from_millis(request.timeout_ms));
    let take_turn =
        async { if remotion::is_preview(&request.argv) { run.preview_slots.acquire().await.ok() } else { None } };
    let turn = cancel.run_until_cancelled(tokio::time::timeout(timeout, take_turn)).await;
    if !matches!(turn, Some(Ok(_))) {
        cell.keep(runner, generation).await;
        let outcome = if turn.is_none() { Outcome::Cancelled } else { Outcome::TimedOut(timeout) };
        return Ok(Exit { outcome, exit_code: KILLED, duration: Duration::ZERO });
    }
    let started = Instant::now();
    let start = run.oom.note_start(lease.sandbox.running() == 1);
    let status = runner.run(request, outlet, cancel).await;
    let duration = started.elapsed();
    let (outcome, exit_code) = match status {
        Ok(status) => {
            cell.keep(runner, generation).await;
            let memory = cell.container.limits.memory.0;
            let outcome = match status.cause {
                _ if run.oom.ran_out_of_memory(&start, status, memory) => Outcome::OutOfMemory(memory),
                Cause::Exited => Outcome::Exited,
                Cause::ProcessLimit => Outcome::ProcessLimit(cell.container.limits.pids),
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
