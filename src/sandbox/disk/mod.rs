//! Keeps one sandbox from filling the host, without a kernel quota.
//!
//! Measuring a tree is slow, and asking for the file system's free space is not. So a sandbox that
//! is in use is measured now and then, and at once whenever the file system as a whole has lost as
//! much as that sandbox had left.

mod blame;
mod watch;

use super::{Sandbox, exec::MAX_RUNNING, host::Host};
use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    model::Size,
    task::{blocking, lock},
    workspace::Usage,
};
use std::{
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

const TICK: Duration = Duration::from_millis(50);
/// A sandbox can spoil a measurement by closing a folder at the right moment. This often, it counts as over.
const MAX_FAILURES: u32 = 3;
const LEAST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct DiskLimits {
    pub bytes: u64,
    pub files: u64,
    pub min_free: u64,
}

/// The file system of the root.
pub struct Space {
    root: PathBuf,
    floor: u64,
    /// What is free, and the sum of all that it has ever been seen to lose.
    seen: Mutex<(Usage, Usage)>,
}

impl Space {
    pub fn new(root: &Path, floor: u64) -> Self {
        Self { root: root.into(), floor, seen: Mutex::default() }
    }

    fn look(&self) -> (Usage, Usage) {
        let (free, lost) = &mut *lock(&self.seen);
        if let Ok(now) = rustix::fs::statvfs(&self.root) {
            let now = Usage { bytes: now.f_bavail * now.f_frsize, files: now.f_ffree };
            lost.bytes += free.bytes.saturating_sub(now.bytes);
            lost.files += free.files.saturating_sub(now.files);
            *free = now;
        }
        (*free, *lost)
    }

    pub fn check_floor(&self) -> Result<()> {
        if self.look().0.bytes >= self.floor {
            return Ok(());
        }
        let why = format!("the host has less than {} of free disk (SANDBOX_MIN_FREE_DISK)", Size(self.floor));
        Err(ErrorKind::Unavailable.error(why).with_code(ErrorCode::DiskFull))
    }
}

/// One sandbox's use of the disk.
#[derive(Default)]
pub struct Disk {
    state: Mutex<State>,
    measuring: tokio::sync::Mutex<()>,
    inspecting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    usage: Usage,
    /// Why it is past its limit, if it is.
    excess: Option<String>,
    /// Measurements in a row that could not be finished.
    failures: u32,
    /// Whether it may have changed since it was measured.
    changed: bool,
    /// What the file system had lost by then.
    lost_then: Usage,
    due: Option<Instant>,
    /// Commands that have been let start and have not ended.
    admitted: usize,
    /// What is known of its commands since they began to run.
    commands: watch::Commands,
    /// Bytes of uploads that have no name yet.
    arriving: u64,
    /// Cancelled, and replaced, to kill its commands.
    stop: CancellationToken,
}

/// Bytes that an upload may write. They count as used from then on, until a measurement tells.
pub struct Room(Sandbox, u64);

impl Drop for Room {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0.disk.state);
        state.arriving -= self.1;
        state.usage.bytes += self.1;
        state.changed = true;
    }
}

impl Room {
    pub async fn grow(&mut self, more: u64) -> Result<()> {
        let (sandbox, limit) = (&self.0, self.0.disk_limits().bytes);
        sandbox.host().space.check_floor().map_err(no_space)?;
        let take = || {
            let mut state = lock(&sandbox.0.disk.state);
            let fits = state.excess.is_none() && more <= limit.saturating_sub(state.usage.bytes + state.arriving);
            state.arriving += if fits { more } else { 0 };
            if fits {
                Ok(())
            } else {
                Err(state.excess.clone().unwrap_or_else(|| format!("it may use {}", Size(limit))))
            }
        };
        if take().is_err() {
            sandbox.measure_disk().await;
            take().map_err(|why| no_space(format!("the sandbox has no room for this, since {why}")))?;
        }
        self.1 += more;
        Ok(())
    }
}

fn no_space(why: impl std::fmt::Display) -> Error {
    ErrorKind::NoSpace.error(why).with_code(ErrorCode::DiskLimit)
}

impl Sandbox {
    pub(super) fn room(&self) -> Room {
        Room(self.clone(), 0)
    }

    pub(super) fn note_disk_change(&self) {
        lock(&self.0.disk.state).changed = true;
    }

    /// For a command that is about to run: a token that is cancelled if it must be killed, or none
    /// if it must not start.
    pub(super) async fn admit_to_disk(&self) -> Option<CancellationToken> {
        let is_over = self.is_over_disk_limit().await;
        let state = &mut *lock(&self.0.disk.state);
        if is_over {
            return None;
        }
        if state.admitted == 0 {
            let (free, lost) = *lock(&self.host().space.seen);
            state.commands = watch::Commands::starting(state.usage.bytes, free.bytes, lost.bytes);
        }
        state.admitted += 1;
        state.changed = true;
        Some(state.stop.clone())
    }

