//! Visits a tree that may be changing, without following any link.

use super::{kind, names, refusal, remove::enter};
use crate::error::{ErrorKind, Result};
use rustix::{
    fs::{self, AtFlags, Mode, OFlags, Stat},
    io::Errno,
};
use std::{
    ffi::OsStr,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

/// Bounds the stack and the open descriptors.
pub const MAX_DEPTH: usize = 256;

pub struct Found<'a> {
    pub folder: BorrowedFd<'a>,
    pub name: &'a OsStr,
    pub path: &'a Path,
    pub stat: &'a Stat,
}

pub struct Walk<F> {
    /// The path of the folder that the walk starts in.
    pub path: PathBuf,
    /// Whether to give a folder's owner the right to read it, which a daemon that is not root needs.
    pub unlock: bool,
    /// Called for each entry, in no order but parents first. It says whether to go into a folder.
    pub visit: F,
}

impl<F: FnMut(Found<'_>) -> Result<bool>> Walk<F> {
    pub fn run(mut self, top: impl AsFd) -> Result<()> {
        self.folder(top.as_fd(), 0)
    }

    fn folder(&mut self, folder: BorrowedFd<'_>, depth: usize) -> Result<()> {
        let names = match fs::openat(folder, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).and_then(names) {
            Err(Errno::NOENT) => return Ok(()),
            names => names.map_err(refusal)?,
        };
        for name in names {
            let name = name.map_err(refusal)?;
            let stat = match fs::statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                stat => stat.map_err(refusal)?,
            };
            self.path.push(&name);
            if (self.visit)(Found {
                folder,
                name: &name,
                path: &self.path,
                stat: &stat,
            })? && kind(&stat).is_dir()
            {
                if depth + 1 == MAX_DEPTH {
                    return Err(ErrorKind::TooLarge.error(format!("folders are nested {MAX_DEPTH} or more deep")));
                }
                match self.enter(folder, &name, &stat) {
                    Ok(child) => self.folder(child.as_fd(), depth + 1)?,
                    Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                    Err(errno) => return Err(refusal(errno)),
                }
            }
            self.path.pop();
        }
        Ok(())
    }

    fn enter(&self, folder: BorrowedFd<'_>, name: &OsStr, stat: &Stat) -> Result<OwnedFd, Errno> {
        if self.unlock && stat.st_mode & 0o500 != 0o500 && !rustix::process::geteuid().is_root() {
            return enter(folder, name);
        }
        fs::openat(
            folder,
            name,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )
    }
}
