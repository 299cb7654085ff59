//! Decides whether a command failed for lack of memory.
//!
//! The kernel counts kills for the whole container, and does not say whose process it killed. So
//! beside other commands, a failure is put down to a kill only if there is more to show for it.

use crate::{model::KILLED, protocol::Status, task::lock};
use std::sync::Mutex;

/// What one sandbox's commands have done so far.
#[derive(Default)]
pub struct OomTracker(Mutex<Counts>);

#[derive(Clone, Copy, Default)]
struct Counts {
    started: u64,
    out_of_memory: u64,
}

/// How things stood when a command started.
pub struct Baseline {
    counts: Counts,
    was_alone: bool,
}

impl OomTracker {
    pub fn note_start(&self, was_alone: bool) -> Baseline {
        let mut counts = lock(&self.0);
        counts.started += 1;
        Baseline {
            counts: *counts,
            was_alone,
        }
    }

    pub fn ran_out_of_memory(&self, start: &Baseline, status: Status, limit_bytes: u64) -> bool {
        let mut counts = lock(&self.0);
        let stayed_alone = start.was_alone && counts.started == start.counts.started;
        // The kernel picks a large process, and each kill explains one failure.
        let had_a_large_process = u64::from(status.peak_mib) << 20 >= limit_bytes / 8;
        let has_an_unexplained_kill = u64::from(status.oom_kills) > counts.out_of_memory - start.counts.out_of_memory;
        let verdict = status.oom_kills > 0
            && (stayed_alone || i32::from(status.code) == KILLED || had_a_large_process && has_an_unexplained_kill);
        counts.out_of_memory += u64::from(verdict);
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Cause;

    #[test]
    fn one_kill_explains_one_failure_and_never_that_of_a_small_bystander() {
        let failure = |peak_mib| Status {
            cause: Cause::Exited,
            code: 1,
            oom_kills: 1,
            peak_mib,
        };
        let tracker = OomTracker::default();
        let alone = tracker.note_start(true);
        assert!(tracker.ran_out_of_memory(&alone, failure(1), 2 << 30));

        let starts = [true, false, false].map(|was_alone| tracker.note_start(was_alone));
        let verdicts = [0, 1, 2].map(|at| tracker.ran_out_of_memory(&starts[at], failure([1, 900, 400][at]), 2 << 30));
        assert_eq!(verdicts, [false, true, false]);
    }
}
