//! A sandbox's egress container, from the daemon's side.

use super::{
    host::Host,
    root::{EXIT_PREFIX, Folders},
};
use crate::{
    egress::{Decision, Policy, Program, READY, Rule},
    engine::{Container, Image, Mount, Reach},
    error::{ErrorKind, Result},
    model::{Limits, Size},
    protocol::{EGRESS_FOLDER_IN_PROXY, Request},
    runner::{Outlet, Runner, Stream},
    task::lock,
};
use futures::{StreamExt, stream};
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
};
use tracing::Instrument;

const LIMITS: Limits = Limits { memory: Size(256 << 20), cpus: 1.0, pids: 64, shm: Size(1 << 20) };
const MAX_DECISIONS: usize = 1000;
const MAX_LINE: usize = 4096;
const START_LIMIT: Duration = Duration::from_secs(20);
const FOREVER: Duration = Duration::from_secs(10 * 365 * 86_400);

type Decisions = Arc<Mutex<VecDeque<(SystemTime, Decision)>>>;

/// It is closed until it is opened: no proxy runs, and there is no socket.
pub struct Gate {
    host: Arc<Host>,
    program: Arc<Program>,
    pub container: Container,
    waiting: Mutex<Option<Runner>>,
    /// The run's rules, and the task that lasts as long as the proxy does.
    opened: Mutex<Option<(Vec<Rule>, JoinHandle<()>)>>,
    decisions: Decisions,
}

impl Gate {
    /// `image` is the operator's own. It only lends the container a root folder.
    pub fn new(host: Arc<Host>, program: Arc<Program>, folders: &Folders, image: &Image) -> Self {
        let mut container = host.ground.container(format!("{EXIT_PREFIX}{}", folders.id()), image);
        (container.limits, container.reach) = (LIMITS, Reach::Outside);
        container.mounts.extend([
            Mount { source: folders.exit(), target: EGRESS_FOLDER_IN_PROXY, writable: true },
            Mount { source: program.folder.clone(), target: Program::MOUNT, writable: false },
        ]);
        Self {
            host,
            program,
            container,
            waiting: Mutex::default(),
            opened: Mutex::default(),
            decisions: Arc::default(),
        }
    }

    pub async fn start(&self) -> Result<()> {
        let runner = self.launch().await?;
        *lock(&self.waiting) = Some(runner);
        Ok(())
    }

    async fn launch(&self) -> Result<Runner> {
        let ground = &self.host.ground;
        ground.engine.start(&self.container).await.map_err(|error| error.context("egress"))?;
        ground.runner(&self.container.name).await.map_err(|error| ErrorKind::Failed.error(error).context("egress"))
    }

    /// Returns once the proxy listens.
    pub async fn open(&self, allow: Vec<Rule>) -> Result<()> {
        let (ground, mut waiting) = (&self.host.ground, lock(&self.waiting).take());
        if let Some(runner) = &mut waiting
            && runner.ping(Duration::from_secs(2)).await.is_err()
        {
            waiting = None;
        }
        let runner = match waiting {
            Some(runner) => runner,
            None => {
                ground.engine.remove(&self.container.name).await?;
                self.launch().await?
            }
        };
        let policy = Policy { allow: allow.clone(), ..ground.settings.egress.clone() };
        let request = Request {
            argv: self.program.argv.clone(),
            env: self.program.env.clone(),
            cwd: "/".into(),
            stdin: serde_json::json!(policy).to_string().into(),
            timeout_ms: FOREVER.as_millis() as u64,
            merge_output: true,
            ..Request::default()
        };
        let (first_line, ready) = oneshot::channel();
        let attend = attend(self.host.clone(), runner, request, first_line, self.decisions.clone());
        *lock(&self.opened) = Some((allow, tokio::spawn(attend.in_current_span())));
        match timeout(START_LIMIT, ready).await {
            Ok(Ok(line)) if line == READY => Ok(()),
            Ok(Ok(line)) => Err(ErrorKind::Failed.error(format!("the egress proxy did not start: {line:.300}"))),
            _ => Err(ErrorKind::Failed.error("the egress proxy did not start")),
        }
    }

    /// For a sandbox whose own container is being restarted, as after the engine's restart.
    pub async fn reopen_if_down(&self) {
        let down = lock(&self.opened).as_ref().filter(|(_, proxy)| proxy.is_finished()).map(|(allow, _)| allow.clone());
        if let Some(allow) = down
            && let Err(error) = self.open(allow).await
        {
            tracing::warn!(%error, "the exit stays closed");
        }
    }

    pub fn was_opened(&self) -> bool {
        lock(&self.opened).is_some()
    }

    /// Oldest first.
    pub fn decisions(&self) -> Vec<(SystemTime, Decision)> {
        lock(&self.decisions).iter().cloned().collect()
    }

    pub async fn remove(&self) -> Result<()> {
        lock(&self.waiting).take();
        lock(&self.opened).iter().for_each(|(_, proxy)| proxy.abort());
        self.host.ground.engine.remove(&self.container.name).await
    }
}

/// Runs the proxy and keeps its decisions. It has read hostile bytes, so its output is untrusted too.
async fn attend(
    host: Arc<Host>,
    mut runner: Runner,
    request: Request,
    first_line: oneshot::Sender<String>,
    decisions: Decisions,
) {
    let (live, mut chunks) = mpsc::channel::<(Stream, _)>(4);
    let run = async {
        let mut outlet = Outlet { live, backlog: VecDeque::new() };
        runner.run(request, &mut outlet, &host.ground.stopping).await
    };
    let read = async {
        let bytes = stream::poll_fn(move |context| chunks.poll_recv(context)).map(|(_, bytes)| io::Result::Ok(bytes));
        let mut lines = FramedRead::new(StreamReader::new(bytes), LinesCodec::new_with_max_length(MAX_LINE));
        let _ = first_line.send(lines.next().await.and_then(Result::ok).unwrap_or_default());
        while let Some(Ok(line)) = lines.next().await {
            let Ok(decision) = serde_json::from_str::<Decision>(&line) else { continue };
            host.ground.metrics.egress_refusals.inc_by(u64::from(!decision.allowed));
            tracing::debug!(?decision, "egress");
            let mut decisions = lock(&decisions);
            if decisions.len() == MAX_DECISIONS {
                decisions.pop_front();
            }
            decisions.push_back((SystemTime::now(), decision));
        }
    };
    let (ended, ()) = tokio::join!(run, read);
    if !host.ground.stopping.is_cancelled() {
        tracing::warn!(?ended, "the egress proxy is gone, so the exit is closed");
    }
}
