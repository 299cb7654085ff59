//! Starts one sandbox's commands, and supervises each until none of its processes is left.

use super::{
    environment::RunEnvironment,
    execution::{CommandHandle, Execution, Finished},
    offline_hint::offline_hint,
    record::ExecRecord,
    remotion_tools::RemotionTools,
    request::{StartFolder, request_for},
    settings::ExecSettings,
};
use crate::{
    activity::{Activity, Lease},
    disk::DiskAccount,
    error::Result,
    instance::{Instance, Process, Role},
    metrics::Metrics,
    model::{Command, ContainerPath, Exit, Outcome, WorkspacePath},
    protocol::Request,
    runner::{ControlQueue, Streams},
    task::Tasks,
    workspace::Workspace,
};
use std::sync::Arc;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// The exit code after SIGXFSZ, which the kernel sends when a file reaches `RLIMIT_FSIZE`.
const FILE_TOO_LARGE: i32 = 153;

/// What differs between the ways to run a command.
pub(super) struct ExecOptions {
    /// Whether stderr goes into the same pipe as stdout, which keeps their order.
    pub merge_output: bool,
    pub record: Arc<ExecRecord>,
    /// Called as soon as there is a result, however far behind the reader is.
    pub on_exit: ExitCallback,
    pub controls: ControlQueue,
}

type ExitCallback = Box<dyn FnOnce(&Result<Exit>) + Send>;

pub struct Executor {
    pub settings: Arc<ExecSettings>,
    pub environment: RunEnvironment,
    pub workdir: ContainerPath,
    /// Whether the sandbox has neither a network nor an egress proxy.
    pub is_offline: bool,
    pub instance: Arc<Instance>,
    pub activity: Arc<Activity>,
    pub disk: Arc<DiskAccount>,
    pub metrics: Arc<Metrics>,
    pub tasks: Tasks,
    pub span: tracing::Span,
    pub tools: RemotionTools,
}

/// A command that has its slot and its lease, and has not started.
struct AcceptedCommand {
    request: Request,
    /// There is one if the command's folder must be checked to lie inside the workspace.
    cwd: Option<WorkspacePath>,
    is_service: bool,
    /// Names the variables and secrets that it has to run without.
    environment_warning: Option<String>,
    process: Process,
    lease: Lease,
    started_tx: oneshot::Sender<Result<()>>,
    /// Unlike the command, its kept children are not cancelled by a reader who leaves.
    cancel_children: CancellationToken,
    children_ended: CancellationToken,
}

impl Executor {
    /// Starts the command's task. The command must have been checked.
    pub(super) fn start(self: &Arc<Self>, command: Command, options: ExecOptions) -> Result<Execution> {
        let cwd = StartFolder::of(&command, &self.workdir)?;
        let is_service = command.is_service;
        let timeout = self.settings.timeout_for(&command);
        let request = Request {
            cwd: cwd.path.as_str().into(),
            max_file_bytes: self.disk.limits.bytes,
            merge_output: options.merge_output,
            report_pid: options.record.is_detached(),
            ..request_for(command, self.environment.assignments(), timeout)
        };
        let (started_tx, started_rx) = oneshot::channel();
        let cancel_children = options.record.cancel.clone();
        let cancel = cancel_children.child_token();
        let (mut streams, output_rx) = Streams::new(Some(options.controls), cancel.clone());
        streams.tail = Some(options.record.tail.clone());
        streams.pid_tx = Some(options.record.pid.clone());
        let accepted = AcceptedCommand {
            request,
            cwd: cwd.in_workspace,
            is_service,
            environment_warning: self.environment.warning(),
            lease: self.activity.lease()?,
            process: Process::reserve(&self.instance, Role::Command)?,
            started_tx,
            cancel_children,
            children_ended: options.record.children_ended.clone(),
        };
        let executor = self.clone();
        let task = async move {
            // The slot is free by the time of the callback, so whoever learns of the exit can start another command.
            let result = executor.supervise(accepted, &mut streams).await;
            (options.on_exit)(&result);
            let backlog = streams.backlog;
            Finished { backlog, result }
        };
        let handle = CommandHandle {
            output_rx,
            started_rx,
            task: self.tasks.spawn(task.instrument(self.span.clone())),
            cancel_on_drop: cancel.drop_guard(),
        };
        Ok(Execution::new(
            handle,
            options.record,
            self.metrics.output_bytes.clone(),
        ))
    }

