//! Moves a staged tree into a workspace in which commands may be running.

use super::{Selection, quoted};
use crate::{
    error::{ErrorKind, Result},
    workspace::{
        Workspace,
        beneath::open_beneath,
        by_descriptor, kind, refusal,
        remove::enter,
        walk::{Found, MAX_DEPTH, Walk},
    },
};
use openat2::ResolveFlags;
use rustix::{
    fs::{self, AtFlags, Mode, OFlags},
    io::Errno,
};
use std::{
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

impl Workspace {
    /// `staged` must be on the same mount, since its entries are renamed. All that `replaced`
    /// selects is removed first.
    pub fn apply(&self, staged: &Workspace, replaced: Option<&Selection>) -> Result<()> {
        match replaced {
            Some(selection) => self.prune(selection)?,
            None => self.check_merge(staged)?,
        }
        let visit = |found: Found<'_>| {
            let Found { path, stat, .. } = found;
            let parent = self.real_folder(path.parent().unwrap_or(path)).map_err(refusal)?;
            // Without root, a folder can be moved or emptied only if it is writable.
            let unlocked = kind(stat)
                .is_dir()
                .then(|| enter(found.folder, found.name))
                .transpose()
                .map_err(refusal)?;
            if kind(stat).is_dir() && enter(parent.as_fd(), found.name).is_ok() {
                return Ok(true);
            }
            // A rename replaces a file or link in one step, but neither is nor replaces a folder.
            match fs::renameat(found.folder, found.name, &parent, found.name) {
                Err(Errno::ISDIR | Errno::NOTDIR) => self
                    .remove_in(parent.as_fd(), found.name)
                    .and_then(|()| fs::renameat(found.folder, found.name, &parent, found.name)),
                moved => moved,
            }
            .map_err(refusal)?;
            if let Some(moved) = unlocked {
                fs::chmod(by_descriptor(&moved), Mode::from_raw_mode(stat.st_mode)).map_err(refusal)?;
            }
            Ok(false)
        };
        Walk::new(visit).run(&staged.root)
    }

    /// Opens a folder to which no link leads.
    pub(super) fn real_folder(&self, path: &Path) -> Result<OwnedFd, Errno> {
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        open_beneath(&self.root, path, flags, ResolveFlags::NO_SYMLINKS)
    }

    /// A merge deletes no folder.
    fn check_merge(&self, staged: &Workspace) -> Result<()> {
        let visit = |Found { path, stat, .. }: Found<'_>| match self.real_folder(path) {
            Ok(_) if !kind(stat).is_dir() => Err(ErrorKind::Conflict.error(format!(
                "{} is a file in the archive and a folder in the workspace",
                quoted(path)
            ))),
            folder => Ok(folder.is_ok()),
        };
        Walk::new(visit).run(&staged.root)
    }

    /// Removes all but the names that the selection leaves out.
    pub fn prune(&self, selection: &Selection) -> Result<()> {
        let top = self.real_folder(Path::new("")).map_err(refusal)?;
        self.prune_in(&top, Path::new(""), selection)
    }

    fn prune_in(&self, folder: &OwnedFd, at: &Path, selection: &Selection) -> Result<()> {
        let visit = |found: Found<'_>| {
            let Found { path, stat, .. } = found;
            if selection.leaves_out(path, kind(stat).is_dir()) {
                return Ok(false);
            }
            if kind(stat).is_dir()
                && path.iter().count() < MAX_DEPTH
                && let Ok(child) = enter(found.folder, found.name)
            {
                self.prune_in(&child, path, selection)?;
                // It stays if a left-out name is in it.
                let _ = fs::unlinkat(found.folder, found.name, AtFlags::REMOVEDIR);
                return Ok(false);
            }
            self.remove_in(found.folder, found.name)
                .map(|()| false)
                .map_err(refusal)
        };
        Walk::new(visit).starting_at(at).run(folder)
    }
}
