//! Deletes trees that were made to resist it: thousands deep, with mode 000, or still changing.

use super::{Workspace, by_descriptor, names, open_folder, refusal, split};
use crate::{
    error::{Doing, Result},
    model::WorkspacePath,
};
use rustix::{
    fs::{self, AtFlags, Mode, OFlags},
    io::Errno,
};
use std::{
    ffi::OsStr,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};
use uuid::Uuid;

/// Folders deeper than this are moved to the top first, which bounds descriptors and stack.
const MAX_DEPTH: usize = 24;
/// How often a folder may turn out to have been refilled before the attempt is given up.
const MAX_REFILLS: usize = 8;

impl Workspace {
    /// Removes a file, link or tree, if it is there.
    pub fn remove(&self, path: &WorkspacePath) -> Result<()> {
        let (parent, name) = split(self.reachable(path)?)?;
        match self.resolve_folder(parent) {
            Ok(parent) => self.remove_in(parent.as_fd(), name).map_err(refusal),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
            Err(errno) => Err(refusal(errno)),
        }
    }

    pub(super) fn remove_in(&self, parent: BorrowedFd<'_>, name: &OsStr) -> Result<(), Errno> {
        if self.is_mount_point(parent, name)? {
            empty(&enter(parent, name)?)
        } else {
            remove_at(parent, name)
        }
    }
}

/// Removes one of the daemon's own folders, with whatever a sandbox left in it.
pub fn remove_tree(path: &Path) -> Result<()> {
    let (parent, name) = split(path)?;
    match open_folder(parent).and_then(|parent| remove_at(parent.as_fd(), name)) {
        Err(Errno::NOENT) => Ok(()),
        result => result.doing(format_args!("remove {}", path.display())),
    }
}

fn remove_at(parent: BorrowedFd<'_>, name: &OsStr) -> Result<(), Errno> {
    for _ in 0..MAX_REFILLS {
        if unlink(parent, name)? {
            return Ok(());
        }
        tolerating_races(enter(parent, name).and_then(|top| empty(&top)))?;
    }
    Err(Errno::NOTEMPTY)
}

fn empty(top: &OwnedFd) -> Result<(), Errno> {
    while sweep(top, top, 0)? {}
    Ok(())
}

/// Removes what is in `folder`, and tells whether something was moved to `top` instead.
fn sweep(top: &OwnedFd, folder: &OwnedFd, depth: usize) -> Result<bool, Errno> {
    let mut moved = false;
    let listing = fs::openat(
        folder,
        ".",
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    for name in names(listing)? {
        let name = name?;
        if unlink(folder.as_fd(), &name)? {
            continue;
        }
        tolerating_races(enter(folder.as_fd(), &name).and_then(|child| {
            if depth == MAX_DEPTH {
                moved = true;
                return fs::renameat(folder, &name, top, Uuid::new_v4().to_string());
            }
            moved |= sweep(top, &child, depth + 1)?;
            unlink(folder.as_fd(), &name).map(drop)
        }))?;
    }
    Ok(moved)
}

/// Removes anything but a folder with something in it, and tells whether the name is gone.
fn unlink(parent: BorrowedFd<'_>, name: &OsStr) -> Result<bool, Errno> {
    let result = match fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => fs::unlinkat(parent, name, AtFlags::REMOVEDIR),
        result => result,
    };
    match result {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::NOTEMPTY | Errno::EXIST | Errno::NOTDIR) => Ok(false),
        Err(errno) => Err(errno),
    }
}

/// Opens a real folder, never a link to one, and gives its owner the right to empty it.
pub(super) fn enter(parent: BorrowedFd<'_>, name: &OsStr) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = fs::openat(parent, name, flags, Mode::empty())?;
    let mode = Mode::from_raw_mode(fs::fstat(&folder)?.st_mode);
    if !mode.contains(Mode::RWXU) {
        fs::chmod(by_descriptor(&folder), mode | Mode::RWXU)?;
    }
    Ok(folder)
}

/// An entry that vanished or changed its kind is dealt with on the next round.
fn tolerating_races(result: Result<(), Errno>) -> Result<(), Errno> {
    result.or_else(|errno| {
        if matches!(errno, Errno::NOENT | Errno::NOTDIR | Errno::LOOP) {
            Ok(())
        } else {
            Err(errno)
        }
    })
}
