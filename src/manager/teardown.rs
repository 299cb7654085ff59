//! The steps of every ending: remove the containers, save the workspace, remove the folders.

use super::recording;
use crate::{
    error::{ErrorCode, ErrorKind, Result},
    history::History,
    node::{FolderRemover, Folders},
    persist::{FolderChanges, Manifest, Reservations, SaveStore, StoredManifest},
    sandbox::Sandbox,
    store::SaveName,
    task::{blocking, catch_panic, run_span},
};
use prometheus::IntCounter;
use std::{sync::Arc, time::Duration};
use tracing::Instrument;

pub struct Teardown {
    pub saves: Arc<SaveStore>,
    pub reservations: Arc<Reservations>,
    pub folder_changes: FolderChanges,
    pub folder_remover: FolderRemover,
    pub save_failures: IntCounter,
    pub history: Arc<History>,
}

impl Teardown {
    /// Ends a sandbox. After a failure its folders stay, and the sweeper tries again.
    pub async fn tear_down(&self, sandbox: &Sandbox) -> Result<()> {
        let instance = sandbox.instance();
        let manifest = sandbox.manifest().lock().clone();
        let save_names = manifest.save_names();
        sandbox.manifest().close().await;
        self.folder_changes.hold_originals(&instance.folders, &manifest);
        let by_id = SaveName::Run(manifest.execution_id);
        if !save_names.contains(&by_id) {
            self.reservations.release(&[by_id]);
        }
        let (removed, ()) = tokio::join!(
            catch_panic(instance.remove_containers()),
            recording::sample_disk_at_end(sandbox)
        );
        if manifest.ended && (manifest.began_from_a_save() || sandbox.is_adopted()) {
            self.saves.delete_interrupted(&manifest).await;
        }
        if let Err(cause) = removed {
            self.reservations
                .mark_unsaved(&save_names, &instance.folders, cause.clone());
            return Err(cause);
        }
        self.finish_teardown(&instance.folders, Duration::ZERO).await
    }

    /// Saves the workspace if its manifest says so, and then removes the folders. The containers must be gone.
    ///
    /// It goes by the manifest on disk, so it also serves for what an earlier daemon left.
    pub async fn finish_teardown(&self, folders: &Folders, has_failed_for: Duration) -> Result<()> {
        let mut save_names = Vec::new();
        if let Some(StoredManifest { manifest, .. }) = Manifest::read(folders)? {
            // Nobody has asked for such a save, so work that can't be saved stays only as long as the save would.
            let is_unasked = manifest.key.is_none() && !manifest.retain;
            if is_unasked && has_failed_for > self.saves.settings.keep_interrupted {
                tracing::warn!(execution = %manifest.execution_id, "giving up the work of an interrupted run");
            } else {
                self.save(folders, &manifest).await?;
                self.history.note_saved(manifest.execution_id);
            }
            save_names = manifest.save_names();
        }
        let saved_folders = folders.clone();
        blocking(move || Manifest::remove(&saved_folders)).await?;
        self.reservations.release(&save_names);
        self.folder_changes.release_originals(folders);
        self.folder_remover.remove(folders).await
    }

    async fn save(&self, folders: &Folders, manifest: &Manifest) -> Result<()> {
        let save = async {
            if !manifest.save_names().is_empty() {
                self.folder_changes.keep(folders, manifest).await?;
            }
            self.saves.save(folders, manifest).await
        };
        let saved = save.instrument(run_span(manifest.execution_id)).await;
        let Err(cause) = saved else { return Ok(()) };
        self.save_failures.inc();
        if cause.kind() == ErrorKind::NoSpace {
            let _ = self.folder_changes.undo_keep(folders, manifest).await;
        }
        let path = folders.workspace.display();
        let message = format!("the workspace is kept in {path}, since it can't be saved: {cause}");
        self.reservations.mark_unsaved(&manifest.save_names(), folders, cause);
        Err(ErrorKind::Unavailable.error(message).with_code(ErrorCode::SavePending))
    }
}
