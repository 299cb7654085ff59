//! An instance's container: starting it, taking runners from it, pausing, restarting and removing it.

use super::{
    egress_proxy::EgressProxy,
    lifecycle::Lifecycle,
    loopback::Loopback,
    oom::OomTracker,
    runner_pool::{ReadyRunner, RunnerPool},
    start::{Handles, start_container},
    state::{Generation, Refusal, Step},
};
use crate::{
    engine::{ContainerSpec, Load},
    error::{Error, ErrorKind, Result},
    history::Recorder,
    node::{Folders, HelperContainers, ProjectQuotas, Root, Template, make_folder},
    task::{Tasks, blocking},
    workspace::{Modules, Owner, Workspace},
};
use futures::future::OptionFuture;
use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};
use tokio::{
    sync::{OnceCell, RwLock, RwLockWriteGuard, Semaphore, watch},
    time::timeout,
};
use tracing::Instrument;

/// How many threads one sandbox's file operations may take.
pub(super) const MAX_FILE_THREADS: usize = 8;
const MAX_WAIT_FOR_FILE_WORK: Duration = Duration::from_secs(10);

pub struct Instance {
    pub spec: ContainerSpec,
    pub folders: Folders,
    pub template: Arc<Template>,
    pub egress_proxy: Option<EgressProxy>,
    /// Who owns the workspace's files on the host.
    pub owner: Owner,
    pub runners: RunnerPool,
    /// It is set when the instance is given to a run.
    pub(super) recorder: Arc<OnceLock<Recorder>>,
    pub(super) lifecycle: Lifecycle,
    /// There are none once the container is removed for good.
    /// File operations hold the lock for reading. A pause, a restart and the removal hold it for writing.
    pub(super) handles: Arc<RwLock<Option<Handles>>>,
    pub(super) file_threads: Arc<Semaphore>,
    /// Set once the first runner has started or failed, so that an early command waits for it and starts no other.
    pub(super) first_runner: OnceCell<()>,
    /// Tells the runners when their silence is no fault.
    pub(super) is_paused: watch::Sender<bool>,
    pub(super) oom: OomTracker,
    pub(super) containers: HelperContainers,
    pub(super) quotas: Option<Arc<ProjectQuotas>>,
    pub(super) tasks: Tasks,
    /// Keeps the lower layers of its writable folders in the cache.
    pub(super) _writable_originals: Vec<Arc<Template>>,
    /// Keeps `SANDBOX_ROOT` locked, so that no other daemon adopts a workspace that a handle can still change.
    pub(super) _root: Arc<Root>,
}

