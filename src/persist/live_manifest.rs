//! A live run's manifest, in memory and on disk.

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
    /// It is locked while the file is written. The manifest itself stays unlocked, because a write waits for the disk.
    is_closed: Mutex<bool>,
}

impl LiveManifest {
    pub fn new(manifest: Manifest, folders: Folders) -> Arc<Self> {
        Arc::new(Self {
            manifest: Mutex::new(manifest),
            folders,
            is_closed: Mutex::new(false),
        })
    }

    /// Gives access to the manifest in memory. Call [`LiveManifest::write`] after a change.
    pub fn lock(&self) -> MutexGuard<'_, Manifest> {
        lock(&self.manifest)
    }

    /// It fails once teardown has begun, because a write could then bring back a manifest that has been removed.
    pub async fn write(self: &Arc<Self>) -> Result<()> {
        let live = self.clone();
        blocking(move || {
            let is_closed = lock(&live.is_closed);
            if *is_closed {
                return Err(Error::no_sandbox());
            }
            let manifest = live.lock().clone();
            manifest.write(&live.folders)
        })
        .await
    }

    /// Writes it for the last time, or removes it if there is no work to save.
    ///
    /// With a full disk the write fails. The teardown must go on, and then keeps the work as that of an interrupted run.
    pub async fn close(self: &Arc<Self>) {
        let live = self.clone();
        let close = move || {
            let mut is_closed = lock(&live.is_closed);
            *is_closed = true;
            let manifest = live.lock().clone();
            if manifest.save_names().is_empty() {
                Manifest::remove(&live.folders)
            } else {
                manifest.write(&live.folders)
            }
        };
        let _ = blocking(close).await;
    }
}
