//! What is known about one sandbox's use of the disk, and the rules that follow from it. There is no I/O here.

use super::{blame::Suspect, free_space::SpaceSample};
use crate::{
    error::{ErrorKind, Result},
    model::Size,
    workspace::Usage,
};
use std::time::Duration;
use tokio::time::Instant;

/// A sandbox can spoil a measurement by closing a folder at the right moment. After this many
/// spoiled measurements in a row, it counts as over its limit.
const MAX_FAILED_MEASUREMENTS: u32 = 3;
const MIN_MEASUREMENT_INTERVAL: Duration = Duration::from_secs(1);
/// A sandbox that has not reported its writes for this long is unresponsive. A busy machine may be nearly that slow.
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

/// What a sandbox that is past its limit may still take, because even a removal can leave entries in an overlay.
const TOLERANCE: Usage = Usage {
    bytes: 1 << 20,
    files: 100,
};

/// What one sandbox may use.
#[derive(Clone, Copy, Debug)]
pub struct DiskLimits {
    pub bytes: u64,
    pub files: u64,
}

/// One walk through a sandbox's folders.
pub struct Measurement {
    pub usage: Usage,
    /// The error is `TooLarge` if the walk passed a limit. After any other error, `usage` is incomplete.
    pub result: Result<()>,
    /// The file system's total loss when the walk began.
    pub total_lost: Usage,
    pub duration: Duration,
}

/// What `helper writes` prints about the container's processes.
#[derive(Clone, Copy)]
pub struct WriteReport {
    /// The size of deleted files that they keep open, which no walk can find.
    pub hidden_bytes: u64,
    /// The kernel's count of what they have written.
    pub written_bytes: u64,
}

pub struct DiskState {
    limits: DiskLimits,
    pub usage: Usage,
    /// Why the sandbox is over its limit, if it is.
    pub over_limit: Option<String>,
    /// There is one if it is over its limit, and has been measured whole since.
    excess: Option<Excess>,
    /// Whether the usage may have changed since it was measured.
    pub is_dirty: bool,
    failed_measurements: u32,
    lost_at_measurement: Usage,
    /// There is none before the first measurement.
    next_measurement: Option<Instant>,
    /// Bytes promised to uploads. A walk does not find their files, which have no name yet.
    reserved_bytes: u64,
    admitted_commands: usize,
    busy_period: BusyPeriod,
}

/// How far a sandbox is past its limit.
#[derive(Clone, Copy)]
struct Excess {
    /// Its commands are stopped if it grows beyond this.
    level: Usage,
    /// The lowest level at which a command was let in. Each can overshoot a little, so their sum has a limit too.
    lowest_admitted: Option<Usage>,
}

/// What is known about the time since the sandbox last had no command running.
#[derive(Default)]
struct BusyPeriod {
    usage_at_start: u64,
    /// Whether files had changed since `usage_at_start` was measured. The next measurement may then lower it.
    is_start_outdated: bool,
    free_at_start: u64,
    /// The file system's total loss when the helper was last asked for a report.
    lost_at_last_report: u64,
    hidden_bytes: u64,
    written_bytes: Option<u64>,
    /// When the helper was first asked for a report that has not come.
    unanswered_since: Option<Instant>,
    /// The sum of everything that grows with the commands' writes, when blame was last assigned.
    last_write_total: Option<u64>,
}

impl DiskState {
    pub fn new(limits: DiskLimits) -> Self {
        Self {
            limits,
            usage: Usage::default(),
            over_limit: None,
            excess: None,
            is_dirty: false,
            failed_measurements: 0,
            lost_at_measurement: Usage::default(),
            next_measurement: None,
            reserved_bytes: 0,
            admitted_commands: 0,
            busy_period: BusyPeriod::default(),
        }
    }

    /// Promises bytes to an upload. The error says why they don't fit.
    pub fn reserve(&mut self, bytes: u64) -> Result<(), String> {
        if let Some(reason) = &self.over_limit {
            return Err(reason.clone());
        }
        if bytes > self.limits.bytes.saturating_sub(self.usage.bytes + self.reserved_bytes) {
            return Err(format!("it may use {}", Size(self.limits.bytes)));
        }
        self.reserved_bytes += bytes;
        Ok(())
    }

    /// Ends a promise. The bytes count as used until the next measurement.
    pub fn end_reservation(&mut self, bytes: u64) {
        self.reserved_bytes -= bytes;
        self.usage.bytes += bytes;
        self.is_dirty = true;
    }

    pub fn note_command_started(&mut self, sample: SpaceSample) {
        if self.admitted_commands == 0 {
            self.busy_period = BusyPeriod {
                usage_at_start: self.usage.bytes,
                is_start_outdated: self.is_dirty,
                free_at_start: sample.free.bytes,
                lost_at_last_report: sample.total_lost.bytes,
                ..BusyPeriod::default()
            };
        }
        self.admitted_commands += 1;
        self.is_dirty = true;
    }

    pub fn note_command_ended(&mut self) {
        self.admitted_commands -= 1;
        self.is_dirty = true;
    }

