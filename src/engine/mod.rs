//! Containers. This is the only module that uses bollard, and no bollard type leaves it.

mod build;
mod client;
mod connection;
mod facts;
mod images;
mod lockdown;
mod network;
mod pause_state;
mod removal;
#[cfg(test)]
mod tests;
mod turns;

pub use build::Build;
pub use client::EngineClient;

use crate::{
    error::Result,
    model::{ImageName, Limits},
    runner::Pipe,
};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use std::{collections::HashMap, path::PathBuf, time::Duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Docker,
    Podman,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// The sockets to try, in order.
    pub sockets: Vec<PathBuf>,
    /// The OCI runtime, if not the engine's own.
    pub runtime: Option<String>,
    /// With none, sandboxes have loopback alone.
    pub network: Option<Network>,
    /// The network of egress and git containers, if not the engine's default one.
    pub outside_network: Option<String>,
    /// `name:address` pairs for their hosts files.
    pub outside_hosts: Vec<String>,
    /// Where registry credentials may be, in order.
    pub auth_files: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    pub name: String,
    pub internal: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub id: String,
    /// The name that it was asked for by.
    pub name: String,
    /// Its digest in that name's registry. One that was built here has none.
    pub digest: Option<String>,
    /// The folders that it declares as volumes.
    pub volumes: Vec<String>,
    pub has_healthcheck: bool,
    pub labels: HashMap<String, String>,
    /// Whether its `ENV` sets `LANG`.
    pub has_locale: bool,
    /// Its `WORKDIR`, or nothing.
    pub workdir: String,
}

impl Image {
    pub fn digest_or_id(&self) -> &str {
        self.digest.as_deref().unwrap_or(&self.id)
    }
}

/// What a container's network leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkAccess {
    Loopback,
    /// The network that the operator gives sandboxes, if there is one.
    SandboxNetwork,
    /// Whatever the host reaches. Never for a container that runs a caller's commands.
    Outside,
}

/// What differs between containers. All of them get the same lockdown, with the helper as PID 1.
#[derive(Clone, Debug)]
pub struct ContainerSpec {
    pub name: String,
    pub image: Image,
    pub limits: Limits,
    pub network: NetworkAccess,
    pub env: Vec<String>,
    pub mounts: Vec<Mount>,
    /// It is mounted on the workspace's `node_modules`.
    pub overlay: Option<Overlay>,
    pub writable: Vec<WritableFolder>,
    /// It is the `/etc/hosts` of a container that has loopback alone.
    pub hosts_file: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub source: PathBuf,
    pub target: String,
    pub writable: bool,
}

impl Mount {
    pub fn read_only(source: impl Into<PathBuf>, target: &str) -> Self {
        Self {
            source: source.into(),
            target: target.into(),
            writable: false,
        }
    }

    pub fn writable(source: impl Into<PathBuf>, target: &str) -> Self {
        Self {
            source: source.into(),
            target: target.into(),
            writable: true,
        }
    }
}

/// A copy-on-write view of `lower`.
#[derive(Clone, Debug)]
pub struct Overlay {
    pub lower: PathBuf,
    pub upper: PathBuf,
    pub work: PathBuf,
}

/// A folder of the image that a container may change.
#[derive(Clone, Debug)]
pub struct WritableFolder {
    pub path: String,
    pub layers: Overlay,
    /// Whether the upper layer is a whole copy of the lower, which is mounted with no overlay.
    pub is_copy: bool,
}

/// What a container uses, as far as the engine can tell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub cpu: Option<Duration>,
    pub memory: Option<u64>,
    pub pids: Option<u64>,
    /// The limits of its control group on the host.
    pub memory_limit: Option<u64>,
    pub pids_limit: Option<u64>,
    pub has_cpu_limit: bool,
}

/// The seam between sandboxes and what runs them.
#[async_trait]
pub trait Engine: Send + Sync {
    /// The local image of that name, if there is one.
    async fn image(&self, name: &ImageName) -> Result<Option<Image>>;

    /// Pulls an image, and gives up once the registry has been silent for `time_limit`.
    async fn pull(&self, name: &ImageName, time_limit: Duration) -> Result<()>;

    /// Keeps an image from being dropped when its name is given to a newer one.
    async fn keep_image(&self, id: &str) -> Result<()>;

    /// Undoes [`Engine::keep_image`].
    async fn release_image(&self, id: &str) -> Result<()>;

    /// Creates and starts a container. After a failure, some of it may need removing.
    async fn start(&self, container: &ContainerSpec) -> Result<()>;

    /// Starts a runner. The error is `Conflict` if the container is not running.
    async fn attach(&self, container: &str) -> Result<Pipe>;

    /// A folder of a container, as a tar whose entries start with that folder's name.
    fn read_folder(&self, container: &str, path: &str) -> BoxStream<'static, Result<Bytes>>;

    /// Ends a container's processes, and leaves its mounts. It fails if the container is not running.
    async fn kill(&self, container: &str) -> Result<()>;

    /// Freezes a container's processes, without their noticing. Rootless engines on cgroup v1 can't.
    async fn pause(&self, container: &str) -> Result<()>;

    async fn unpause(&self, container: &str) -> Result<()>;

    /// Kills and removes a container with its volumes, if it exists.
    async fn remove(&self, container: &str) -> Result<()>;

    /// The names of the containers that carry this host's label.
    async fn containers(&self) -> Result<Vec<String>>;

    fn name(&self) -> &'static str;

    /// Whether sandboxes run under gVisor, which shows them a kernel of its own.
    fn uses_gvisor(&self) -> bool;

    async fn load(&self, container: &str) -> Result<Load>;

    /// Whether the engine answers.
    async fn ping(&self) -> Result<()>;

    /// Removes all that carries this host's label. A container that can't be removed is only named in the log.
    async fn purge(&self) -> Result<()>;

    /// Checks or creates the configured network.
    async fn prepare(&self) -> Result<()>;
}
