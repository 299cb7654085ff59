//! Starts one sandbox's commands, and supervises each until none of its processes is left.

use super::{
    event::Output,
    execution::{CommandHandle, Execution, Finished},
    kept_children::KeptChildren,
    oom::{Baseline, OomTracker},
    preview_report::PreviewReport,
    preview_server::{Declaration, PreviewServer, SWITCH},
    request::{RequestContext, StartFolder, request_for},
    settings::{ExecSettings, refuse_open_stdin, refuse_service},
    still_slots::StillSlots,
    temp_cleaner::TempCleaner,
};
use crate::{
    activity::{Activity, Lease},
    disk::DiskAccount,
    error::Result,
    instance::{Instance, ReadyRunner},
    metrics::Metrics,
    model::{Command, ContainerPath, Exit, Outcome, WorkspacePath},
    protocol::{Cause, NO_TIMEOUT_MS, PREVIEW_REPORT, Request, STEPPED_ASIDE, Status},
    remotion,
    runner::{ControlQueue, Ending, OutputSink, RunnerError},
    task::Tasks,
};
use secrecy::SecretString;
use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// How many chunks, of at most 64 KiB each, wait for a reader before the command is held back.
const READ_AHEAD: usize = 8;
/// The exit code after SIGXFSZ, which the kernel sends when a file reaches `RLIMIT_FSIZE`.
const FILE_TOO_LARGE: i32 = 153;

/// What differs between the ways to run a command.
#[derive(Default)]
pub(super) struct ExecOptions {
    /// Whether stderr goes into the same pipe as stdout, which keeps their order.
    pub merge_output: bool,
    /// A token from [`Executor::new_cancel_token`], for a caller that wants to cancel the command by id.
    pub cancel: Option<CancellationToken>,
    /// Called as soon as there is a result, however far behind the reader is.
    pub on_exit: Option<ExitCallback>,
    /// Cancelled once the children that the command has kept have ended.
    pub children_ended: CancellationToken,
    pub controls: Option<ControlQueue>,
}

type ExitCallback = Box<dyn FnOnce(&Result<Exit>) + Send>;

pub struct ExecutorParts {
    pub settings: Arc<ExecSettings>,
    /// The run's variables. They may hold secrets, so they are kept in memory alone.
    pub env: BTreeMap<String, SecretString>,
    pub workdir: ContainerPath,
    pub instance: Arc<Instance>,
    pub activity: Arc<Activity>,
    pub disk: Arc<DiskAccount>,
    pub metrics: Arc<Metrics>,
    pub tasks: Tasks,
    pub span: tracing::Span,
}

pub struct Executor {
    settings: Arc<ExecSettings>,
    env: BTreeMap<String, SecretString>,
    workdir: ContainerPath,
    instance: Arc<Instance>,
    activity: Arc<Activity>,
    disk: Arc<DiskAccount>,
    metrics: Arc<Metrics>,
    tasks: Tasks,
    span: tracing::Span,
    preview_server: Option<PreviewServer>,
    still_slots: StillSlots,
    oom: OomTracker,
    temp_cleaner: Arc<TempCleaner>,
}

/// One command, as its task holds it.
struct CommandState {
    request: Request,
    output: OutputSink,
    controls: Option<ControlQueue>,
    cancel: CancellationToken,
    is_service: bool,
    /// A service gives this up once it has started.
    lease: Option<Lease>,
    /// Set when the first process has exited and has left children.
    runner_of_children: Option<ReadyRunner>,
}

/// One request, after a runner has run it.
struct Attempt {
    ending: Result<Ending, RunnerError>,
    duration: Duration,
    oom_baseline: Baseline,
}

impl Executor {
    pub fn new(mut parts: ExecutorParts) -> Arc<Self> {
        let declaration = Declaration::of(&parts.instance.spec.image).filter(|_| parts.settings.uses_preview_server);
        if declaration.is_some() {
            parts.env.entry(SWITCH.into()).or_insert("on".into());
        }
        Arc::new(Self {
            preview_server: declaration.map(|declaration| PreviewServer {
                declaration,
                instance: parts.instance.clone(),
                disk: parts.disk.clone(),
                sandbox_ended: parts.activity.ended.clone(),
                tasks: parts.tasks.clone(),
                process: Default::default(),
            }),
            still_slots: StillSlots::new(parts.instance.spec.limits.memory.0),
            oom: OomTracker::default(),
            temp_cleaner: TempCleaner::new(parts.instance.clone(), parts.disk.clone()),
            settings: parts.settings,
            env: parts.env,
            workdir: parts.workdir,
            instance: parts.instance,
            activity: parts.activity,
            disk: parts.disk,
            metrics: parts.metrics,
            tasks: parts.tasks,
            span: parts.span,
        })
    }

