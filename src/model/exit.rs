use super::Size;
use crate::error::ErrorCode;
use std::time::Duration;

/// The exit code of a process that SIGKILL ended.
pub const KILLED: i32 = 137;

/// Why a command did not succeed. Clients choose their retries from the words of the message, so those must not change.
pub struct Failure {
    pub code: ErrorCode,
    pub message: String,
}

/// How a command ended. None of its processes is left, unless it was to keep its children.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Exit {
    /// Why it ended.
    pub outcome: Outcome,
    /// The exit status, or 128 plus the signal that killed it.
    pub exit_code: i32,
    /// How long it ran.
    pub duration: Duration,
    /// What was unusual about how it ran, such as why the image's preview server has left it at its usual speed.
    pub warning: Option<String>,
    /// What may help, after a failure that has a known remedy.
    pub hint: Option<&'static str>,
    pub(crate) has_kept_children: bool,
}

/// Why a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// By itself, with any status.
    Exited,
    /// At its deadline, which was this long.
    TimedOut(Duration),
    /// It failed after the memory limit, of this many bytes, had killed a process.
    OutOfMemory(u64),
    /// Its caller cancelled it, or its sandbox was ended.
    Cancelled,
    /// Its container or runner died under it, or the daemon stopped. The command was not run again.
    Interrupted,
    /// Its sandbox has used up its share of the disk, or the disk is nearly full.
    DiskLimit,
    /// It failed after the limit of this many processes and threads had refused a new one.
    ProcessLimit(u32),
}

impl Exit {
    /// Whether it ended by itself with status 0.
    pub fn success(&self) -> bool {
        self.outcome == Outcome::Exited && self.exit_code == 0
    }

    /// For a command that was given up before it reached its runner.
    pub(crate) fn never_started(outcome: Outcome) -> Self {
        Self::new(outcome, KILLED, Duration::ZERO)
    }

    pub(crate) fn new(outcome: Outcome, exit_code: i32, duration: Duration) -> Self {
        Self {
            outcome,
            exit_code,
            duration,
            warning: None,
            hint: None,
            has_kept_children: false,
        }
    }

    pub(crate) fn add_warning(&mut self, warning: String) {
        self.warning = Some(match self.warning.take() {
            Some(earlier) => format!("{earlier}; {warning}"),
            None => warning,
        });
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        let status = self.exit_code;
        let (code, cause) = match self.outcome {
            Outcome::Exited if status == 0 => return None,
            Outcome::Exited => (ErrorCode::ExitStatus, format!("exit status {status}")),
            Outcome::TimedOut(after) => (
                ErrorCode::Timeout,
                format!("signal: killed (timed out after {}s)", after.as_secs_f64()),
            ),
            Outcome::OutOfMemory(limit) => (
                ErrorCode::OutOfMemory,
                format!("exit status {status} (killed: out of memory, limit {})", Size(limit)),
            ),
            Outcome::ProcessLimit(limit) => {
                let cause = format!("too many processes and threads, limit {limit}: see SANDBOX_PIDS_LIMIT");
                (ErrorCode::ProcessLimit, format!("exit status {status} ({cause})"))
            }
            Outcome::Cancelled => (ErrorCode::Cancelled, "signal: killed (cancelled)".into()),
            Outcome::DiskLimit => (
                ErrorCode::DiskLimit,
                "signal: killed (disk limit reached: delete files to go on)".into(),
            ),
            Outcome::Interrupted => (
                ErrorCode::Interrupted,
                "signal: killed (the container was restarted)".into(),
            ),
        };
        Some(Failure {
            code,
            message: format!("execution failed: {cause}"),
        })
    }
}
