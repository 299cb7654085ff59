//! What a daemon does by itself: at its start, and then from time to time.

use super::{Sandboxes, keeper::Hold, launch, manifest::Manifest, span_of};
use crate::{
    error::{ErrorKind, Result},
    task::catching,
};
use futures::{StreamExt, stream};
use std::time::{Duration, SystemTime};
use tracing::Instrument;

const ADOPTIONS_AT_ONCE: usize = 8;

impl Sandboxes {
    /// Adopts, saves or removes what an earlier daemon left.
    pub(super) async fn take_over(&self) -> Result<()> {
        let (host, mut wanted) = (&self.host, Vec::new());
        for folders in host.ground.root.abandoned()? {
            // One that can't be read is kept, and the sweeper says so.
            let Ok(Some((manifest, last_activity))) = Manifest::read(&folders) else { continue };
            let cause = ErrorKind::Unavailable.error("an earlier daemon left it");
            host.keeper.set(&manifest.names(), &Hold::Unsaved { id: folders.id().into(), cause });
            if host.ground.settings.adopt && !manifest.ended {
                wanted.push((folders, manifest, last_activity));
            }
        }
        let adopt = |(folders, manifest, last_activity): (_, Manifest, _)| {
            let span = span_of(manifest.execution_id);
            let adoption = async move {
                let names = manifest.names();
                match launch::adopt(host, folders, manifest, last_activity).await {
                    Ok(sandbox) => {
                        tracing::info!(container = sandbox.container_name(), "sandbox adopted");
                        host.keeper.set(&names, &Hold::Live);
                        self.insert(sandbox);
                    }
                    // Nothing is wrong with the run, so it is left for the next start.
                    Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                    Err(error) => tracing::error!(%error, "can't adopt the sandbox, so its run ends"),
                }
                Ok(())
            };
            adoption.instrument(span)
        };
        let adoptions: Vec<_> = wanted.into_iter().map(adopt).collect();
        stream::iter(adoptions)
            .buffer_unordered(ADOPTIONS_AT_ONCE)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        host.sweep().await?;
        host.templates.collect_garbage().await
    }

    pub(super) async fn keep_house(self) {
        let (host, settings) = (&self.host, &self.host.ground.settings);
        let seconds = Duration::from_secs;
        let expiry = || async {
            self.end_all("time_limit", |sandbox| sandbox.0.ends_at.is_some_and(|end| end <= SystemTime::now()));
            self.end_all("idle", |sandbox| sandbox.0.activity.close_if_idle_for(settings.ttl));
            Ok(())
        };
        let retention = || async {
            if let Some(age) = settings.retain { host.keeper.store.expire_runs(age).await } else { Ok(()) }
        };
        let activity = || async {
            self.note_activity();
            Ok(())
        };
        tokio::join!(
            self.every((settings.ttl / 4).min(seconds(1) / 2), "end expired sandboxes", expiry),
            self.every(seconds(2), "note activity", activity),
            self.every(seconds(1), "sweep", || host.sweep()),
            self.every(seconds(30), "look for stray containers", || host.remove_orphans()),
            self.every(seconds(2), "remove unused templates", || host.templates.collect_garbage()),
            self.every((settings.mirror_ttl / 4).min(seconds(600)), "remove unused mirrors", || host
                .mirrors
                .expire(&host.ground)),
            self.every(
                settings.retain.map_or(seconds(600), |age| (age / 4).min(seconds(600))),
                "expire workspaces",
                retention
            ),
            self.without_end("watch the disk limits", || self.watch_disk_limits()),
            self.without_end("watch the free disk", || self.watch_disk_floor()),
        );
    }

    /// Lets a daemon that adopts these runs know how long they have been idle.
    pub(super) fn note_activity(&self) {
        for sandbox in self.list().iter().filter(|_| self.host.ground.settings.adopt) {
            let last = if sandbox.0.activity.is_busy() { SystemTime::now() } else { sandbox.last_activity() };
            Manifest::note_activity(&sandbox.0.cell.folders, last);
        }
    }

    /// Runs a loop until the daemon stops, and starts it again after a panic.
    async fn without_end<F: Future<Output = Result<()>>>(&self, what: &str, work: impl Fn() -> F) {
        self.host.ground.stopping.run_until_cancelled(self.every(Duration::from_millis(10), what, work)).await;
    }

    async fn every<F: Future<Output = Result<()>>>(&self, pause: Duration, what: &str, work: impl Fn() -> F) {
        while self.host.ground.stopping.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
            if let Err(error) = catching(async { work().await }).await {
                tracing::warn!(%error, "can't {what}");
            }
        }
    }
}
