//! Slows down a service that floods its output.
//!
//! Carrying output takes the daemon's processor time, which no sandbox's limit covers. Any
//! other command has a deadline, but a service could go on for days.

use std::time::Duration;
use tokio::time::{Instant, sleep_until};

/// These two allow 8 MiB a second.
const BYTES_PER_PERIOD: usize = 1 << 20;
const PERIOD: Duration = Duration::from_millis(125);
/// Many small writes take as long as a few large ones, so each counts as at least this size.
const MIN_EVENT_BYTES: usize = 1 << 10;

pub(super) struct Throttle {
    period_start: Instant,
    bytes: usize,
}

impl Throttle {
    pub fn new() -> Self {
        Self {
            period_start: Instant::now(),
            bytes: 0,
        }
    }

    /// Counts one event, and waits for the next period if this one is used up.
    pub async fn count(&mut self, bytes: usize) {
        self.bytes += bytes.max(MIN_EVENT_BYTES);
        if self.bytes >= BYTES_PER_PERIOD {
            sleep_until(self.period_start + PERIOD).await;
            *self = Self::new();
        }
    }
}
