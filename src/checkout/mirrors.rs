//! One bare mirror for each repository. A mirror has either one writer or many readers at a time.

use crate::{
    error::{Error, ErrorCode, Result},
    model::sha256,
    node::{make_folder, names_in, rename_for_removal},
    task::{blocking, lock},
    workspace::{Owner, remove_tree},
};
use std::{
    collections::HashMap,
    fs::File,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

pub struct Mirrors {
    folder: PathBuf,
    owner: Owner,
    ttl: Duration,
    locks: Mutex<HashMap<String, Arc<RwLock<()>>>>,
}

/// A mirror that is locked for writing.
pub struct WritableMirror {
    pub folder: PathBuf,
    is_new: bool,
    write_lock: OwnedRwLockWriteGuard<()>,
}

impl Mirrors {
    pub fn new(folder: PathBuf, owner: Owner, ttl: Duration) -> Arc<Self> {
        Arc::new(Self {
            folder,
            owner,
            ttl,
            locks: Mutex::default(),
        })
    }

    /// Waits for the repository's mirror to be free, and makes its folder if there is none.
    pub async fn lock_for_writing(&self, url: &str) -> Result<WritableMirror> {
        let name = sha256(url.trim_end_matches('/').as_bytes());
        let write_lock = self.lock_of(&name).write_owned().await;
        let folder = self.folder.join(name);
        let is_new = !folder.exists();
        if is_new {
            make_folder(&folder, 0o755, Some(self.owner))?;
        }
        Ok(WritableMirror {
            folder,
            is_new,
            write_lock,
        })
    }

    /// Removes the mirrors that no run has used for `SANDBOX_GIT_MIRROR_TTL`.
    pub async fn remove_unused(&self) -> Result<()> {
        for name in names_in(&self.folder)? {
            let Ok(_write_lock) = self.lock_of(&name).try_write_owned() else {
                continue;
            };
            let folder = self.folder.join(&name);
            let last_use = folder.metadata().and_then(|metadata| metadata.modified());
            if last_use.is_ok_and(|time| time.elapsed().is_ok_and(|idle| idle > self.ttl)) {
                let unused = rename_for_removal(&folder)?;
                blocking(move || remove_tree(&unused)).await?;
            }
        }
        Ok(())
    }

    fn lock_of(&self, name: &str) -> Arc<RwLock<()>> {
        let mut locks = lock(&self.locks);
        locks.retain(|_, lock| Arc::strong_count(lock) > 1);
        locks.entry(name.into()).or_default().clone()
    }
}

impl WritableMirror {
    /// Turns the lock into a reader's, with no other writer in between. After a failed fetch the mirror is removed
    /// if it is new, or if it has run out of room.
    pub async fn finish_writing(self, failure: Option<&Error>) -> OwnedRwLockReadGuard<()> {
        let Self {
            folder,
            is_new,
            write_lock,
        } = self;
        let lacks_room = |error: &Error| error.has_code(ErrorCode::DiskFull) || error.has_code(ErrorCode::DiskLimit);
        if failure.is_none() {
            let _ = File::open(folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        } else if is_new || failure.is_some_and(lacks_room) {
            let _ = blocking(move || remove_tree(&rename_for_removal(&folder)?)).await;
        }
        write_lock.downgrade()
    }
}
