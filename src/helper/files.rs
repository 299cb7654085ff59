//! File operations on paths as a command sees them. `sandbox/container_files.rs` is the daemon's side.

use crate::{attributes, copy::TreeCopier, protocol::WORKSPACE, watch};
use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write},
    os::{
        fd::AsFd,
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
        },
    },
    path::{Path, PathBuf},
};

const EISDIR: i32 = 21;
const EINVAL: i32 = 22;
const ELOOP: i32 = 40;
const O_NONBLOCK_AND_O_NOCTTY: i32 = 0o4400;
/// As many links in a row as the kernel follows.
const MAX_LINKS: usize = 40;
/// The files of `/proc` and `/sys` claim a size of at most this, whatever they hold.
const MAX_CLAIMED_SIZE: u64 = 64 << 10;
const MAX_GENERATED_BYTES: u64 = 4 << 20;

pub fn run(arguments: &[&str]) -> io::Result<()> {
    let mut out = BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    match *arguments {
        ["stat", path] => describe(path.as_ref(), &mut out)?,
        ["list", path] => list(path.into(), false, &mut out)?,
        ["tree", path] => list(path.into(), true, &mut out)?,
        ["read", path] => read(path.as_ref(), &mut out)?,
        ["write", path, staged, size, attributes, ref mode @ ..] => {
            let mode = mode.first().map(|mode| number(mode)).transpose()?;
            write(
                &behind_links(path),
                staged,
                number(size)?,
                mode.map(|mode| mode as u32),
                attributes,
            )?;
        }
        ["watch", path] => watch::run(path, false, &mut out)?,
        ["watch-tree", path] => watch::run(path, true, &mut out)?,
        ["mkdir", path] => fs::create_dir_all(path)?,
        ["move", to, staged, from] => rename(from.as_ref(), to.as_ref(), staged)?,
        ["remove-staged", path, staged] => {
            remove(&Path::new(path).with_file_name(staged))?;
            remove(&behind_links(path).with_file_name(staged))?;
        }
        ["remove", path] => remove(path.as_ref())?,
        _ => return Err(invalid()),
    }
    out.flush()
}

fn invalid() -> io::Error {
    io::Error::from_raw_os_error(EINVAL)
}

fn number(text: &str) -> io::Result<u64> {
    text.parse().map_err(io::Error::other)
}

/// Prints four fields, each with a NUL after it: the path, the numbers, a link's target and the attributes.
fn describe(path: &Path, out: &mut impl Write) -> io::Result<()> {
    let own = path.symlink_metadata()?;
    let link_target = fs::read_link(path).unwrap_or_default();
    let shown = path.metadata().unwrap_or(own);
    let numbers = format!(
        "{} {} {} {} {}",
        shown.mode(),
        shown.len(),
        shown.mtime(),
        shown.mtime_nsec(),
        shown.uid()
    );
    for field in [
        path.as_os_str().as_bytes(),
        numbers.as_bytes(),
        link_target.as_os_str().as_bytes(),
        attributes::lines_of(path).as_bytes(),
    ] {
        out.write_all(field)?;
        out.write_all(&[0])?;
    }
    Ok(())
}