    /// Whether the last measurement still holds.
    pub fn is_current(&self) -> bool {
        !self.is_dirty && self.next_measurement.is_some()
    }

    pub fn is_measurement_due(&self, now: Instant) -> bool {
        self.is_dirty && self.next_measurement.is_none_or(|due| due <= now)
    }

    /// Whether the sandbox would be over its limit if it had taken all that the file system has lost.
    pub fn may_be_over_limit(&self, total_lost: Usage) -> bool {
        let most_bytes = self.usage.bytes + total_lost.bytes.saturating_sub(self.lost_at_measurement.bytes);
        let most_files = self.usage.files + total_lost.files.saturating_sub(self.lost_at_measurement.files);
        let allowed = self.allowed();
        self.is_dirty && (most_bytes >= allowed.bytes || most_files > allowed.files)
    }

    /// The usage at which running commands are stopped.
    pub fn allowed(&self) -> Usage {
        match self.excess {
            Some(Excess { level, .. }) => Usage {
                bytes: level.bytes + TOLERANCE.bytes,
                files: level.files + TOLERANCE.files,
            },
            None => Usage {
                bytes: self.limits.bytes,
                files: self.limits.files,
            },
        }
    }

    /// The count at which a walk may give up. Past the limit it must be whole, to show whether the sandbox grows.
    pub fn most_files_to_walk(&self) -> u64 {
        if self.over_limit.is_some() {
            u64::MAX
        } else {
            self.limits.files
        }
    }

    /// Whether a command may start although the sandbox is over its limit, so that it can delete files.
    pub fn admit_past_limit(&mut self) -> bool {
        let Some(excess) = self.excess.as_mut().filter(|_| self.failed_measurements == 0) else {
            return false;
        };
        let level = excess.level;
        let lowest = excess.lowest_admitted.map_or(level, |earlier| lower_of(earlier, level));
        excess.lowest_admitted = Some(lowest);
        level.bytes - lowest.bytes <= self.limits.bytes / 4 && level.files - lowest.files <= self.limits.files / 4
    }

    /// Returns whether the running commands must be stopped.
    pub fn record_measurement(&mut self, measurement: Measurement, now: Instant) -> bool {
        let Measurement {
            mut usage,
            result,
            total_lost,
            duration,
        } = measurement;
        self.failed_measurements = if result.is_ok() {
            0
        } else {
            self.failed_measurements + 1
        };
        let is_incomplete = result.as_ref().is_err_and(|error| error.kind() != ErrorKind::TooLarge);
        if is_incomplete {
            usage.bytes = usage.bytes.max(self.usage.bytes);
            self.is_dirty = true;
        }
        let is_whole = result.is_ok();
        // A walk that gave up at the limit on files is repeated without it.
        self.is_dirty |= !is_whole && self.over_limit.is_none();
        self.over_limit = match result {
            _ if usage.bytes >= self.limits.bytes => Some(format!("it has used up its {}", Size(self.limits.bytes))),
            Ok(()) if usage.files > self.limits.files => Some(format!("it has more than {} files", self.limits.files)),
            Ok(()) => None,
            Err(_) if is_incomplete && self.failed_measurements < MAX_FAILED_MEASUREMENTS => self.over_limit.take(),
            Err(error) => Some(error.to_string()),
        };
        self.usage = usage;
        // Otherwise files that were deleted just before the commands began would hide as much of their growth.
        let period = &mut self.busy_period;
        if std::mem::take(&mut period.is_start_outdated) {
            period.usage_at_start = period.usage_at_start.min(usage.bytes);
        }
        self.lost_at_measurement = total_lost;
        // At most a tenth of one core goes into routine measurements of a sandbox.
        self.next_measurement = Some(now + MIN_MEASUREMENT_INTERVAL.max(duration * 10));
        match self.over_limit {
            None => self.excess = None,
            Some(_) if is_whole => return self.record_excess(usage),
            Some(_) => {}
        }
        self.over_limit.is_some()
    }

    /// Returns whether the sandbox has grown.
    fn record_excess(&mut self, usage: Usage) -> bool {
        let allowed = self.allowed();
        let has_grown = usage.bytes >= allowed.bytes || usage.files > allowed.files;
        let excess = self.excess.get_or_insert(Excess {
            level: usage,
            lowest_admitted: None,
        });
        excess.level = if has_grown {
            usage
        } else {
            lower_of(excess.level, usage)
        };
        has_grown
    }

    /// Whether deleted, open files could have taken the sandbox over its limit since the last report.
    pub fn may_hide_too_much(&self, total_lost_bytes: u64) -> bool {
        let lost_since_report = total_lost_bytes.saturating_sub(self.busy_period.lost_at_last_report);
        self.usage.bytes + self.busy_period.hidden_bytes + lost_since_report >= self.allowed().bytes
    }

    pub fn note_report_requested(&mut self, now: Instant) {
        self.busy_period.unanswered_since.get_or_insert(now);
    }