    /// Refuses a caller's command that the operator does not allow.
    pub(super) fn check(&self, command: &Command) -> Result<()> {
        self.settings.check(command)
    }

    pub fn timeout_warning(&self, command: &Command) -> Option<String> {
        self.settings.timeout_warning(command)
    }

    /// Nobody could type into a command that has no id, or find it again.
    fn check_without_id(&self, command: &Command) -> Result<()> {
        self.check(command)?;
        refuse_service(command)?;
        refuse_open_stdin(command)
    }

    /// Runs a caller's command to its end. Dropping the future cancels it.
    pub async fn run(self: &Arc<Self>, command: Command) -> Result<Output> {
        self.check_without_id(&command)?;
        self.run_unchecked(command).await
    }

    /// Runs a command that the daemon has put together itself, and that need not be on the allowlist.
    pub async fn run_unchecked(self: &Arc<Self>, command: Command) -> Result<Output> {
        self.start(
            command,
            ExecOptions {
                merge_output: true,
                ..ExecOptions::default()
            },
        )?
        .collect()
        .await
    }

    /// Starts a caller's command, whose output is read as it comes.
    pub fn spawn(self: &Arc<Self>, command: Command) -> Result<Execution> {
        self.check_without_id(&command)?;
        self.start(command, ExecOptions::default())
    }

    /// Returns a token that is also cancelled when the sandbox ends.
    pub(super) fn new_cancel_token(&self) -> CancellationToken {
        self.activity.ended.child_token()
    }

    /// Starts the command's task. The command must have been checked.
    pub(super) fn start(self: &Arc<Self>, command: Command, options: ExecOptions) -> Result<Execution> {
        let cwd = StartFolder::of(&command, &self.workdir)?;
        let as_text = command.as_text;
        let is_service = command.is_service;
        let context = RequestContext {
            run_env: &self.env,
            cwd: &cwd.path,
            timeout: self.settings.timeout_for(&command),
            max_file_bytes: self.disk.limits.bytes,
            merge_output: options.merge_output,
        };
        let request = request_for(command, context);
        let lease = self.activity.lease()?;
        let slot = self.instance.take_command_slot()?;

        let (output_tx, output_rx) = mpsc::channel(READ_AHEAD);
        let (started_tx, started_rx) = oneshot::channel();
        let cancel_with_children = options.cancel.unwrap_or_else(|| self.new_cancel_token());
        // A reader who leaves cancels the command, but not the children that it has kept by then.
        let cancel = cancel_with_children.child_token();
        let cancel_on_drop = cancel.clone().drop_guard();
        let executor = self.clone();
        let task = async move {
            let mut command = CommandState {
                request,
                output: OutputSink::new(output_tx),
                controls: options.controls,
                cancel,
                is_service,
                lease: Some(lease),
                runner_of_children: None,
            };
            let result = executor.execute(&mut command, cwd.in_workspace, started_tx).await;
            match command.runner_of_children {
                Some(ready) => executor.keep_children(ready, slot, cancel_with_children, options.children_ended),
                // The slot is freed first, so that whoever learns of the exit can start another command at once.
                None => drop(slot),
            }
            drop(command.lease);
            if let Some(on_exit) = options.on_exit {
                on_exit(&result);
            }
            Finished {
                backlog: command.output.backlog,
                result,
            }
        };
        let task = self.tasks.spawn(task.instrument(self.span.clone()));
        let handle = CommandHandle {
            output_rx,
            started_rx,
            task,
            cancel_on_drop,
        };
        Ok(Execution::new(handle, as_text, self.metrics.output_bytes.clone()))
    }

