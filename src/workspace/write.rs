//! All-or-nothing writes: the content is staged beside its target and then renamed over it.

use super::{Owner, Workspace, by_descriptor, kind, links, refusal, split};
use crate::{
    error::{Doing, Error, Result},
    model::WorkspacePath,
    protocol::STAGING_PREFIX,
};
use rustix::{
    fs::{self, AtFlags, CWD, Gid, Mode, OFlags, Uid},
    io::Errno,
};
use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Seek},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};
use uuid::Uuid;

/// As many links in a row as the kernel follows.
const MAX_LINKS: usize = 40;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// Content on its way to a path. Dropping it leaves the workspace as it was.
pub struct Staged {
    pub file: File,
    target: PathBuf,
    /// The nearest existing folder above the target, which is on the target's own mount.
    folder: OwnedFd,
    /// Its name in `folder`, for as long as it has one.
    name: Option<String>,
}

impl Workspace {
    pub fn stage(&self, path: &WorkspacePath) -> Result<Staged> {
        self.stage_at(self.reachable(path)?)
    }

    /// Copies content that was staged through an earlier container's mounts, from which no rename leads here.
    pub fn stage_again(&self, mut earlier: Staged) -> Result<Staged> {
        let mut staged = self.stage_at(self.reachable(&earlier.target)?)?;
        earlier
            .file
            .rewind()
            .and_then(|()| io::copy(&mut earlier.file, &mut staged.file))
            .doing("write the file")?;
        Ok(staged)
    }

    fn stage_at(&self, path: &Path) -> Result<Staged> {
        let (target, mode) = self.write_target(path)?;
        let target = links::without_absolute_links(&self.root, &target, OFlags::NOFOLLOW).map_err(refusal)?;
        let mut folders = target
            .ancestors()
            .skip(1)
            .map(|path| links::open(&self.root, path, FOLDER));
        let folder = folders
            .find(|folder| !matches!(folder, Err(Errno::NOENT)))
            .unwrap_or(Err(Errno::NOENT));
        let folder = folder.map_err(write_refusal)?;

        // A file with no name leaves nothing behind even in a crash, but not every file system has them.
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        let (file, name) = match fs::openat(&folder, ".", flags | OFlags::TMPFILE, Mode::RUSR | Mode::WUSR) {
            Err(Errno::OPNOTSUPP) => {
                let name = staging_name();
                (
                    fs::openat(&folder, &name, flags | OFlags::CREATE | OFlags::EXCL, Mode::WUSR),
                    Some(name),
                )
            }
            file => (file, None),
        };
        let staged = Staged {
            file: file.map_err(refusal)?.into(),
            target,
            folder,
            name,
        };
        give(staged.file.as_fd(), self.owner, mode).map_err(refusal)?;
        Ok(staged)
    }

    pub fn commit(&self, mut staged: Staged) -> Result<()> {
        let (parent, name) = split(&staged.target)?;
        let parent = self.make_folders(parent).map_err(write_refusal)?;
        let source = match &staged.name {
            Some(source) => source,
            None => {
                let source = staging_name();
                fs::linkat(
                    CWD,
                    by_descriptor(&staged.file),
                    &staged.folder,
                    &source,
                    AtFlags::SYMLINK_FOLLOW,
                )
                .map_err(write_refusal)?;
                staged.name.insert(source)
            }
        };
        fs::renameat(&staged.folder, source, parent, name).map_err(write_refusal)?;
        staged.name = None;
        Ok(())
    }

    /// Where a write to `path` lands, and the mode that the file gets. The kernel resolves all but
    /// a final link, which a rename would replace instead of following.
    fn write_target(&self, path: &Path) -> Result<(PathBuf, Mode)> {
        let mut target = path.to_owned();
        for _ in 0..MAX_LINKS {
            split(&target)?;
            let entry = match self.resolve(&target, OFlags::PATH | OFlags::NOFOLLOW) {
                Err(Errno::NOENT) => return Ok((target, Mode::from_raw_mode(0o644))),
                entry => entry.map_err(write_refusal)?,
            };
            let stat = fs::fstat(&entry).map_err(refusal)?;
            if kind(&stat).is_file() {
                return Ok((target, Mode::from_raw_mode(stat.st_mode & 0o777)));
            }
            if kind(&stat).is_dir() {
                return Err(write_refusal(Errno::ISDIR));
            }
            target = links::destination(&entry, &target).map_err(refusal)?;
        }
        Err(Error::invalid_path())
    }

    /// Makes a folder and those above it, unless it is there.
    pub fn make_folder_at(&self, path: &WorkspacePath) -> Result<()> {
        self.make_folders(self.reachable(path)?)
            .map(drop)
            .map_err(write_refusal)
    }

    pub(super) fn make_folders(&self, path: &Path) -> Result<OwnedFd, Errno> {
        match self.resolve_folder(path) {
            Err(Errno::NOENT) => {}
            folder => return folder,
        }
        let path = links::without_absolute_links(&self.root, path, FOLDER)?;
        let mut folder = self.resolve_folder(Path::new(""))?;
        let mut walked = PathBuf::new();
        for name in &path {
            walked.push(name);
            folder = match links::open(&self.root, &walked, FOLDER) {
                Err(Errno::NOENT) => {
                    self.make_folder(folder.as_fd(), name)?;
                    links::open(&self.root, &walked, FOLDER)?
                }
                folder => folder?,
            };
        }
        Ok(folder)
    }

    /// Does nothing if the name is taken.
    pub(super) fn make_folder(&self, parent: BorrowedFd<'_>, name: &OsStr) -> Result<(), Errno> {
        let (user, group) = ids(self.owner);
        match fs::mkdirat(parent, name, Mode::from_raw_mode(0o755)) {
            Err(Errno::EXIST) => Ok(()),
            made => made.and_then(|()| fs::chownat(parent, name, user, group, AtFlags::SYMLINK_NOFOLLOW)),
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = fs::unlinkat(&self.folder, name, AtFlags::empty());
        }
    }
}

pub(super) fn give(file: BorrowedFd<'_>, owner: Owner, mode: Mode) -> Result<(), Errno> {
    let (user, group) = ids(owner);
    fs::fchmod(file, mode)?;
    fs::fchown(file, user, group)
}

pub(super) fn ids((user, group): Owner) -> (Option<Uid>, Option<Gid>) {
    (Some(Uid::from_raw(user)), Some(Gid::from_raw(group)))
}

pub fn staging_name() -> String {
    format!("{STAGING_PREFIX}{}", Uuid::new_v4())
}

/// For a write, a file or a dangling link where a folder should be makes the path a bad one.
pub fn write_refusal(errno: Errno) -> Error {
    match errno {
        Errno::NOTDIR | Errno::NOENT => Error::invalid_path(),
        Errno::ISDIR => Error::invalid_path().with_hint("it is a folder: add the file's name".into()),
        _ => refusal(errno),
    }
}
