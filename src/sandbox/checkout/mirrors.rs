//! One bare mirror for each repository. It has one writer or many readers at a time.

use crate::{
    error::{Doing, Result},
    sandbox::{
        host::{Ground, Host},
        root::{make_folder, names_in},
        tokens::hash,
    },
    task::{blocking, lock},
    workspace::remove_tree,
};
use std::{
    collections::HashMap,
    fs::File,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::SystemTime,
};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

#[derive(Default)]
pub struct Mirrors(Mutex<HashMap<String, Arc<RwLock<()>>>>);

/// The right to write a mirror.
pub struct Mirror {
    pub folder: PathBuf,
    is_new: bool,
    alone: OwnedRwLockWriteGuard<()>,
}

impl Mirrors {
    pub async fn open(&self, host: &Host, url: &str) -> Result<Mirror> {
        let name = hash(url.trim_end_matches('/').as_bytes());
        let alone = self.lock_of(&name).write_owned().await;
        let folder = host.ground.root.state("mirrors").join(name);
        let is_new = !folder.exists();
        if is_new {
            make_folder(&folder, 0o755, Some(host.owner))?;
        }
        Ok(Mirror { folder, is_new, alone })
    }

    /// Removes those that no run has used for `SANDBOX_GIT_MIRROR_TTL`.
    pub async fn expire(&self, ground: &Ground) -> Result<()> {
        let all = ground.root.state("mirrors");
        for name in names_in(&all)? {
            let (Ok(_alone), folder) = (self.lock_of(&name).try_write_owned(), all.join(&name)) else { continue };
            let used = folder.metadata().and_then(|metadata| metadata.modified());
            if used.is_ok_and(|used| used.elapsed().is_ok_and(|idle| idle > ground.settings.mirror_ttl)) {
                // Renamed first, so that a crash leaves no half of a mirror in use.
                let aside = all.join(format!("unused-{}", uuid::Uuid::new_v4()));
                std::fs::rename(&folder, &aside).doing("set a mirror aside")?;
                blocking(move || remove_tree(&aside)).await?;
            }
        }
        Ok(())
    }

    fn lock_of(&self, name: &str) -> Arc<RwLock<()>> {
        let mut locks = lock(&self.0);
        locks.retain(|_, lock| Arc::strong_count(lock) > 1);
        locks.entry(name.into()).or_default().clone()
    }
}

impl Mirror {
    /// Ends the writing, with no other writer before the reading. A new one that was not filled is removed.
    pub async fn share(self, was_fetched: bool) -> OwnedRwLockReadGuard<()> {
        let Self { folder, is_new, alone } = self;
        if was_fetched {
            let _ = File::open(folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        } else if is_new {
            let _ = blocking(move || remove_tree(&folder)).await;
        }
        alone.downgrade()
    }
}
