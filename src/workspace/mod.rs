//! Confined access to one workspace.
//!
//! Hostile code can change the tree at any moment: plant links and FIFOs, or swap a folder for a
//! link between two calls. So the kernel resolves every path beneath a handle to the root, and
//! whatever is changed is named by a confined parent and a single name. The worst that a race can
//! do is to make an operation hit another entry of the same workspace.

mod appearance;
pub mod archive;
mod beneath;
mod blocks;
pub mod copy;
mod floor;
pub mod fork;
pub mod handoff;
mod links;
mod list;
mod remove;
mod rename;
#[cfg(test)]
mod tests;
mod usage;
mod walk;
mod write;

pub use floor::DiskFloor;
pub use list::{Entry, Listing, MAX_LISTED, modification_time};
pub use remove::remove_tree;
pub use rename::{Renamed, rename_refusal};
pub use usage::{Counted, Usage};
pub use write::{Staged, staging_name, write_refusal};

use crate::{
    error::{Doing, Error, ErrorCode, ErrorKind, Result},
    model::WorkspacePath,
};
use rustix::{
    fs::{FileType, Mode, OFlags, Stat},
    io::Errno,
};
use std::{
    ffi::{OsStr, OsString},
    fs::{File, Metadata},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    os::unix::ffi::OsStrExt,
    path::Path,
};

/// The folder that may be an overlay.
pub const MODULES: &str = "node_modules";

/// A sandbox's `TMPDIR`. It is in the workspace to share its room and its limit, but it is no part of the work.
pub const TEMPORARY: &str = ".sandbox-tmp";

/// The home of the sandbox's user. It is in the workspace to share its room, its limit and its saves.
pub const HOME: &str = ".sandbox-home";

/// Holds a run's changes to its image's writable folders, from its end until a later run has applied them.
pub const CHANGES: &str = ".sandbox-changes";

/// The sandbox's user and group, as the daemon sees them.
pub type Owner = (u32, u32);

/// What `node_modules` is.
pub enum Modules {
    /// A folder like any other.
    Plain,
    /// A mount point in the container's mount namespace.
    Mounted,
    /// An overlay that is not mounted at present.
    Absent,
}

pub struct Workspace {
    root: OwnedFd,
    owner: Owner,
    modules: Modules,
    /// There is one if the container has overlays.
    container: Option<ContainerView>,
}

struct ContainerView {
    root: OwnedFd,
    /// Keeps the container's mounts in place if it dies.
    _namespace: OwnedFd,
}

impl Workspace {
    /// `folder` is the daemon's own path, no part of which a sandbox can change.
    pub fn open(folder: &Path, owner: Owner, modules: Modules) -> Result<Self> {
        let root = open_folder(folder).doing("open the workspace")?;
        Ok(Self {
            modules,
            ..Self::of(root, owner)
        })
    }

    /// One of its folders, confined in the same way. Links on the way to it must stay inside.
    pub fn subfolder(&self, path: &Path) -> Result<Self> {
        Ok(Self::of(
            self.resolve_folder(self.reachable(&path)?).map_err(refusal)?,
            self.owner,
        ))
    }

    fn of(root: OwnedFd, owner: Owner) -> Self {
        Self {
            root,
            owner,
            modules: Modules::Plain,
            container: None,
        }
    }

    /// Gives the root's owner back the rights to it, which a sandbox can take away.
    pub fn unlock(&self) -> Result<()> {
        rustix::fs::chmod(by_descriptor(&self.root), Mode::from_raw_mode(0o755)).map_err(refusal)
    }

    /// Opens a regular file for reading.
    pub fn read(&self, path: &WorkspacePath) -> Result<(File, Metadata)> {
        // Without NONBLOCK, opening a FIFO would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(self.resolve(self.reachable(path)?, flags).map_err(refusal)?);
        let metadata = file.metadata().doing("inspect the file")?;
        if metadata.is_file() {
            Ok((file, metadata))
        } else {
            Err(Error::invalid_path())
        }
    }

