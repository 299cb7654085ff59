//! An instance's container: starting it, taking runners from it, restarting it and removing it.

use super::{egress_proxy::EgressProxy, loopback::Loopback, start::start_container};
use crate::{
    engine::{ContainerSpec, Load},
    error::{Error, ErrorCode, ErrorKind, Result},
    node::{Folders, HelperContainers, ProjectQuotas, Root, Template, make_folder},
    runner::Runner,
    task::{Tasks, blocking, lock},
    workspace::{Modules, Owner, Workspace},
};
use futures::future::OptionFuture;
use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, RwLock, RwLockWriteGuard, Semaphore, SemaphorePermit, watch},
    time::{sleep, timeout},
};
use tracing::Instrument;

const MAX_COMMANDS: usize = 32;
const MAX_IDLE_RUNNERS: usize = 4;
/// How many threads one sandbox's file operations may take.
const MAX_FILE_THREADS: usize = 8;
/// An idle runner that takes longer than this to answer is replaced.
const IDLE_RUNNER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the engine is given to notice that a container has died.
const DEATH_NOTICE_TIME: Duration = Duration::from_secs(1);
const MAX_WAIT_FOR_FILE_WORK: Duration = Duration::from_secs(10);

/// Counts an instance's restarts, so that a restart that several commands ask for happens once.
pub type Generation = u64;

/// A runner that has just answered a ping.
pub struct ReadyRunner {
    pub runner: Runner,
    /// The generation of the container that it runs in.
    pub generation: Generation,
}

pub struct InstanceParts {
    pub spec: ContainerSpec,
    pub folders: Folders,
    pub template: Arc<Template>,
    pub writable_originals: Vec<Arc<Template>>,
    pub egress_proxy: Option<EgressProxy>,
    pub owner: Owner,
    pub root: Arc<Root>,
    pub containers: HelperContainers,
    pub quotas: Option<Arc<ProjectQuotas>>,
    pub tasks: Tasks,
}

pub struct Instance {
    pub spec: ContainerSpec,
    pub folders: Folders,
    pub template: Arc<Template>,
    pub egress_proxy: Option<EgressProxy>,
    /// Who owns the workspace's files on the host.
    pub owner: Owner,
    /// Keeps the lower layers of its writable folders in the cache.
    _writable_originals: Vec<Arc<Template>>,
    /// Keeps `SANDBOX_ROOT` locked, so that no other daemon adopts a workspace that a handle can still change.
    _root: Arc<Root>,
    containers: HelperContainers,
    quotas: Option<Arc<ProjectQuotas>>,
    tasks: Tasks,
    /// The workspace as the container sees it, or `None` once the container is removed for good.
    /// File operations hold the lock for reading. A restart and the removal hold it for writing.
    workspace: Arc<RwLock<Option<Arc<Workspace>>>>,
    /// There is none if the container hands over no descriptors.
    loopback: std::sync::Mutex<Option<Arc<Loopback>>>,
    /// Held by a restart and by the removal, so that neither kills a container that the other has just started.
    lifecycle_lock: Mutex<()>,
    /// While this is set, no command starts, and no runner is taken for silent.
    is_paused: watch::Sender<bool>,
    file_threads: Arc<Semaphore>,
    command_slots: Arc<Semaphore>,
    /// Its one permit is held while the image's preview server runs.
    preview_server_slot: Semaphore,
    generation: AtomicU64,
    /// After a failed restart, whatever container exists must not be given a command.
    last_restart_failed: AtomicBool,
    idle_runners: Arc<Mutex<Vec<ReadyRunner>>>,
}

impl Instance {
    pub fn new(parts: InstanceParts) -> Arc<Self> {
        Arc::new(Self {
            spec: parts.spec,
            folders: parts.folders,
            template: parts.template,
            egress_proxy: parts.egress_proxy,
            owner: parts.owner,
            _writable_originals: parts.writable_originals,
            _root: parts.root,
            containers: parts.containers,
            quotas: parts.quotas,
            tasks: parts.tasks,
            workspace: Arc::default(),
            loopback: Default::default(),
            lifecycle_lock: Mutex::default(),
            is_paused: watch::Sender::new(false),
            file_threads: Arc::new(Semaphore::new(MAX_FILE_THREADS)),
            command_slots: Arc::new(Semaphore::new(MAX_COMMANDS)),
            preview_server_slot: Semaphore::new(1),
            generation: AtomicU64::new(0),
            last_restart_failed: AtomicBool::new(false),
            idle_runners: Arc::default(),
        })
    }

