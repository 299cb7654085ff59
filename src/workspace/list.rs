use super::{Workspace, kind, refusal};
use crate::{
    error::{Error, ErrorKind, Result},
    model::WorkspacePath,
};
use rustix::{
    fs::{AtFlags, Dir, OFlags, Stat},
    io::Errno,
};
use std::{
    ffi::{OsStr, OsString},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
    time::{Duration, SystemTime},
};

pub const MAX_LISTED: usize = 100_000;
/// The last second of the year 9999, past which RFC 3339 has no spelling.
const LAST_SECOND: i64 = 253_402_300_799;

/// One entry of a folder. A link that stays inside the workspace is described by its target.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// Its name, with U+FFFD for bytes that are not UTF-8.
    pub name: String,
    /// Whether it is a folder.
    pub is_dir: bool,
    /// Its size in bytes.
    pub size: u64,
    /// When it was last changed.
    pub modified: SystemTime,
}

impl Workspace {
    /// The entries of a folder, by name.
    pub fn list(&self, path: &WorkspacePath) -> Result<Vec<Entry>> {
        let path = self.reachable(path)?;
        let folder = self.open_to_list(path)?;
        let mut entries = Vec::new();
        for name in names(rustix::io::fcntl_dupfd_cloexec(&folder, 0).map_err(refusal)?).map_err(refusal)? {
            let name = name.map_err(refusal)?;
            if entries.len() == MAX_LISTED {
                return Err(too_many());
            }
            if let Ok(stat) = rustix::fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW) {
                entries.push(self.entry(path, &name, stat));
            }
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    fn open_to_list(&self, path: &Path) -> Result<OwnedFd> {
        self.resolve(path, OFlags::RDONLY | OFlags::DIRECTORY).map_err(|errno| match errno {
            Errno::NOTDIR if self.stat(path).is_ok() => Error::invalid_path(),
            errno => refusal(errno),
        })
    }

    fn entry(&self, folder: &Path, name: &OsStr, own: Stat) -> Entry {
        let stat = if kind(&own).is_symlink() { self.stat(&folder.join(name)).unwrap_or(own) } else { own };
        let since_epoch = Duration::new(stat.st_mtime.clamp(0, LAST_SECOND) as u64, stat.st_mtime_nsec as u32);
        Entry {
            name: name.to_string_lossy().into_owned(),
            is_dir: kind(&stat).is_dir(),
            size: stat.st_size as u64,
            modified: SystemTime::UNIX_EPOCH + since_epoch,
        }
    }
}

fn too_many() -> Error {
    ErrorKind::TooLarge.error(format!("more than {MAX_LISTED} entries to list")).with_code("TOO_MANY_ENTRIES")
}

/// The names in a folder that is open for reading, without `.` and `..`.
pub(super) fn names(folder: OwnedFd) -> Result<impl Iterator<Item = Result<OsString, Errno>>, Errno> {
    let names = Dir::new(folder)?.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    Ok(names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")))
}
