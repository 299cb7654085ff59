//! The free space that the daemon's own writes must leave. The helper compiles this file too.

use super::blocks::free_bytes;
use std::{fs::File, io, os::fd::AsFd, path::Path};

/// Large writes stop this far above the floor, because small ones, such as the history's, go on unchecked beside them.
const ROOM_FOR_SMALL_WRITES: u64 = 4 << 20;

/// `SANDBOX_MIN_FREE_DISK`, in bytes. With 0, nothing is checked.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskFloor(pub u64);

impl DiskFloor {
    /// The floor for a save that begins now. It is half as high on a disk that has no room for any large write,
    /// because the workspace that has filled the disk can be removed only after its save.
    pub fn for_save(self, folder: &Path) -> Self {
        match File::open(folder).and_then(|folder| self.check_room(folder, 0)) {
            Ok(()) => self,
            Err(_) => Self(self.0 / 2),
        }
    }

    /// Fails if that many more bytes would take the file system of this file or folder below the floor.
    pub fn check_room(self, file: impl AsFd, more_bytes: u64) -> io::Result<()> {
        let needed_bytes = self.0.saturating_add(more_bytes).saturating_add(ROOM_FOR_SMALL_WRITES);
        if self.0 == 0 || free_bytes(file.as_fd())? >= needed_bytes {
            return Ok(());
        }
        let message = "it would leave less free disk than SANDBOX_MIN_FREE_DISK";
        Err(io::Error::new(io::ErrorKind::StorageFull, message))
    }
}
