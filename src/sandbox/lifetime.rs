//! Pauses and resumes one run, and changes its time limit.

use crate::{
    activity::Activity,
    disk::DiskAccount,
    error::{Doing, Error, ErrorKind, Result},
    exec::TrackedCommands,
    instance::{Instance, PauseEnd},
    model::{AtTimeLimit, Pause},
    persist::LiveManifest,
    task::Tasks,
};
use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};
use tokio::{
    sync::{Mutex, oneshot},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

pub struct Lifetime {
    pub instance: Arc<Instance>,
    pub activity: Arc<Activity>,
    pub manifest: Arc<LiveManifest>,
    pub commands: Arc<TrackedCommands>,
    pub disk: Arc<DiskAccount>,
    pub tasks: Tasks,
    /// Every change holds this lock, and has a task of its own so that no caller can leave it half done.
    pub current_pause: Mutex<Option<CurrentPause>>,
}

pub struct CurrentPause {
    resumed: CancellationToken,
    task: JoinHandle<Result<()>>,
}

impl Lifetime {
    pub async fn pause(self: &Arc<Self>, keeps_processes: bool) -> Result<()> {
        let pause = Pause {
            since: SystemTime::now(),
            keeps_processes,
        };
        self.pause_as(pause).await
    }

    /// An adopted run goes on with the pause that it had.
    pub async fn pause_as(self: &Arc<Self>, pause: Pause) -> Result<()> {
        let lifetime = self.clone();
        let work = async move {
            let mut current = lifetime.current_pause.lock().await;
            lifetime.begin_pause(&mut current, pause).await
        };
        self.tasks.spawn(work).await.doing("pause the sandbox")?
    }

    /// Begins the pause of a run that has asked for one at its time limit. After a failure, call it again.
    pub fn pause_if_due(self: &Arc<Self>) {
        if self.due_action().is_none_or(|action| action == AtTimeLimit::End) {
            return;
        }
        let lifetime = self.clone();
        self.tasks.spawn(async move {
            let Ok(mut current) = lifetime.current_pause.try_lock() else {
                return;
            };
            let Some(action) = lifetime.due_action() else { return };
            let pause = |keeps_processes| Pause {
                since: SystemTime::now(),
                keeps_processes,
            };
            let mut paused = lifetime
                .begin_pause(&mut current, pause(action == AtTimeLimit::Pause))
                .await;
            // This is the error of an engine that can't freeze a container. One that does not answer is asked again.
            if paused.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict) {
                paused = lifetime.begin_pause(&mut current, pause(false)).await;
            }
            if let Err(error) = paused {
                tracing::warn!(%error, "can't pause a run at its time limit, and will try again");
            }
        });
    }

    /// What is to happen, if the run has reached its time limit. A paused run has none.
    pub fn due_action(&self) -> Option<AtTimeLimit> {
        let manifest = self.manifest.lock();
        let is_due = manifest.pause.is_none() && manifest.ends_at.is_some_and(|end| end <= SystemTime::now());
        is_due.then_some(manifest.at_time_limit)
    }

    async fn begin_pause(&self, current: &mut Option<CurrentPause>, pause: Pause) -> Result<()> {
        if current.is_some() {
            return Err(Error::paused());
        }
        let lease = self.activity.lease()?;
        // It counts as paused from here, so that its time limit can't end it while the engine is at work.
        self.manifest.lock().pause = Some(pause);
        self.activity.set_paused(true);
        if !pause.keeps_processes {
            self.commands.cancel_all().await;
        }
        let resumed = CancellationToken::new();
        let end = PauseEnd {
            resumed: resumed.clone(),
            sandbox_ended: self.activity.ended.clone(),
        };
        let (paused_tx, paused_rx) = oneshot::channel();
        let instance = self.instance.clone();
        let task = self.tasks.spawn(async move {
            match pause.keeps_processes {
                true => instance.stay_frozen(paused_tx, end).await,
                false => instance.stay_removed(paused_tx, end).await,
            }
        });
        if paused_rx.await.is_err() {
            self.manifest.lock().pause = None;
            self.activity.set_paused(false);
            return task.await.doing("pause the container")?;
        }
        *current = Some(CurrentPause { resumed, task });
        lease.check_not_ended()?;
        self.instance.record(|recorder| recorder.note_pause(Some(pause)));
        self.write_manifest().await;
        Ok(())
    }

    /// The run's time limit begins anew. It is no error if the run is not paused.
    pub async fn resume(self: &Arc<Self>) -> Result<()> {
        let lifetime = self.clone();
        let work = async move {
            let mut current = lifetime.current_pause.lock().await;
            let Some(CurrentPause { resumed, task }) = current.take() else {
                return Ok(());
            };
            resumed.cancel();
            // After a failure the run counts as resumed too, and its next command restarts the container.
            let result = task.await.doing("resume the container").flatten();
            lifetime.activity.touch();
            lifetime.disk.note_files_changed();
            {
                let mut manifest = lifetime.manifest.lock();
                manifest.pause = None;
                manifest.ends_at = manifest
                    .time_limit
                    .and_then(|limit| SystemTime::now().checked_add(limit));
            }
            lifetime.activity.set_paused(false);
            lifetime.instance.record(|recorder| recorder.note_pause(None));
            lifetime.write_manifest().await;
            result
        };
        self.tasks.spawn(work).await.doing("resume the sandbox")?
    }

    /// Counts from now. With zero the limit is reached at once, and a resume then starts the earlier one anew.
    pub async fn set_time_limit(&self, limit: Duration) {
        let _no_change_meanwhile = self.current_pause.lock().await;
        {
            let mut manifest = self.manifest.lock();
            manifest.ends_at = SystemTime::now().checked_add(limit);
            if !limit.is_zero() {
                manifest.time_limit = Some(limit);
            }
        }
        self.write_manifest().await;
    }

    /// The change holds even on a full disk. Only a daemon that adopts the run would miss it.
    async fn write_manifest(&self) {
        if let Err(error) = self.manifest.write().await {
            tracing::warn!(%error, "can't note a run's pause or time limit on disk");
        }
    }
}
