//! A container with its folders and runners. The pool holds cells; a sandbox is a cell with a run.

use super::{
    host::Host,
    root::{Folders, make_folder},
    templates::Template,
};
use crate::{
    engine::{Container, Image, Mount, Overlay},
    error::{Doing, Error, ErrorKind, Result},
    remotion,
    runner::{
        Runner,
        wire::{HANDOFF, WORKSPACE},
    },
    task::blocking,
    workspace::{MODULES, Modules, Owner, Workspace, copy::copy_contents, handoff, remove_tree},
};
use std::{
    fs,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};
use tokio::sync::{Mutex, RwLock};
use tracing::Instrument;
use uuid::Uuid;

const MAX_IDLE_RUNNERS: usize = 4;
/// An idle runner that takes longer than this to answer is given up for a new one.
const IDLE_RUNNER_PATIENCE: Duration = Duration::from_secs(2);
const HANDOFF_PATIENCE: Duration = Duration::from_secs(10);

/// Counts a cell's containers, so that a restart that several commands ask for happens once.
pub type Generation = u64;

pub struct Cell {
    pub id: String,
    pub host: Arc<Host>,
    pub container: Container,
    pub folders: Folders,
    pub template: Arc<Template>,
    /// File operations hold it for reading; restarts and the end for writing. `None` after the end.
    view: Arc<RwLock<Option<Arc<Workspace>>>>,
    generation: AtomicU64,
    idle: Arc<Mutex<Vec<(Runner, Generation)>>>,
}

impl Cell {
    /// Starts a container on a fresh workspace. It must run to its end, and then leaves nothing
    /// behind if it fails.
    pub async fn create(host: Arc<Host>, image: &Image) -> Result<Arc<Self>> {
        let template = host.templates.get(image).await?;
        let id = Uuid::new_v4().to_string();
        let folders = host.ground.root.folders(&id);
        let mut container = host.ground.container(format!("rf-sbx-{id}"), image);
        container.networked = true;
        container.env = remotion::ENVIRONMENT.map(str::to_owned).into();
        container.mounts.push(Mount { source: folders.workspace.clone(), target: WORKSPACE, writable: true });
        let lower = template.folder.join(MODULES);
        if host.overlays && lower.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            let [upper, work, handoff] = ["upper", "work", "handoff"].map(|name| folders.private.join(name));
            container.overlay = Some(Overlay { lower, upper, work });
            container.mounts.push(Mount { source: handoff, target: HANDOFF.0, writable: true });
        }
        let (view, generation, idle) = Default::default();
        let cell = Arc::new(Self { id, host, container, folders, template, view, generation, idle });

        let started = async {
            let seeded = cell.clone();
            blocking(move || seeded.seed()).await?;
            *cell.view.write().await = Some(Arc::new(cell.launch().await?));
            Ok(())
        };
        match started.await {
            Ok(()) => {
                cell.warm().await;
                Ok(cell)
            }
            Err(error) => {
                let _ = cell.destroy().await;
                Err(error)
            }
        }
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
        let fresh = [handoff.clone(), overlay.work];
        blocking(move || {
            // An earlier container may have left a link for the engine to mount over.
            if !mount_point.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                remove_tree(&mount_point)?;
                make_folder(&mount_point, 0o755, Some(owner))?;
            }
            fresh
                .iter()
                .try_for_each(|folder| remove_tree(folder).and_then(|()| make_folder(folder, 0o755, Some(owner))))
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
            if generation == self.generation() && runner.ping(IDLE_RUNNER_PATIENCE).await.is_ok() {
                return Some((runner, generation));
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
        match ground.runner(name).await {
            Err(error) if error.kind() == ErrorKind::Conflict => {
                if error.code() == Some("NO_RUNNER") && !alone() && generation == self.generation() {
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
        let mut view = self.view.write().await;
        if view.is_none() || generation != self.generation() {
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
        if relaunched.is_err() {
            // It may be up without having handed the overlay over, and must then take no command.
            let _ = self.host.ground.engine.remove(&self.container.name).await;
        }
        *view = Some(Arc::new(relaunched.map_err(not_running)?));
        Ok(())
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
        let view = self.view.clone().read_owned().await;
        blocking(move || work(view.as_ref().ok_or_else(Error::no_sandbox)?)).await
    }

    /// Removes the container and then the folders.
    pub async fn destroy(self: &Arc<Self>) -> Result<()> {
        let view = self.view.write().await.take();
        self.stop(view).await?;
        self.idle.lock().await.clear();
        let folders = self.folders.clone();
        blocking(move || folders.remove()).await
    }
}

fn not_running(error: Error) -> Error {
    if error.kind() == ErrorKind::Unavailable { error } else { Error::not_running(error) }
}

/// Takes the handles from a container that has just started, and removes the socket's folder, which
/// leaves the container a mount that nothing can be written to.
pub async fn receive_workspace(handoff: PathBuf, workspace: PathBuf, owner: Owner) -> Result<Workspace> {
    blocking(move || {
        let received = handoff::receive((&handoff, HANDOFF.1), &workspace, owner, HANDOFF_PATIENCE)?;
        fs::remove_file(handoff.join(HANDOFF.1)).and_then(|()| fs::remove_dir(&handoff)).doing("close the handoff")?;
        Ok(received)
    })
    .await
}
