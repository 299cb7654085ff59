//! The tasks that watch all sandboxes' use of the disk, and stop commands.

use super::{
    TICK,
    blame::{self, NOTABLE_BYTES, Shortage, Suspect},
};
use crate::{
    Sandbox, Sandboxes,
    error::Result,
    protocol::{HELPER, Request},
    task::lock,
};
use futures::future::join_all;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// How long a look at all sandboxes may take. One that is slower goes by what was known before.
const ROUND: Duration = Duration::from_millis(250);
/// The pause between looks while the disk is below its floor but free space stands still.
const CALM_PAUSE: Duration = Duration::from_secs(3);
/// A busy machine may take this long to start the helper.
const SILENCE: Duration = Duration::from_secs(5);
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// What is known of a sandbox's commands since the first of those that are running began.
#[derive(Default)]
pub struct Commands {
    usage_at_start: u64,
    free_at_start: u64,
    /// What the file system had lost in all by the last inspection.
    lost_at_inspection: u64,
    /// The bytes of deleted files that they keep open.
    hidden: u64,
    /// The helper's count of their writes, if it has been asked.
    written: Option<u64>,
    /// When they were first asked, if no report has come since.
    unanswered_since: Option<Instant>,
    /// The sum of all that grows with their writes, at the last look.
    last_total: Option<u64>,
}

impl Commands {
    pub fn starting(usage: u64, free: u64, lost: u64) -> Self {
        Self { usage_at_start: usage, free_at_start: free, lost_at_inspection: lost, ..Self::default() }
    }
}

impl Sandboxes {
    fn watched(&self) -> Vec<Sandbox> {
        let mut sandboxes = self.list();
        sandboxes.extend(lock(&self.host.setting_up).values().cloned());
        sandboxes
    }

    /// Holds each sandbox to its own limit. It never returns.
    pub(in crate::sandbox) async fn watch_disk_limits(&self) -> Result<()> {
        loop {
            sleep(TICK).await;
            let (_, lost) = self.host.space.look();
            for sandbox in self.watched() {
                if sandbox.needs_measuring(lost) && sandbox.0.disk.measuring.try_lock().is_ok() {
                    let sandbox = sandbox.clone();
                    tokio::spawn(async move { sandbox.measure_now().await });
                }
                if sandbox.may_hide_too_much(lost.bytes) && sandbox.0.disk.inspecting.try_lock().is_ok() {
                    tokio::spawn(sandbox.inspect());
                }
            }
        }
    }

    /// Stops whoever takes the disk below its floor. It never returns.
    pub(in crate::sandbox) async fn watch_disk_floor(&self) -> Result<()> {
        let space = &self.host.space;
        let mut last_round: Option<Instant> = None;
        let mut lost_before = 0;
        loop {
            sleep(TICK).await;
            let (free, lost) = space.look();
            if free.bytes >= space.floor {
                last_round = None;
                lost_before = lost.bytes;
                continue;
            }
            let is_falling = lost.bytes - lost_before >= NOTABLE_BYTES;
            if last_round.is_some_and(|time| time.elapsed() < if is_falling { ROUND } else { CALM_PAUSE }) {
                continue;
            }
            let busy: Vec<Sandbox> = self.watched().into_iter().filter(|sandbox| sandbox.running() > 0).collect();
            if last_round.replace(Instant::now()).is_none() {
                // A count from before this shortage says nothing of who is writing now.
                for sandbox in &busy {
                    let commands = &mut lock(&sandbox.0.disk.state).commands;
                    commands.written = None;
                    commands.last_total = None;
                }
            }
            let _ = timeout(ROUND, join_all(busy.iter().map(|sandbox| tokio::spawn(sandbox.clone().inspect())))).await;

            let (free, lost) = space.look();
            let shortage =
                Shortage { missing: space.floor.saturating_sub(free.bytes), just_lost: lost.bytes - lost_before };
            lost_before = lost.bytes;
            let suspects: Vec<Suspect> = busy.iter().map(|sandbox| sandbox.as_suspect(free.bytes)).collect();
            if let Some(index) = blame::culprit(&suspects, shortage) {
                busy[index].stop_commands("the disk is nearly full");
            }
        }
    }
}

impl Sandbox {
    fn may_hide_too_much(&self, lost: u64) -> bool {
        let state = lock(&self.0.disk.state);
        let at_most =
            state.usage.bytes + state.commands.hidden + lost.saturating_sub(state.commands.lost_at_inspection);
        self.running() > 0 && at_most >= self.disk_limits().bytes
    }

    /// Measures the sandbox, with the deleted files that its commands keep open, and stops them past its limit.
    async fn inspect(self) {
        let disk = &self.0.disk;
        let Ok(_inspecting) = disk.inspecting.try_lock() else { return };
        let (_, lost) = self.host().space.look();
        lock(&disk.state).commands.unanswered_since.get_or_insert_with(Instant::now);
        let (usage, report) = tokio::join!(self.measure_now(), self.ask_about_writes());
        let hidden = {
            let commands = &mut lock(&disk.state).commands;
            commands.lost_at_inspection = lost.bytes;
            if let Some(Report { hidden, written }) = report {
                commands.unanswered_since = None;
                commands.written = Some(written);
                commands.hidden = hidden;
            }
            commands.hidden
        };
        if hidden > 0 && usage.bytes + hidden >= self.disk_limits().bytes {
            self.stop_commands("it is past its disk limit with the deleted files that it keeps open");
        }
    }

    async fn ask_about_writes(&self) -> Option<Report> {
        let cell = &self.0.cell;
        let (mut runner, generation) = match cell.idle_runner().await {
            Some(idle) => idle,
            None => {
                let generation = cell.generation();
                (self.host().ground.runner(&cell.container.name).await.ok()?, generation)
            }
        };
        let request = Request {
            argv: vec![HELPER.into(), "writes".into()],
            cwd: "/".into(),
            timeout_ms: INSPECTION_TIMEOUT.as_millis() as u64,
            ..Request::default()
        };
        let (status, output) = runner.run_chore(request, &self.0.ended).await;
        status.ok()?;
        cell.keep(runner, generation).await;
        // The sandbox has a hand in this text, so the numbers are kept small enough to be added up.
        let number = |text: &str| text.parse().ok().filter(|bytes| *bytes < 1 << 60);
        let (hidden, written) = output.trim().split_once(' ')?;
        Some(Report { hidden: number(hidden)?, written: number(written)? })
    }

    fn as_suspect(&self, free: u64) -> Suspect {
        let state = &mut *lock(&self.0.disk.state);
        let commands = &mut state.commands;
        let held = state.usage.bytes + commands.hidden;
        let total = commands.written.map(|written| written + held);
        let earlier_total = std::mem::replace(&mut commands.last_total, total);
        Suspect {
            taken: held.saturating_sub(commands.usage_at_start),
            lost_meanwhile: commands.free_at_start.saturating_sub(free),
            just_written: total.zip(earlier_total).map_or(0, |(total, earlier)| total.saturating_sub(earlier)),
            is_silent: commands.unanswered_since.is_some_and(|since| since.elapsed() > SILENCE),
        }
    }

    fn stop_commands(&self, why: &str) {
        self.0.span.in_scope(|| tracing::warn!(why, "stopping this sandbox's commands"));
        std::mem::take(&mut lock(&self.0.disk.state).stop).cancel();
    }
}

/// What `helper writes` prints.
#[derive(Clone, Copy)]
struct Report {
    hidden: u64,
    written: u64,
}
