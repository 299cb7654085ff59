//! Measures one sandbox's use of the disk, and stops its commands when it is over its limit.

use super::{
    blame::Suspect,
    free_space::{FreeSpace, disk_limit_error},
    state::{DiskLimits, DiskState, Measurement, WriteReport},
};
use crate::{
    error::Result,
    instance::{DiskAdmission, Instance, Process, Role},
    protocol::{HELPER, Request},
    task::{blocking, lock},
    workspace::{Counted, Usage},
};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

const REPORT_COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// This is enough for a shell's own scratch files, and stops a large write before any measurement could.
const MAX_FILE_BYTES_PAST_LIMIT: u64 = 1 << 20;

pub struct DiskAccount {
    pub limits: DiskLimits,
    instance: Arc<Instance>,
    free_space: Arc<FreeSpace>,
    state: Mutex<DiskState>,
    /// Cancelled, and replaced, to kill the commands that are running.
    stop_commands: Mutex<CancellationToken>,
    measuring: tokio::sync::Mutex<()>,
    inspecting: tokio::sync::Mutex<()>,
    sandbox_ended: CancellationToken,
    span: tracing::Span,
}

/// Counts a command as admitted until it is dropped.
struct AdmittedCommand(Arc<DiskAccount>);

/// Space that is promised to an upload. Once this is dropped, it counts as used until the next measurement.
pub struct UploadSpace {
    account: Arc<DiskAccount>,
    bytes: u64,
}

impl DiskAccount {
    pub(super) fn new(
        limits: DiskLimits,
        instance: Arc<Instance>,
        free_space: Arc<FreeSpace>,
        sandbox_ended: CancellationToken,
        span: tracing::Span,
    ) -> Arc<Self> {
        Arc::new(Self {
            limits,
            instance,
            free_space,
            state: Mutex::new(DiskState::new(limits)),
            stop_commands: Mutex::default(),
            measuring: Default::default(),
            inspecting: Default::default(),
            sandbox_ended,
            span,
        })
    }

    /// Begins with no bytes: see [`UploadSpace::reserve`].
    pub fn upload_space(self: &Arc<Self>) -> UploadSpace {
        UploadSpace {
            account: self.clone(),
            bytes: 0,
        }
    }

    /// Fails if the host's disk is below its minimum.
    pub fn check_host_has_space(&self) -> Result<()> {
        self.free_space.check_minimum()
    }

    /// What the last measurement has found, however long ago that was.
    pub fn last_usage(&self) -> Usage {
        lock(&self.state).usage
    }

    pub fn note_files_changed(&self) {
        lock(&self.state).is_dirty = true;
    }

    /// Lets a command start, unless the sandbox is over its limit.
    pub async fn admit_command(self: &Arc<Self>) -> Option<DiskAdmission> {
        if self.is_over_limit().await {
            return None;
        }
        Some(self.admission(None))
    }

    /// Lets a command start in a sandbox that is over its limit. It is stopped if it takes more space.
    pub async fn admit_past_limit(self: &Arc<Self>) -> Option<DiskAdmission> {
        self.measure().await;
        let is_admitted = lock(&self.state).admit_past_limit();
        is_admitted.then(|| self.admission(Some(MAX_FILE_BYTES_PAST_LIMIT)))
    }

    fn admission(self: &Arc<Self>, max_file_bytes: Option<u64>) -> DiskAdmission {
        lock(&self.state).note_command_started(self.free_space.latest_sample());
        DiskAdmission {
            revoked: lock(&self.stop_commands).clone(),
            max_file_bytes,
            _guard: Box::new(AdmittedCommand(self.clone())),
        }
    }

    /// Measures first, but only if the answer may have changed.
    pub async fn is_over_limit(self: &Arc<Self>) -> bool {
        let total_lost = self.free_space.sample().total_lost;
        let is_in_doubt = {
            let state = lock(&self.state);
            state.over_limit.is_some() || state.may_be_over_limit(total_lost)
        };
        if is_in_doubt {
            self.measure().await;
        }
        lock(&self.state).over_limit.is_some()
    }

    /// Measures the workspace and its overlay unless they are unchanged, and stops commands if they are too large.
    pub async fn measure(self: &Arc<Self>) -> Usage {
        // It gets a task of its own. Dropped halfway, it would have cleared the dirty flag and recorded nothing.
        tokio::spawn(self.clone().measure_in_this_task())
            .await
            .unwrap_or_default()
    }

    async fn measure_in_this_task(self: Arc<Self>) -> Usage {
        let _measuring = self.measuring.lock().await;
        {
            let mut state = lock(&self.state);
            if state.is_current() {
                return state.usage;
            }
            state.is_dirty = self.may_be_writing();
        }
        let Ok(measurement) = self.walk_folders().await else {
            return Usage::default();
        };
        let mut state = lock(&self.state);
        let must_stop = state.record_measurement(measurement, Instant::now());
        if let Some(why) = state.over_limit.as_ref().filter(|_| must_stop) {
            self.span
                .in_scope(|| tracing::warn!(why, "the sandbox is past its disk limit"));
            self.cancel_commands();
        }
        state.usage
    }

