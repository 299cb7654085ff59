//! What all of a daemon's sandboxes share, and the order in which it is set up.

use super::{Settings, journal::Journals, probe, root::Root, templates::Templates};
use crate::{
    engine::{Container, Engine, Image, Mount},
    error::{ErrorKind, Result},
    runner::{Runner, wire::HELPER},
    task::blocking,
    workspace::{self, Owner},
};
use std::{sync::Arc, time::Duration};
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// How long a new runner may take to answer, on a machine with every core busy.
const RUNNER_START: Duration = Duration::from_secs(15);

/// The engine and the disk.
pub struct Ground {
    pub settings: Settings,
    pub engine: Arc<dyn Engine>,
    pub root: Root,
    /// Work that no dropped request may cancel, and that shutdown waits for.
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

/// The ground, and what a probe has found out about it.
pub struct Host {
    pub ground: Arc<Ground>,
    pub owner: Owner,
    pub overlays: bool,
    pub templates: Templates,
    pub journals: Arc<Journals>,
    /// Bounds the threads that archives keep busy.
    pub unpacking: Semaphore,
}

impl Host {
    pub async fn start(ground: Ground) -> Result<Arc<Self>> {
        if !workspace::can_confine() {
            return Err(ErrorKind::Setup.error("openat2 is missing or blocked: Linux 5.6 or later is needed"));
        }
        let ground = Arc::new(ground);
        ground.purge().await?;
        let image = ground.image(&ground.settings.image).await?;
        ground.engine.prepare().await?;
        let probe::Findings { owner, overlays } = probe::run(&ground, &image).await?;
        let host = Self {
            templates: Templates::new(ground.clone(), owner),
            journals: Journals::new(ground.settings.exec_buffer_bytes),
            unpacking: Semaphore::new(4),
            ground,
            owner,
            overlays,
        };
        host.templates.get(&image).await?;
        host.templates.collect_garbage().await?;
        Ok(Arc::new(host))
    }
}

impl Ground {
    pub fn new(settings: Settings, engine: Arc<dyn Engine>, root: Root) -> Self {
        Self { settings, engine, root, tasks: TaskTracker::new(), stopping: CancellationToken::new() }
    }

    /// Removes all that this host id has on the engine and the disk.
    pub async fn purge(&self) -> Result<()> {
        self.engine.purge().await?;
        for id in self.root.recorded()? {
            tracing::info!(sandbox = id, "removing what an earlier run left");
            let folders = self.root.folders(&id);
            blocking(move || folders.remove()).await?;
        }
        Ok(())
    }

    pub async fn image(&self, name: &str) -> Result<Image> {
        self.engine.image(name).await?.ok_or_else(|| {
            ErrorKind::Setup.error(format!(
                "the engine has no image {name}: build it with `make image`, pull it, or name another in SANDBOX_IMAGE"
            ))
        })
    }

    /// A container with the operator's limits, the helper, and nothing else.
    pub fn container(&self, name: String, image: &Image) -> Container {
        Container {
            name,
            image_id: image.id.clone(),
            limits: self.settings.limits,
            networked: false,
            env: Vec::new(),
            mounts: vec![Mount { source: self.root.helper(), target: HELPER, writable: false }],
            overlay: None,
        }
    }

    /// A runner that has answered. The error is `Conflict` if the container can't give one, with the
    /// code `NO_RUNNER` if it is up.
    pub async fn runner(&self, container: &str) -> Result<Runner> {
        let mut runner = Runner::new(self.engine.attach(container).await?);
        runner.ping(RUNNER_START).await.map_err(|lost| ErrorKind::Conflict.error(lost).with_code("NO_RUNNER"))?;
        Ok(runner)
    }
}
