//! The output of detached commands, kept for replay. There is a limit for each command and one for all of them.

use super::event::Event;
use crate::task::lock;
use bytes::Bytes;
use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
};

const MAX_BYTES_PER_COMMAND: usize = 16 << 20;
/// The memory that an event takes beside its output, rounded up.
const EVENT_OVERHEAD: usize = 128;
/// What a reader is given at a time, and so the most that a stalled reader can keep in memory.
const BATCH_BYTES: usize = 64 << 10;

/// The journals of all of a daemon's commands.
pub struct Journals {
    state: Mutex<State>,
}

struct State {
    max_cost: usize,
    /// The memory that all logs take.
    cost: usize,
    last_key: u64,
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

/// One command's events. Dropping it frees them.
pub struct Journal {
    journals: Arc<Journals>,
    key: u64,
}

/// The next few events for one reader.
#[derive(Default)]
pub struct Batch {
    pub gap: Option<Gap>,
    pub events: Vec<NumberedEvent>,
}

pub struct NumberedEvent {
    pub number: u64,
    pub event: Event,
}

/// A range of events that were dropped before the reader had seen them.
#[derive(Debug, PartialEq, Eq)]
pub struct Gap {
    pub from: u64,
    pub to: u64,
    /// All output up to and including `to`, whether the reader has seen it or not.
    pub dropped_bytes: u64,
}

impl Journals {
    pub fn new(max_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                max_cost: max_bytes,
                cost: 0,
                last_key: 0,
                logs: HashMap::new(),
            }),
        })
    }

    pub fn open(self: &Arc<Self>) -> Journal {
        let mut state = lock(&self.state);
        state.last_key += 1;
        Journal {
            journals: self.clone(),
            key: state.last_key,
        }
    }
}

impl Journal {
    pub fn push(&self, mut event: Event) {
        if let Event::Stdout(bytes) | Event::Stderr(bytes) = &mut event {
            // A slice would keep the whole of a larger buffer alive, uncounted.
            *bytes = Bytes::copy_from_slice(bytes);
        }
        let state = &mut *lock(&self.journals.state);
        let log = state.logs.entry(self.key).or_default();
        state.cost += output_size(&event) + EVENT_OVERHEAD;
        log.bytes += output_size(&event);
        log.events.push_back(event);
        while log
            .events
            .front()
            .is_some_and(|oldest| log.bytes - output_size(oldest) >= MAX_BYTES_PER_COMMAND)
        {
            state.cost -= log.drop_oldest();
        }
        // The largest log is cut first, so that one flood can't wipe out the few lines of other commands.
        while state.cost > state.max_cost
            && let Some(largest) = state.logs.values_mut().max_by_key(|log| log.cost())
        {
            for _ in 0..largest.events.len().div_ceil(16) {
                state.cost -= largest.drop_oldest();
            }
            largest.events.shrink_to(largest.events.len() * 2);
        }
    }

    pub fn read_after(&self, last_seen: u64) -> Batch {
        let mut batch = Batch::default();
        let state = lock(&self.journals.state);
        let Some(log) = state.logs.get(&self.key) else {
            return batch;
        };
        if last_seen < log.dropped_events {
            batch.gap = Some(Gap {
                from: last_seen + 1,
                to: log.dropped_events,
                dropped_bytes: log.dropped_bytes,
            });
        }
        let skipped = last_seen
            .saturating_sub(log.dropped_events)
            .min(log.events.len() as u64);
        let first_number = log.dropped_events + skipped + 1;
        let mut cost = 0;
        for (number, event) in (first_number..).zip(log.events.range(skipped as usize..)) {
            batch.events.push(NumberedEvent {
                number,
                event: event.clone(),
            });
            cost += output_size(event) + EVENT_OVERHEAD;
            if cost >= BATCH_BYTES {
                break;
            }
        }
        batch
    }

    pub fn last_number(&self) -> u64 {
        let state = lock(&self.journals.state);
        state
            .logs
            .get(&self.key)
            .map_or(0, |log| log.dropped_events + log.events.len() as u64)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let mut state = lock(&self.journals.state);
        if let Some(log) = state.logs.remove(&self.key) {
            state.cost -= log.cost();
        }
    }
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.gap.is_none() && self.events.is_empty()
    }
}

impl Log {
    fn cost(&self) -> usize {
        self.bytes + self.events.len() * EVENT_OVERHEAD
    }

    /// Returns the cost that was freed.
    fn drop_oldest(&mut self) -> usize {
        let Some(event) = self.events.pop_front() else { return 0 };
        let size = output_size(&event);
        self.bytes -= size;
        self.dropped_events += 1;
        self.dropped_bytes += size as u64;
        size + EVENT_OVERHEAD
    }
}

fn output_size(event: &Event) -> usize {
    if let Event::Stdout(bytes) | Event::Stderr(bytes) = event {
        bytes.len()
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Followed {
        journal: Journal,
        written: Vec<Bytes>,
        last_seen: u64,
    }

    #[test]
    fn readers_get_each_event_once_or_a_gap_and_the_limit_holds() {
        let mut random = fastrand::Rng::with_seed(5);
        let journals = Journals::new(20_000);
        let quiet = journals.open();
        quiet.push(Event::Stdout("one line".into()));
        let mut commands = [(); 3].map(|()| Followed {
            journal: journals.open(),
            written: Vec::new(),
            last_seen: 0,
        });
        let mut gaps = 0;
        for _ in 0..20_000 {
            let Followed {
                journal,
                written,
                last_seen,
            } = &mut commands[random.usize(..3)];
            if random.u8(..12) > 0 {
                let bytes = Bytes::from(vec![random.u8(..); random.usize(1..900)]);
                written.push(bytes.clone());
                journal.push(Event::Stdout(bytes));
                assert!(lock(&journals.state).logs.values().map(Log::cost).sum::<usize>() <= 20_000);
                continue;
            }
            let batch = journal.read_after(*last_seen);
            if let Some(gap) = batch.gap {
                assert_eq!(gap.from, *last_seen + 1);
                assert_eq!(
                    gap.dropped_bytes as usize,
                    written[..gap.to as usize].iter().map(Bytes::len).sum::<usize>()
                );
                *last_seen = gap.to;
                gaps += 1;
            }
            for NumberedEvent { number, event } in batch.events {
                assert_eq!(number, *last_seen + 1);
                assert!(matches!(event, Event::Stdout(bytes) if bytes == written[*last_seen as usize]));
                *last_seen = number;
            }
            assert_eq!(*last_seen, written.len() as u64);
            assert_eq!(journal.last_number(), written.len() as u64);
        }
        assert!(gaps > 100);
        assert_eq!(quiet.read_after(0).events.len(), 1);
        assert!(quiet.read_after(u64::MAX).is_empty());
        drop(commands);
        drop(quiet);
        assert_eq!(lock(&journals.state).cost, 0);
    }
}
