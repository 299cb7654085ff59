//! Notes in memory what one run does, until it is written.

use super::{
    mask::Mask,
    record::{CommandExit, FileAction, Happening, RunEvent, RunOutcome, RunRecord, RunUsage, micros, timestamp},
};
use crate::{error::ErrorCode, model::Pause, task::lock};
use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
    time::SystemTime,
};

/// Past this many events that wait to be written, the oldest is dropped.
const MAX_UNWRITTEN_EVENTS: usize = 5000;
/// Past this many different decisions, the others are counted together, so that a sandbox can not push its
/// commands out of its own record.
const MAX_COUNTED_DECISIONS: usize = 1000;
const MAX_REFUSED_HOSTS: usize = 20;
const MAX_NAMED_PATHS: usize = 10;
const MAX_TEXT_BYTES: usize = 1000;

/// Clones note for the same run. No call waits for the disk, and none can fail.
#[derive(Clone)]
pub struct Recorder {
    /// The microseconds of its create, which no other run of this host has.
    pub(super) key: i64,
    /// Whether the end of a failed command's output is recorded.
    pub keeps_output: bool,
    pub mask: Mask,
    state: Arc<Mutex<State>>,
}

struct State {
    record: RunRecord,
    ended_at: Option<i64>,
    is_written: bool,
    events: VecDeque<RunEvent>,
    decisions: HashMap<DecisionKey, CountedDecision>,
}

#[derive(PartialEq, Eq, Hash)]
struct DecisionKey {
    host: String,
    port: u16,
    allowed: bool,
    reason: String,
}

struct CountedDecision {
    event: RunEvent,
    is_written: bool,
}

/// What the database lacks of one run.
pub(super) struct Changes {
    pub key: i64,
    pub record: RunRecord,
    pub ended_at: Option<i64>,
    /// One whose number the database has already replaces that.
    pub events: Vec<RunEvent>,
}

