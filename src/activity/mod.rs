//! Tracks whether a sandbox is in use, so that it expires only when it is idle.

mod idle;

use crate::{
    error::{Error, Result},
    task::lock,
};
use idle::IdleState;
use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// One sandbox's leases and idle time.
pub struct Activity {
    state: Mutex<IdleState>,
    /// The time of the last activity as callers see it. Expiry uses the monotonic clock instead.
    last: Mutex<SystemTime>,
    is_paused: AtomicBool,
    /// Cancelled when teardown or shutdown begins, which ends commands and transfers.
    pub ended: CancellationToken,
}

/// Held by each command and file operation. A sandbox does not expire while it has a lease.
pub struct Lease {
    activity: Arc<Activity>,
    counts_as_activity: bool,
}

impl Activity {
    pub fn new(ended: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(IdleState::new(Instant::now())),
            last: Mutex::new(SystemTime::now()),
            is_paused: AtomicBool::new(false),
            ended,
        })
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Relaxed);
    }

    pub fn check_not_paused(&self) -> Result<()> {
        if self.is_paused.load(Ordering::Relaxed) {
            return Err(Error::paused());
        }
        Ok(())
    }

    /// Fails if the sandbox is ending or paused. If it is both, the error tells of the ending.
    pub fn lease(self: &Arc<Self>) -> Result<Lease> {
        if !lock(&self.state).acquire() {
            return Err(Error::no_sandbox());
        }
        let lease = Lease {
            activity: self.clone(),
            counts_as_activity: false,
        };
        lease.check_not_paused()?;
        Ok(lease)
    }

    pub fn last(&self) -> SystemTime {
        *lock(&self.last)
    }

    /// Restarts the idle time.
    pub fn touch(&self) {
        lock(&self.state).set_idle_time(Duration::ZERO, Instant::now());
        *lock(&self.last) = SystemTime::now();
    }

    /// Carries over the idle time of a run that is adopted from an earlier daemon.
    pub fn backdate(&self, last: SystemTime) {
        lock(&self.state).set_idle_time(last.elapsed().unwrap_or_default(), Instant::now());
        *lock(&self.last) = last;
    }

    pub fn is_busy(&self) -> bool {
        lock(&self.state).is_busy()
    }

    /// Refuses new leases, and cancels the work that holds one.
    pub fn end(&self) {
        lock(&self.state).close();
        self.ended.cancel();
    }

    /// Refuses new leases from now on if the sandbox has been idle for that long, and tells whether it has.
    pub fn expire_if_idle_for(&self, ttl: Duration) -> bool {
        lock(&self.state).close_if_idle_for(ttl, Instant::now())
    }
}

impl Lease {
    /// Fails once the sandbox has begun to end. A lease prevents expiry, but not a requested ending.
    pub fn check_not_ended(&self) -> Result<()> {
        if self.activity.ended.is_cancelled() {
            Err(Error::no_sandbox())
        } else {
            Ok(())
        }
    }

    /// A transfer that began before a pause must not change the files during it.
    pub fn check_not_paused(&self) -> Result<()> {
        self.activity.check_not_paused()
    }

    /// Restarts the idle time now, and again when the lease is dropped. Refused requests don't call this.
    pub fn count_as_activity(&mut self) {
        self.counts_as_activity = true;
        self.activity.touch();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.counts_as_activity {
            self.activity.touch();
        }
        lock(&self.activity.state).release();
    }
}