impl Instance {
    /// Starts the sandbox's container and the egress proxy's. The folders must exist.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        let socket_folder = self.folders.egress_socket_folder();
        if self.egress_proxy.is_some() && !socket_folder.exists() {
            make_folder(&socket_folder, 0o755, Some(self.owner))?;
        }
        let start_sandbox = async {
            let handles = self.start_container().await?;
            *self.handles.write().await = Some(handles);
            let instance = self.clone();
            let start_runner = async move { instance.start_first_runner().await };
            self.tasks.spawn(start_runner.in_current_span());
            Ok(())
        };
        let start_proxy = OptionFuture::from(self.egress_proxy.as_ref().map(EgressProxy::start_container));
        let (sandbox_started, proxy_started) = tokio::join!(start_sandbox, start_proxy);
        sandbox_started.and(proxy_started.unwrap_or(Ok(())))
    }

    /// No container may be running on these folders.
    async fn start_container(&self) -> Result<Handles> {
        let engine = &*self.containers.engine;
        start_container(engine, &self.spec, &self.folders, self.owner, self.quotas.as_ref()).await
    }

    pub fn start_recording(&self, recorder: &Recorder) {
        self.recorder.get_or_init(|| recorder.clone());
    }

    /// Notes something in the history of its run, if it has one.
    pub fn record(&self, note: impl FnOnce(&Recorder)) {
        if let Some(recorder) = self.recorder.get() {
            note(recorder);
        }
    }

    pub async fn loopback(&self) -> Option<Arc<Loopback>> {
        self.handles.read().await.as_ref()?.loopback.clone()
    }

    pub fn generation(&self) -> Generation {
        self.lifecycle.state().generation()
    }

    /// What the container uses, as far as the engine can tell.
    pub async fn load(&self) -> Result<Load> {
        self.containers.engine.load(&self.spec.name).await
    }

    /// Fails unless a runner answers. That runner then waits for the next command.
    pub async fn check_alive(&self) -> Result<()> {
        self.runners.put_back(self.take_runner().await?);
        Ok(())
    }

    async fn start_first_runner(&self) {
        let start = async || {
            if let Ok(ready) = self.take_or_start_runner().await {
                self.runners.put_back(ready);
            }
        };
        self.first_runner.get_or_init(start).await;
    }

    /// Returns a runner that has just answered. The error's kind is `Conflict` if a restart may help, or if the run is paused.
    pub(super) async fn take_runner(&self) -> Result<ReadyRunner> {
        self.start_first_runner().await;
        self.take_or_start_runner().await
    }

    async fn take_or_start_runner(&self) -> Result<ReadyRunner> {
        loop {
            let step = self.lifecycle.begin(Step::StartRunner).await.map_err(error_of)?;
            let generation = step.generation;
            let mut runner = match self.runners.take_idle(generation).await {
                Some(idle) => idle,
                None => self.containers.start_runner(&self.spec.name).await?,
            };
            // If a restart has begun meanwhile, there is no telling which container this runner is in.
            if generation == self.generation() {
                runner.follow_pauses(self.is_paused.subscribe());
                return Ok(ReadyRunner { runner, generation });
            }
        }
    }

    /// Replaces the container of that generation, which ends every process and keeps the workspace.
    /// It does nothing if that container has been replaced or removed already, or if the daemon is stopping.
    pub(super) async fn restart(&self, generation: Generation, why: &str) -> Result<()> {
        if self.tasks.stopping.is_cancelled() {
            return Ok(());
        }
        let Ok(mut step) = self.lifecycle.begin(Step::Restart(generation)).await else {
            return Ok(());
        };
        tracing::warn!(why, "restarting the container");
        self.record(|recorder| recorder.note_restart(why));
        let mut handles = self.wait_for_file_work().await;
        self.remove_for_restart(&mut handles).await?;
        self.start_again(&mut handles).await?;
        step.has_succeeded = true;
        Ok(())
    }

    pub(super) async fn start_again(&self, handles: &mut Option<Handles>) -> Result<()> {
        *handles = Some(self.start_container().await.map_err(not_running)?);
        if let Some(proxy) = &self.egress_proxy {
            proxy.restart_if_stopped().await;
        }
        Ok(())
    }

    /// Until there is a new container, file operations go on with the host's view of the workspace.
    pub(super) async fn remove_for_restart(&self, handles: &mut Option<Handles>) -> Result<()> {
        let modules = if self.spec.overlay.is_some() {
            Modules::Absent
        } else {
            Modules::Plain
        };
        let old_handles = handles.replace(Handles {
            workspace: Arc::new(Workspace::open(&self.folders.workspace, self.owner, modules)?),
            loopback: None,
        });
        self.remove_container(old_handles).await.map_err(not_running)
    }

    /// Locks the workspace before the container is removed.
    ///
    /// The container's processes can prolong file work, for example by refilling a tree that is
    /// being deleted. So if any file work is under way, they are killed during the wait.
    pub(super) async fn wait_for_file_work(&self) -> RwLockWriteGuard<'_, Option<Handles>> {
        if let Ok(handles) = self.handles.try_write() {
            return handles;
        }
        let (handles, _killed) = tokio::join!(self.handles.write(), self.containers.engine.kill(&self.spec.name));
        handles
    }

    /// The handles are closed first, because they would keep the overlay mounted.
    async fn remove_container(&self, handles: Option<Handles>) -> Result<()> {
        blocking(move || {
            drop(handles);
            Ok(())
        })
        .await?;
        self.containers.engine.remove(&self.spec.name).await
    }

    /// Does blocking work on the workspace. Restarts and teardown wait for it, so it must not wait for the network.
    pub async fn with_workspace<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Workspace>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let thread_permit = self.file_threads.clone().acquire_owned().await;
        let handles = self.handles.clone().read_owned().await;
        blocking(move || {
            let _thread_permit = thread_permit;
            work(&handles.as_ref().ok_or_else(Error::no_sandbox)?.workspace)
        })
        .await
    }

    /// Does work on the workspace while commands, file operations, restarts and the removal all wait.
    ///
    /// The work is told whether the commands are really frozen, which they are not if the engine can't pause. The
    /// future must not be dropped.
    pub async fn while_paused<T, F>(&self, work: impl FnOnce(Arc<Workspace>, bool) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let generation = self.generation();
        if self.lifecycle.state().is_down() {
            self.restart(generation, "its last restart failed").await?;
        }
        let _step = self.lifecycle.begin(Step::Pause).await.map_err(error_of)?;
        self.lifecycle.wait_for_starting_runners().await;
        // A process that takes its slot after this gets no runner until the pause has ended.
        let has_processes = self.runners.running_processes() > 0;
        self.is_paused.send_replace(true);
        let engine = &self.containers.engine;
        let is_frozen = !has_processes || engine.pause(&self.spec.name).await.is_ok();
        // Commands that could not be paused can prolong file work, and the sandbox's ending waits for this.
        let result = match timeout(MAX_WAIT_FOR_FILE_WORK, self.handles.write()).await {
            Ok(handles) => match &*handles {
                Some(handles) => work(handles.workspace.clone(), is_frozen).await,
                None => Err(Error::no_sandbox()),
            },
            Err(_) => Err(ErrorKind::Busy.error("a long file operation is under way in the sandbox")),
        };
        // A pause that failed may have had its effect all the same. A container that stays paused is replaced by
        // the next command.
        if has_processes
            && let Err(error) = engine.unpause(&self.spec.name).await
            && is_frozen
        {
            tracing::warn!(%error, "can't unpause the container");
        }
        self.is_paused.send_replace(false);
        result
    }

    /// The folders on the host that hold all that the sandbox has written.
    pub fn written_folders(&self) -> Vec<PathBuf> {
        let writable = self.spec.writable.iter().map(|folder| &folder.layers);
        let overlays = self.spec.overlay.iter().chain(writable);
        let uppers = overlays.map(|layers| layers.upper.clone());
        uppers.chain([self.folders.workspace.clone()]).collect()
    }

    /// Opens the workspace as the host sees it: on the same mount as the private folder, and without the overlay.
    pub fn workspace_on_host(&self) -> Result<Workspace> {
        Workspace::open(&self.folders.workspace, self.owner, Modules::Absent)
    }

    /// Removes the sandbox's container and the egress proxy's, for good. The folders stay.
    pub async fn remove_containers(&self) -> Result<()> {
        let _step = self.lifecycle.begin(Step::Remove).await;
        let handles = self.wait_for_file_work().await.take();
        let remove_proxy = OptionFuture::from(self.egress_proxy.as_ref().map(EgressProxy::remove));
        let (sandbox_removed, proxy_removed) = tokio::join!(self.remove_container(handles), remove_proxy);
        self.runners.close_idle();
        sandbox_removed.and(proxy_removed.unwrap_or(Ok(())))
    }
}

pub(super) fn error_of(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Removed => Error::no_sandbox(),
        Refusal::LongPause => Error::paused(),
        _ => ErrorKind::Conflict.error("the container's last restart failed"),
    }
}

/// Keeps an error that tells the caller to retry, or that the sandbox is gone or paused. Any other becomes "not running".
pub(super) fn not_running(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::NotFound => error,
        _ if error.is_paused() => error,
        _ => Error::not_running(error),
    }
}
