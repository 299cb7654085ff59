//! A process in a sandbox's container, as an owned handle. Nothing runs there by any other way.

use super::{
    container::{Instance, not_running},
    runner_pool::{ReadyRunner, Role},
};
use crate::{
    error::{ErrorCode, ErrorKind, Result},
    history::RunUsage,
    model::{Exit, KILLED, Outcome},
    protocol::{Cause, Request},
    runner::{RunnerError, Streams, capture},
};
use std::{pin::pin, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// How long the engine is given to notice that a container has died.
const DEATH_NOTICE_TIME: Duration = Duration::from_secs(1);

/// The disk's permission for a process to run.
pub struct DiskAdmission {
    /// Cancelled if the process must be killed.
    pub revoked: CancellationToken,
    /// Replaces the usual limit on the size of a file, in a sandbox that is over its disk limit.
    pub max_file_bytes: Option<u64>,
    /// Dropping this tells the disk's account that the process has ended.
    pub _guard: Box<dyn Send + Sync>,
}

/// It holds a slot, a runner and the disk's admission, and gives all three back when it is dropped.
///
/// If the runner is lost, only a restart of the container can end what it has started. A restart must not stop
/// halfway, so use the handle in a task that no caller can drop, and end it with a cancellation token.
pub struct Process {
    pub admission: Option<DiskAdmission>,
    instance: Arc<Instance>,
    role: Role,
    /// There is none before the first use, and after a loss.
    runner: Option<ReadyRunner>,
    has_kept_children: bool,
}

impl Process {
    /// Takes a slot, or fails at once if there is none.
    pub fn reserve(instance: &Arc<Instance>, role: Role) -> Result<Self> {
        instance.runners.take_slot(role)?;
        Ok(Self {
            admission: None,
            instance: instance.clone(),
            role,
            runner: None,
            has_kept_children: false,
        })
    }

    /// Gets a runner now, for a caller who must tell "it never ran" from a failure. [`Self::run`] does so otherwise.
    pub async fn attach(&mut self) -> Result<()> {
        self.runner = Some(self.take_runner().await?);
        Ok(())
    }

    /// Returns once the request's processes have ended, but for children that it keeps. Another request may follow.
    pub async fn run(&mut self, mut request: Request, streams: &mut Streams) -> Result<Exit> {
        request.max_file_bytes = self.lowered_file_limit().unwrap_or(request.max_file_bytes);
        let mut ready = self.take_runner().await?;
        let instance = &self.instance;
        let timeout = Duration::from_millis(request.timeout_ms);
        let is_alone = instance.runners.running_processes() == 1;
        let oom_baseline = (self.role == Role::Command).then(|| instance.oom.note_start(is_alone));
        let cancel = streams.cancel.clone();
        let started = Instant::now();
        let ending = while_admitted(&self.admission, &cancel, ready.runner.run(request, streams)).await;
        let duration = started.elapsed();

        let ending = match ending {
            Ok(ending) => ending,
            Err(cause) => {
                streams.controls = None;
                instance.restart(ready.generation, &cause.to_string()).await?;
                let outcome = match cause {
                    _ if cancel.is_cancelled() => self.outcome_of_cancellation(),
                    RunnerError::Silent => Outcome::TimedOut(timeout),
                    _ => Outcome::Interrupted,
                };
                return Ok(Exit::new(outcome, KILLED, duration));
            }
        };
        self.runner = Some(ready);
        self.has_kept_children = ending.has_kept_children;
        let limits = instance.spec.limits;
        let is_out_of_memory =
            oom_baseline.is_some_and(|start| instance.oom.ran_out_of_memory(&start, ending.status, limits.memory.0));
        // Samples miss a short peak, but the kernel knows that of a command's largest process.
        let largest_process = (u64::from(ending.status.peak_mib) << 20).min(limits.memory.0);
        let memory_bytes = if is_out_of_memory {
            limits.memory.0
        } else {
            largest_process
        };
        instance.record(|recorder| {
            recorder.note_peak(RunUsage {
                memory_bytes,
                disk_bytes: 0,
            })
        });
        let outcome = match ending.status.cause {
            _ if is_out_of_memory => Outcome::OutOfMemory(limits.memory.0),
            Cause::Exited => Outcome::Exited,
            Cause::ProcessLimit => Outcome::ProcessLimit(limits.pids),
            Cause::TimedOut => Outcome::TimedOut(timeout),
            Cause::Cancelled => self.outcome_of_cancellation(),
        };
        Ok(Exit {
            has_kept_children: ending.has_kept_children,
            ..Exit::new(outcome, ending.status.code.into(), duration)
        })
    }

    /// Runs one of the daemon's own commands, and also returns its output.
    pub async fn run_and_capture(mut self, request: Request, cancel: &CancellationToken) -> (Result<Exit>, String) {
        let run = |mut streams| async move { self.run(request, &mut streams).await };
        capture(cancel, run).await
    }

    /// Returns once none of the children that the last request has kept is left.
    pub async fn wait_for_children(mut self, cancel: &CancellationToken) -> Result<()> {
        let mut ready = self.take_runner().await?;
        if let Err(cause) = while_admitted(&self.admission, cancel, ready.runner.wait_for_children(cancel)).await {
            return self.instance.restart(ready.generation, &cause.to_string()).await;
        }
        self.runner = Some(ready);
        self.has_kept_children = false;
        Ok(())
    }

    fn lowered_file_limit(&self) -> Option<u64> {
        self.admission.as_ref()?.max_file_bytes
    }

    fn outcome_of_cancellation(&self) -> Outcome {
        match &self.admission {
            Some(admission) if admission.revoked.is_cancelled() => Outcome::DiskLimit,
            _ => Outcome::Cancelled,
        }
    }

    async fn take_runner(&mut self) -> Result<ReadyRunner> {
        match self.runner.take() {
            Some(ready) => Ok(ready),
            None if self.role == Role::Command => find_runner_or_restart(&self.instance).await,
            None => self.instance.take_runner().await,
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A runner that still has children is closed instead, which makes it kill them. So is one that has
        // lowered its limit on files, because it can't raise that again.
        let is_reusable = !self.has_kept_children && self.lowered_file_limit().is_none();
        if let Some(ready) = self.runner.take().filter(|_| is_reusable) {
            self.instance.runners.put_back(ready);
        }
        self.admission = None;
        self.instance.runners.free_slot(self.role);
    }
}

async fn find_runner_or_restart(instance: &Instance) -> Result<ReadyRunner> {
    let mut has_waited = false;
    loop {
        let generation = instance.generation();
        let error = match instance.take_runner().await {
            Err(error) if error.kind() == ErrorKind::Conflict && !error.is_paused() => error,
            result => return result,
        };
        // Another process has had the container replaced meanwhile.
        if generation != instance.generation() {
            continue;
        }
        // Other commands may only have filled the process table, and a restart would kill them.
        let may_be_full = error.has_code(ErrorCode::NoRunner) && instance.runners.running_processes() > 1;
        if !may_be_full {
            instance.restart(generation, &error.to_string()).await?;
            return instance.take_runner().await.map_err(not_running);
        }
        if has_waited {
            return Err(ErrorKind::Busy.error(format!("the sandbox has no room for another command: {error}")));
        }
        // A container that is being killed gives the same error, until the engine has noticed its death.
        sleep(DEATH_NOTICE_TIME).await;
        has_waited = true;
    }
}

/// Waits for the work, and cancels it if the disk's admission is revoked meanwhile.
async fn while_admitted<F: Future>(disk: &Option<DiskAdmission>, cancel: &CancellationToken, work: F) -> F::Output {
    let mut work = pin!(work);
    if let Some(admission) = disk {
        match admission.revoked.run_until_cancelled(&mut work).await {
            Some(result) => return result,
            None => cancel.cancel(),
        }
    }
    work.await
}