    /// The whole life of a command: it gets a runner, runs, is counted, and is cleaned up after.
    async fn supervise(&self, command: AcceptedCommand, streams: &mut Streams) -> Result<Exit> {
        let mut process = command.process;
        let mut lease = command.lease;
        let attach = async {
            if let Some(cwd) = command.cwd {
                let check = move |workspace: &Arc<Workspace>| workspace.check_cwd(&cwd);
                self.instance.with_workspace(check).await?;
            }
            process.attach().await
        };
        let attached = attach.await;
        let _ = command.started_tx.send(attached.clone());
        attached?;
        lease.count_as_activity();
        // A service does not keep its sandbox from expiring.
        let _lease = (!command.is_service).then_some(lease);

        let failure_hint = self.is_offline.then(|| offline_hint(&command.request.argv)).flatten();
        let result = self.run_within_disk_limit(&mut process, command.request, streams).await;
        let result = result.map(|exit| self.explain(exit, command.environment_warning, failure_hint));
        streams.controls = None;
        if let Ok(exit) = &result {
            tracing::debug!(outcome = ?exit.outcome, exit.exit_code, ?exit.duration, "command ended");
            self.metrics.count_exit(exit);
        }

        if result.as_ref().is_ok_and(|exit| exit.has_kept_children) {
            // Kept children hold no lease. In all else they still count as a running command.
            let watch_children = async move {
                let _reports_their_end = command.children_ended.drop_guard();
                // If a restart fails, the next command tries again and reports why.
                let _ = process.wait_for_children(&command.cancel_children).await;
            };
            self.tasks.spawn(watch_children.in_current_span());
        } else if !self.activity.ended.is_cancelled() {
            self.tools.temp_cleaner.clean_up_after(&result).await;
        }
        result
    }

    async fn run_within_disk_limit(
        &self,
        process: &mut Process,
        request: Request,
        streams: &mut Streams,
    ) -> Result<Exit> {
        process.admission = self.disk.admit_command().await;
        if process.admission.is_none() {
            return self.run_past_disk_limit(process, request, streams).await;
        }
        let mut exit = self.tools.run(process, request, streams).await?;
        if exit.outcome == Outcome::Exited && exit.exit_code != 0 {
            // Free space may not show a write that has hit the limit, if other runs have freed as much meanwhile.
            if exit.exit_code == FILE_TOO_LARGE {
                self.disk.measure().await;
            }
            if self.disk.is_over_limit().await {
                exit.outcome = Outcome::DiskLimit;
            }
        }
        Ok(exit)
    }

    /// An agent may have nothing but a shell with which to delete files.
    async fn run_past_disk_limit(
        &self,
        process: &mut Process,
        request: Request,
        streams: &mut Streams,
    ) -> Result<Exit> {
        process.admission = self.disk.admit_past_limit().await;
        if process.admission.is_none() {
            // Files may have been deleted between the two measurements.
            process.admission = self.disk.admit_command().await;
        }
        if process.admission.is_none() {
            return Ok(Exit::never_started(Outcome::DiskLimit));
        }
        let mut exit = process.run(request, streams).await?;
        if exit.outcome == Outcome::Exited && exit.exit_code == FILE_TOO_LARGE {
            exit.outcome = Outcome::DiskLimit;
        }
        exit.add_warning("the sandbox was past its disk limit, so this command could take no more space".into());
        Ok(exit)
    }

    /// Adds what the command's caller must know about the run as a whole.
    fn explain(&self, mut exit: Exit, environment_warning: Option<String>, failure_hint: Option<&'static str>) -> Exit {
        if exit.outcome == Outcome::Exited && exit.exit_code != 0 {
            exit.hint = exit.hint.or(failure_hint);
        }
        if exit.outcome == Outcome::Cancelled && self.tasks.stopping.is_cancelled() {
            exit.outcome = Outcome::Interrupted;
            exit.hint =
                Some("the daemon is stopping: once it is back, a create with the same id goes on with the work");
        }
        if let Some(warning) = environment_warning {
            exit.add_warning(warning);
        }
        exit
    }
}
