//! A sandbox's egress proxy, from the daemon's side. The proxy itself is in `egress/`.

use super::egress_process::{DecisionLog, LoggedDecision, ProxyProcess};
use crate::{
    egress::{Policy, Program, Rule, SecretRule, SecretValue, Setup, TrustedCas},
    engine::{ContainerSpec, Image, Mount, NetworkAccess},
    error::{Error, ErrorCode, ErrorKind, Result},
    history::Recorder,
    model::{Limits, Size},
    node::{EGRESS_PREFIX, ExtraCa, Folders, HelperContainers, make_folder, public_cas},
    protocol::EGRESS_FOLDER_IN_PROXY,
    runner::Runner,
    task::{blocking, lock},
    workspace::Owner,
};
use ipnet::IpNet;
use prometheus::IntCounter;
use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};
use tokio_util::sync::CancellationToken;

const LIMITS: Limits = Limits {
    memory: Size(256 << 20),
    cpus: 1.0,
    pids: 64,
    shm: Size(1 << 20),
    scratch: Size(1 << 20),
};
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes egress proxies.
pub struct EgressProxies {
    /// All that the operator allows.
    pub policy: Policy,
    pub program: Program,
    pub extra_ca: Option<ExtraCa>,
    pub containers: HelperContainers,
    pub refusals: IntCounter,
    pub stopping: CancellationToken,
}

/// One sandbox's proxy. Its container starts with the instance, but nothing listens until [`EgressProxy::enable`].
pub struct EgressProxy {
    proxies: Arc<EgressProxies>,
    spec: ContainerSpec,
    /// The runner that will run the proxy, until the run's rules are known.
    idle_runner: Mutex<Option<Runner>>,
    enabled: tokio::sync::Mutex<Option<Enabled>>,
    log: Arc<DecisionLog>,
}

struct Enabled {
    /// It is kept in memory, for a restart of the proxy.
    access: RunAccess,
    process: ProxyProcess,
}

#[derive(Clone, Default)]
struct RunAccess {
    rules: Vec<Rule>,
    denied_ranges: Vec<IpNet>,
    secrets: Vec<SecretRule>,
    values: Vec<SecretValue>,
}

impl EgressProxies {
    /// Describes a proxy without starting it. The image only gives its container a root folder.
    pub fn prepare(
        self: &Arc<Self>,
        folders: &Folders,
        image: &Image,
        recorder: Arc<OnceLock<Recorder>>,
    ) -> EgressProxy {
        let mut spec = self
            .containers
            .base_spec(format!("{EGRESS_PREFIX}{}", folders.id()), image);
        spec.limits = LIMITS;
        spec.network = NetworkAccess::Outside;
        spec.mounts
            .push(Mount::writable(folders.egress_socket_folder(), EGRESS_FOLDER_IN_PROXY));
        spec.mounts.push(Mount::read_only(&self.program.folder, Program::MOUNT));
        EgressProxy {
            proxies: self.clone(),
            spec,
            idle_runner: Mutex::default(),
            enabled: Default::default(),
            log: DecisionLog::new(self.refusals.clone(), recorder),
        }
    }

    /// Starts and removes a proxy that allows nothing, so that a broken set-up shows at start-up.
    pub async fn run_trial(self: &Arc<Self>, folders: Folders, image: &Image, owner: Owner) -> Result<()> {
        make_folder(&folders.private, 0o755, None)?;
        make_folder(&folders.egress_socket_folder(), 0o755, Some(owner))?;
        let proxy = self.prepare(&folders, image, Arc::default());
        let started = proxy.start_process(&RunAccess::default()).await.map(drop);
        proxy.remove().await?;
        folders.remove()?;
        started.map_err(|error| {
            ErrorKind::Setup.error(format!(
                "SANDBOX_EGRESS_ALLOW is set, but a trial egress proxy failed: {error}"
            ))
        })
    }
}

impl EgressProxy {
    pub async fn start_container(&self) -> Result<()> {
        let runner = self.start_container_and_runner().await?;
        *lock(&self.idle_runner) = Some(runner);
        Ok(())
    }

    async fn start_container_and_runner(&self) -> Result<Runner> {
        let containers = &self.proxies.containers;
        containers
            .engine
            .start(&self.spec)
            .await
            .map_err(|error| error.context("egress"))?;
        let runner = containers.start_runner(&self.spec.name).await;
        runner.map_err(|error| ErrorKind::Failed.error(error).context("egress"))
    }

