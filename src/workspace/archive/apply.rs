//! Moves a staged tree into a workspace in which commands may be running.

use super::{Flavor, quoted};
use crate::{
    error::{ErrorKind, Result},
    workspace::{
        Workspace,
        beneath::open_beneath,
        kind, refusal,
        remove::enter,
        walk::{Found, MAX_DEPTH, Walk},
    },
};
use openat2::ResolveFlags;
use rustix::{
    fs::{self, AtFlags, OFlags},
    io::Errno,
};
use std::{
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

impl Workspace {
    /// `staged` must be on the same mount, since its entries are renamed. With `replace`, all else
    /// goes but the left-out names.
    pub fn apply(&self, staged: &Workspace, replace: bool) -> Result<()> {
        if replace {
            self.prune(Flavor::Exchange)?
        } else {
            self.check_merge(staged)?
        }
        let visit = |Found {
                         folder,
                         name,
                         path,
                         stat,
                     }: Found<'_>| {
            let parent = self.real_folder(path.parent().unwrap_or(path)).map_err(refusal)?;
            if kind(stat).is_dir() && enter(parent.as_fd(), name).is_ok() {
                return Ok(true);
            }
            // A rename replaces a file or link in one step, but neither is nor replaces a folder.
            match fs::renameat(folder, name, &parent, name) {
                Err(Errno::ISDIR | Errno::NOTDIR) => self
                    .remove_in(parent.as_fd(), name)
                    .and_then(|()| fs::renameat(folder, name, &parent, name)),
                moved => moved,
            }
            .map(|()| false)
            .map_err(refusal)
        };
        Walk {
            path: "".into(),
            unlock: false,
            visit,
        }
        .run(&staged.root)
    }

    fn real_folder(&self, path: &Path) -> Result<OwnedFd, Errno> {
        open_beneath(
            &self.root,
            path,
            OFlags::PATH | OFlags::DIRECTORY,
            ResolveFlags::NO_SYMLINKS,
        )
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
        Walk {
            path: "".into(),
            unlock: false,
            visit,
        }
        .run(&staged.root)
    }

    /// Removes all but the names that the flavour leaves out.
    pub fn prune(&self, flavor: Flavor) -> Result<()> {
        let top = self.real_folder(Path::new("")).map_err(refusal)?;
        self.prune_in(&top, Path::new(""), flavor)
    }

    fn prune_in(&self, folder: &OwnedFd, at: &Path, flavor: Flavor) -> Result<()> {
        let visit = |Found {
                         folder,
                         name,
                         path,
                         stat,
                     }: Found<'_>| {
            if flavor.leaves_out(path) {
                return Ok(false);
            }
            if kind(stat).is_dir()
                && path.iter().count() < MAX_DEPTH
                && let Ok(child) = enter(folder, name)
            {
                self.prune_in(&child, path, flavor)?;
                // It stays if a left-out name is in it.
                let _ = fs::unlinkat(folder, name, AtFlags::REMOVEDIR);
                return Ok(false);
            }
            self.remove_in(folder, name).map(|()| false).map_err(refusal)
        };
        Walk {
            path: at.into(),
            unlock: false,
            visit,
        }
        .run(folder)
    }
}