    /// Starts the sandbox's container and the egress proxy's. The folders must exist.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        let socket_folder = self.folders.egress_socket_folder();
        if self.egress_proxy.is_some() && !socket_folder.exists() {
            make_folder(&socket_folder, 0o755, Some(self.owner))?;
        }
        let start_sandbox = async {
            let workspace = self.start_container().await?;
            *self.workspace.write().await = Some(Arc::new(workspace));
            self.start_first_runner().await;
            Ok(())
        };
        let start_proxy = OptionFuture::from(self.egress_proxy.as_ref().map(EgressProxy::start_container));
        let (sandbox_started, proxy_started) = tokio::join!(start_sandbox, start_proxy);
        sandbox_started.and(proxy_started.unwrap_or(Ok(())))
    }

    /// No container may be running on these folders.
    async fn start_container(&self) -> Result<Workspace> {
        let engine = &*self.containers.engine;
        let started = start_container(engine, &self.spec, &self.folders, self.owner, self.quotas.as_ref()).await?;
        *lock(&self.loopback) = started.loopback.map(Arc::new);
        Ok(started.workspace)
    }

    pub fn loopback(&self) -> Option<Arc<Loopback>> {
        lock(&self.loopback).clone()
    }

    /// Starts a runner in the background. The list stays locked meanwhile, so an early command waits for that runner.
    async fn start_first_runner(self: &Arc<Self>) {
        let instance = self.clone();
        let mut idle_runners = self.idle_runners.clone().lock_owned().await;
        let start = async move { idle_runners.extend(instance.start_runner().await) };
        self.tasks.spawn(start.in_current_span());
    }

    pub fn generation(&self) -> Generation {
        self.generation.load(Ordering::Acquire)
    }

    /// What the container uses, as far as the engine can tell.
    pub async fn load(&self) -> Result<Load> {
        self.containers.engine.load(&self.spec.name).await
    }

    /// Counts a command as running until the permit is dropped.
    pub fn take_command_slot(&self) -> Result<OwnedSemaphorePermit> {
        self.command_slots.clone().try_acquire_owned().map_err(|_| {
            let message = format!("this sandbox already runs {MAX_COMMANDS} commands");
            ErrorKind::Busy.error(message).with_code(ErrorCode::TooManyCommands)
        })
    }

    /// Counts the preview server as running until the permit is dropped.
    pub async fn take_preview_server_slot(&self) -> Option<SemaphorePermit<'_>> {
        self.preview_server_slot.acquire().await.ok()
    }

    /// The preview server is among them, since it runs the sandbox's code too.
    pub fn running_commands(&self) -> usize {
        self.running_commands_of_callers() + usize::from(self.preview_server_slot.available_permits() == 0)
    }

    pub fn running_commands_of_callers(&self) -> usize {
        MAX_COMMANDS - self.command_slots.available_permits()
    }

    /// Starts a new runner, and never restarts the container.
    pub async fn start_runner(&self) -> Result<ReadyRunner> {
        let generation = self.generation();
        let mut runner = self.containers.start_runner(&self.spec.name).await?;
        runner.follow_pauses(self.is_paused.subscribe());
        Ok(ReadyRunner { runner, generation })
    }

    /// Takes an idle runner, if there is one that still answers.
    pub async fn take_idle_runner(&self) -> Option<ReadyRunner> {
        loop {
            let mut idle = self.idle_runners.lock().await.pop()?;
            if idle.generation != self.generation() {
                continue;
            }
            if idle.runner.ping(IDLE_RUNNER_TIMEOUT).await.is_ok() {
                return Some(idle);
            }
            // Whatever stopped this runner has probably stopped the others, and each would cost a timeout.
            self.idle_runners.lock().await.clear();
        }
    }

    /// Keeps a runner for a later command.
    pub async fn return_runner(&self, runner: ReadyRunner) {
        let mut idle_runners = self.idle_runners.lock().await;
        if idle_runners.len() < MAX_IDLE_RUNNERS {
            idle_runners.push(runner);
        }
    }

    /// Tells whether an idle runner answers, which shows that the container is alive. It waits for a first runner that is starting.
    pub async fn ping_idle_runner(&self) -> bool {
        let Some(runner) = self.take_idle_runner().await else {
            return false;
        };
        self.return_runner(runner).await;
        true
    }

    /// Gets a runner for a command that holds a slot, and restarts the container if that is necessary.
    pub async fn runner_for_command(&self) -> Result<ReadyRunner> {
        let mut is_paused = self.is_paused.subscribe();
        let mut has_retried = false;
        loop {
            let _ = is_paused.wait_for(|is_paused| !is_paused).await;
            if let Some(idle) = self.take_idle_runner().await {
                return Ok(idle);
            }
            let generation = self.wait_for_restart().await?;
            let started = if self.last_restart_failed.load(Ordering::Acquire) {
                Err(ErrorKind::Conflict.error("its last restart failed"))
            } else {
                self.start_runner().await
            };
            let error = match started {
                Err(_) if is_paused.has_changed().unwrap_or(false) => continue,
                Err(error) if error.kind() == ErrorKind::Conflict => error,
                started => return started,
            };
            // Other commands may only have filled the process table, and a restart would kill them.
            let may_be_full =
                error.has_code(ErrorCode::NoRunner) && self.running_commands() > 1 && generation == self.generation();
            if !may_be_full {
                tracing::warn!(%error, "the container takes no commands");
                return self.restart_for_runner(generation).await;
            }
            if has_retried {
                return Err(ErrorKind::Busy.error(format!("the sandbox has no room for another command: {error}")));
            }
            // A container that is being killed gives the same error, until the engine has noticed its death.
            sleep(DEATH_NOTICE_TIME).await;
            has_retried = true;
        }
    }

    async fn restart_for_runner(&self, generation: Generation) -> Result<ReadyRunner> {
        self.restart(generation).await?;
        self.wait_for_restart().await?;
        self.start_runner().await.map_err(not_running)
    }

    /// Waits until no restart is under way, and returns the generation.
    async fn wait_for_restart(&self) -> Result<Generation> {
        let workspace = self.workspace.read().await;
        if workspace.is_some() {
            Ok(self.generation())
        } else {
            Err(Error::no_sandbox())
        }
    }

    /// Replaces the container of that generation, which ends every process and keeps the workspace.
    pub async fn restart(&self, generation: Generation) -> Result<()> {
        let _lifecycle = self.lifecycle_lock.lock().await;
        if generation != self.generation() {
            return Ok(());
        }
        let mut workspace = self.wait_for_file_work().await;
        if workspace.is_none() {
            return Ok(());
        }
        tracing::warn!("restarting the container");
        // If the restart fails, file operations go on with the host's view of the workspace.
        let modules = if self.spec.overlay.is_some() {
            Modules::Absent
        } else {
            Modules::Plain
        };
        let fallback = Workspace::open(&self.folders.workspace, self.owner, modules)?;
        let old_workspace = workspace.replace(Arc::new(fallback));
        let restarted = match self.remove_container(old_workspace).await {
            Ok(()) => self.start_container().await,
            Err(error) => Err(error),
        };
        self.generation.fetch_add(1, Ordering::AcqRel);
        self.last_restart_failed.store(restarted.is_err(), Ordering::Release);
        *workspace = Some(Arc::new(restarted.map_err(not_running)?));
        if let Some(proxy) = &self.egress_proxy {
            proxy.restart_if_stopped().await;
        }
        Ok(())
    }

    /// Locks the workspace before the container is removed.
    ///
    /// The container's processes can prolong file work, for example by refilling a tree that is
    /// being deleted. So if any file work is under way, they are killed during the wait.
    async fn wait_for_file_work(&self) -> RwLockWriteGuard<'_, Option<Arc<Workspace>>> {
        if let Ok(workspace) = self.workspace.try_write() {
            return workspace;
        }
        let (workspace, _killed) = tokio::join!(self.workspace.write(), self.containers.engine.kill(&self.spec.name));
        workspace
    }

    /// The workspace's handles are closed first, because they would keep the overlay mounted.
    async fn remove_container(&self, workspace: Option<Arc<Workspace>>) -> Result<()> {
        blocking(move || {
            drop(workspace);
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
        let workspace = self.workspace.clone().read_owned().await;
        blocking(move || {
            let _thread_permit = thread_permit;
            work(workspace.as_ref().ok_or_else(Error::no_sandbox)?)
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
        let _lifecycle = self.lifecycle_lock.lock().await;
        let engine = &self.containers.engine;
        self.is_paused.send_replace(true);
        let has_commands = self.running_commands() > 0;
        let is_frozen = !has_commands || engine.pause(&self.spec.name).await.is_ok();
        // Commands that could not be paused can prolong file work, and the sandbox's ending waits for this.
        let result = match timeout(MAX_WAIT_FOR_FILE_WORK, self.workspace.write()).await {
            Ok(workspace) => match &*workspace {
                Some(workspace) => work(workspace.clone(), is_frozen).await,
                None => Err(Error::no_sandbox()),
            },
            Err(_) => Err(ErrorKind::Busy.error("a long file operation is under way in the sandbox")),
        };
        // A pause that failed may have had its effect all the same. A container that stays paused is replaced by
        // the next command.
        if has_commands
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
        let uppers = self
            .spec
            .overlay
            .iter()
            .chain(writable)
            .map(|layers| layers.upper.clone());
        uppers.chain([self.folders.workspace.clone()]).collect()
    }

    /// Opens the workspace as the host sees it: on the same mount as the private folder, and without the overlay.
    pub fn workspace_on_host(&self) -> Result<Workspace> {
        Workspace::open(&self.folders.workspace, self.owner, Modules::Absent)
    }

    /// Removes the sandbox's container and the egress proxy's, for good. The folders stay.
    pub async fn remove_containers(&self) -> Result<()> {
        let _lifecycle = self.lifecycle_lock.lock().await;
        let workspace = self.wait_for_file_work().await.take();
        let remove_proxy = OptionFuture::from(self.egress_proxy.as_ref().map(EgressProxy::remove));
        let (sandbox_removed, proxy_removed) = tokio::join!(self.remove_container(workspace), remove_proxy);
        self.idle_runners.lock().await.clear();
        *lock(&self.loopback) = None;
        sandbox_removed.and(proxy_removed.unwrap_or(Ok(())))
    }
}

/// Keeps an `Unavailable` error, which tells the caller to retry. Any other becomes "not running".
fn not_running(error: Error) -> Error {
    if error.kind() == ErrorKind::Unavailable {
        error
    } else {
        Error::not_running(error)
    }
}
