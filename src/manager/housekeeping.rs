//! What the daemon does by itself from time to time, until it stops.

use super::{adoption::record_last_activity, recording, registry::Registry, sweeper::Sweeper};
use crate::{
    checkout::Mirrors, disk::DiskWatcher, error::Result, node::Templates, persist::SaveStore, task::catch_panic,
};
use futures::FutureExt;
use std::{sync::Arc, time::Duration};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// Things that expire after hours or days are checked at least this often.
const MAX_INTERVAL: Duration = Duration::from_secs(600);

pub struct Housekeeping {
    pub registry: Arc<Registry>,
    pub sweeper: Arc<Sweeper>,
    pub templates: Arc<Templates>,
    pub mirrors: Arc<Mirrors>,
    pub mirror_ttl: Duration,
    pub saves: Arc<SaveStore>,
    pub disk_watcher: Arc<DiskWatcher>,
    pub stopping: CancellationToken,
}

impl Housekeeping {
    pub async fn run(self) {
        let end_expired = || async {
            self.registry.end_expired();
            Ok(())
        };
        let record_activity = || async {
            record_last_activity(&self.registry);
            Ok(())
        };
        let history = &self.registry.history;
        let write_history = || history.write().map(Ok);
        let delete_old_history = || history.delete_old_runs().map(Ok);
        let sample_usage = || async {
            for sandbox in self.registry.list_live() {
                sandbox
                    .activity()
                    .ended
                    .run_until_cancelled(recording::sample_usage(&sandbox))
                    .await;
            }
            Ok(())
        };
        let expiry_interval = (self.registry.settings.ttl / 4).min(Duration::from_millis(500));
        let mirror_interval = (self.mirror_ttl / 4).min(MAX_INTERVAL);
        let keep_interrupted = self.saves.settings.keep_interrupted;
        let shortest_retention = keep_interrupted.min(self.saves.settings.retain.unwrap_or(Duration::MAX));
        let retention_interval = (shortest_retention / 4).min(MAX_INTERVAL);
        tokio::join!(
            self.every(expiry_interval, "end expired sandboxes", end_expired),
            self.every(Duration::from_secs(2), "note activity", record_activity),
            self.every(Duration::from_secs(1), "sweep", || self.sweeper.sweep()),
            self.every(Duration::from_secs(30), "look for stray containers", || self
                .sweeper
                .remove_stray_containers()),
            self.every(Duration::from_secs(2), "remove unused templates", || self
                .templates
                .remove_unused()),
            self.every(mirror_interval, "remove unused mirrors", || self
                .mirrors
                .remove_unused()),
            self.every(retention_interval, "expire workspaces", || self.saves.delete_expired()),
            self.every(Duration::from_millis(500), "write the history", write_history),
            self.every(Duration::from_secs(2), "delete old history", delete_old_history),
            self.every(
                recording::SAMPLE_INTERVAL,
                "sample the use of memory and disk",
                sample_usage
            ),
            self.keep_running("watch the disk limits", || self.disk_watcher.watch_sandbox_limits()),
            self.keep_running("watch the free disk", || self.disk_watcher.watch_free_space()),
        );
    }

    /// Repeats a chore with a pause before each time. Shutdown waits for a chore that has begun.
    async fn every<F: Future<Output = Result<()>>>(&self, pause: Duration, what: &str, chore: impl Fn() -> F) {
        while self.stopping.run_until_cancelled(sleep(pause)).await.is_some() {
            if let Err(error) = catch_panic(async { chore().await }).await {
                tracing::warn!(%error, "can't {what}");
            }
        }
    }

    /// Runs an endless loop, and starts it again after a panic. Shutdown drops it.
    async fn keep_running<F: Future<Output = Result<()>>>(&self, what: &str, endless_loop: impl Fn() -> F) {
        self.stopping
            .run_until_cancelled(self.every(Duration::from_millis(10), what, endless_loop))
            .await;
    }
}
