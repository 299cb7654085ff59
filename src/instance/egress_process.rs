//! The running program of an egress proxy: its start, the values that it is sent, and the decisions that it reports.

use crate::{
    egress::{Decision, Program, READY, SecretValue, Setup, VALUE_TAKEN},
    error::{ErrorCode, ErrorKind, Result},
    history::Recorder,
    protocol::Request,
    runner::{Chunk, Controls, Runner, Streams, control_channel},
    task::lock,
};
use futures::{StreamExt, stream};
use prometheus::IntCounter;
use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, SystemTime},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
    sync::CancellationToken,
    task::AbortOnDropHandle,
};
use tracing::Instrument;

const MAX_DECISIONS: usize = 1000;
const MAX_LINE: usize = 8192;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct LoggedDecision {
    pub time: SystemTime,
    pub decision: Decision,
}

/// A run's latest decisions.
pub struct DecisionLog {
    decisions: Mutex<VecDeque<LoggedDecision>>,
    refusals: IntCounter,
    recorder: Arc<OnceLock<Recorder>>,
}

impl DecisionLog {
    pub fn new(refusals: IntCounter, recorder: Arc<OnceLock<Recorder>>) -> Arc<Self> {
        Arc::new(Self {
            decisions: Mutex::default(),
            refusals,
            recorder,
        })
    }

    pub fn oldest_first(&self) -> Vec<LoggedDecision> {
        lock(&self.decisions).iter().cloned().collect()
    }

    fn push(&self, decision: Decision) {
        if !decision.allowed {
            self.refusals.inc();
        }
        // The path is left out, since some APIs take their key there.
        tracing::debug!(host = ?decision.host, decision.port, decision.allowed, reason = ?decision.reason, "egress");
        if let Some(recorder) = self.recorder.get() {
            recorder.note_egress(&decision.host, decision.port, decision.allowed, &decision.reason);
        }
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

/// Dropping it ends the program.
pub struct ProxyProcess {
    stdin: Controls,
    values_sent: u64,
    values_taken: watch::Receiver<u64>,
    task: AbortOnDropHandle<()>,
}

/// Where the program's lines go. It has read hostile bytes, so they are untrusted too.
struct Listener {
    first_line_tx: oneshot::Sender<String>,
    values_taken: watch::Sender<u64>,
    log: Arc<DecisionLog>,
}

impl ProxyProcess {
    /// Returns once the proxy listens.
    pub async fn start(
        mut runner: Runner,
        program: &Program,
        setup: &Setup,
        log: Arc<DecisionLog>,
        stopping: CancellationToken,
    ) -> Result<Self> {
        let request = Request {
            argv: program.argv.clone(),
            env: program.env.clone(),
            stdin: format!("{}\n", serde_json::json!(setup)).into(),
            keep_stdin_open: true,
            ..Request::new(&[], Duration::MAX)
        };
        let (stdin, controls) = control_channel(true);
        let (first_line_tx, first_line_rx) = oneshot::channel();
        let (values_taken_tx, values_taken) = watch::channel(0);
        let listener = Listener {
            first_line_tx,
            values_taken: values_taken_tx,
            log,
        };
        let (mut streams, output_rx) = Streams::new(Some(controls), stopping.clone());
        let run = async move { runner.run(request, &mut streams).await.map(|ending| ending.status) };
        let run = async move {
            let (ended, ()) = tokio::join!(run, listener.read(output_rx));
            if !stopping.is_cancelled() {
                tracing::warn!(?ended, "the egress proxy is gone, so the sandbox has no egress");
            }
        };
        let process = Self {
            stdin,
            values_sent: 0,
            values_taken,
            task: AbortOnDropHandle::new(tokio::spawn(run.in_current_span())),
        };
        match timeout(ANSWER_TIMEOUT, first_line_rx).await {
            Ok(Ok(line)) if line == READY => Ok(process),
            Ok(Ok(line)) => Err(ErrorKind::Failed.error(format!("the egress proxy did not start: {line:.300}"))),
            _ => Err(ErrorKind::Failed.error("the egress proxy did not start")),
        }
    }

    pub fn stop(&self) {
        self.task.abort();
    }

    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    /// Returns once every new request gets that value.
    pub async fn send(&mut self, value: &SecretValue) -> Result<()> {
        let send = async {
            let line = format!("{}\n", serde_json::json!(value));
            self.stdin.write(line.as_bytes()).await.ok()?;
            self.values_sent += 1;
            let taken = self.values_taken.wait_for(|taken| *taken >= self.values_sent).await;
            taken.ok().map(drop)
        };
        timeout(ANSWER_TIMEOUT, send).await.ok().flatten().ok_or_else(|| {
            let error = ErrorKind::Conflict.error("the run's egress proxy does not answer");
            error.with_code(ErrorCode::EgressFailed)
        })
    }
}

impl Listener {
    async fn read(self, mut output_rx: mpsc::Receiver<Chunk>) {
        let chunks = stream::poll_fn(move |context| output_rx.poll_recv(context));
        let output = StreamReader::new(chunks.map(|(_, bytes)| io::Result::Ok(bytes)));
        let mut lines = FramedRead::new(output, LinesCodec::new_with_max_length(MAX_LINE));
        let first_line = lines.next().await.and_then(Result::ok);
        let _ = self.first_line_tx.send(first_line.unwrap_or_default());
        while let Some(Ok(line)) = lines.next().await {
            if line == VALUE_TAKEN {
                self.values_taken.send_modify(|taken| *taken += 1);
            } else if let Ok(decision) = serde_json::from_str(&line) {
                self.log.push(decision);
            }
        }
    }
}