impl Recorder {
    pub(super) fn new(key: i64, record: RunRecord, keeps_output: bool) -> Self {
        let state = State {
            record,
            ended_at: None,
            is_written: false,
            events: VecDeque::new(),
            decisions: HashMap::new(),
        };
        Self {
            key,
            keeps_output,
            mask: Mask::default(),
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// Masks and shortens a text that comes from a caller or from the sandbox.
    pub fn safe_text(&self, text: &str) -> String {
        self.mask.start_of(text, MAX_TEXT_BYTES)
    }

    pub fn describe(&self, change: impl FnOnce(&mut RunRecord)) {
        self.change(|state| change(&mut state.record));
    }

    pub fn note_created(&self) {
        self.change(|state| {
            state.record.outcome = RunOutcome::Running;
            state.add(Happening::Created);
        });
    }

    pub fn note_command(&self, id: String, line: String) {
        self.change(|state| {
            state.record.commands += 1;
            state.add(Happening::Command { id, line });
        });
    }

    pub fn note_exit(&self, exit: CommandExit) {
        self.change(|state| {
            // Ending a run cancels its services, which must not hide what has really failed.
            let was_cancelled = exit.code.as_deref() == Some(ErrorCode::Cancelled.as_str());
            if exit.error.is_some() && !was_cancelled {
                state.record.failed_commands += 1;
                state.record.last_failure = Some(CommandExit {
                    output: None,
                    ..exit.clone()
                });
            }
            state.add(Happening::Exit(exit));
        });
    }

    /// It joins the last event, if that is of the same kind and has not been written.
    pub fn note_files(&self, action: FileAction, count: u64, path: Option<&str>) {
        let path = path.map(|path| self.safe_text(path));
        self.change(|state| match state.events.back_mut().map(|event| &mut event.what) {
            Some(Happening::Files {
                action: earlier,
                count: total,
                paths,
            }) if *earlier == action => {
                *total += count;
                paths.extend(path.filter(|_| paths.len() < MAX_NAMED_PATHS));
            }
            _ => state.add(Happening::Files {
                action,
                count,
                paths: Vec::from_iter(path),
            }),
        });
    }

    pub fn note_egress(&self, host: &str, port: u16, allowed: bool, reason: &str) {
        let key = DecisionKey {
            host: self.safe_text(host),
            port,
            allowed,
            reason: self.safe_text(reason),
        };
        self.change(|state| state.count_decision(key));
    }

    pub fn note_restart(&self, reason: &str) {
        let reason = self.safe_text(reason);
        self.change(|state| {
            state.record.restarts += 1;
            state.add(Happening::Restart { reason });
        });
    }

    /// There is none for a resume.
    pub fn note_pause(&self, pause: Option<Pause>) {
        self.change(|state| {
            state.record.paused = pause.is_some();
            state.add(
                pause.map_or(Happening::Resumed, |Pause { keeps_processes, .. }| Happening::Paused {
                    keeps_processes,
                }),
            );
        });
    }

    pub fn note_usage(&self, usage: RunUsage) {
        self.describe(|record| {
            record.usage = Some(usage);
            record.peak = record.peak.max(usage);
        });
    }

    pub fn note_peak(&self, usage: RunUsage) {
        self.describe(|record| record.peak = record.peak.max(usage));
    }

    pub fn has_usage(&self) -> bool {
        lock(&self.state).record.usage.is_some()
    }

    /// Nothing is noted after this.
    pub fn end(&self, outcome: RunOutcome, reason: &str, saved: Option<bool>) {
        let reason = self.safe_text(reason);
        let now = SystemTime::now();
        self.change(|state| {
            state.record.outcome = outcome;
            state.record.reason = Some(reason.clone());
            state.record.saved = saved;
            state.record.usage = None;
            state.record.paused = false;
            state.record.ended_at = Some(timestamp(now));
            state.ended_at = Some(micros(now));
            state.add(Happening::Ended { outcome, reason });
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        if state.ended_at.is_none() {
            state.is_written = false;
            change(&mut state);
        }
    }

    pub(super) fn take_changes(&self) -> Option<Changes> {
        let state = &mut *lock(&self.state);
        if std::mem::replace(&mut state.is_written, true) {
            return None;
        }
        let mut events = Vec::from(std::mem::take(&mut state.events));
        for decision in state.decisions.values_mut().filter(|decision| !decision.is_written) {
            decision.is_written = true;
            events.push(decision.event.clone());
        }
        Some(Changes {
            key: self.key,
            record: state.record.clone(),
            ended_at: state.ended_at,
            events,
        })
    }

    /// Has the record written again, after the database has lost it or could not take it.
    pub(super) fn mark_unwritten(&self) {
        lock(&self.state).is_written = false;
    }

    pub(super) fn has_ended(&self) -> bool {
        lock(&self.state).ended_at.is_some()
    }

    pub(super) fn is_finished(&self) -> bool {
        let state = lock(&self.state);
        state.ended_at.is_some() && state.is_written
    }
}

impl State {
    fn add(&mut self, what: Happening) {
        if self.events.len() == MAX_UNWRITTEN_EVENTS {
            self.events.pop_front();
        }
        self.record.last_event += 1;
        self.events.push_back(RunEvent {
            number: self.record.last_event,
            time: timestamp(SystemTime::now()),
            what,
        });
    }

    fn count_decision(&mut self, mut key: DecisionKey) {
        if self.decisions.len() >= MAX_COUNTED_DECISIONS && !self.decisions.contains_key(&key) {
            key = DecisionKey {
                host: "other hosts".into(),
                port: 0,
                allowed: key.allowed,
                reason: format!("only {MAX_COUNTED_DECISIONS} different decisions are recorded"),
            };
        }
        if let Some(decision) = self.decisions.get_mut(&key) {
            if let Happening::Egress { count, .. } = &mut decision.event.what {
                *count += 1;
            }
            decision.is_written = false;
            return;
        }
        let destination = format!("{}:{}", key.host, key.port);
        let refused = &mut self.record.refused_hosts;
        if !key.allowed && refused.len() < MAX_REFUSED_HOSTS && !refused.contains(&destination) {
            refused.push(destination);
        }
        self.add(Happening::Egress {
            host: key.host.clone(),
            port: key.port,
            allowed: key.allowed,
            reason: key.reason.clone(),
            count: 1,
        });
        if let Some(event) = self.events.back().cloned() {
            self.decisions.insert(
                key,
                CountedDecision {
                    event,
                    is_written: true,
                },
            );
        }
    }
}
