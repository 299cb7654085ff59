//! [`Engine`] on a Docker or Podman socket.

use super::{
    ContainerSpec, Engine, Image, Kind, Load, NetworkAccess, Settings,
    connection::{Connection, log_if_slow, translate},
    lockdown::{Surroundings, USER, lockdown, map, strings},
    pause_state::retry_if_stale,
    turns::Turns,
};
use crate::{
    error::{Error, ErrorKind, Result},
    model::ImageName,
    protocol::HELPER,
    runner::Pipe,
};
use async_trait::async_trait;
use bollard::{
    container::LogOutput,
    exec::{StartExecOptions, StartExecResults},
    models::ExecConfig,
    query_parameters::{CreateContainerOptions, DownloadFromContainerOptions, KillContainerOptions, StatsOptions},
};
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use std::{
    collections::{HashMap, HashSet},
    io,
    sync::Mutex,
    time::Duration,
};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

/// The label whose value is the host id, on all that a daemon creates.
pub(super) const HOST_LABEL: &str = "sandbox-executor.host";

/// Rootless Podman copies a whole image the first time that it maps it to the sandbox's user.
const FIRST_CREATE_LIMIT: Duration = Duration::from_secs(1800);

const MAX_ARCHIVE_SILENCE: Duration = Duration::from_secs(120);

pub struct EngineClient {
    pub(super) connection: Connection,
    pub(super) settings: Settings,
    pub(super) host_id: String,
    /// Held while the network is created, since Docker 20.10 would make two of one name.
    pub(super) creating_network: tokio::sync::Mutex<()>,
    /// The containers whose last removal did not finish in time.
    pub(super) stuck: Mutex<HashSet<String>>,
    turns: Option<Turns>,
    _keep_awake: Option<AbortOnDropHandle<()>>,
}

impl EngineClient {
    pub async fn connect(settings: Settings, host_id: String) -> Result<Self> {
        let connection = Connection::open(&settings).await?;
        let facts = &connection.facts;
        tracing::info!(engine = ?facts.kind, version = facts.version, rootless = facts.rootless, "connected to the engine");
        if let Some(runtime) = settings.runtime.as_ref().filter(|_| facts.kind == Kind::Podman)
            && *runtime != facts.default_runtime
        {
            return Err(ErrorKind::Setup.error(format!(
                "Podman's Docker API would ignore SANDBOX_RUNTIME and use {}: set runtime = \"{runtime}\" in containers.conf",
                facts.default_runtime
            )));
        }
        if facts.kind == Kind::Podman && settings.network.is_some() {
            tracing::warn!(
                "on Podman, sandboxes on a network can reach each other and the host, even on an internal one"
            );
        }
        if facts.uses_gvisor
            && settings
                .runtime
                .as_ref()
                .is_none_or(|runtime| *runtime == facts.default_runtime)
        {
            tracing::warn!(
                "gVisor is the engine's default runtime, so egress and checkouts work only if it has a network"
            );
        }
        let turns = facts.is_rootless_podman().then(|| Turns::at(&facts.socket));
        let start_keeping_awake = || AbortOnDropHandle::new(tokio::spawn(connection.clone().keep_awake()));
        Ok(Self {
            _keep_awake: (facts.kind == Kind::Podman).then(start_keeping_awake),
            connection,
            settings,
            host_id,
            creating_network: Default::default(),
            stuck: Mutex::default(),
            turns,
        })
    }

    pub fn describe(&self) -> String {
        let facts = &self.connection.facts;
        format!(
            "{:?} {}{}",
            facts.kind,
            facts.version,
            if facts.rootless { ", rootless" } else { "" }
        )
    }

    pub fn is_rootless(&self) -> bool {
        self.connection.facts.rootless
    }

    pub(super) fn labels(&self) -> HashMap<String, String> {
        map([(HOST_LABEL, self.host_id.as_str())])
    }
}

#[async_trait]
impl Engine for EngineClient {
    async fn image(&self, name: &ImageName) -> Result<Option<Image>> {
        self.inspect_image(name).await
    }

    async fn pull(&self, name: &ImageName, time_limit: Duration) -> Result<()> {
        self.pull_image(name, time_limit).await
    }

    async fn keep_image(&self, id: &str) -> Result<()> {
        self.add_in_use_tag(id).await
    }

    async fn release_image(&self, id: &str) -> Result<()> {
        self.remove_in_use_tag(id).await
    }

    async fn start(&self, container: &ContainerSpec) -> Result<()> {
        let Connection { api, facts } = &self.connection;
        let network = match self
            .settings
            .network
            .as_ref()
            .filter(|_| container.network == NetworkAccess::SandboxNetwork)
        {
            Some(network) => Some((self.network_id(network).await?, network.internal)),
            None => None,
        };
        let around = Surroundings {
            engine: facts,
            labels: self.labels(),
            settings: &self.settings,
            network,
        };
        let options = CreateContainerOptions {
            name: Some(container.name.clone()),
            ..Default::default()
        };
        let start = async {
            let body = lockdown(container, around);
            let created = match &self.turns {
                Some(turns) => {
                    let patient_api = api.clone().with_timeout(FIRST_CREATE_LIMIT);
                    let create = turns.take(patient_api.create_container(Some(options), body));
                    let notice =
                        "waiting for rootless Podman, which can take minutes the first time that it uses an image";
                    log_if_slow(notice, create).await?
                }
                None => api.create_container(Some(options), body).await?,
            };
            api.start_container(&created.id, None).await
        };
        self.connection
            .call("start the container", start)
            .await
            .map_err(engine_fault)
    }

