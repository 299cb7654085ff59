//! Offers a gateway to take a run.

use super::{runs::ClaimedRuns, uplink::Uplink};
use crate::fleet::{
    messages::{Grant, HostAddress, QueuedRun},
    nats::NATS_TIMEOUT,
};
use async_nats::RequestErrorKind;
use tokio::time::timeout;

/// [`ClaimedRuns::begin_offer`] must have reserved room for it. Returns false if the run may still need a host.
pub async fn send_offer(uplink: &Uplink, runs: &ClaimedRuns, queued: QueuedRun) -> bool {
    let HostAddress { pool, host } = &uplink.address;
    let offer = uplink
        .client
        .request(format!("sbx.{pool}.up.offer.{}", queued.ticket), host.clone().into());
    let answer = timeout(NATS_TIMEOUT, offer).await;
    let grant = match &answer {
        Ok(Ok(message)) => serde_json::from_slice::<Option<Grant>>(&message.payload).unwrap_or_default(),
        _ => None,
    };
    runs.finish_offer(queued.run, grant);
    match answer {
        Ok(Ok(_)) => true,
        // Without responders, no gateway is waiting for this run any more.
        Ok(Err(error)) => error.kind() == RequestErrorKind::NoResponders,
        Err(_) => false,
    }
}
