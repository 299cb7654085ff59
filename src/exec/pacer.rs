//! Slows a detached command to the pace of a follower who has asked for that, so that it misses no output.

use super::journal::Journal;
use std::time::Duration;
use tokio::{sync::watch, time::timeout};

/// An event has up to 64 KiB, so these take half of what a journal keeps.
const MAX_EVENTS_AHEAD: u64 = 128;
/// A follower who takes nothing for this long is not waited for, until it goes on.
const MAX_STALL: Duration = Duration::from_secs(2);

pub struct Pacer {
    last_sent: watch::Receiver<Option<u64>>,
    stalled_at: Option<u64>,
}

impl Pacer {
    pub fn new(last_sent: watch::Receiver<Option<u64>>) -> Self {
        Self {
            last_sent,
            stalled_at: None,
        }
    }

    pub async fn wait_for_follower(&mut self, journal: &Journal) {
        loop {
            let last_sent = *self.last_sent.borrow_and_update();
            let is_behind = last_sent.is_some_and(|number| number + MAX_EVENTS_AHEAD < journal.last_number());
            if !is_behind || last_sent == self.stalled_at {
                return;
            }
            if !matches!(timeout(MAX_STALL, self.last_sent.changed()).await, Ok(Ok(()))) {
                self.stalled_at = last_sent;
            }
        }
    }
}
