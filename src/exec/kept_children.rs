//! Watches over the processes that a command has left running.

use crate::{
    disk::DiskAccount,
    instance::{Instance, ReadyRunner},
};
use std::{pin::pin, sync::Arc};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

/// They hold no lease, so the sandbox can expire. In all else they still count as a running command.
pub(super) struct KeptChildren {
    pub ready: ReadyRunner,
    pub slot: OwnedSemaphorePermit,
    pub cancel: CancellationToken,
    pub sandbox_ended: CancellationToken,
    pub instance: Arc<Instance>,
    pub disk: Arc<DiskAccount>,
}

impl KeptChildren {
    /// Returns once none of them is left.
    pub async fn supervise(mut self) {
        let disk_full = self.disk.admit_command().await;
        let result = {
            let mut ended = pin!(self.ready.runner.wait_for_children(&self.cancel));
            let ended_within_limit = match &disk_full {
                Some(disk_full) => disk_full.run_until_cancelled(&mut ended).await,
                None => None,
            };
            match ended_within_limit {
                Some(result) => result,
                None => {
                    self.cancel.cancel();
                    ended.await
                }
            }
        };
        if disk_full.is_some() {
            self.disk.note_command_ended();
        }
        match result {
            Ok(()) => self.instance.return_runner(self.ready).await,
            // Teardown is removing the container.
            Err(_) if self.sandbox_ended.is_cancelled() => {}
            Err(error) => {
                tracing::warn!(lost = %error, "the runner of a command's children was lost");
                // If the restart fails, the next command tries again and reports why.
                let _ = self.instance.restart(self.ready.generation).await;
            }
        }
        drop(self.slot);
    }
}
