//! At start-up, takes over the runs and the unsaved work that an earlier daemon left.

use super::{assembly::Assembler, registry::Registry};
use crate::{
    error::{ErrorKind, Result},
    history::{Recorder, RunOutcome},
    instance::{Instance, InstanceFactory, WritablePlan},
    model::Pause,
    node::{Folders, Images, Root},
    persist::{FolderChanges, Manifest, Reservations, StoredManifest},
    sandbox::Sandbox,
    task::run_span,
};
use futures::{StreamExt, stream};
use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};
use tracing::Instrument;

const ADOPTIONS_AT_ONCE: usize = 8;
const MAX_WAIT_FOR_REMOVAL: Duration = Duration::from_secs(30);

pub struct Adoption<'a> {
    pub root: &'a Root,
    pub images: &'a Images,
    pub instances: &'a InstanceFactory,
    pub assembler: &'a Assembler,
    pub reservations: &'a Reservations,
    pub registry: &'a Registry,
}

impl Adoption<'_> {
    /// Reserves the names of all unsaved work, and adopts live runs if the operator wants that.
    /// The sweeper then saves and removes the rest.
    pub async fn take_over(&self) -> Result<()> {
        let mut adoptions = Vec::new();
        let mut unfinished = self.registry.history.take_unfinished().await;
        let mut with_work = HashSet::new();
        for folders in self.root.take_abandoned_folders()? {
            // The sweeper keeps the workspace of a manifest that can't be read, and logs that.
            let Ok(Some(stored)) = Manifest::read(&folders) else {
                continue;
            };
            let id = stored.manifest.execution_id;
            with_work.insert(id);
            let cause = ErrorKind::Unavailable.error("an earlier daemon left it");
            self.reservations
                .mark_unsaved(&stored.manifest.save_names(), &folders, cause);
            self.folder_changes().hold_originals(&folders, &stored.manifest);
            if self.registry.settings.adopt_on_restart && !stored.manifest.ended {
                let recorder = unfinished.take(id).unwrap_or_else(|| self.registry.history.begin(id));
                adoptions.push(self.adopt_or_end(folders, stored, recorder).instrument(run_span(id)));
            }
        }
        unfinished.end_all(|id| with_work.contains(&id));
        // Each adoption runs to its end, even if another has failed.
        let results: Vec<Result<()>> = stream::iter(adoptions)
            .buffer_unordered(ADOPTIONS_AT_ONCE)
            .collect()
            .await;
        results.into_iter().collect()
    }

    fn folder_changes(&self) -> &FolderChanges {
        &self.registry.teardown.folder_changes
    }

    async fn adopt_or_end(&self, folders: Folders, stored: StoredManifest, recorder: Recorder) -> Result<()> {
        let save_names = stored.manifest.save_names();
        match self.adopt(folders, stored, recorder.clone()).await {
            Ok(sandbox) => {
                tracing::info!(container = sandbox.container_name(), "sandbox adopted");
                recorder.describe(|record| record.outcome = RunOutcome::Running);
                recorder.note_restart("a new daemon has adopted the run");
                self.reservations.mark_live(&save_names, sandbox.execution_id());
                self.registry.insert_adopted(sandbox);
            }
            // Nothing is wrong with the run, so start-up fails and leaves it for the next start.
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(error) => {
                tracing::error!(%error, "can't adopt the sandbox, so its run ends");
                recorder.end(
                    RunOutcome::Interrupted,
                    &format!("a new daemon could not adopt it: {error}"),
                    Some(false),
                );
            }
        }
        Ok(())
    }

    /// Gives the run new containers, under today's settings.
    async fn adopt(&self, folders: Folders, stored: StoredManifest, recorder: Recorder) -> Result<Sandbox> {
        let StoredManifest {
            manifest,
            last_activity,
        } = stored;
        let image = self.images.local(&manifest.image_id.parse()?).await?;
        let limits = self.instances.settings.limits.lowered(manifest.limits);
        let writable = WritablePlan {
            folders: manifest.writable.clone(),
            is_copy: manifest.copies_writable,
        };
        let instance = self
            .instances
            .prepare(folders, &image, limits, manifest.overlay, &writable)
            .await?;
        let resumed = self.resume(&instance, manifest, last_activity, recorder).await;
        if resumed.is_err() {
            let _ = instance.remove_containers().await;
        }
        resumed
    }

    async fn resume(
        &self,
        instance: &Arc<Instance>,
        manifest: Manifest,
        last_activity: SystemTime,
        recorder: Recorder,
    ) -> Result<Sandbox> {
        // The purge may have given up on the run's old container, beside which no new one may start.
        let deadline = Instant::now() + MAX_WAIT_FOR_REMOVAL;
        while let Err(error) = self.instances.containers.engine.remove(&instance.spec.name).await {
            if error.kind() == ErrorKind::Unavailable || Instant::now() > deadline {
                return Err(error);
            }
        }
        instance.workspace_on_host()?.unlock()?;
        // An attempt to save the run may have begun, and would otherwise count as done at its real ending.
        self.folder_changes().undo_keep(&instance.folders, &manifest).await?;
        instance.start().await?;
        // The run's variables and the values of its secrets were never on disk, so it has none now.
        let sandbox = self
            .assembler
            .assemble(instance.clone(), manifest, None, None, recorder)
            .await?;
        sandbox.activity().backdate(last_activity);
        sandbox.disk().measure().await;
        sandbox.manifest().write().await?;
        let pause = sandbox.manifest().lock().pause;
        if let Some(Pause { since, .. }) = pause {
            // Its processes went with its old container.
            sandbox
                .lifetime()
                .pause_as(Pause {
                    since,
                    keeps_processes: false,
                })
                .await?;
        }
        Ok(sandbox)
    }
}

/// Notes on disk when each run was last active, so that a daemon that adopts it knows its idle time.
pub fn record_last_activity(registry: &Registry) {
    if !registry.settings.adopt_on_restart {
        return;
    }
    for sandbox in registry.list_live() {
        let last_activity = if sandbox.activity().is_busy() {
            SystemTime::now()
        } else {
            sandbox.last_activity()
        };
        Manifest::set_last_activity(&sandbox.instance().folders, last_activity);
    }
}