    async fn attach(&self, container: &str) -> Result<Pipe> {
        let api = &self.connection.api;
        let config = ExecConfig {
            cmd: Some(strings([HELPER, "runner"])),
            user: Some(USER.into()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let options = StartExecOptions {
            output_capacity: Some(64 << 10),
            ..StartExecOptions::default()
        };
        let start = retry_if_stale(self.connection.facts.notes_pauses_late, || async {
            let created = api.create_exec(container, config.clone()).await?;
            api.start_exec(&created.id, Some(options)).await
        });
        match self.connection.call("start a runner", start).await {
            Ok(StartExecResults::Attached { output, input }) => {
                let output = output.map(|frame| match frame.map_err(io::Error::other)? {
                    LogOutput::StdOut { message } => Ok(message),
                    // The engine's or the helper's complaint.
                    other => Err(io::Error::other(format!(
                        "{:.300}",
                        other.to_string().trim().escape_debug().to_string()
                    ))),
                });
                Ok(Pipe {
                    input,
                    output: output.boxed(),
                })
            }
            Ok(StartExecResults::Detached) => Err(ErrorKind::Failed.error("the engine did not attach the runner")),
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            // Engines and their versions disagree on the status for a container that is down.
            Err(error) => Err(ErrorKind::Conflict.error(error)),
        }
    }

    fn read_folder(&self, container: &str, path: &str) -> BoxStream<'static, Result<Bytes>> {
        let api = self.connection.api.clone();
        let container = container.to_owned();
        let options = DownloadFromContainerOptions { path: path.into() };
        let (chunks_tx, mut chunks_rx) = tokio::sync::mpsc::channel(4);
        // The engine's stream borrows its client, so a task owns both. It ends when its reader leaves.
        tokio::spawn(async move {
            let mut chunks = std::pin::pin!(api.download_from_container(&container, Some(options)));
            while let Ok(Some(chunk)) = timeout(MAX_ARCHIVE_SILENCE, chunks.next()).await {
                if chunks_tx.send(chunk.map_err(translate)).await.is_err() {
                    break;
                }
            }
        });
        futures::stream::poll_fn(move |context| chunks_rx.poll_recv(context)).boxed()
    }

    async fn kill(&self, container: &str) -> Result<()> {
        let kill = self
            .connection
            .api
            .kill_container(container, None::<KillContainerOptions>);
        self.connection.call("kill the container", kill).await
    }

    async fn pause(&self, container: &str) -> Result<()> {
        let Connection { api, facts } = &self.connection;
        let pause = retry_if_stale(facts.notes_pauses_late, || api.pause_container(container));
        self.connection.call("pause the container", pause).await
    }

    async fn unpause(&self, container: &str) -> Result<()> {
        let Connection { api, facts } = &self.connection;
        let unpause = retry_if_stale(facts.notes_pauses_late, || api.unpause_container(container));
        self.connection.call("unpause the container", unpause).await
    }

    async fn remove(&self, container: &str) -> Result<()> {
        self.remove_in_time(container)
            .await
            .map_err(|error| engine_fault(error).context(container))
    }

    async fn containers(&self) -> Result<Vec<String>> {
        self.own_containers().await
    }

    fn name(&self) -> &'static str {
        if self.connection.facts.kind == Kind::Docker {
            "docker"
        } else {
            "podman"
        }
    }

    fn uses_gvisor(&self) -> bool {
        self.connection.facts.uses_gvisor
    }

    async fn load(&self, container: &str) -> Result<Load> {
        let mut samples = self.connection.api.stats(
            container,
            Some(StatsOptions {
                stream: false,
                one_shot: true,
            }),
        );
        match self
            .connection
            .call("read the container's use", async { samples.next().await.transpose() })
            .await
        {
            Ok(Some(stats)) => Ok(Load {
                // The kernel counts these periods only for a control group that has a quota.
                has_cpu_limit: (stats.cpu_stats.as_ref())
                    .and_then(|cpu| cpu.throttling_data.as_ref()?.periods)
                    .is_some_and(|periods| periods > 0),
                cpu: stats
                    .cpu_stats
                    .and_then(|cpu| cpu.cpu_usage?.total_usage)
                    .map(Duration::from_nanos),
                memory: stats.memory_stats.as_ref().and_then(|memory| memory.usage),
                pids: stats.pids_stats.as_ref().and_then(|pids| pids.current),
                memory_limit: stats.memory_stats.and_then(|memory| memory.limit),
                pids_limit: stats.pids_stats.and_then(|pids| pids.limit).filter(|limit| *limit > 0),
            }),
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            // The container is down, or has no control groups of its own.
            _ => Ok(Load::default()),
        }
    }

    async fn ping(&self) -> Result<()> {
        self.connection
            .call("reach the engine", self.connection.api.ping())
            .await
            .map(drop)
    }

    async fn purge(&self) -> Result<()> {
        self.purge_all().await.map_err(engine_fault)
    }

    async fn prepare(&self) -> Result<()> {
        match &self.settings.network {
            Some(network) => self.network_id(network).await.map(drop),
            None => Ok(()),
        }
    }
}

/// The engine's "not found" and "conflict" are about its own objects, and not the caller's fault.
fn engine_fault(error: Error) -> Error {
    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Conflict) {
        ErrorKind::Failed.error(error)
    } else {
        error
    }
}