fn list(top: PathBuf, is_recursive: bool, out: &mut impl Write) -> io::Result<()> {
    if !top.metadata()?.is_dir() {
        return Err(invalid());
    }
    fs::read_dir(&top)?;
    let mut folders = vec![top];
    while let Some(folder) = folders.pop() {
        // A folder below the top that can't be read is listed as empty, and an entry that has vanished is left out.
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let _ = describe(&entry.path(), out);
            if is_recursive && entry.file_name() != "node_modules" && entry.file_type().is_ok_and(|kind| kind.is_dir())
            {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}

/// Prints a field with the file's size and version. It then reads a line with a start and a length, and prints those bytes.
fn read(path: &Path, out: &mut BufWriter<File>) -> io::Result<()> {
    let mut file = File::options()
        .read(true)
        .custom_flags(O_NONBLOCK_AND_O_NOCTTY)
        .open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::Error::from_raw_os_error(EISDIR));
    }
    if !metadata.is_file() {
        return Err(invalid());
    }
    let mut size = metadata.len();
    let mut whole = None;
    if size <= MAX_CLAIMED_SIZE {
        let content = whole.insert(Vec::new());
        size = (&file).take(MAX_GENERATED_BYTES).read_to_end(content)? as u64;
    }
    write!(
        out,
        "{size} {} {} {}\0",
        metadata.ino(),
        metadata.ctime(),
        metadata.ctime_nsec()
    )?;
    out.flush()?;

    let line = io::stdin().lines().next().ok_or(ErrorKind::UnexpectedEof)??;
    let (start, length) = line.split_once(' ').ok_or_else(invalid)?;
    let start = number(start)?;
    let length = number(length)?;
    match whole {
        Some(content) => out.write_all(
            content
                .get(start as usize..(start + length) as usize)
                .ok_or_else(invalid)?,
        ),
        None => {
            file.seek(SeekFrom::Start(start))?;
            io::copy(&mut file.take(length), out.get_mut()).map(drop)
        }
    }
}

/// Where a write to this path lands, if it ends in a link.
fn behind_links(path: &str) -> PathBuf {
    let mut path = PathBuf::from(path);
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.set_file_name(target);
    }
    path
}

/// Takes the content from stdin. It is all or nothing.
fn write(path: &Path, staging_name: &str, size: u64, mode: Option<u32>, attributes: &str) -> io::Result<()> {
    let earlier_mode = match path.symlink_metadata() {
        Ok(metadata) if metadata.is_file() => metadata.mode() & 0o777,
        Ok(metadata) if metadata.is_symlink() => return Err(io::Error::from_raw_os_error(ELOOP)),
        Ok(metadata) if metadata.is_dir() => return Err(io::Error::from_raw_os_error(EISDIR)),
        Ok(_) => return Err(invalid()),
        Err(_) => 0o644,
    };
    // A rename would replace a read-only file, which a command's own write could not.
    if let Err(error) = File::options()
        .write(true)
        .custom_flags(O_NONBLOCK_AND_O_NOCTTY)
        .open(path)
        && error.kind() == ErrorKind::PermissionDenied
    {
        return Err(error);
    }
    make_parent(path)?;
    replace(path, staging_name, |staged| {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(staged)?;
        if io::copy(&mut io::stdin().take(size), &mut file)? < size {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        attributes::set(&file, attributes)?;
        file.set_permissions(Permissions::from_mode(mode.unwrap_or(earlier_mode)))
    })
}

/// Like `mv`, it copies from one file system to another.
fn rename(from: &Path, to: &Path, staging_name: &str) -> io::Result<()> {
    from.symlink_metadata()?;
    let real_from = from
        .parent()
        .ok_or_else(invalid)?
        .canonicalize()?
        .join(from.file_name().ok_or_else(invalid)?);
    if make_parent(to)?.canonicalize()?.starts_with(real_from) {
        return Err(invalid());
    }
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            replace(to, staging_name, |staged| {
                TreeCopier::default().copy_entry(from, staged)
            })?;
            remove(from)
        }
        renamed => renamed,
    }
}

fn make_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().ok_or_else(invalid)?;
    fs::create_dir_all(parent)?;
    Ok(parent)
}

/// Has the new entry made under another name beside `path`, and then renames it.
fn replace(path: &Path, staging_name: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let staged = path.with_file_name(staging_name);
    let replaced = make(&staged).and_then(|()| fs::rename(&staged, path));
    if replaced.is_err() {
        let _ = remove(&staged);
    }
    replaced
}

#[expect(
    clippy::disallowed_methods,
    reason = "it is meant to do what `rm -r` would do for a command"
)]
fn remove(path: &Path) -> io::Result<()> {
    let metadata = match path.symlink_metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
        metadata => metadata?,
    };
    if !metadata.is_dir() {
        return fs::remove_file(path);
    }
    if Path::new(WORKSPACE).starts_with(path.canonicalize()?) {
        return Err(invalid());
    }
    match fs::remove_dir_all(path) {
        // A mount point can only be emptied.
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(()),
        removed => removed,
    }
}