    /// For a command that `admit_to_disk` let start.
    pub(super) fn note_command_ended(&self) {
        let state = &mut *lock(&self.0.disk.state);
        state.admitted -= 1;
        state.changed = true;
    }

    /// Measures only if the answer may have changed.
    pub(super) async fn is_over_disk_limit(&self) -> bool {
        let was_over = || lock(&self.0.disk.state).excess.is_some();
        if was_over() || self.may_be_over(self.host().space.look().1) {
            self.measure_disk().await;
        }
        was_over()
    }

    /// Measures the workspace and its overlay, unless they are as they were, and stops commands past a limit.
    pub(crate) async fn measure_disk(&self) -> Usage {
        let sandbox = self.clone();
        // A measurement that was dropped halfway would have cleared `changed` and recorded nothing.
        tokio::spawn(async move { sandbox.measure_now().await }).await.unwrap_or_default()
    }

    async fn measure_now(&self) -> Usage {
        let (disk, cell, limits) = (&self.0.disk, &self.0.cell, self.disk_limits());
        let _alone = disk.measuring.lock().await;
        {
            let mut state = lock(&disk.state);
            if !state.changed && state.due.is_some() {
                return state.usage;
            }
            state.changed = self.running() > 0;
        }
        let (started, lost) = (Instant::now(), self.host().space.look().1);
        let upper = cell.container.overlay.as_ref().map(|overlay| overlay.upper.clone());
        let folders: Vec<PathBuf> = upper.into_iter().chain([cell.folders.workspace.clone()]).collect();
        let measure = blocking(move || {
            let mut usage = Usage::default();
            let whole = folders.iter().try_for_each(|folder| usage.add(folder, limits.files));
            Ok((usage, whole))
        });
        let Ok((usage, whole)) = measure.await else { return Usage::default() };

        let state = &mut *lock(&disk.state);
        state.failures = if whole.is_ok() { 0 } else { state.failures + 1 };
        let is_cut_short = whole.as_ref().is_err_and(|error| error.kind() != ErrorKind::TooLarge);
        let usage =
            Usage { bytes: if is_cut_short { usage.bytes.max(state.usage.bytes) } else { usage.bytes }, ..usage };
        state.changed |= is_cut_short;
        state.excess = match whole {
            _ if usage.bytes >= limits.bytes => Some(format!("it has used up its {}", Size(limits.bytes))),
            Err(error) if !is_cut_short || state.failures >= MAX_FAILURES => Some(error.to_string()),
            Err(_) => state.excess.take(),
            Ok(()) => None,
        };
        // At most a tenth of one core goes into routine measurements of a sandbox.
        (state.usage, state.lost_then, state.due) =
            (usage, lost, Some(Instant::now() + LEAST_PAUSE.max(started.elapsed() * 10)));
        if let Some(why) = &state.excess {
            self.0.span.in_scope(|| tracing::warn!(why, "the sandbox is past its disk limit"));
            std::mem::take(&mut state.stop).cancel();
        }
        usage
    }

    fn needs_measuring(&self, lost: Usage) -> bool {
        let is_due = |state: &State| state.changed && state.due.is_none_or(|due| due <= Instant::now());
        let is_due = is_due(&lock(&self.0.disk.state));
        is_due || self.may_be_over(lost)
    }

    fn may_be_over(&self, lost: Usage) -> bool {
        let (State { usage, lost_then, changed, .. }, limits) = (&*lock(&self.0.disk.state), self.disk_limits());
        let bytes = usage.bytes + lost.bytes.saturating_sub(lost_then.bytes);
        *changed && (bytes >= limits.bytes || usage.files + lost.files.saturating_sub(lost_then.files) > limits.files)
    }

    pub(super) fn running(&self) -> usize {
        MAX_RUNNING - self.0.command_slots.available_permits()
    }

    fn disk_limits(&self) -> DiskLimits {
        self.host().ground.settings.disk
    }
}

impl Host {
    /// Gives up on a job once its folder is past a sandbox's limits, or the disk is below the floor.
    pub async fn within_disk_limits<T>(&self, folder: &Path, job: impl Future<Output = Result<T>>) -> Result<T> {
        let limits = self.ground.settings.disk;
        let watch = async {
            let mut lost_then = self.space.look().1;
            loop {
                sleep(TICK).await;
                self.space.check_floor()?;
                let (lost, folder) = (self.space.look().1, folder.to_owned());
                if lost.bytes - lost_then.bytes > limits.bytes / 8 || lost.files - lost_then.files > limits.files / 8 {
                    let mut usage = Usage::default();
                    if blocking(move || usage.add(&folder, limits.files).map(|()| usage.bytes))
                        .await
                        .map_err(no_space)?
                        > limits.bytes
                    {
                        return Err(no_space(format!("it takes more than {} of disk", Size(limits.bytes))));
                    }
                    lost_then = lost;
                }
            }
        };
        tokio::select! {
            result = job => result,
            result = watch => result,
        }
    }
}