    fn keep_children(
        &self,
        ready: ReadyRunner,
        slot: OwnedSemaphorePermit,
        cancel: CancellationToken,
        children_ended: CancellationToken,
    ) {
        let children = KeptChildren {
            ready,
            slot,
            cancel,
            sandbox_ended: self.activity.ended.clone(),
            instance: self.instance.clone(),
            disk: self.disk.clone(),
        };
        let task = async move {
            let _reports_their_end = children_ended.drop_guard();
            children.supervise().await;
        };
        self.tasks.spawn(task.instrument(self.span.clone()));
    }

    /// The whole life of a command: it gets a runner, runs, is counted, and is cleaned up after.
    async fn execute(
        &self,
        command: &mut CommandState,
        cwd: Option<WorkspacePath>,
        started_tx: oneshot::Sender<Result<()>>,
    ) -> Result<Exit> {
        let result = match self.find_runner(cwd).await {
            Ok(runner) => {
                let _ = started_tx.send(Ok(()));
                if let Some(lease) = &mut command.lease {
                    lease.count_as_activity();
                }
                if command.is_service {
                    command.lease = None;
                }
                self.run_within_disk_limit(runner, command).await
            }
            Err(error) => {
                let _ = started_tx.send(Err(error.clone()));
                Err(error)
            }
        };
        if let Ok(exit) = &result {
            self.metrics.count_exit(exit);
        }
        if !self.activity.ended.is_cancelled() && command.runner_of_children.is_none() {
            self.temp_cleaner.clean_up_after(&result).await;
        }
        result
    }

    async fn find_runner(&self, cwd: Option<WorkspacePath>) -> Result<ReadyRunner> {
        if let Some(cwd) = cwd {
            self.instance
                .with_workspace(move |workspace| workspace.check_cwd(&cwd))
                .await?;
        }
        self.instance.runner_for_command().await
    }

    async fn run_within_disk_limit(&self, runner: ReadyRunner, command: &mut CommandState) -> Result<Exit> {
        let Some(disk_full) = self.disk.admit_command().await else {
            return Ok(Exit::never_started(Outcome::DiskLimit));
        };
        let cancel = command.cancel.clone();
        let mut run = pin!(self.run_on(runner, command));
        let result = match disk_full.run_until_cancelled(&mut run).await {
            Some(result) => result,
            None => {
                cancel.cancel();
                run.await
            }
        };
        self.disk.note_command_ended();
        let mut exit = result?;
        let failed_for_lack_of_disk = match exit.outcome {
            Outcome::Cancelled => disk_full.is_cancelled(),
            Outcome::Exited if exit.exit_code == FILE_TOO_LARGE => {
                // Free space may not show this write, if other runs have freed as much meanwhile.
                self.disk.measure().await;
                self.disk.is_over_limit().await
            }
            Outcome::Exited if exit.exit_code != 0 => self.disk.is_over_limit().await,
            _ => false,
        };
        if failed_for_lack_of_disk {
            exit.outcome = Outcome::DiskLimit;
        }
        Ok(exit)
    }

    /// Returns once the command has ended.
    async fn run_on(&self, ready: ReadyRunner, command: &mut CommandState) -> Result<Exit> {
        let timeout = Duration::from_millis(command.request.timeout_ms);
        let server = self.preview_server.as_ref();
        let Some(server) = server.filter(|server| server.is_wanted_by(&command.request)) else {
            return self.run_as_usual(ready, command, timeout).await;
        };
        let report = PreviewReport::new();
        let result = self.run_with_server(server, &report, ready, command, timeout).await;
        let warning = report.close(&self.instance, &self.metrics).await;
        result.map(|exit| Exit { warning, ..exit })
    }

