//! The output of detached commands, kept for replay within a limit for each and one for all.

use super::Event;
use crate::task::lock;
use bytes::Bytes;
use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
};

/// Output kept for one command.
const KEPT: usize = 16 << 20;
/// What an event costs beside its output, rounded up.
const OVERHEAD: usize = 128;
/// What a reader is given at a time, and so the most that a stalled one can pin.
const BATCH: usize = 64 << 10;

/// All of a daemon's journals.
pub struct Journals(Mutex<All>);

struct All {
    limit: usize,
    cost: usize,
    next_key: u64,
    logs: HashMap<u64, Log>,
}

/// Events are numbered from 1.
#[derive(Default)]
struct Log {
    events: VecDeque<Event>,
    bytes: usize,
    dropped_events: u64,
    dropped_bytes: u64,
}

/// Events that a reader has missed for good.
#[derive(Debug, PartialEq, Eq)]
pub struct Gap {
    pub from: u64,
    pub to: u64,
    /// All output up to and including `to`, whether the reader has seen it or not.
    pub dropped_bytes: u64,
}

/// One command's events. Dropping it frees them.
pub struct Journal {
    all: Arc<Journals>,
    key: u64,
}

impl Journals {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(All { limit, cost: 0, next_key: 0, logs: HashMap::new() })))
    }

    pub fn open(self: &Arc<Self>) -> Journal {
        let mut all = lock(&self.0);
        all.next_key += 1;
        Journal { all: self.clone(), key: all.next_key }
    }
}

impl Journal {
    pub fn push(&self, mut event: Event) {
        if let Event::Stdout(bytes) | Event::Stderr(bytes) = &mut event {
            // A slice would keep the whole of a larger buffer alive, uncounted.
            *bytes = Bytes::copy_from_slice(bytes);
        }
        let all = &mut *lock(&self.all.0);
        let log = all.logs.entry(self.key).or_default();
        all.cost += size(&event) + OVERHEAD;
        log.bytes += size(&event);
        log.events.push_back(event);
        while log.events.front().is_some_and(|oldest| log.bytes - size(oldest) >= KEPT) {
            all.cost -= log.drop_oldest();
        }
        // The largest pays, so that one flood can't wipe out the few lines of other commands.
        while all.cost > all.limit
            && let Some(largest) = all.logs.values_mut().max_by_key(|log| log.cost())
        {
            all.cost -= (0..largest.events.len().div_ceil(16)).map(|_| largest.drop_oldest()).sum::<usize>();
            largest.events.shrink_to(largest.events.len() * 2);
        }
    }

    /// What is gone of the events after number `seen`, and the first few of the rest.
    pub fn after(&self, seen: u64) -> (Option<Gap>, Vec<(u64, Event)>) {
        let all = lock(&self.all.0);
        let Some(log) = all.logs.get(&self.key) else { return (None, Vec::new()) };
        let gap = (seen < log.dropped_events).then(|| Gap {
            from: seen + 1,
            to: log.dropped_events,
            dropped_bytes: log.dropped_bytes,
        });
        let skipped = seen.saturating_sub(log.dropped_events).min(log.events.len() as u64);
        let mut cost = 0;
        let events = log.events.range(skipped as usize..).take_while(|event| {
            let has_room = cost < BATCH;
            cost += size(event) + OVERHEAD;
            has_room
        });
        (gap, (log.dropped_events + skipped + 1..).zip(events.cloned()).collect())
    }

    pub fn last_number(&self) -> u64 {
        lock(&self.all.0).logs.get(&self.key).map_or(0, |log| log.dropped_events + log.events.len() as u64)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let all = &mut *lock(&self.all.0);
        all.cost -= all.logs.remove(&self.key).map_or(0, |log| log.cost());
    }
}

impl Log {
    fn cost(&self) -> usize {
        self.bytes + self.events.len() * OVERHEAD
    }

    /// Returns the cost that was freed.
    fn drop_oldest(&mut self) -> usize {
        let Some(event) = self.events.pop_front() else { return 0 };
        self.bytes -= size(&event);
        self.dropped_events += 1;
        self.dropped_bytes += size(&event) as u64;
        size(&event) + OVERHEAD
    }
}

fn size(event: &Event) -> usize {
    if let Event::Stdout(bytes) | Event::Stderr(bytes) = event { bytes.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_get_each_event_once_or_a_gap_and_the_limit_holds() {
        let (mut random, all) = (fastrand::Rng::with_seed(5), Journals::new(20_000));
        let quiet = all.open();
        quiet.push(Event::Stdout("one line".into()));
        let mut journals = [(); 3].map(|()| (all.open(), Vec::<Bytes>::new(), 0));
        let mut gaps = 0;
        for _ in 0..20_000 {
            let (journal, written, seen) = &mut journals[random.usize(..3)];
            if random.u8(..12) > 0 {
                written.push(vec![random.u8(..); random.usize(1..900)].into());
                journal.push(Event::Stdout(written[written.len() - 1].clone()));
                assert!(lock(&all.0).logs.values().map(Log::cost).sum::<usize>() <= 20_000);
                continue;
            }
            let (gap, events) = journal.after(*seen);
            if let Some(Gap { from, to, dropped_bytes }) = gap {
                assert_eq!(
                    (from, dropped_bytes as usize),
                    (*seen + 1, written[..to as usize].iter().map(Bytes::len).sum())
                );
                (*seen, gaps) = (to, gaps + 1);
            }
            for (number, event) in events {
                assert!(
                    matches!(event, Event::Stdout(bytes) if bytes == written[*seen as usize] && number == *seen + 1)
                );
                *seen = number;
            }
            assert_eq!((*seen, journal.last_number()), (written.len() as u64, written.len() as u64));
        }
        assert!(gaps > 100 && quiet.after(0).1.len() == 1 && quiet.after(u64::MAX).1.is_empty());
        drop((journals, quiet));
        assert_eq!(lock(&all.0).cost, 0);
    }
}
