//! Makes a new workspace equal to one in which hostile code has run, and may be running.
//!
//! Like all else here, it follows no link and names each entry by an open parent and a single name.

use super::{
    DiskFloor, MODULES, TEMPORARY, Usage, Workspace,
    appearance::Appearance,
    copy::copy_data,
    kind, open_folder, refusal,
    remove::enter,
    walk::{Found, MAX_DEPTH, Walk, names_in, open_subfolder},
    write::{give, ids},
};
use crate::{
    error::{Doing, Error, ErrorCode, ErrorKind, Result},
    protocol::is_staging_name,
};
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps},
    io::Errno,
};
use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
    path::{Path, PathBuf},
    time::SystemTime,
};

/// One folder of the source, and the same folder of the target.
struct FolderPair<'a> {
    source: BorrowedFd<'a>,
    target: BorrowedFd<'a>,
    /// Within an overlay, the same folder of its upper layer. What that lacks is as the template has it.
    upper: Option<BorrowedFd<'a>>,
}

struct Copier<'a> {
    target: &'a Workspace,
    modules_upper: Option<&'a OwnedFd>,
    allowance: &'a mut Allowance,
    must_stop: &'a dyn Fn() -> bool,
    /// The entry that is being copied, which an error names.
    path: PathBuf,
}

/// What may still be written.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// Without this, hard links could make a copy many times as large as its source.
    pub usage: Usage,
    pub floor: DiskFloor,
}

/// The upper layers that tell what a source has changed, where it has overlays.
pub struct Uppers<'a> {
    pub of_modules: Option<&'a Path>,
    pub of_whole_folder: Option<&'a Path>,
}

/// `target` must have been made from the same template as `source`. What is copied is taken from the allowance.
pub fn copy_tree(
    source: &Workspace,
    target: &Workspace,
    uppers: Uppers<'_>,
    allowance: &mut Allowance,
    must_stop: &dyn Fn() -> bool,
) -> Result<()> {
    source.reachable(&MODULES)?;
    let open = |folder| open_folder(folder).doing("open the overlay");
    let modules_upper = uppers.of_modules.map(open).transpose()?;
    let whole_upper = uppers.of_whole_folder.map(open).transpose()?;
    let mut copier = Copier {
        target,
        modules_upper: modules_upper.as_ref(),
        allowance,
        must_stop,
        path: PathBuf::new(),
    };
    let roots = FolderPair {
        source: source.root.as_fd(),
        target: target.root.as_fd(),
        upper: whole_upper.as_ref().map(AsFd::as_fd),
    };
    copier.copy_folder(&roots, 0).map_err(|errno| {
        let error = match errno {
            Errno::FBIG => ErrorKind::NoSpace
                .error("the copy would be past the disk limit")
                .with_code(ErrorCode::DiskLimit),
            Errno::NOSPC => Error::no_room(),
            Errno::CANCELED => ErrorKind::Conflict.error("its source is ending"),
            Errno::NAMETOOLONG => ErrorKind::TooLarge.error(format!("folders are nested {MAX_DEPTH} or more deep")),
            errno => refusal(errno),
        };
        error.context(format_args!("{:?}", format!("{:.300}", copier.path.to_string_lossy())))
    })
}

/// Whether anything below one of the daemon's own folders has been changed since then, temporary files aside.
pub fn has_changed_since(folder: &Path, time: SystemTime) -> Result<bool> {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let is_newer = |stat: &Stat| {
        (stat.st_ctime, stat.st_ctime_nsec as u32) >= (since_epoch.as_secs() as i64, since_epoch.subsec_nanos())
    };
    let top = open_folder(folder).doing("open the workspace")?;
    let mut has_changed = false;
    let visit = |found: Found<'_>| {
        let counts = found.path != Path::new(TEMPORARY);
        has_changed |= counts && is_newer(found.stat);
        Ok(counts && !has_changed)
    };
    Walk::new(visit).run(&top)?;
    Ok(has_changed || is_newer(&fs::fstat(&top).map_err(refusal)?))
}

