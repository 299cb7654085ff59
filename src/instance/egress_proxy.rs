//! A sandbox's egress proxy, from the daemon's side. The proxy itself is in `egress/`.

use crate::{
    egress::{Decision, Policy, Program, READY, Rule},
    engine::{ContainerSpec, Image, Mount, NetworkAccess},
    error::{ErrorKind, Result},
    model::{Limits, Size},
    node::{EGRESS_PREFIX, Folders, HelperContainers, make_folder},
    protocol::{EGRESS_FOLDER_IN_PROXY, Request},
    runner::{Chunk, OutputSink, Runner},
    task::lock,
    workspace::Owner,
};
use futures::{StreamExt, stream};
use prometheus::IntCounter;
use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::timeout,
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
    sync::CancellationToken,
};
use tracing::Instrument;

const LIMITS: Limits = Limits {
    memory: Size(256 << 20),
    cpus: 1.0,
    pids: 64,
    shm: Size(1 << 20),
};
const MAX_DECISIONS: usize = 1000;
const MAX_LINE: usize = 4096;
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const START_TIMEOUT: Duration = Duration::from_secs(20);
const FOREVER: Duration = Duration::from_secs(10 * 365 * 86_400);

/// Makes egress proxies.
pub struct EgressProxies {
    /// All that the operator allows.
    pub policy: Policy,
    pub program: Program,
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
    process: Mutex<Option<ProxyProcess>>,
    log: Arc<DecisionLog>,
}

struct ProxyProcess {
    rules: Vec<Rule>,
    /// Lasts as long as the proxy does.
    task: JoinHandle<()>,
}

#[derive(Clone)]
pub struct LoggedDecision {
    pub time: SystemTime,
    pub decision: Decision,
}

/// The proxy's latest decisions, oldest first.
struct DecisionLog {
    decisions: Mutex<VecDeque<LoggedDecision>>,
    refusals: IntCounter,
}

impl EgressProxies {
    /// Describes a proxy without starting it. The image only gives its container a root folder.
    pub fn prepare(self: &Arc<Self>, folders: &Folders, image: &Image) -> EgressProxy {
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
            process: Mutex::default(),
            log: Arc::new(DecisionLog {
                decisions: Mutex::default(),
                refusals: self.refusals.clone(),
            }),
        }
    }

    /// Starts and removes a proxy that allows nothing, so that a broken set-up shows at start-up.
    pub async fn run_trial(self: &Arc<Self>, folders: Folders, image: &Image, owner: Owner) -> Result<()> {
        make_folder(&folders.private, 0o755, None)?;
        make_folder(&folders.egress_socket_folder(), 0o755, Some(owner))?;
        let proxy = self.prepare(&folders, image);
        let started = proxy.start_process(Vec::new()).await;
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

    /// Starts the proxy with the run's rules, or with all of the operator's if the run names none.
    /// It returns once the proxy listens. If the rules allow nothing, no proxy is started.
    pub async fn enable(&self, requested: Option<Vec<Rule>>) -> Result<()> {
        let policy = &self.proxies.policy;
        let mut rules = requested.unwrap_or_else(|| policy.allow.clone());
        // The operator may have narrowed the list since an adopted run began.
        rules.retain(|rule| policy.covers(rule));
        if rules.is_empty() {
            return Ok(());
        }
        self.start_process(rules).await
    }

    pub fn is_enabled(&self) -> bool {
        lock(&self.process).is_some()
    }

    async fn start_process(&self, rules: Vec<Rule>) -> Result<()> {
        let runner = self.take_runner().await?;
        let policy = Policy {
            allow: rules.clone(),
            ..self.proxies.policy.clone()
        };
        let request = Request {
            argv: self.proxies.program.argv.clone(),
            env: self.proxies.program.env.clone(),
            cwd: "/".into(),
            stdin: serde_json::json!(policy).to_string().into(),
            timeout_ms: FOREVER.as_millis() as u64,
            merge_output: true,
            ..Request::default()
        };
        let (first_line_tx, first_line_rx) = oneshot::channel();
        let run = run_proxy(
            runner,
            request,
            first_line_tx,
            self.log.clone(),
            self.proxies.stopping.clone(),
        );
        *lock(&self.process) = Some(ProxyProcess {
            rules,
            task: tokio::spawn(run.in_current_span()),
        });
        match timeout(START_TIMEOUT, first_line_rx).await {
            Ok(Ok(line)) if line == READY => Ok(()),
            Ok(Ok(line)) => Err(ErrorKind::Failed.error(format!("the egress proxy did not start: {line:.300}"))),
            _ => Err(ErrorKind::Failed.error("the egress proxy did not start")),
        }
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
        let rules = match &*lock(&self.process) {
            Some(process) if process.task.is_finished() => process.rules.clone(),
            _ => return,
        };
        if let Err(error) = self.start_process(rules).await {
            tracing::warn!(%error, "can't restart the egress proxy, so the sandbox has no egress");
        }
    }

    /// Returns the latest decisions, oldest first.
    pub fn decisions(&self) -> Vec<LoggedDecision> {
        lock(&self.log.decisions).iter().cloned().collect()
    }

    pub async fn remove(&self) -> Result<()> {
        *lock(&self.idle_runner) = None;
        if let Some(process) = &*lock(&self.process) {
            process.task.abort();
        }
        self.proxies.containers.engine.remove(&self.spec.name).await
    }
}

impl DecisionLog {
    fn push(&self, decision: Decision) {
        if !decision.allowed {
            self.refusals.inc();
        }
        tracing::debug!(?decision, "egress");
        let mut decisions = lock(&self.decisions);
        if decisions.len() == MAX_DECISIONS {
            decisions.pop_front();
        }
        decisions.push_back(LoggedDecision {
            time: SystemTime::now(),
            decision,
        });
    }
}

/// Runs the proxy and logs its decisions. It has read hostile bytes, so its output is untrusted too.
async fn run_proxy(
    mut runner: Runner,
    request: Request,
    first_line_tx: oneshot::Sender<String>,
    log: Arc<DecisionLog>,
    stopping: CancellationToken,
) {
    let (output_tx, mut output_rx) = mpsc::channel::<Chunk>(4);
    let run = async { runner.run(request, &mut OutputSink::new(output_tx), &stopping).await };
    let read = async {
        let chunks = stream::poll_fn(move |context| output_rx.poll_recv(context));
        let output = StreamReader::new(chunks.map(|(_, bytes)| io::Result::Ok(bytes)));
        let mut lines = FramedRead::new(output, LinesCodec::new_with_max_length(MAX_LINE));
        let _ = first_line_tx.send(lines.next().await.and_then(Result::ok).unwrap_or_default());
        while let Some(Ok(line)) = lines.next().await {
            if let Ok(decision) = serde_json::from_str(&line) {
                log.push(decision);
            }
        }
    };
    let (ended, ()) = tokio::join!(run, read);
    if !stopping.is_cancelled() {
        tracing::warn!(?ended, "the egress proxy is gone, so the sandbox has no egress");
    }
}
