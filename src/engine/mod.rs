//! Containers. This is the only module that uses bollard, and no bollard type leaves it.

mod client;
mod connection;
mod lockdown;
mod network;
mod purge;

pub use client::Client;

use crate::{error::Result, model::Limits, runner::Pipe};
use async_trait::async_trait;
use std::path::PathBuf;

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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    pub name: String,
    pub internal: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub id: String,
}

/// What differs between containers. All of them get the same lockdown, with the helper as PID 1.
#[derive(Clone, Debug)]
pub struct Container {
    pub name: String,
    pub image_id: String,
    pub limits: Limits,
    /// Whether it joins the configured network, if there is one.
    pub networked: bool,
    pub env: Vec<String>,
    pub mounts: Vec<Mount>,
    pub overlay: Option<Overlay>,
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub source: PathBuf,
    pub target: &'static str,
    pub writable: bool,
}

/// A copy-on-write view of `lower`, at the workspace's `node_modules`.
#[derive(Clone, Debug)]
pub struct Overlay {
    pub lower: PathBuf,
    pub upper: PathBuf,
    pub work: PathBuf,
}

/// The seam between sandboxes and what runs them.
#[async_trait]
pub trait Engine: Send + Sync {
    /// The local image of that name, if there is one.
    async fn image(&self, name: &str) -> Result<Option<Image>>;

    /// Creates and starts a container. After a failure, some of it may need removing.
    async fn start(&self, container: &Container) -> Result<()>;

    /// Starts a runner. The error is `Conflict` if the container is not running.
    async fn attach(&self, container: &str) -> Result<Pipe>;

    /// Kills and removes a container with its volumes, if it exists.
    async fn remove(&self, container: &str) -> Result<()>;

    /// Removes all that carries this host's label.
    async fn purge(&self) -> Result<()>;

    /// Checks or creates the configured network.
    async fn prepare(&self) -> Result<()>;
}
