//! The host's end: it reports in, takes runs while it has room, and listens on no port.

mod answer;
mod take;

use super::{
    BEAT, HOSTS, LEASE, Settings, ask,
    calls::Chunks,
    connect,
    messages::{Answer, Ask, Beat, Entry, Grant, HeldRun, Place, encode},
    new_name, unavailable,
};
use crate::{
    ExecutionId, Sandboxes,
    error::Result,
    persist::{KeyClaim, SaveLedger},
    store::Version,
    task::lock,
};
use async_nats::Client;
use async_trait::async_trait;
use futures::future::BoxFuture;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, atomic::Ordering},
    time::Duration,
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

/// How often a host that has missed no beat checks its claims all the same.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// So many fit well into one message.
const RUNS_PER_QUESTION: usize = 256;

/// The host's own HTTP routes.
pub type Router = Box<dyn Fn(Ask, Option<KeyClaim>, Chunks) -> BoxFuture<'static, (Answer, Chunks)> + Send + Sync>;

pub struct Host {
    line: Arc<Uplink>,
    sandboxes: Sandboxes,
    router: Router,
    started: Instant,
    runs: Mutex<HashMap<ExecutionId, Owned>>,
    calls: TaskTracker,
}

struct Uplink {
    client: Client,
    place: Place,
}

/// A run that this host has offered to take. Once it is gone from the list, that epoch never starts here.
#[derive(Clone)]
enum Owned {
    Offered,
    /// Waiting for its request, since then.
    Granted(Grant, Instant),
    Creating(Grant),
    Created(Grant),
}

impl Owned {
    fn grant(&self) -> Option<&Grant> {
        match self {
            Self::Offered => None,
            Self::Granted(grant, _) | Self::Creating(grant) | Self::Created(grant) => Some(grant),
        }
    }
}

impl Uplink {
    async fn ask_ledger(&self, entry: &Entry) -> Result<Vec<bool>> {
        let answer = ask(self.client.request(format!("sbx.{}.up.ledger", self.place.pool), encode(entry))).await?;
        serde_json::from_slice(&answer.payload).map_err(|_| unavailable("no gateway can reach the claims"))
    }
}

#[async_trait]
impl SaveLedger for Uplink {
    async fn record_save(&self, key: &str, version: Version) -> Result<bool> {
        Ok(self.ask_ledger(&Entry::Record(key.into(), version)).await? == [true])
    }
}

impl Host {
    /// Saves and removes what an earlier process left.
    pub async fn start(
        fleet: &Settings,
        settings: crate::Settings,
        router: impl FnOnce(Sandboxes) -> Router,
    ) -> Result<Arc<Self>> {
        let client = connect(fleet, format!("sbx.{}.down.inbox", fleet.pool)).await?;
        let line = Arc::new(Uplink { client, place: Place { pool: fleet.pool.clone(), host: new_name() } });
        let sandboxes = Sandboxes::start_with_ledger(settings, Some(line.clone())).await?;
        let (router, runs, calls) = (router(sandboxes.clone()), Mutex::default(), TaskTracker::new());
        Ok(Arc::new(Self { line, sandboxes, router, started: Instant::now(), runs, calls }))
    }

    /// After `stop` it takes no more runs, and gives the others until the deadline to end.
    pub async fn serve(self: Arc<Self>, stop: impl Future<Output = ()>, deadline: Duration) -> Result<()> {
        let Place { pool, host } = &self.line.place;
        let calls = self.line.client.subscribe(format!("sbx.{pool}.down.call.{host}.*")).await.map_err(unavailable)?;
        let life = async {
            tokio::select! {
                () = stop => {}
                () = self.take_runs() => {}
            }
            tracing::info!(runs = lock(&self.runs).len(), "stopping, once the runs have ended");
            let drained = async {
                while self.places_taken(&lock(&self.runs)) > 0 {
                    sleep(Duration::from_millis(50)).await;
                }
            };
            let _ = timeout(deadline, drained).await;
            let stopped = self.sandboxes.shutdown().await;
            self.calls.close();
            let _ = timeout(BEAT, self.calls.wait()).await;
            self.release_ended().await;
            stopped
        };
        let stopped = tokio::select! {
            stopped = life => stopped,
            () = self.answer_calls(calls) => Err(unavailable("the connection is closed")),
            never = self.report_in() => never,
            never = self.keep_releasing() => never,
        };
        let _ = self.beat(true).await;
        stopped
    }

