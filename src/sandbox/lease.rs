//! Keeps a sandbox that is in use from expiring.

use super::Sandbox;
use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    task::lock,
};
use std::{
    sync::Mutex,
    time::{Duration, SystemTime},
};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout},
};

/// Transfers that hold buffers for as long as their peer likes: in all, and of one sandbox.
pub const MAX_TRANSFERS: usize = 256;
pub const MAX_TRANSFERS_EACH: usize = 32;
const TRANSFER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Activity(Mutex<State>);

struct State {
    leases: usize,
    /// The same moment on the clock that expiry goes by and on the one that callers see.
    last: (Instant, SystemTime),
    /// Idle time from before an adoption.
    idle_before: Duration,
    closed: bool,
}

impl Activity {
    pub fn new() -> Self {
        Self(Mutex::new(State {
            leases: 0,
            last: (Instant::now(), SystemTime::now()),
            idle_before: Duration::ZERO,
            closed: false,
        }))
    }

    pub fn last(&self) -> SystemTime {
        lock(&self.0).last.1
    }

    pub fn touch(&self) {
        let mut state = lock(&self.0);
        (state.last, state.idle_before) = ((Instant::now(), SystemTime::now()), Duration::ZERO);
    }

    pub fn backdate(&self, last: SystemTime) {
        let mut state = lock(&self.0);
        (state.last, state.idle_before) = ((Instant::now(), last), last.elapsed().unwrap_or_default());
    }

    pub fn is_busy(&self) -> bool {
        lock(&self.0).leases > 0
    }

    pub fn close(&self) {
        lock(&self.0).closed = true;
    }

    /// Checks and closes in one step, so that no lease can come between.
    pub fn close_if_idle_for(&self, ttl: Duration) -> bool {
        let mut state = lock(&self.0);
        state.closed |= state.leases == 0 && state.idle_before + state.last.0.elapsed() >= ttl;
        state.closed
    }
}

/// Held by each command and transfer. Idle time starts at its release, if its work was carried out.
pub struct Lease {
    pub sandbox: Sandbox,
    carried_out: bool,
    transfer: Option<[OwnedSemaphorePermit; 2]>,
}

impl Sandbox {
    pub(super) fn lease(&self) -> Result<Lease> {
        let mut state = lock(&self.0.activity.0);
        if state.closed {
            return Err(Error::no_sandbox());
        }
        state.leases += 1;
        Ok(Lease { sandbox: self.clone(), carried_out: false, transfer: None })
    }
}

impl Lease {
    /// Fails once the sandbox is being ended, which a lease does not hold off.
    pub fn check(&self) -> Result<()> {
        if self.sandbox.0.ended.is_cancelled() { Err(Error::no_sandbox()) } else { Ok(()) }
    }

    /// Makes it that of a large transfer, of which only so many go on at once.
    pub async fn enlarge(&mut self) -> Result<()> {
        if self.transfer.is_none() {
            let (own, all) = (self.sandbox.0.transfers.clone(), self.sandbox.host().transfers.clone());
            let both = async { Some([own.acquire_owned().await.ok()?, all.acquire_owned().await.ok()?]) };
            let busy =
                || ErrorKind::Busy.error("too many large transfers at once").with_code(ErrorCode::TooManyTransfers);
            self.transfer = Some(timeout(TRANSFER_PATIENCE, both).await.ok().flatten().ok_or_else(busy)?);
        }
        Ok(())
    }

    /// Makes the work count as activity. A refused request never gets here.
    pub fn carry_out(&mut self) {
        self.carried_out = true;
        self.sandbox.0.activity.touch();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let activity = &self.sandbox.0.activity;
        if self.carried_out {
            activity.touch();
        }
        lock(&activity.0).leases -= 1;
    }
}