    /// Returns the hidden bytes. Without a report, those of the last one still count.
    pub fn record_report(&mut self, report: Option<WriteReport>, total_lost_bytes: u64) -> u64 {
        let period = &mut self.busy_period;
        period.lost_at_last_report = total_lost_bytes;
        if let Some(report) = report {
            period.unanswered_since = None;
            period.written_bytes = Some(report.written_bytes);
            period.hidden_bytes = report.hidden_bytes;
        }
        period.hidden_bytes
    }

    /// Called when a shortage begins, because older counts say nothing about who is writing now.
    pub fn forget_write_counts(&mut self) {
        self.busy_period.written_bytes = None;
        self.busy_period.last_write_total = None;
    }

    /// Summarises the sandbox for one round of blame. The next round counts writes from this one on.
    pub fn next_suspect(&mut self, free_bytes: u64, now: Instant) -> Suspect {
        let period = &mut self.busy_period;
        let held_bytes = self.usage.bytes + period.hidden_bytes;
        let write_total = period.written_bytes.map(|written| written + held_bytes);
        let just_written = match (period.last_write_total, write_total) {
            (Some(earlier), Some(current)) => current.saturating_sub(earlier),
            _ => 0,
        };
        period.last_write_total = write_total;
        Suspect {
            taken: held_bytes.saturating_sub(period.usage_at_start),
            lost_meanwhile: period.free_at_start.saturating_sub(free_bytes),
            just_written,
            is_unresponsive: period
                .unanswered_since
                .is_some_and(|since| now - since > REPORT_TIMEOUT),
        }
    }
}

fn lower_of(a: Usage, b: Usage) -> Usage {
    Usage {
        bytes: a.bytes.min(b.bytes),
        files: a.files.min(b.files),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    const LIMITS: DiskLimits = DiskLimits {
        bytes: 1000,
        files: 1000,
    };

    fn measure(state: &mut DiskState, bytes: u64, result: Result<()>) -> bool {
        let usage = Usage { bytes, files: 1 };
        let measurement = Measurement {
            usage,
            result,
            total_lost: Usage::default(),
            duration: Duration::ZERO,
        };
        state.record_measurement(measurement, Instant::now())
    }

    #[test]
    fn files_that_were_deleted_before_a_command_hide_none_of_its_growth() {
        let taken_after = |is_deleted_before: bool| {
            let mut state = DiskState::new(LIMITS);
            measure(&mut state, 500, Ok(()));
            state.is_dirty = is_deleted_before;
            state.note_command_started(SpaceSample::default());
            measure(&mut state, 0, Ok(()));
            measure(&mut state, 500, Ok(()));
            state.next_suspect(0, Instant::now()).taken
        };
        assert_eq!(taken_after(true), 500);
        // A command that replaces files with as many bytes has taken nothing.
        assert_eq!(taken_after(false), 0);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn uploads_are_promised_exactly_the_space_that_is_left(
            used in 0..1000u64,
            uploads in prop::collection::vec((0..400u64, any::<bool>()), 0..12),
        ) {
            let mut state = DiskState::new(LIMITS);
            measure(&mut state, used, Ok(()));
            let mut taken = used;
            for (bytes, ends_at_once) in uploads {
                let fits = taken + bytes <= LIMITS.bytes;
                prop_assert_eq!(state.reserve(bytes).is_ok(), fits);
                if fits {
                    taken += bytes;
                }
                if fits && ends_at_once {
                    state.end_reservation(bytes);
                }
            }
        }

        #[test]
        fn past_the_limit_commands_may_free_space_and_can_not_keep_taking_more(
            changes_in_mib in prop::collection::vec(-8..16i64, 1..40),
        ) {
            let mut state = DiskState::new(DiskLimits { bytes: 100 << 20, ..LIMITS });
            let mut used_mib = 500;
            let mut lowest_mib = used_mib;
            prop_assert!(measure(&mut state, 500 << 20, Ok(())));
            for change in changes_in_mib {
                lowest_mib = lowest_mib.min(used_mib);
                let is_admitted = state.admit_past_limit();
                prop_assert_eq!(is_admitted, used_mib <= lowest_mib + 25);
                if is_admitted {
                    used_mib += change;
                    prop_assert_eq!(measure(&mut state, (used_mib as u64) << 20, Ok(())), change > 0);
                }
            }
        }

        #[test]
        fn spoiled_measurements_never_lower_the_usage_and_soon_count_as_over_the_limit(
            used in 0..2000u64,
            partial_results in prop::collection::vec(0..1000u64, 1..6),
        ) {
            let mut state = DiskState::new(LIMITS);
            measure(&mut state, used, Ok(()));
            for (earlier_failures, bytes) in (0..).zip(partial_results) {
                measure(&mut state, bytes, Err(ErrorKind::Failed.error("a folder was closed")));
                prop_assert!(state.usage.bytes >= used);
                let is_over = used >= LIMITS.bytes || earlier_failures + 1 >= MAX_FAILED_MEASUREMENTS;
                prop_assert_eq!(state.over_limit.is_some(), is_over);
            }
            measure(&mut state, 0, Ok(()));
            prop_assert_eq!(state.over_limit, None);
        }
    }
}
