//! Keeps a container frozen, or removed, until its run is resumed.
//!
//! Neither future may be dropped. Each sends on `paused_tx` once the pause holds, and returns when it has ended.

use super::{
    container::{Instance, error_of},
    state::Step,
};
use crate::{
    error::{ErrorKind, Result},
    runner::sleep_while_running,
};
use std::time::{Duration, Instant};
use tokio::{sync::oneshot, time::sleep};
use tokio_util::sync::CancellationToken;

const MAX_WAIT_FOR_ENGINE: Duration = Duration::from_secs(60);

/// What ends a pause.
pub struct PauseEnd {
    pub resumed: CancellationToken,
    pub sandbox_ended: CancellationToken,
}

impl Instance {
    pub async fn stay_frozen(&self, paused_tx: oneshot::Sender<()>, end: PauseEnd) -> Result<()> {
        let step = self.lifecycle.begin(Step::LongPause { keeps_processes: true }).await;
        let _step = step.map_err(error_of)?;
        self.lifecycle.wait_for_starting_runners().await;
        self.is_paused.send_replace(true);
        let engine = &self.containers.engine;
        let frozen = engine.pause(&self.spec.name).await;
        if frozen.is_ok() {
            self.wait_while_paused(paused_tx, &end).await;
        }
        // A pause that failed may have had its effect all the same. A container that stays paused is replaced by
        // the next command.
        let mut thawed = engine.unpause(&self.spec.name).await;
        // The processes are worth waiting for an engine that is away for a moment.
        let deadline = Instant::now() + MAX_WAIT_FOR_ENGINE;
        while frozen.is_ok()
            && thawed
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::Unavailable)
            && Instant::now() < deadline
            && !end.sandbox_ended.is_cancelled()
        {
            sleep(Duration::from_secs(1)).await;
            thawed = engine.unpause(&self.spec.name).await;
        }
        self.is_paused.send_replace(false);
        let advice = "a pause with \"keepProcesses\": false works on every engine";
        frozen.map_err(|error| match error.kind() {
            ErrorKind::Unavailable => error,
            _ => ErrorKind::Conflict
                .error(format!("the engine can't pause the container: {error}"))
                .with_hint(advice.into()),
        })?;
        thawed
    }

    pub async fn stay_removed(&self, paused_tx: oneshot::Sender<()>, end: PauseEnd) -> Result<()> {
        let step = self.lifecycle.begin(Step::LongPause { keeps_processes: false }).await;
        let mut step = step.map_err(error_of)?;
        self.remove_for_restart(&mut *self.wait_for_file_work().await).await?;
        self.runners.close_idle();
        self.wait_while_paused(paused_tx, &end).await;
        if !end.sandbox_ended.is_cancelled() {
            self.start_again(&mut *self.handles.write().await).await?;
            step.has_succeeded = true;
        }
        Ok(())
    }

    /// Like a timeout, but time in which the container is frozen does not count.
    pub async fn within_running_time<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            value = work => Some(value),
            () = sleep_while_running(limit, self.is_paused.subscribe()) => None,
        }
    }

    /// Whether its run is paused, so that it writes nothing and answers nothing.
    pub fn has_stopped_processes(&self) -> bool {
        self.lifecycle.state().has_stopped_processes
    }

    /// Unlike [`Self::has_stopped_processes`], this includes the time that the engine takes to pause and to resume.
    pub fn is_in_long_pause(&self) -> bool {
        self.lifecycle.state().is_in_long_pause()
    }

    pub async fn wait_for_resume(&self) {
        self.lifecycle.wait_for_end_of_long_pause().await;
    }

    async fn wait_while_paused(&self, paused_tx: oneshot::Sender<()>, end: &PauseEnd) {
        self.lifecycle.set_stopped_processes(true);
        let _ = paused_tx.send(());
        end.sandbox_ended.run_until_cancelled(end.resumed.cancelled()).await;
        // The processes may run again before the engine has answered.
        self.lifecycle.set_stopped_processes(false);
    }
}
