//! Takes runs off the pool's queue, and offers to run them.

use super::{offer::send_offer, runs::ClaimedRuns, uplink::Uplink};
use crate::{
    error::Result,
    fleet::{
        messages::QueuedRun,
        nats::{RUNS_STREAM, unavailable, with_timeout},
    },
    manager::Sandboxes,
};
use async_nats::jetstream::{self, AckKind, consumer::PullConsumer};
use futures::StreamExt;
use std::{sync::Arc, time::Duration};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::TaskTracker;

/// How long one pull waits for a run.
const PULL_TIME: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(250);
const CAPACITY_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const READINESS_TIMEOUT: Duration = Duration::from_secs(1);
/// NATS serves waiting pulls in turn. With one pull for this many free places, emptier hosts get more runs.
const PLACES_PER_PULL: usize = 4;
const MAX_PULLS: usize = 32;

pub struct QueueWorker {
    pub uplink: Arc<Uplink>,
    pub sandboxes: Sandboxes,
    pub runs: Arc<ClaimedRuns>,
    /// Shutdown waits a moment for the offers under way.
    pub in_flight: TaskTracker,
}

impl QueueWorker {
    /// Takes runs for as long as this future is polled.
    pub async fn take_runs(self: &Arc<Self>) {
        let consumer = self.wait_for_consumer().await;
        tracing::info!(pool = self.uplink.address.pool, "taking runs");
        let mut pulls = JoinSet::new();
        let mut is_ready = false;
        let mut readiness_checked_at: Option<Instant> = None;
        loop {
            if readiness_checked_at.is_none_or(|time| time.elapsed() > PULL_TIME) {
                is_ready = timeout(READINESS_TIMEOUT, self.sandboxes.is_ready())
                    .await
                    .unwrap_or(is_ready);
                readiness_checked_at = Some(Instant::now());
            }
            while is_ready && pulls.len() < self.runs.free_capacity().div_ceil(PLACES_PER_PULL).min(MAX_PULLS) {
                let worker = self.clone();
                let consumer = consumer.clone();
                pulls.spawn(async move {
                    if worker.pull_one(&consumer).await.is_err() {
                        sleep(RETRY_DELAY).await;
                    }
                });
            }
            tokio::select! {
                Some(_) = pulls.join_next() => {}
                () = sleep(CAPACITY_CHECK_INTERVAL) => {}
            }
        }
    }

    /// A gateway makes the pool's consumer once it has a heartbeat from this host.
    async fn wait_for_consumer(&self) -> PullConsumer {
        let jetstream = jetstream::new(self.uplink.client.clone());
        loop {
            match with_timeout(jetstream.get_consumer_from_stream(&self.uplink.address.pool, RUNS_STREAM)).await {
                Ok(consumer) => return consumer,
                Err(_) => sleep(RETRY_DELAY).await,
            }
        }
    }

    async fn pull_one(self: &Arc<Self>, consumer: &PullConsumer) -> Result<()> {
        let mut batch = with_timeout(consumer.batch().max_messages(1).expires(PULL_TIME).messages()).await?;
        let Ok(Some(message)) = timeout(PULL_TIME + RETRY_DELAY, batch.next()).await else {
            return Ok(());
        };
        let message = message.map_err(unavailable)?;
        let worker = self.clone();
        let handle_message = async move {
            let acknowledgement = match serde_json::from_slice(&message.payload) {
                Ok(queued) => worker.offer(queued).await,
                Err(_) => AckKind::Ack,
            };
            with_timeout(message.ack_with(acknowledgement)).await
        };
        // A task of its own finishes the offer even if the host begins to stop meanwhile.
        self.in_flight.spawn(handle_message).await.map_err(unavailable)?
    }

    /// Offers to take the run, and returns whether the queue should drop its entry or deliver it again.
    async fn offer(&self, queued: QueuedRun) -> AckKind {
        let deliver_again = AckKind::Nak(Some(RETRY_DELAY));
        if !self.runs.begin_offer(queued.run) {
            return deliver_again;
        }
        if send_offer(&self.uplink, &self.runs, queued).await {
            AckKind::Ack
        } else {
            deliver_again
        }
    }
}
