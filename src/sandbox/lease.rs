//! Keeps a sandbox that is in use from expiring.

use super::Sandbox;
use crate::{
    error::{Error, Result},
    task::lock,
};
use std::{
    sync::Mutex,
    time::{Duration, SystemTime},
};
use tokio::time::Instant;

pub struct Activity(Mutex<State>);

struct State {
    leases: usize,
    /// The same moment on the clock that expiry goes by and on the one that callers see.
    last: (Instant, SystemTime),
    closed: bool,
}

impl Activity {
    pub fn new() -> Self {
        Self(Mutex::new(State { leases: 0, last: (Instant::now(), SystemTime::now()), closed: false }))
    }

    pub fn last(&self) -> SystemTime {
        lock(&self.0).last.1
    }

    pub fn touch(&self) {
        lock(&self.0).last = (Instant::now(), SystemTime::now());
    }

    pub fn close(&self) {
        lock(&self.0).closed = true;
    }

    /// Checks and closes in one step, so that no lease can come between.
    pub fn close_if_idle_for(&self, ttl: Duration) -> bool {
        let mut state = lock(&self.0);
        state.closed |= state.leases == 0 && state.last.0.elapsed() >= ttl;
        state.closed
    }
}

/// Held by each command and transfer. Idle time starts at its release, if its work was carried out.
pub struct Lease {
    pub sandbox: Sandbox,
    carried_out: bool,
}

impl Sandbox {
    pub(super) fn lease(&self) -> Result<Lease> {
        let mut state = lock(&self.0.activity.0);
        if state.closed {
            return Err(Error::no_sandbox());
        }
        state.leases += 1;
        Ok(Lease { sandbox: self.clone(), carried_out: false })
    }
}

impl Lease {
    /// Fails once the sandbox is being ended, which a lease does not hold off.
    pub fn check(&self) -> Result<()> {
        if self.sandbox.0.ended.is_cancelled() { Err(Error::no_sandbox()) } else { Ok(()) }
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
