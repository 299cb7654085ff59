use super::{
    MODULES, Workspace, kind, names, refusal,
    walk::{Found, Walk},
};
use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    model::{Exclusions, WorkspacePath},
};
use rustix::{
    fs::{AtFlags, OFlags, Stat},
    io::Errno,
};
use std::{
    collections::BTreeMap,
    ffi::OsStr,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    time::{Duration, Instant, SystemTime},
};

pub const MAX_LISTED: usize = 100_000;
/// The paths of a listing may have this many bytes for each entry allowed.
const MEAN_PATH: usize = 160;
/// A sandbox can make links that take long to follow, and its ending would wait for the listing.
const MAX_LISTING_TIME: Duration = Duration::from_secs(60);
/// The last second of the year 9999, past which RFC 3339 has no spelling.
const LAST_SECOND: i64 = 253_402_300_799;

/// One entry of a folder. A link that stays inside the workspace is described by its target.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// Its name, with U+FFFD for bytes that are not UTF-8.
    pub name: String,
    /// Its path from the workspace's root.
    pub path: String,
    /// Whether it is a folder.
    pub is_dir: bool,
    /// Its size in bytes.
    pub size: u64,
    /// When it was last changed.
    pub modified: SystemTime,
    /// Its permission bits, such as `0o644`.
    pub mode: u32,
    /// If it is a link, what that holds.
    pub link_target: Option<String>,
    /// Its owner's uid. Only an entry that was read inside the container has one.
    pub owner: Option<u32>,
    /// Its extended attributes in the namespace `user`, if it was read there.
    pub attributes: BTreeMap<String, String>,
}

/// A sandbox can give a file any time, so it is brought into the range that replies can show.
pub fn modification_time(seconds: i64, nanoseconds: u32) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(seconds.clamp(0, LAST_SECOND) as u64, nanoseconds.min(999_999_999))
}

impl Workspace {
    /// The entries of a folder, by name.
    pub fn list(&self, path: &WorkspacePath, most: usize, exclusions: &Exclusions) -> Result<Vec<Entry>> {
        let path = self.reachable(path)?;
        let folder = self.open_to_list(path)?;
        let mut listing = Listing::new(most);
        for name in names(rustix::io::fcntl_dupfd_cloexec(&folder, 0).map_err(refusal)?).map_err(refusal)? {
            let name = name.map_err(refusal)?;
            if let Ok(stat) = rustix::fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW)
                && !exclusions.covers(name.as_ref(), kind(&stat).is_dir())
            {
                listing.add(self.entry(folder.as_fd(), &path.join(&name), &name, stat))?;
            }
        }
        Ok(listing.sorted())
    }

    /// The entries below a folder, by path, but none below a `node_modules` that is among them.
    pub fn list_tree(&self, path: &WorkspacePath, most: usize, exclusions: &Exclusions) -> Result<Vec<Entry>> {
        let path = self.reachable(path)?;
        let mut listing = Listing::new(most);
        let visit = |found: Found<'_>| {
            let below_the_folder = found.path.strip_prefix(path).unwrap_or(found.path);
            if exclusions.covers(below_the_folder, kind(found.stat).is_dir()) {
                return Ok(false);
            }
            listing
                .add(self.entry(found.folder, found.path, found.name, *found.stat))
                .map(|()| found.name != MODULES)
        };
        Walk::new(visit).starting_at(path).run(self.open_to_list(path)?)?;
        Ok(listing.sorted())
    }

    /// Describes one entry as a listing would.
    pub fn describe(&self, path: &WorkspacePath) -> Result<Entry> {
        let path = self.reachable(path)?;
        // The root has neither a parent nor a name.
        let folder = self.resolve_folder(path.parent().unwrap_or(path)).map_err(refusal)?;
        let name = path.file_name().unwrap_or_default();
        let stat =
            rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH).map_err(refusal)?;
        Ok(self.entry(folder.as_fd(), path, name, stat))
    }

    fn open_to_list(&self, path: &Path) -> Result<OwnedFd> {
        self.resolve(path, OFlags::RDONLY | OFlags::DIRECTORY)
            .map_err(|errno| match errno {
                Errno::NOTDIR if self.stat(path).is_ok() => Error::invalid_path(),
                errno => refusal(errno),
            })
    }

    fn entry(&self, folder: BorrowedFd<'_>, path: &Path, name: &OsStr, own: Stat) -> Entry {
        let mut stat = own;
        let mut link_target = None;
        if kind(&own).is_symlink() {
            stat = self.stat(path).unwrap_or(own);
            link_target = rustix::fs::readlinkat(folder, name, Vec::new()).ok();
        }
        Entry {
            name: name.to_string_lossy().into_owned(),
            path: path.to_string_lossy().into_owned(),
            is_dir: kind(&stat).is_dir(),
            size: stat.st_size as u64,
            modified: modification_time(stat.st_mtime, stat.st_mtime_nsec as u32),
            mode: stat.st_mode & 0o7777,
            link_target: link_target.map(|target| target.to_string_lossy().into_owned()),
            owner: None,
            attributes: BTreeMap::new(),
        }
    }
}

/// Gathers entries, up to a limit.
pub struct Listing {
    most: usize,
    entries: Vec<Entry>,
    path_bytes: usize,
    link_bytes: usize,
    started: Instant,
}

impl Listing {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            entries: Vec::new(),
            path_bytes: 0,
            link_bytes: 0,
            started: Instant::now(),
        }
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        if self.started.elapsed() > MAX_LISTING_TIME {
            return Err(ErrorKind::Conflict.error("the listing took more than a minute"));
        }
        self.path_bytes += entry.path.len();
        self.link_bytes += entry.link_target.as_ref().map_or(0, String::len);
        // They share the limit of links. Each also takes room in its map.
        self.link_bytes += entry
            .attributes
            .iter()
            .map(|(name, value)| name.len() + value.len() + 64)
            .sum::<usize>();
        if self.entries.len() == self.most || self.path_bytes.max(self.link_bytes) > self.most * MEAN_PATH {
            let message = format!(
                "more than {} entries, or {} bytes of paths, to list",
                self.most,
                self.most * MEAN_PATH
            );
            return Err(ErrorKind::TooLarge.error(message).with_code(ErrorCode::TooManyEntries));
        }
        self.entries.push(entry);
        Ok(())
    }

    pub fn sorted(mut self) -> Vec<Entry> {
        self.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        self.entries
    }
}