    /// Starts the proxy with the run's rules, or with all of the operator's if the run names none. It returns once the
    /// proxy listens, and tells whether there is one: if the rules allow nothing, none is started.
    pub async fn enable(
        &self,
        requested: Option<Vec<Rule>>,
        denied_ranges: Vec<IpNet>,
        secrets: Vec<SecretRule>,
        values: Vec<SecretValue>,
    ) -> Result<bool> {
        let policy = &self.proxies.policy;
        let mut rules = requested.unwrap_or_else(|| policy.allow.clone());
        // The operator may have narrowed the list since an adopted run began.
        rules.retain(|rule| policy.covers(rule));
        if rules.is_empty() {
            return Ok(false);
        }
        let access = RunAccess {
            rules,
            denied_ranges,
            secrets,
            values,
        };
        let process = self.start_process(&access).await?;
        *self.enabled.lock().await = Some(Enabled { access, process });
        Ok(true)
    }

    /// Restarts the proxy with other rules, which ends its connections. The old rules end even if that fails.
    pub async fn replace_rules(
        &self,
        requested: Option<Vec<Rule>>,
        denied_ranges: Vec<IpNet>,
        sandbox_ended: &CancellationToken,
    ) -> Result<()> {
        let mut enabled = self.enabled.lock().await;
        // The removal waits for this lock, so no container is started after it.
        if sandbox_ended.is_cancelled() {
            return Err(Error::no_sandbox());
        }
        let rules = requested.unwrap_or_else(|| self.proxies.policy.allow.clone());
        let access = match enabled.as_mut() {
            Some(Enabled { access, process }) => {
                process.stop();
                access.rules = rules;
                access.denied_ranges = denied_ranges;
                access.clone()
            }
            None => RunAccess {
                rules,
                denied_ranges,
                ..RunAccess::default()
            },
        };
        let process = self.start_process(&access).await?;
        *enabled = Some(Enabled { access, process });
        Ok(())
    }

    async fn start_process(&self, access: &RunAccess) -> Result<ProxyProcess> {
        let proxies = &self.proxies;
        let mut setup = Setup {
            policy: Policy {
                allow: access.rules.clone(),
                denied_ranges: access.denied_ranges.clone(),
                ..proxies.policy.clone()
            },
            secrets: access.secrets.clone(),
            values: access.values.clone(),
            trusted: TrustedCas::default(),
        };
        if !access.secrets.is_empty() {
            let extra_ca = proxies.extra_ca.clone();
            setup.trusted = blocking(move || read_trusted_cas(extra_ca.as_ref())).await?;
        }
        let runner = self.take_runner().await?;
        ProxyProcess::start(
            runner,
            &proxies.program,
            &setup,
            self.log.clone(),
            proxies.stopping.clone(),
        )
        .await
    }

    /// Gives one of the run's secrets a new value.
    pub async fn put_secret(&self, new: SecretValue) -> Result<()> {
        let mut enabled = self.enabled.lock().await;
        let Enabled { access, process } = enabled.as_mut().ok_or_else(no_egress)?;
        access.values.retain(|old| old.name != new.name);
        access.values.push(new.clone());
        process.send(&new).await
    }

    /// Takes the idle runner if it still answers, and otherwise replaces the container.
    async fn take_runner(&self) -> Result<Runner> {
        let idle_runner = lock(&self.idle_runner).take();
        if let Some(mut runner) = idle_runner
            && runner.ping(PING_TIMEOUT).await.is_ok()
        {
            return Ok(runner);
        }
        self.proxies.containers.engine.remove(&self.spec.name).await?;
        self.start_container_and_runner().await
    }

    /// Called when the sandbox's own container is restarted, because the same cause may have ended the proxy.
    pub async fn restart_if_stopped(&self) {
        let mut enabled = self.enabled.lock().await;
        let Some(enabled) = enabled.as_mut().filter(|enabled| enabled.process.has_ended()) else {
            return;
        };
        match self.start_process(&enabled.access).await {
            Ok(process) => enabled.process = process,
            Err(error) => tracing::warn!(%error, "can't restart the egress proxy, so the sandbox has no egress"),
        }
    }

    /// Returns the latest decisions, oldest first.
    pub fn decisions(&self) -> Vec<LoggedDecision> {
        self.log.oldest_first()
    }

    pub async fn remove(&self) -> Result<()> {
        *lock(&self.idle_runner) = None;
        *self.enabled.lock().await = None;
        self.proxies.containers.engine.remove(&self.spec.name).await
    }
}

fn read_trusted_cas(extra_ca: Option<&ExtraCa>) -> Result<TrustedCas> {
    Ok(TrustedCas {
        public: public_cas(),
        extra: extra_ca.map(ExtraCa::read).transpose()?.unwrap_or_default(),
    })
}

pub fn no_egress() -> Error {
    let error = ErrorKind::Conflict.error("the operator no longer allows any of this run's hosts");
    error.with_code(ErrorCode::NoEgress)
}
