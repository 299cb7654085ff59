//! Rootless Podman reads `/etc/subuid` for each `keep-id` container, with a library that is not thread-safe. Two
//! creates at once make it refuse one or crash, so they take turns.

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

/// How long another process may keep the turn. It may be frozen.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Turns {
    queue: Mutex<()>,
    /// The socket's folder, which other daemons and `doctor` on this engine lock too.
    folder: PathBuf,
}

impl Turns {
    pub fn at(socket: &Path) -> Self {
        Self {
            queue: Mutex::default(),
            folder: socket.with_file_name("."),
        }
    }

    pub async fn take<T>(&self, create: impl Future<Output = T>) -> T {
        let _first = self.queue.lock().await;
        let folder = File::open(&self.folder);
        let deadline = Instant::now() + TIMEOUT;
        let is_taken = |folder: &File| matches!(folder.try_lock(), Err(TryLockError::WouldBlock));
        while folder.as_ref().is_ok_and(is_taken) && Instant::now() < deadline {
            sleep(Duration::from_millis(5)).await;
        }
        create.await
    }
}
