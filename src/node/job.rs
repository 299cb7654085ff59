//! Short-lived containers that work for the daemon itself, and are locked down like any other.

use super::{
    containers::HelperContainers,
    files::make_folder,
    root::{Folders, JOB_PREFIX, Root},
};
use crate::{
    engine::{ContainerSpec, Image, Load},
    error::{Error, ErrorKind, Result},
    protocol::{NO_ROOM, Request},
    runner::capture,
    task::blocking,
};
use std::{sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;

const TIME_LIMIT: Duration = Duration::from_secs(1800);

/// Makes jobs.
#[derive(Clone)]
pub struct Jobs {
    containers: HelperContainers,
    root: Arc<Root>,
    stopping: CancellationToken,
}

/// One job's container. Change its public fields before [`Job::start`].
pub struct Job {
    pub spec: ContainerSpec,
    pub folders: Folders,
    /// Variables for its commands. Unlike those of the spec, they reach neither the engine's records nor the disk.
    pub env: Vec<String>,
    /// The size of the largest file that its commands may write, or 0 for no limit.
    pub max_file_bytes: u64,
    containers: HelperContainers,
    stopping: CancellationToken,
}

impl Jobs {
    pub fn new(containers: HelperContainers, root: Arc<Root>, stopping: CancellationToken) -> Self {
        Self {
            containers,
            root,
            stopping,
        }
    }

    /// Makes the job's private folder. Whatever happens next, call [`Job::finish`].
    pub fn create(&self, image: &Image) -> Result<Job> {
        let folders = self.root.new_folders();
        make_folder(&folders.private, 0o755, None)?;
        Ok(Job {
            spec: self
                .containers
                .base_spec(format!("{JOB_PREFIX}{}", folders.id()), image),
            folders,
            env: Vec::new(),
            max_file_bytes: 0,
            containers: self.containers.clone(),
            stopping: self.stopping.clone(),
        })
    }
}

impl Job {
    /// For work that a shutdown must wait for.
    pub fn ignore_shutdown(&mut self) {
        self.stopping = CancellationToken::new();
    }

    pub async fn start(&self) -> Result<()> {
        self.containers.engine.start(&self.spec).await
    }

    /// Runs a command that must succeed, and returns its output.
    pub async fn run(&self, argv: &[&str]) -> Result<String> {
        let request = Request {
            env: self.env.clone(),
            max_file_bytes: self.max_file_bytes,
            ..Request::new(argv, TIME_LIMIT)
        };
        let runner = self.containers.start_runner(&self.spec.name).await;
        let mut runner = runner.map_err(|error| ErrorKind::Failed.error(error))?;
        let run = |mut streams| async move { runner.run(request, &mut streams).await };
        let (ending, output) = capture(&self.stopping, run).await;
        let message = match ending.map(|ending| ending.status) {
            Ok(status) if status.code == 0 => return Ok(output),
            Ok(status) if status.code == NO_ROOM => return Err(Error::no_room()),
            Ok(status) => {
                let last_line = output.lines().next_back().unwrap_or_default();
                let last_line = last_line.escape_debug().to_string();
                format!("exit status {}: {last_line:.300}", status.code)
            }
            Err(error) => error.to_string(),
        };
        Err(ErrorKind::Failed.error(message).with_output(output))
    }

    pub async fn load(&self) -> Result<Load> {
        self.containers.engine.load(&self.spec.name).await
    }

    /// Removes the container, which ends its commands.
    pub async fn remove_container(&self) -> Result<()> {
        self.containers.engine.remove(&self.spec.name).await
    }

    /// Removes the container and its folders. What can't be removed now is left to the sweeper.
    pub async fn finish(self) {
        if self.remove_container().await.is_ok() {
            let _ = blocking(move || self.folders.remove()).await;
        }
    }
}
