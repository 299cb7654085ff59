//! The rule for expiry. It reads no clock and does no I/O.

use std::time::Duration;
use tokio::time::Instant;

pub struct IdleState {
    leases: usize,
    /// At `measured_at`, the sandbox had been idle for this long.
    idle_time: Duration,
    measured_at: Instant,
    is_closed: bool,
}

impl IdleState {
    pub fn new(now: Instant) -> Self {
        Self {
            leases: 0,
            idle_time: Duration::ZERO,
            measured_at: now,
            is_closed: false,
        }
    }

    /// Counts a new lease, unless the sandbox is closed.
    pub fn acquire(&mut self) -> bool {
        if self.is_closed {
            return false;
        }
        self.leases += 1;
        true
    }

    pub fn release(&mut self) {
        self.leases -= 1;
    }

    pub fn is_busy(&self) -> bool {
        self.leases > 0
    }

    pub fn set_idle_time(&mut self, idle_time: Duration, now: Instant) {
        self.idle_time = idle_time;
        self.measured_at = now;
    }

    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Checks and closes in one step, so that no lease can be taken between the two.
    pub fn close_if_idle_for(&mut self, ttl: Duration, now: Instant) -> bool {
        let idle_time = self.idle_time + (now - self.measured_at);
        if !self.is_busy() && idle_time >= ttl {
            self.close();
        }
        self.is_closed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    #[derive(Clone, Debug)]
    enum Step {
        Acquire,
        Release,
        Touch,
        Wait(u64),
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            Just(Step::Acquire),
            Just(Step::Release),
            Just(Step::Touch),
            (0..8u64).prop_map(Step::Wait)
        ]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_sandbox_expires_exactly_when_it_has_no_lease_and_has_been_idle_for_the_ttl(
            ttl in 1..20u64,
            idle_before_adoption in 0..20u64,
            steps in prop::collection::vec(step(), 0..60),
        ) {
            let mut now = Instant::now();
            let mut state = IdleState::new(now);
            state.set_idle_time(Duration::from_secs(idle_before_adoption), now);
            let mut leases = 0;
            let mut idle_seconds = idle_before_adoption;
            let mut has_expired = false;
            for step in steps {
                match step {
                    Step::Acquire => {
                        prop_assert_eq!(state.acquire(), !has_expired);
                        leases += usize::from(!has_expired);
                    }
                    Step::Release if leases > 0 => {
                        state.release();
                        leases -= 1;
                    }
                    Step::Release => {}
                    Step::Touch => {
                        state.set_idle_time(Duration::ZERO, now);
                        idle_seconds = 0;
                    }
                    Step::Wait(seconds) => {
                        now += Duration::from_secs(seconds);
                        idle_seconds += seconds;
                    }
                }
                has_expired |= leases == 0 && idle_seconds >= ttl;
                prop_assert_eq!(state.close_if_idle_for(Duration::from_secs(ttl), now), has_expired);
            }
        }
    }
}
