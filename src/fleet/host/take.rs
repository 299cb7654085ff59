//! Takes runs off the pool's queue.

use super::{Host, Owned};
use crate::{
    error::Result,
    fleet::{
        RUNS, ask,
        messages::{Grant, Queued},
        unavailable,
    },
    task::lock,
};
use async_nats::{
    RequestErrorKind,
    jetstream::{self, AckKind, consumer::PullConsumer},
};
use futures::{StreamExt, stream::FuturesUnordered};
use std::{collections::hash_map::Entry, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep, timeout};

const PULL_TIME: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(250);
/// NATS serves waiting pulls in turn, so with one for so many free places, emptier hosts get more.
const PLACES_PER_PULL: usize = 4;
const MAX_PULLS: usize = 32;

impl Host {
    pub(super) async fn take_runs(self: &Arc<Self>) {
        let (pool, jetstream) = (&self.line.place.pool, jetstream::new(self.line.client.clone()));
        // A gateway makes it once it has heard of this host.
        let queue: PullConsumer = loop {
            match ask(jetstream.get_consumer_from_stream(pool, RUNS)).await {
                Ok(queue) => break queue,
                Err(_) => sleep(PAUSE).await,
            }
        };
        tracing::info!(pool, "taking runs");
        let (mut pulls, mut readiness) = (FuturesUnordered::new(), (false, None::<Instant>));
        loop {
            if readiness.1.is_none_or(|time| time.elapsed() > PULL_TIME) {
                readiness =
                    (timeout(PAUSE * 4, self.sandboxes.is_ready()).await.unwrap_or(readiness.0), Some(Instant::now()));
            }
            while readiness.0 && pulls.len() < self.free_places().div_ceil(PLACES_PER_PULL).min(MAX_PULLS) {
                let (host, queue) = (self.clone(), queue.clone());
                pulls.push(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
                    if host.pull(&queue).await.is_err() {
                        sleep(PAUSE).await;
                    }
                })));
            }
            tokio::select! {
                Some(_) = pulls.next() => {}
                () = sleep(PAUSE / 5) => {}
            }
        }
    }

    fn free_places(&self) -> usize {
        self.sandboxes.capacity().saturating_sub(self.places_taken(&lock(&self.runs)))
    }

    async fn pull(self: &Arc<Self>, queue: &PullConsumer) -> Result<()> {
        let mut batch = ask(queue.batch().max_messages(1).expires(PULL_TIME).messages()).await?;
        let Ok(Some(message)) = timeout(PULL_TIME + PAUSE, batch.next()).await else { return Ok(()) };
        let (host, message) = (self.clone(), message.map_err(unavailable)?);
        // To its end, even if the host begins to stop meanwhile.
        let settle = async move {
            let is_settled = match serde_json::from_slice(&message.payload) {
                Ok(queued) => host.offer(queued).await,
                Err(_) => true,
            };
            ask(message.ack_with(if is_settled { AckKind::Ack } else { AckKind::Nak(Some(PAUSE)) })).await
        };
        self.calls.spawn(settle).await.map_err(unavailable)?
    }

    /// Tells whether the queue is done with it.
    async fn offer(&self, Queued { run, ticket }: Queued) -> bool {
        {
            let mut runs = lock(&self.runs);
            let has_room = self.places_taken(&runs) < self.sandboxes.capacity();
            match runs.entry(run) {
                Entry::Vacant(place) if has_room => drop(place.insert(Owned::Offered)),
                _ => return false,
            }
        }
        let place = &self.line.place;
        let offer =
            self.line.client.request(format!("sbx.{}.up.offer.{ticket}", place.pool), place.host.clone().into());
        let (grant, is_settled) = match timeout(crate::fleet::PATIENCE, offer).await {
            Ok(Ok(answer)) => (serde_json::from_slice::<Option<Grant>>(&answer.payload).ok().flatten(), true),
            // Nobody waits for it any more.
            Ok(Err(error)) => (None, error.kind() == RequestErrorKind::NoResponders),
            Err(_) => (None, false),
        };
        match grant {
            Some(grant) => lock(&self.runs).insert(run, Owned::Granted(grant, Instant::now())),
            None => lock(&self.runs).remove(&run),
        };
        is_settled
    }
}
