//! What all of a daemon's sandboxes share, and the order in which it is set up.

use super::{
    Sandbox, Settings,
    checkout::Mirrors,
    disk::Space,
    images::Pulls,
    journal::Journals,
    keeper::Keeper,
    lease::MAX_TRANSFERS,
    probe::{self, Findings},
    root::{Root, replace},
    sweeper::Retries,
    templates::Templates,
};
use crate::{
    egress::Program,
    engine::{Container, Engine, Image, Mount, Reach},
    error::{ErrorCode, ErrorKind, Result},
    metrics::Metrics,
    protocol::HELPER,
    runner::Runner,
    task::blocking,
    workspace::{self, Owner},
};
use std::{
    collections::HashMap,
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// How long a new runner may take to answer, on a machine with every core busy.
const RUNNER_START: Duration = Duration::from_secs(15);
const CA_BUNDLE: &str = "/.sandbox/ca.pem";
const EXTRA_CA: &str = "/.sandbox/extra-ca.pem";
const PUBLIC_CAS: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

/// The engine and the disk.
pub struct Ground {
    pub settings: Settings,
    pub engine: Arc<dyn Engine>,
    pub root: Root,
    pub pulls: Pulls,
    pub metrics: Metrics,
    /// Work that no dropped request may cancel, and that shutdown waits for.
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

/// The ground, what a probe has found out about it, and all that builds on that.
pub struct Host {
    pub ground: Arc<Ground>,
    pub owner: Owner,
    pub findings: Findings,
    pub templates: Templates,
    pub mirrors: Mirrors,
    pub keeper: Keeper,
    pub space: Space,
    /// There is one if sandboxes may have an exit.
    pub proxy: Option<Arc<Program>>,
    /// Sandboxes that are not live yet but run their setup, by id, for the disk watchers.
    pub setting_up: Mutex<HashMap<String, Sandbox>>,
    pub journals: Arc<Journals>,
    /// Bounds the threads that archives keep busy.
    pub unpacking: Arc<Semaphore>,
    pub transfers: Arc<Semaphore>,
    pub retries: tokio::sync::Mutex<Retries>,
}

impl Host {
    /// No container of an earlier run is left after this, but its folders are.
    pub async fn start(ground: Ground) -> Result<Arc<Self>> {
        if !workspace::can_confine() {
            return Err(ErrorKind::Setup.error("openat2 is missing or blocked: Linux 5.6 or later is needed"));
        }
        let ground = Arc::new(ground);
        ground.engine.purge().await?;
        let started = async {
            let (image, _) = ground.current_image(&ground.settings.image).await?;
            ground.engine.prepare().await?;
            ground.write_ca_bundle()?;
            let mut host = Self::new(ground.clone(), probe::run(&ground, &image).await?)?;
            if !ground.settings.egress.allow.is_empty() {
                let folder = ground.root.state("proxy");
                host.proxy = Some(Arc::new(blocking(move || Program::install(folder)).await?));
            }
            host.templates.get(&image).await?;
            let host = Arc::new(host);
            probe::try_exit(&host, &image).await.map(|()| host)
        };
        let started = started.await;
        if started.is_err() {
            let _ = ground.engine.purge().await;
        }
        started
    }

    pub fn new(ground: Arc<Ground>, findings: Findings) -> Result<Self> {
        let owner = findings.owner;
        Ok(Self {
            templates: Templates::new(ground.clone(), owner),
            mirrors: Mirrors::default(),
            keeper: Keeper::new(&ground.settings, owner)?,
            space: Space::new(&ground.root.path, ground.settings.disk.min_free),
            proxy: None,
            setting_up: Mutex::default(),
            journals: Journals::new(ground.settings.exec_buffer_bytes),
            unpacking: Arc::new(Semaphore::new(4)),
            transfers: Arc::new(Semaphore::new(MAX_TRANSFERS)),
            retries: Default::default(),
            ground,
            owner,
            findings,
        })
    }
}

impl Ground {
    pub fn new(settings: Settings, engine: Arc<dyn Engine>, root: Root) -> Self {
        Self {
            settings,
            engine,
            root,
            pulls: Pulls::default(),
            metrics: Metrics::new(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }
    }

    /// A container with the operator's limits, the helper, and nothing else.
    pub fn container(&self, name: String, image: &Image) -> Container {
        Container {
            name,
            image: image.clone(),
            limits: self.settings.limits,
            reach: Reach::Loopback,
            env: Vec::new(),
            mounts: vec![Mount { source: self.root.helper(), target: HELPER, writable: false }],
            overlay: None,
        }
    }

    /// Makes the usual tools in a container trust the operator's CA, if there is one.
    pub fn add_ca(&self, container: &mut Container) {
        if self.settings.extra_ca.is_some() {
            container.mounts.push(Mount { source: self.root.state("ca.pem"), target: CA_BUNDLE, writable: false });
            let names =
                ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "GIT_SSL_CAINFO", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"];
            container.env.extend(names.map(|name| format!("{name}={CA_BUNDLE}")));
            // The browser has its own list of public CAs, and is given the operator's alone.
            container.mounts.push(Mount { source: self.root.state("extra-ca.pem"), target: EXTRA_CA, writable: false });
            container.env.push(format!("SANDBOX_EXTRA_CA_FILE={EXTRA_CA}"));
        }
    }

    /// With the public CAs too, since most of those variables replace a tool's own list.
    fn write_ca_bundle(&self) -> Result<()> {
        let Some(file) = &self.settings.extra_ca else { return Ok(()) };
        let refuse = |why: &str| ErrorKind::Setup.error(format!("SANDBOX_EXTRA_CA_FILE {}: {why}", file.display()));
        let extra = fs::read_to_string(file).map_err(|error| refuse(&error.to_string()))?;
        if !extra.contains("BEGIN CERTIFICATE") || extra.contains("PRIVATE KEY") {
            return Err(refuse("it must hold certificates in PEM and no key, since sandboxes see it"));
        }
        let public = PUBLIC_CAS.iter().find_map(|file| fs::read_to_string(file).ok()).unwrap_or_default();
        let extra = extra.trim_start_matches('\u{feff}');
        replace(&self.root.state("extra-ca.pem"), extra.as_bytes(), 0o444)?;
        replace(&self.root.state("ca.pem"), format!("{extra}\n{public}").as_bytes(), 0o444)
    }

    /// A runner that has answered. The error is `Conflict` if the container can't give one, with the
    /// code `NO_RUNNER` if it is up.
    pub async fn runner(&self, container: &str) -> Result<Runner> {
        let mut runner = Runner::new(self.engine.attach(container).await?);
        runner
            .ping(RUNNER_START)
            .await
            .map_err(|lost| ErrorKind::Conflict.error(lost).with_code(ErrorCode::NoRunner))?;
        Ok(runner)
    }
}
