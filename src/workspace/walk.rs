//! Visits a tree that may be changing, without following any link.

use super::{kind, names, refusal, remove::enter};
use crate::error::{ErrorKind, Result};
use rustix::{
    fs::{self, AtFlags, Mode, OFlags, Stat},
    io::Errno,
};
use std::{
    ffi::{OsStr, OsString},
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
    path: PathBuf,
    /// Whether to give a folder's owner the right to read it, which a daemon that is not root needs.
    unlock: bool,
    visit: F,
}

impl<F: FnMut(Found<'_>) -> Result<bool>> Walk<F> {
    /// `visit` is called for each entry, in no order but parents first. It says whether to go into a folder.
    pub fn new(visit: F) -> Self {
        Self {
            path: PathBuf::new(),
            unlock: false,
            visit,
        }
    }

    pub fn starting_at(self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { path, ..self }
    }

    pub fn unlocking(self, unlock: bool) -> Self {
        Self { unlock, ..self }
    }

    pub fn run(mut self, top: impl AsFd) -> Result<()> {
        self.folder(top.as_fd(), 0)
    }

    fn folder(&mut self, folder: BorrowedFd<'_>, depth: usize) -> Result<()> {
        let names = match names_in(folder) {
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
            let found = Found {
                folder,
                name: &name,
                path: &self.path,
                stat: &stat,
            };
            if (self.visit)(found)? && kind(&stat).is_dir() {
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
        open_subfolder(folder, name)
    }
}

/// It follows no link.
pub fn open_subfolder(parent: BorrowedFd<'_>, name: &OsStr) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(parent, name, flags, Mode::empty())
}

pub fn names_in(folder: BorrowedFd<'_>) -> Result<impl Iterator<Item = Result<OsString, Errno>> + use<>, Errno> {
    fs::openat(folder, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).and_then(names)
}