    pub fn check_cwd(&self, path: &WorkspacePath) -> Result<()> {
        let invalid = |_| {
            let error = ErrorKind::Invalid.error("invalid cwd: it is not a folder inside the workspace");
            error.with_hint(r#"with "scope": "container", cwd is a path as a command sees it"#.into())
        };
        self.resolve_folder(self.reachable(path)?).map(drop).map_err(invalid)
    }

    /// Whether anything has that name.
    pub fn has(&self, path: &WorkspacePath) -> bool {
        self.resolve(path.as_str().as_ref(), OFlags::PATH | OFlags::NOFOLLOW)
            .is_ok()
    }

    /// The text of a file, up to `limit` bytes of it.
    pub fn text(&self, path: &str, limit: u64) -> Option<String> {
        std::io::read_to_string(std::io::Read::take(self.read(&path.parse().ok()?).ok()?.0, limit)).ok()
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.stat(name.as_ref()).is_ok_and(|stat| kind(&stat).is_file())
    }

    /// A mounted `node_modules` can't be removed, so being empty stands for that.
    pub fn has_modules(&self) -> bool {
        let Ok(folder) = self.resolve(MODULES.as_ref(), OFlags::RDONLY | OFlags::DIRECTORY) else {
            return false;
        };
        matches!(self.modules, Modules::Plain) || names(folder).is_ok_and(|mut names| names.next().is_some())
    }

    fn reachable<'a>(&self, path: &'a impl AsRef<Path>) -> Result<&'a Path> {
        let path = path.as_ref();
        if matches!(self.modules, Modules::Absent) && path.starts_with(MODULES) {
            return Err(Error::not_running(
                "node_modules is back once a command has restarted it",
            ));
        }
        Ok(path)
    }

    /// From outside its mount namespace, removing or renaming a mount point would succeed.
    fn is_mount_point(&self, parent: impl AsFd, name: &OsStr) -> Result<bool, Errno> {
        let may_be_mounted = name == MODULES && !matches!(self.modules, Modules::Plain);
        Ok(may_be_mounted && same_entry(&rustix::fs::fstat(parent)?, &rustix::fs::fstat(&self.root)?))
    }

    /// Follows links, as long as they stay inside.
    fn stat(&self, path: &Path) -> Result<Stat, Errno> {
        rustix::fs::fstat(self.resolve(path, OFlags::PATH)?)
    }

    fn resolve_folder(&self, path: &Path) -> Result<OwnedFd, Errno> {
        self.resolve(path, OFlags::PATH | OFlags::DIRECTORY)
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        links::open_following_links(&self.root, path, flags)
    }
}

/// Whether the kernel, and any filter that the daemon runs under, offers `openat2`.
pub fn can_confine() -> bool {
    openat2::has_openat2()
}

fn open_folder(path: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

/// A path to exactly what a descriptor refers to, for calls that take no descriptor.
fn by_descriptor(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

/// The parent and the single last name. The root, and a path that ends in `..`, have none.
fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(Error::invalid_path)
}

/// The names in a folder that is open for reading, without `.` and `..`.
fn names(folder: OwnedFd) -> Result<impl Iterator<Item = Result<OsString, Errno>>, Errno> {
    let names =
        rustix::fs::Dir::new(folder)?.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    Ok(names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")))
}

fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn same_entry(a: &Stat, b: &Stat) -> bool {
    (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino)
}

/// What a failed system call on a caller's path means to that caller.
pub fn refusal(errno: Errno) -> Error {
    match errno {
        Errno::NOENT | Errno::NOTDIR => ErrorKind::NotFound.error("path not found"),
        Errno::XDEV | Errno::LOOP | Errno::NXIO | Errno::NODEV | Errno::ISDIR | Errno::NAMETOOLONG | Errno::INVAL => {
            Error::invalid_path()
        }
        Errno::ACCESS => ErrorKind::Forbidden.error("permission denied by the mode of the file or a folder above it"),
        Errno::PERM | Errno::ROFS => {
            ErrorKind::Forbidden.error("permission denied: the sandbox's user can't change this path")
        }
        Errno::AGAIN | Errno::NOTEMPTY => ErrorKind::Conflict.error("the sandbox keeps changing this path: try again"),
        Errno::NOSPC | Errno::DQUOT => ErrorKind::NoSpace
            .error("the disk is full, or the sandbox's share of it is")
            .with_code(ErrorCode::DiskLimit),
        _ => ErrorKind::Failed.error(format!("the file operation failed: {errno}")),
    }
}
