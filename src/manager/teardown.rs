//! The steps of every ending: remove the containers, save the workspace, remove the folders.

use crate::{
    error::{ErrorCode, ErrorKind, Result},
    node::{FolderRemover, Folders},
    persist::{FolderChanges, Manifest, Reservations, SaveStore},
    sandbox::Sandbox,
    task::{blocking, catch_panic, run_span},
};
use prometheus::IntCounter;
use std::sync::Arc;
use tracing::Instrument;

pub struct Teardown {
    pub saves: Arc<SaveStore>,
    pub reservations: Arc<Reservations>,
    pub folder_changes: FolderChanges,
    pub folder_remover: FolderRemover,
    pub save_failures: IntCounter,
}

impl Teardown {
    /// Ends a sandbox. After a failure its folders stay, and the sweeper tries again.
    pub async fn tear_down(&self, sandbox: &Sandbox) -> Result<()> {
        let instance = sandbox.instance();
        sandbox.manifest().mark_ended().await;
        if let Err(cause) = catch_panic(instance.remove_containers()).await {
            let save_names = sandbox.manifest().lock().save_names();
            self.reservations
                .mark_unsaved(&save_names, &instance.folders, cause.clone());
            return Err(cause);
        }
        self.finish_teardown(&instance.folders).await
    }

    /// Saves the workspace if its manifest says so, and then removes the folders. The containers must be gone.
    ///
    /// It goes by the manifest on disk, so it also serves for what an earlier daemon left.
    pub async fn finish_teardown(&self, folders: &Folders) -> Result<()> {
        let mut save_names = Vec::new();
        if let Some(stored) = Manifest::read(folders)? {
            self.save(folders, &stored.manifest).await?;
            save_names = stored.manifest.save_names();
        }
        let saved_folders = folders.clone();
        blocking(move || Manifest::remove(&saved_folders)).await?;
        self.reservations.release(&save_names);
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
        let path = folders.workspace.display();
        let message = format!("the workspace is kept in {path}, since it can't be saved: {cause}");
        self.reservations.mark_unsaved(&manifest.save_names(), folders, cause);
        Err(ErrorKind::Unavailable.error(message).with_code(ErrorCode::SavePending))
    }
}
