//! A container with its folders and runners. The pool holds cells; a sandbox is a cell with a run.

use super::{
    gate::Gate,
    host::Host,
    root::{Folders, SANDBOX_PREFIX, make_folder},
    templates::Template,
};
use crate::{
    engine::{Container, Image, Mount, Overlay, Reach},
    error::{Doing, Error, ErrorCode, ErrorKind, Result},
    model::Limits,
    protocol::{EGRESS_FOLDER, HANDOFF_FOLDER, SOCKET_NAME, WORKSPACE},
    remotion,
    runner::Runner,
    task::blocking,
    workspace::{MODULES, Modules, Owner, Workspace, copy::copy_contents, handoff, remove_tree},
};
use std::{
    fs,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};
use tokio::sync::{Mutex, RwLock, RwLockWriteGuard, Semaphore};
use tracing::Instrument;

const MAX_IDLE_RUNNERS: usize = 4;
/// Threads that one sandbox's file operations may take.
const MAX_FILE_THREADS: usize = 8;
/// An idle runner that takes longer than this to answer is given up for a new one.
const IDLE_RUNNER_PATIENCE: Duration = Duration::from_secs(2);
const HANDOFF_PATIENCE: Duration = Duration::from_secs(10);

/// Counts a cell's containers, so that a restart that several commands ask for happens once.
pub type Generation = u64;

pub struct Cell {
    pub host: Arc<Host>,
    pub container: Container,
    pub folders: Folders,
    pub template: Arc<Template>,
    pub gate: Option<Gate>,
    /// File operations hold it for reading; restarts and the end for writing. `None` after the end.
    view: Arc<RwLock<Option<Arc<Workspace>>>>,
    /// Held by a restart and by the end, so that neither kills a container that the other has just started.
    replacing: Mutex<()>,
    file_threads: Arc<Semaphore>,
    generation: AtomicU64,
    /// The last restart failed, so whatever container there is must take no command.
    broken: AtomicBool,
    idle: Arc<Mutex<Vec<(Runner, Generation)>>>,
}

impl Cell {
    /// Starts a container on a fresh workspace. It must run to its end, and then leaves nothing
    /// behind if it fails.
    pub async fn create(host: Arc<Host>, image: &Image, limits: Limits) -> Result<Arc<Self>> {
        let (folders, overlays) = (host.ground.root.new_folders(), host.findings.no_overlay.is_none());
        let cell = Self::describe(host, folders, image, limits, overlays).await?;
        let seeded = cell.clone();
        match async {
            blocking(move || seeded.seed()).await?;
            cell.open().await
        }
        .await
        {
            Ok(()) => Ok(cell),
            Err(error) => {
                cell.discard(&error).await;
                Err(error)
            }
        }
    }

