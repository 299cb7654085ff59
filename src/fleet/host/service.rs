//! Starts a host's parts, runs them together, and orders its shutdown.

use super::{
    heartbeats::Heartbeats,
    queue::QueueWorker,
    responder::{Responder, Router},
    runs::ClaimedRuns,
    uplink::Uplink,
};
use crate::{
    error::Result,
    fleet::{
        messages::HostAddress,
        nats::{HEARTBEAT_INTERVAL, Settings, unavailable},
    },
    manager::{self, Sandboxes},
};
use std::{sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

const RELEASE_INTERVAL: Duration = Duration::from_millis(100);

pub struct FleetHost {
    uplink: Arc<Uplink>,
    sandboxes: Sandboxes,
    runs: Arc<ClaimedRuns>,
    queue: Arc<QueueWorker>,
    responder: Arc<Responder>,
    heartbeats: Heartbeats,
    in_flight: TaskTracker,
    drain_timeout: Duration,
}

impl FleetHost {
    /// Connects, and then saves and removes what an earlier process left.
    pub async fn start(
        fleet: &Settings,
        settings: manager::Settings,
        make_router: impl FnOnce(Sandboxes) -> Router,
    ) -> Result<Self> {
        let uplink = Uplink::connect(fleet).await?;
        let sandboxes = Sandboxes::start_with_ledger(settings, Some(uplink.clone())).await?;
        let runs = Arc::new(ClaimedRuns::new(sandboxes.clone()));
        let in_flight = TaskTracker::new();
        let queue = Arc::new(QueueWorker {
            uplink: uplink.clone(),
            sandboxes: sandboxes.clone(),
            runs: runs.clone(),
            in_flight: in_flight.clone(),
        });
        let responder = Arc::new(Responder {
            uplink: uplink.clone(),
            sandboxes: sandboxes.clone(),
            runs: runs.clone(),
            router: make_router(sandboxes.clone()),
            in_flight: in_flight.clone(),
        });
        let heartbeats = Heartbeats {
            uplink: uplink.clone(),
            sandboxes: sandboxes.clone(),
            runs: runs.clone(),
        };
        Ok(Self {
            uplink,
            sandboxes,
            runs,
            queue,
            responder,
            heartbeats,
            in_flight,
            drain_timeout: fleet.drain_timeout,
        })
    }

    /// Once `stop` completes, it takes no more runs, and gives the others `SANDBOX_DRAIN_TIMEOUT` to end.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let HostAddress { pool, host } = &self.uplink.address;
        let frames = self
            .uplink
            .client
            .subscribe(format!("sbx.{pool}.down.call.{host}.*"))
            .await
            .map_err(unavailable)?;
        let take_runs_then_shut_down = async {
            tokio::select! {
                () = stop => {}
                () = self.queue.take_runs() => {}
            }
            self.drain_and_shut_down().await
        };
        let result = tokio::select! {
            result = take_runs_then_shut_down => result,
            () = self.responder.answer_calls(frames) => Err(unavailable("the connection is closed")),
            never = self.heartbeats.send_regularly() => never,
            never = self.release_claims_regularly() => never,
        };
        self.heartbeats.send_last().await;
        result
    }

    async fn drain_and_shut_down(&self) -> Result<()> {
        tracing::info!(runs = self.runs.active_count(), "stopping, once the runs have ended");
        let drained = async {
            while self.runs.active_count() > 0 {
                sleep(Duration::from_millis(50)).await;
            }
        };
        let _ = timeout(self.drain_timeout, drained).await;
        let result = self.sandboxes.shutdown().await;
        self.in_flight.close();
        let _ = timeout(HEARTBEAT_INTERVAL, self.in_flight.wait()).await;
        self.release_claims().await;
        result
    }

    /// It never returns.
    async fn release_claims_regularly<T>(&self) -> T {
        loop {
            sleep(RELEASE_INTERVAL).await;
            self.release_claims().await;
        }
    }

    /// A failed release is not repeated. The next create of that run or key asks this host, and learns that it is free.
    async fn release_claims(&self) {
        for release in self.runs.take_finished() {
            if self.uplink.ask_ledger(&release).await.is_err() {
                return;
            }
        }
    }
}