    /// The server's start, and an offer from which it steps aside, count toward the command's timeout.
    async fn run_with_server(
        &self,
        server: &PreviewServer,
        report: &PreviewReport,
        mut ready: ReadyRunner,
        command: &mut CommandState,
        timeout: Duration,
    ) -> Result<Exit> {
        let started = Instant::now();
        let timeout_ms = command.request.timeout_ms;
        let time_left_ms = || match timeout_ms {
            NO_TIMEOUT_MS => NO_TIMEOUT_MS,
            _ => timeout_ms.saturating_sub(started.elapsed().as_millis() as u64),
        };
        command
            .cancel
            .run_until_cancelled(server.start_for(&command.request))
            .await;
        command.request.env.push(report.variable());
        command.request.timeout_ms = time_left_ms();
        if let Some(offer) = server.offer_of(&command.request) {
            let attempt = self.attempt(offer, &mut ready, command).await;
            if !matches!(&attempt.ending, Ok(ending) if ending.status.code == STEPPED_ASIDE) {
                return self.exit_of(attempt, ready, command, timeout).await;
            }
            // Without a report to write to, the tool does not ask a second time.
            command.request.env.push(format!("{PREVIEW_REPORT}="));
            command.request.timeout_ms = time_left_ms();
        }
        self.run_as_usual(ready, command, timeout).await
    }

    async fn run_as_usual(
        &self,
        mut ready: ReadyRunner,
        command: &mut CommandState,
        timeout: Duration,
    ) -> Result<Exit> {
        let _still_slot = match self.still_slots.take(&command.request, &command.cancel, timeout).await {
            Ok(slot) => slot,
            Err(outcome) => {
                self.instance.return_runner(ready).await;
                return Ok(Exit::never_started(outcome));
            }
        };
        let request = std::mem::take(&mut command.request);
        let memory_hint = remotion::memory_hint(&request.argv);
        let attempt = self.attempt(request, &mut ready, command).await;
        let mut exit = self.exit_of(attempt, ready, command, timeout).await?;
        exit.hint = memory_hint.filter(|_| matches!(exit.outcome, Outcome::OutOfMemory(_)));
        Ok(exit)
    }

    async fn attempt(&self, request: Request, ready: &mut ReadyRunner, command: &mut CommandState) -> Attempt {
        let started = Instant::now();
        let oom_baseline = self.oom.note_start(self.instance.running_commands() == 1);
        let ending = ready
            .runner
            .run_with_controls(request, &mut command.output, &mut command.controls, &command.cancel)
            .await;
        Attempt {
            ending,
            duration: started.elapsed(),
            oom_baseline,
        }
    }

    /// Frees the runner, or restarts the container if the runner was lost.
    async fn exit_of(
        &self,
        attempt: Attempt,
        ready: ReadyRunner,
        command: &mut CommandState,
        timeout: Duration,
    ) -> Result<Exit> {
        command.controls = None;
        let Attempt {
            ending,
            duration,
            oom_baseline,
        } = attempt;
        let exit = match ending {
            Ok(Ending {
                status,
                has_kept_children,
            }) => {
                if has_kept_children {
                    command.runner_of_children = Some(ready);
                } else {
                    self.instance.return_runner(ready).await;
                }
                let memory_limit = self.instance.spec.limits.memory.0;
                let outcome = if self.oom.ran_out_of_memory(&oom_baseline, status, memory_limit) {
                    Outcome::OutOfMemory(memory_limit)
                } else {
                    self.outcome_of(status, timeout)
                };
                Exit {
                    outcome,
                    exit_code: status.code.into(),
                    duration,
                    has_kept_children,
                    warning: None,
                    hint: None,
                }
            }
            // Teardown is removing the container.
            Err(_) if self.activity.ended.is_cancelled() => Exit::killed(Outcome::Cancelled, duration),
            Err(error) => {
                // Without its runner, only a restart can end the command's processes.
                tracing::warn!(lost = %error, "a command's runner was lost");
                self.instance.restart(ready.generation).await?;
                let outcome = match error {
                    _ if command.cancel.is_cancelled() => Outcome::Cancelled,
                    RunnerError::Silent => Outcome::TimedOut(timeout),
                    _ => Outcome::Interrupted,
                };
                Exit::killed(outcome, duration)
            }
        };
        tracing::debug!(outcome = ?exit.outcome, exit_code = exit.exit_code, ?duration, "command ended");
        Ok(exit)
    }

    fn outcome_of(&self, status: Status, timeout: Duration) -> Outcome {
        match status.cause {
            Cause::Exited => Outcome::Exited,
            Cause::ProcessLimit => Outcome::ProcessLimit(self.instance.spec.limits.pids),
            Cause::TimedOut => Outcome::TimedOut(timeout),
            Cause::Cancelled => Outcome::Cancelled,
        }
    }
}
