//! A live run's manifest. It is always in memory, and is also on disk if the run is to be saved or adopted.

use super::manifest::Manifest;
use crate::{
    error::{Error, Result},
    node::Folders,
    task::{blocking, lock},
};
use std::sync::{Arc, Mutex, MutexGuard};

pub struct LiveManifest {
    manifest: Mutex<Manifest>,
    folders: Folders,
    /// Whether the next daemon adopts live runs, and so needs a manifest for each of them.
    is_adoptable: bool,
    /// Held while the file is written. The manifest itself stays unlocked, because a write waits for the disk.
    write_lock: Mutex<()>,
}

impl LiveManifest {
    pub fn new(manifest: Manifest, folders: Folders, is_adoptable: bool) -> Arc<Self> {
        Arc::new(Self {
            manifest: Mutex::new(manifest),
            folders,
            is_adoptable,
            write_lock: Mutex::default(),
        })
    }

    /// Gives access to the manifest in memory. Call [`LiveManifest::write`] after a change.
    pub fn lock(&self) -> MutexGuard<'_, Manifest> {
        lock(&self.manifest)
    }

    /// Writes the manifest, if a later daemon would have a use for it. It fails once teardown has begun.
    pub async fn write(self: &Arc<Self>) -> Result<()> {
        // A write after that could bring back a manifest that the teardown has removed.
        self.write_if(|manifest| !manifest.ended).await
    }

    /// Makes sure that no later daemon adopts the run.
    ///
    /// With a full disk this fails. Such failures are ignored, because the teardown must go on.
    pub async fn mark_ended(self: &Arc<Self>) {
        self.lock().ended = true;
        let _ = self.write_if(|_| true).await;
        if self.is_adoptable && !self.has_work_to_save() {
            let folders = self.folders.clone();
            let _ = blocking(move || Manifest::remove(&folders)).await;
        }
    }

    fn has_work_to_save(&self) -> bool {
        !self.lock().save_names().is_empty()
    }

    async fn write_if(self: &Arc<Self>, may_write: fn(&Manifest) -> bool) -> Result<()> {
        if !self.is_adoptable && !self.has_work_to_save() {
            return Ok(());
        }
        let writer = self.clone();
        blocking(move || {
            let _writing = lock(&writer.write_lock);
            let manifest = writer.lock().clone();
            if may_write(&manifest) {
                manifest.write(&writer.folders)
            } else {
                Err(Error::no_sandbox())
            }
        })
        .await
    }
}