    async fn walk_folders(&self) -> Result<Measurement> {
        let started = Instant::now();
        let total_lost = self.free_space.sample().total_lost;
        let max_files = lock(&self.state).most_files_to_walk();
        let folders = self.instance.written_folders();
        let counted = if self.instance.folders.has_quota() {
            Counted::BlocksOfContent
        } else {
            Counted::AllBlocks
        };
        blocking(move || {
            let mut usage = Usage::default();
            let result = folders
                .iter()
                .try_for_each(|folder| usage.add(folder, max_files, counted));
            Ok(Measurement {
                usage,
                result,
                total_lost,
                duration: started.elapsed(),
            })
        })
        .await
    }

    /// Starts a measurement or an inspection in the background if one is needed and none is under way.
    pub(super) fn check_in_background(self: &Arc<Self>, total_lost: Usage) {
        let state = lock(&self.state);
        let needs_measurement = state.is_measurement_due(Instant::now()) || state.may_be_over_limit(total_lost);
        let needs_inspection = self.may_be_writing() && state.may_hide_too_much(total_lost.bytes);
        drop(state);
        if needs_measurement && self.measuring.try_lock().is_ok() {
            tokio::spawn(self.clone().measure_in_this_task());
        }
        if needs_inspection && self.inspecting.try_lock().is_ok() {
            tokio::spawn(self.clone().inspect());
        }
    }

    /// Measures the sandbox together with the deleted files that its commands keep open, and stops
    /// them if that is over the limit. It must run in a task of its own, like a measurement.
    pub(super) async fn inspect(self: Arc<Self>) {
        let Ok(_inspecting) = self.inspecting.try_lock() else {
            return;
        };
        let total_lost = self.free_space.sample().total_lost;
        lock(&self.state).note_report_requested(Instant::now());
        let (usage, report) = tokio::join!(self.clone().measure_in_this_task(), self.ask_for_write_report());
        let hidden_bytes = lock(&self.state).record_report(report, total_lost.bytes);
        let allowed = lock(&self.state).allowed();
        if hidden_bytes > 0 && usage.bytes + hidden_bytes >= allowed.bytes {
            self.stop_commands("it is past its disk limit with the deleted files that it keeps open");
        }
    }

    async fn ask_for_write_report(&self) -> Option<WriteReport> {
        let mut argv = vec![HELPER, "writes"];
        argv.extend(self.instance.spec.writable.iter().map(|folder| folder.path.as_str()));
        let request = Request::new(&argv, REPORT_COMMAND_TIMEOUT);
        let process = Process::reserve(&self.instance, Role::Inspection).ok()?;
        let (exit, output) = process.run_and_capture(request, &self.sandbox_ended).await;
        exit.ok()?;
        // The sandbox can influence this text, so the numbers are kept small enough to be added without overflow.
        let number = |text: &str| text.parse().ok().filter(|bytes| *bytes < 1 << 60);
        let (hidden, written) = output.trim().split_once(' ')?;
        Some(WriteReport {
            hidden_bytes: number(hidden)?,
            written_bytes: number(written)?,
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.sandbox_ended.is_cancelled()
    }

    pub(super) fn may_be_writing(&self) -> bool {
        self.instance.runners.running_processes() > 0 && !self.instance.has_stopped_processes()
    }

    pub(super) fn forget_write_counts(&self) {
        lock(&self.state).forget_write_counts();
    }

    pub(super) fn next_suspect(&self, free_bytes: u64) -> Suspect {
        let mut suspect = lock(&self.state).next_suspect(free_bytes, Instant::now());
        // While the engine pauses or resumes a run, it is the daemon that holds the inspection back.
        suspect.is_unresponsive &= !self.instance.is_in_long_pause();
        suspect
    }

    pub(super) fn stop_commands(&self, why: &str) {
        self.span
            .in_scope(|| tracing::warn!(why, "stopping this sandbox's commands"));
        self.cancel_commands();
    }

    fn cancel_commands(&self) {
        std::mem::take(&mut *lock(&self.stop_commands)).cancel();
    }
}

impl UploadSpace {
    /// Adds to the promised space, or fails if the sandbox or the host has no room for that.
    pub async fn reserve(&mut self, more_bytes: u64) -> Result<()> {
        let account = &self.account;
        account.check_host_has_space().map_err(disk_limit_error)?;
        let try_to_reserve = || lock(&account.state).reserve(more_bytes);
        if try_to_reserve().is_err() {
            // Files may have been deleted since the last measurement.
            account.measure().await;
            try_to_reserve()
                .map_err(|why| disk_limit_error(format!("the sandbox has no room for this, since {why}")))?;
        }
        self.bytes += more_bytes;
        Ok(())
    }
}

impl Drop for AdmittedCommand {
    fn drop(&mut self) {
        lock(&self.0.state).note_command_ended();
    }
}

impl Drop for UploadSpace {
    fn drop(&mut self) {
        lock(&self.account.state).end_reservation(self.bytes);
    }
}