impl Copier<'_> {
    fn copy_folder(&mut self, folders: &FolderPair<'_>, depth: usize) -> Result<(), Errno> {
        if depth == MAX_DEPTH {
            return Err(Errno::NAMETOOLONG);
        }
        for name in names_in(folders.target)? {
            let name = name?;
            if stat_in(folders.source, &name)?.is_none() {
                self.target.remove_in(folders.target, &name)?;
            }
        }
        for name in names_in(folders.source)? {
            let name = name?;
            if depth == 0 && name == TEMPORARY || is_staging_name(&name) {
                continue;
            }
            self.path.push(&name);
            match self.copy_entry(folders, &name, depth) {
                // It has vanished, which can happen only if the source's container could not be paused.
                Ok(()) | Err(Errno::NOENT) => self.path.pop(),
                Err(errno) => return Err(errno),
            };
        }
        Ok(())
    }

    fn copy_entry(&mut self, folders: &FolderPair<'_>, name: &OsStr, depth: usize) -> Result<(), Errno> {
        if (self.must_stop)() {
            return Err(Errno::CANCELED);
        }
        let stat = fs::statat(folders.source, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let in_target = stat_in(folders.target, name)?;
        if let Some(upper) = folders.upper
            && stat_in(upper, name)?.is_none()
            && let Some(in_target) = &in_target
            // Below a renamed folder, an entry that the upper layer lacks is another one of the lower layer.
            && in_target.st_ino == stat.st_ino
            && appearance_of(folders.source, name, &stat)? == appearance_of(folders.target, name, in_target)?
        {
            return Ok(());
        }
        let allowed = &mut self.allowance.usage;
        allowed.files = allowed.files.checked_sub(1).ok_or(Errno::FBIG)?;
        if in_target.is_some_and(|in_target| !kind(&in_target).is_dir() || !kind(&stat).is_dir()) {
            self.target.remove_in(folders.target, name)?;
        }
        match kind(&stat) {
            FileType::Directory => self.copy_subfolder(folders, name, &stat, depth)?,
            FileType::RegularFile => self.copy_file(folders, name, &stat)?,
            FileType::Symlink => {
                let (user, group) = ids(self.target.owner);
                fs::symlinkat(fs::readlinkat(folders.source, name, Vec::new())?, folders.target, name)?;
                fs::chownat(folders.target, name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
            }
            // Sockets and FIFOs belong to processes, and a fork has none.
            _ => return Ok(()),
        }
        // The bundler's cache goes by times.
        let modified = Timespec {
            tv_sec: stat.st_mtime,
            tv_nsec: stat.st_mtime_nsec as i64,
        };
        let times = Timestamps {
            last_access: modified,
            last_modification: modified,
        };
        fs::utimensat(folders.target, name, &times, AtFlags::SYMLINK_NOFOLLOW)
    }

    fn copy_subfolder(
        &mut self,
        parents: &FolderPair<'_>,
        name: &OsStr,
        stat: &Stat,
        depth: usize,
    ) -> Result<(), Errno> {
        self.target.make_folder(parents.target, name)?;
        let source = open_subfolder(parents.source, name)?;
        let target = enter(parents.target, name)?;
        let own_upper = parents.upper.and_then(|upper| open_subfolder(upper, name).ok());
        let modules_upper = self.modules_upper.filter(|_| depth == 0 && name == MODULES);
        let upper = modules_upper.or(own_upper.as_ref());
        let folders = FolderPair {
            source: source.as_fd(),
            target: target.as_fd(),
            upper: upper.map(AsFd::as_fd),
        };
        self.copy_folder(&folders, depth + 1)?;
        // No command has run in the target, so this name is still the folder that was just made.
        fs::chmodat(parents.target, name, mode_of(stat), AtFlags::empty())
    }

    fn copy_file(&mut self, folders: &FolderPair<'_>, name: &OsStr, stat: &Stat) -> Result<(), Errno> {
        let reading = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let writing = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let source = File::from(fs::openat(folders.source, name, reading, Mode::empty())?);
        let target = File::from(fs::openat(folders.target, name, writing, Mode::WUSR)?);
        let allowance = &mut self.allowance;
        let take_room = |bytes| {
            allowance.usage.bytes = allowance.usage.bytes.checked_sub(bytes).ok_or(Errno::FBIG)?;
            allowance.floor.check_room(&target, bytes)
        };
        copy_data(&source, &target, take_room).map_err(errno_of)?;
        give(target.as_fd(), self.target.owner, mode_of(stat))
    }
}

/// Drops the setuid, setgid and sticky bits, as a restore does.
fn mode_of(stat: &Stat) -> Mode {
    Mode::from_raw_mode(stat.st_mode & 0o777)
}

fn appearance_of(folder: BorrowedFd<'_>, name: &OsStr, stat: &Stat) -> Result<Appearance, Errno> {
    let read_link = || Ok(OsString::from_vec(fs::readlinkat(folder, name, Vec::new())?.into_bytes()).into());
    let modified = (stat.st_mtime, stat.st_mtime_nsec as i64);
    Appearance::new(stat.st_mode, modified, stat.st_size as u64, read_link).map_err(errno_of)
}

fn errno_of(error: io::Error) -> Errno {
    match error.kind() {
        io::ErrorKind::StorageFull => Errno::NOSPC,
        _ => Errno::from_io_error(&error).unwrap_or(Errno::IO),
    }
}

fn stat_in(folder: BorrowedFd<'_>, name: &OsStr) -> Result<Option<Stat>, Errno> {
    match fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        stat => stat.map(Some),
    }
}
