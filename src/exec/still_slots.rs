//! Makes Remotion's stills and listings wait for one another, because too many at once would use up the memory.

use crate::{model::Outcome, protocol::Request, remotion};
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

pub(super) struct StillSlots(Semaphore);

impl StillSlots {
    pub fn new(memory_bytes: u64) -> Self {
        Self(Semaphore::new(remotion::previews_at_once(memory_bytes)))
    }

    /// Other commands need no slot. The error is the outcome of a command that was cancelled while it waited, or
    /// that has waited for `timeout`.
    pub async fn take(
        &self,
        request: &Request,
        cancel: &CancellationToken,
        timeout: Duration,
    ) -> Result<Option<SemaphorePermit<'_>>, Outcome> {
        let needs_slot = remotion::is_preview(&request.argv);
        let slot = async { if needs_slot { self.0.acquire().await.ok() } else { None } };
        match cancel.run_until_cancelled(tokio::time::timeout(timeout, slot)).await {
            Some(Ok(slot)) => Ok(slot),
            Some(Err(_)) => Err(Outcome::TimedOut(timeout)),
            None => Err(Outcome::Cancelled),
        }
    }
}