    fn clock(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    async fn beat(&self, is_last: bool) -> Result<()> {
        let Place { pool, host } = &self.line.place;
        let beat = Beat { info: crate::HostInfo::of(&self.sandboxes, pool), clock: self.clock(), is_last };
        ask(self.line.client.request(format!("$KV.{HOSTS}.{pool}.{host}"), encode(&beat))).await.map(drop)
    }

    async fn report_in<T>(self: &Arc<Self>) -> T {
        let connections = || self.line.client.statistics().connects.load(Ordering::Relaxed);
        let mut last_beat = Instant::now();
        let mut last_check = Some((Instant::now(), connections()));
        loop {
            let is_heard = self.beat(false).await.is_ok();
            // After a silence a gateway may have given its runs to others, and after a break NATS may have lost them.
            let was_unbroken = is_heard && last_beat.elapsed() < LEASE / 2;
            let connection = connections();
            last_check = last_check
                .filter(|(time, then)| was_unbroken && *then == connection && time.elapsed() < CHECK_INTERVAL);
            if is_heard {
                last_beat = Instant::now();
                if last_check.is_none() {
                    last_check = self.confirm_claims().await.ok().map(|()| (Instant::now(), connection));
                }
            }
            sleep(if is_heard { BEAT } else { BEAT / 8 }).await;
        }
    }

    /// Has the claims that NATS has lost written again, and ends the runs that another host has by now.
    async fn confirm_claims(self: &Arc<Self>) -> Result<()> {
        // A run that has ended has nothing to claim again, unless its key still waits to be saved.
        let held = |(&run, owned): (&ExecutionId, &Owned)| {
            let grant = owned.grant()?;
            let has_ended = matches!(owned, Owned::Created(_)) && self.sandboxes.get(run).is_err();
            let holds_its_key = grant
                .key
                .as_ref()
                .is_some_and(|(key, _)| self.sandboxes.saved_workspaces().reservation_of_key(key).is_some());
            (!has_ended || holds_its_key).then(|| HeldRun { run, grant: grant.clone() })
        };
        let runs: Vec<HeldRun> = lock(&self.runs).iter().filter_map(held).collect();
        for runs in runs.chunks(RUNS_PER_QUESTION) {
            let question = Entry::Confirm { host: self.line.place.host.clone(), runs: runs.into() };
            for (HeldRun { run, grant }, is_own) in runs.iter().zip(self.line.ask_ledger(&question).await?) {
                if !is_own && self.epoch_of(*run) == Some(grant.epoch) && self.sandboxes.has_run(*run) {
                    tracing::warn!(execution = %run, "ending a run whose id or key another run has by now");
                    let sandboxes = self.sandboxes.clone();
                    let run = *run;
                    tokio::spawn(async move { sandboxes.destroy(run).await });
                }
            }
        }
        Ok(())
    }

    /// The runs that take a place. One that has ended keeps its claim while its save is pending, but no place.
    fn places_taken(&self, runs: &HashMap<ExecutionId, Owned>) -> usize {
        runs.iter().filter(|(id, owned)| !matches!(owned, Owned::Created(_)) || self.sandboxes.has_run(**id)).count()
    }

    fn epoch_of(&self, id: ExecutionId) -> Option<u64> {
        lock(&self.runs).get(&id)?.grant().map(|grant| grant.epoch)
    }

    async fn keep_releasing<T>(&self) -> T {
        loop {
            sleep(Duration::from_millis(100)).await;
            self.release_ended().await;
        }
    }

    /// Gives up the claims of runs that have ended or never began.
    async fn release_ended(&self) {
        let is_over = |id: &ExecutionId, owned: &Owned| match owned {
            Owned::Granted(_, since) => since.elapsed() > LEASE,
            Owned::Created(_) => {
                !self.sandboxes.has_run(*id)
                    && self.sandboxes.saved_workspaces().check_retained_is_saved(*id).err().is_none()
            }
            _ => false,
        };
        let over: Vec<_> = lock(&self.runs).extract_if(|id, owned| is_over(id, owned)).collect();
        for (id, grant) in over.iter().filter_map(|(id, owned)| Some((*id, owned.grant()?))) {
            // A save releases its key by being recorded. If a release fails, the next create asks this host.
            let key = grant
                .key
                .clone()
                .filter(|(key, _)| self.sandboxes.saved_workspaces().reservation_of_key(key).is_none());
            let key = key.map(|(key, claim)| Entry::ReleaseKey(key, claim.epoch));
            for entry in key.into_iter().chain([Entry::ReleaseRun(id, grant.epoch)]) {
                if self.line.ask_ledger(&entry).await.is_err() {
                    return;
                }
            }
        }
    }
}
