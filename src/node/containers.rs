//! Containers that have this daemon's helper in them.

use super::root::Root;
use crate::{
    engine::{ContainerSpec, Engine, Image, Mount, NetworkAccess},
    error::{ErrorCode, ErrorKind, Result},
    model::Limits,
    protocol::HELPER,
    runner::Runner,
};
use std::{path::PathBuf, sync::Arc, time::Duration};

/// How long a new runner may take to answer, on a machine with every core busy.
const RUNNER_START_TIMEOUT: Duration = Duration::from_secs(15);

/// Describes containers that mount the helper, and starts runners in them. Sandboxes, egress proxies and jobs all use it.
#[derive(Clone)]
pub struct HelperContainers {
    pub engine: Arc<dyn Engine>,
    helper: PathBuf,
    hosts_file: PathBuf,
    default_limits: Limits,
}

impl HelperContainers {
    pub fn new(engine: Arc<dyn Engine>, root: &Root, default_limits: Limits) -> Self {
        Self {
            engine,
            helper: root.helper(),
            hosts_file: root.hosts_file(),
            default_limits,
        }
    }

    /// Describes a container with the operator's limits and the helper, but no network and no other mount.
    pub fn base_spec(&self, name: String, image: &Image) -> ContainerSpec {
        ContainerSpec {
            name,
            image: image.clone(),
            limits: self.default_limits,
            network: NetworkAccess::Loopback,
            env: Vec::new(),
            mounts: vec![Mount::read_only(&self.helper, HELPER)],
            overlay: None,
            writable: Vec::new(),
            hosts_file: self.hosts_file.clone(),
        }
    }

    /// Starts a runner, and waits for its first answer.
    ///
    /// The error's kind is `Conflict` if the container can't give one. If the container is running
    /// all the same, the error also has the code `NoRunner`.
    pub async fn start_runner(&self, container: &str) -> Result<Runner> {
        let mut runner = Runner::new(self.engine.attach(container).await?);
        match runner.ping(RUNNER_START_TIMEOUT).await {
            Ok(()) => Ok(runner),
            Err(cause) => Err(ErrorKind::Conflict.error(cause).with_code(ErrorCode::NoRunner)),
        }
    }
}