    /// It makes nothing yet.
    pub async fn describe(
        host: Arc<Host>,
        folders: Folders,
        image: &Image,
        limits: Limits,
        overlays: bool,
    ) -> Result<Arc<Self>> {
        let (ground, template) = (&host.ground, host.templates.get(image).await?);
        let mut container = ground.container(format!("{SANDBOX_PREFIX}{}", folders.id()), image);
        (container.limits, container.reach) = (limits, Reach::Sandboxes);
        container.env = remotion::ENVIRONMENT.map(str::to_owned).into();
        container.env.extend(ground.settings.npm_registry.iter().map(|url| format!("npm_config_registry={url}")));
        ground.add_ca(&mut container);
        container.mounts.push(Mount { source: folders.workspace.clone(), target: WORKSPACE, writable: true });
        let lower = template.folder.join(MODULES);
        if overlays && lower.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            let [upper, work, handoff] = ["upper", "work", "handoff"].map(|name| folders.private.join(name));
            container.overlay = Some(Overlay { lower, upper, work });
            container.mounts.push(Mount { source: handoff, target: HANDOFF_FOLDER, writable: true });
        }
        let mut gate = None;
        if let Some(program) = host.proxy.clone() {
            container.mounts.push(Mount { source: folders.exit(), target: EGRESS_FOLDER, writable: false });
            let is_default = image.name == ground.settings.image.as_str();
            let default = if is_default { image.clone() } else { ground.local_image(&ground.settings.image).await? };
            gate = Some(Gate::new(host.clone(), program, &folders, &default));
        }
        Ok(Arc::new(Self {
            host,
            container,
            folders,
            template,
            gate,
            view: Arc::default(),
            replacing: Mutex::default(),
            file_threads: Arc::new(Semaphore::new(MAX_FILE_THREADS)),
            generation: AtomicU64::new(0),
            broken: AtomicBool::new(false),
            idle: Arc::default(),
        }))
    }

    /// Starts the containers on folders that are there.
    pub async fn open(self: &Arc<Self>) -> Result<()> {
        if self.gate.is_some() && !self.folders.exit().exists() {
            make_folder(&self.folders.exit(), 0o755, Some(self.host.owner))?;
        }
        let own = async {
            *self.view.write().await = Some(Arc::new(self.launch().await?));
            self.warm().await;
            Ok(())
        };
        let (own, gate) = tokio::join!(own, futures::future::OptionFuture::from(self.gate.as_ref().map(Gate::start)));
        own.and(gate.unwrap_or(Ok(())))
    }

    fn seed(&self) -> Result<()> {
        let (owner, workspace) = (Some(self.host.owner), &self.folders.workspace);
        make_folder(&self.folders.private, 0o755, None)?;
        make_folder(workspace, 0o755, owner)?;
        if let Some(overlay) = &self.container.overlay {
            make_folder(&overlay.upper, 0o755, owner)?;
        }
        let skip = self.container.overlay.as_ref().map(|_| MODULES);
        copy_contents(&self.template.folder, workspace, skip, owner).doing("copy the template")
    }

    /// Starts the container. None may be running on these folders.
    async fn launch(self: &Arc<Self>) -> Result<Workspace> {
        let (owner, workspace) = (self.host.owner, self.folders.workspace.clone());
        let Some(overlay) = self.container.overlay.clone() else {
            self.host.ground.engine.start(&self.container).await?;
            return Workspace::open(&workspace, owner, Modules::Plain);
        };
        let (handoff, mount_point) = (self.folders.private.join("handoff"), workspace.join(MODULES));
        let socket_folder = handoff.clone();
        blocking(move || {
            // An earlier container may have left a link for the engine to mount over.
            if !mount_point.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                remove_tree(&mount_point)?;
                make_folder(&mount_point, 0o755, Some(owner))?;
            }
            if !overlay.work.exists() {
                make_folder(&overlay.work, 0o755, Some(owner))?;
            }
            remove_tree(&socket_folder).and_then(|()| make_folder(&socket_folder, 0o755, Some(owner)))
        })
        .await?;
        self.host.ground.engine.start(&self.container).await?;
        receive_workspace(handoff, workspace, owner).await
    }

    /// Has a runner started in the background. A command that comes meanwhile waits for that one.
    async fn warm(self: &Arc<Self>) {
        let (cell, mut idle) = (self.clone(), self.idle.clone().lock_owned().await);
        let warm = async move {
            let generation = cell.generation();
            idle.extend(cell.host.ground.runner(&cell.container.name).await.map(|runner| (runner, generation)));
        };
        self.host.ground.tasks.spawn(warm.in_current_span());
    }

    pub fn generation(&self) -> Generation {
        self.generation.load(Ordering::Acquire)
    }

    /// An idle runner that has just answered.
    pub async fn idle_runner(&self) -> Option<(Runner, Generation)> {
        loop {
            let (mut runner, generation) = self.idle.lock().await.pop()?;
            if generation == self.generation() {
                match runner.ping(IDLE_RUNNER_PATIENCE).await {
                    Ok(()) => return Some((runner, generation)),
                    // Whatever stopped it would make each of the others a wait too.
                    Err(_) => self.idle.lock().await.clear(),
                }
            }
        }
    }

    /// A runner that has just answered, from a restarted container if need be. Unless the command
    /// is `alone`, a container that is up is not restarted: the others may have filled its process table.
    pub async fn runner(self: &Arc<Self>, alone: impl Fn() -> bool) -> Result<(Runner, Generation)> {
        if let Some(idle) = self.idle_runner().await {
            return Ok(idle);
        }
        let (ground, name) = (&self.host.ground, &self.container.name);
        let generation = self.settled_generation().await?;
        let is_broken = self.broken.load(Ordering::Acquire);
        match if is_broken {
            Err(ErrorKind::Conflict.error("its last restart failed"))
        } else {
            ground.runner(name).await
        } {
            Err(error) if error.kind() == ErrorKind::Conflict => {
                if error.has_code(ErrorCode::NoRunner) && !alone() && generation == self.generation() {
                    return Err(ErrorKind::Busy.error(format!("the sandbox has no room for another command: {error}")));
                }
                tracing::warn!(%error, "the container takes no commands");
            }
            runner => return Ok((runner?, generation)),
        }
        self.restart(generation).await?;
        let generation = self.settled_generation().await?;
        Ok((ground.runner(name).await.map_err(not_running)?, generation))
    }

    /// Waits out a restart that is under way.
    async fn settled_generation(&self) -> Result<Generation> {
        self.view.read().await.as_ref().map(|_| self.generation()).ok_or_else(Error::no_sandbox)
    }

    pub async fn keep(&self, runner: Runner, generation: Generation) {
        let mut idle = self.idle.lock().await;
        if idle.len() < MAX_IDLE_RUNNERS {
            idle.push((runner, generation));
        }
    }

    /// Replaces the container of that generation, which ends every process and keeps the workspace.
    pub async fn restart(self: &Arc<Self>, generation: Generation) -> Result<()> {
        let _replacing = self.replacing.lock().await;
        if generation != self.generation() {
            return Ok(());
        }
        let mut view = self.wait_for_file_work().await;
        if view.is_none() {
            return Ok(());
        }
        tracing::warn!("restarting the container");
        let modules = if self.container.overlay.is_some() { Modules::Absent } else { Modules::Plain };
        let meanwhile = Workspace::open(&self.folders.workspace, self.host.owner, modules)?;
        let old = view.replace(Arc::new(meanwhile));
        let relaunched = async {
            self.stop(old).await?;
            self.launch().await
        };
        let relaunched = relaunched.await;
        self.generation.fetch_add(1, Ordering::AcqRel);
        self.broken.store(relaunched.is_err(), Ordering::Release);
        *view = Some(Arc::new(relaunched.map_err(not_running)?));
        if let Some(gate) = &self.gate {
            gate.reopen_if_down().await;
        }
        Ok(())
    }

    /// The container's processes can prolong file work, by refilling a tree that is being removed. So
    /// if there is any, they are killed meanwhile. The container is about to be removed in any case.
    async fn wait_for_file_work(&self) -> RwLockWriteGuard<'_, Option<Arc<Workspace>>> {
        match self.view.try_write() {
            Ok(view) => view,
            Err(_) => tokio::join!(self.view.write(), self.host.ground.engine.kill(&self.container.name)).0,
        }
    }

    /// The handles go first: they would keep the overlay mounted.
    async fn stop(&self, view: Option<Arc<Workspace>>) -> Result<()> {
        blocking(move || {
            drop(view);
            Ok(())
        })
        .await?;
        self.host.ground.engine.remove(&self.container.name).await
    }

    /// Does blocking work on the workspace. Restarts and the end wait for it, so it must not wait for a peer.
    pub async fn files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Workspace>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let thread = self.file_threads.clone().acquire_owned().await;
        let view = self.view.clone().read_owned().await;
        blocking(move || (work(view.as_ref().ok_or_else(Error::no_sandbox)?), thread).0).await
    }

    /// The workspace as the host sees it: on the same mount as the private folder, and without the overlay.
    pub fn host_view(&self) -> Result<Workspace> {
        Workspace::open(&self.folders.workspace, self.host.owner, Modules::Absent)
    }

    /// Removes the containers, for good.
    pub async fn close(&self) -> Result<()> {
        let _replacing = self.replacing.lock().await;
        let view = self.wait_for_file_work().await.take();
        let gate = futures::future::OptionFuture::from(self.gate.as_ref().map(Gate::remove));
        let (own, gate) = tokio::join!(self.stop(view), gate);
        self.idle.lock().await.clear();
        own.and(gate.unwrap_or(Ok(())))
    }

    /// Removes all of a cell whose workspace nobody wants. What fails is left to the sweeper.
    pub async fn destroy(&self) {
        if self.close().await.is_ok() {
            let _ = self.host.remove_folders(&self.folders).await;
        }
        self.folders.release();
    }

    /// The same, but it does not keep a caller waiting for an engine that has just failed to answer.
    pub async fn discard(self: &Arc<Self>, cause: &Error) {
        let cell = self.clone();
        let destroyed = self.host.ground.tasks.spawn(async move { cell.destroy().await });
        if !cause.has_code(ErrorCode::EngineUnavailable) {
            let _ = destroyed.await;
        }
    }
}

fn not_running(error: Error) -> Error {
    if error.kind() == ErrorKind::Unavailable { error } else { Error::not_running(error) }
}

/// Takes the handles from a container that has just started, and removes the socket's folder, which
/// leaves the container a mount that nothing can be written to.
pub async fn receive_workspace(handoff: PathBuf, workspace: PathBuf, owner: Owner) -> Result<Workspace> {
    blocking(move || {
        let received = handoff::receive((&handoff, SOCKET_NAME), &workspace, owner, HANDOFF_PATIENCE)?;
        fs::remove_file(handoff.join(SOCKET_NAME))
            .and_then(|()| fs::remove_dir(&handoff))
            .doing("close the handoff")?;
        Ok(received)
    })
    .await
}
