//! Copies out what a run has changed in one of its image's folders, and makes those changes again for a later run.
//!
//! The copy has two parts: `files`, with all that was added or changed, and `removed`, with a NUL after each path.
//! This runs in a container, as the sandbox's user, so a link that a run has planted can lead nowhere else.

use crate::{appearance::Appearance, copy::copy_entry, protocol::CHANGES_TOO_LARGE};
use std::{
    ffi::OsStr,
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

const COMPARED_BYTES: u64 = 256 << 10;

/// Three views of one folder.
pub struct Layers<'a> {
    pub current: &'a Path,
    pub original: &'a Path,
    /// The overlay's upper layer. Without one, contents are compared.
    pub upper: Option<&'a Path>,
}

#[derive(Default)]
struct Changes {
    /// Each comes after its parent.
    entries: Vec<(PathBuf, Metadata)>,
    removed: Vec<u8>,
}

/// Prints how many bytes it has copied. It prints [`CHANGES_TOO_LARGE`] and copies nothing if they are over `max_bytes`.
pub fn keep(layers: &Layers<'_>, out: &Path, max_bytes: u64) -> io::Result<()> {
    let mut changes = Changes::default();
    unlock(layers.current)?;
    changes.find(layers, Path::new(""), true)?;
    let files = changes.entries.iter().filter(|(_, metadata)| metadata.is_file());
    let bytes = files.fold(0, |sum: u64, (_, metadata)| sum.saturating_add(metadata.len()));
    if bytes > max_bytes {
        println!("{CHANGES_TOO_LARGE}");
        return Ok(());
    }
    println!("{bytes}");
    if let Some(parent) = out.parent() {
        if parent.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
            fs::remove_file(parent)?;
        }
        fs::create_dir_all(parent)?;
        unlock(parent)?;
        // This hides the folder from git, if it stays in a later run's workspace.
        remove(&parent.join(".gitignore"))?;
        fs::write(parent.join(".gitignore"), "*\n")?;
    }
    remove(out)?;
    fs::create_dir_all(out.join("files"))?;
    fs::write(out.join("removed"), &changes.removed)?;
    for (path, metadata) in &changes.entries {
        place(&layers.current.join(path), &out.join("files").join(path), metadata)?;
    }
    set_modes_and_times(&out.join("files"), &changes.entries)
}

/// Each file is deleted as soon as it is copied, so that the changes never take twice their room.
pub fn apply(kept: &Path, folder: &Path) -> io::Result<()> {
    // A run without this writable folder may have removed either part, and the key must still open.
    fs::create_dir_all(kept.join("files"))?;
    File::options().append(true).create(true).open(kept.join("removed"))?;
    let removed = fs::read(kept.join("removed"))?;
    for path in removed.split(|&byte| byte == 0).filter(|path| !path.is_empty()) {
        remove(&folder.join(OsStr::from_bytes(path)))?;
    }
    let files = kept.join("files");
    let everything = Layers {
        current: &files,
        original: folder,
        upper: None,
    };
    let mut changes = Changes::default();
    changes.find(&everything, Path::new(""), false)?;
    for (path, metadata) in &changes.entries {
        place(&files.join(path), &folder.join(path), metadata)?;
        if !metadata.is_dir() {
            fs::remove_file(files.join(path))?;
        }
    }
    set_modes_and_times(folder, &changes.entries)?;
    remove(kept)
}

impl Changes {
    /// With `has_original` false, the image has no folder at this path, so all in it is new.
    fn find(&mut self, layers: &Layers<'_>, folder: &Path, has_original: bool) -> io::Result<()> {
        if has_original {
            for entry in fs::read_dir(layers.original.join(folder))? {
                let path = folder.join(entry?.file_name());
                if metadata_of(&layers.current.join(&path))?.is_none() {
                    self.removed.extend([path.as_os_str().as_bytes(), b"\0"].concat());
                }
            }
        }
        for entry in fs::read_dir(layers.current.join(folder))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            let current = entry.metadata()?;
            let original = if has_original {
                metadata_of(&layers.original.join(&path))?
            } else {
                None
            };
            let looks_the_same = match &original {
                Some(original) => {
                    appearance_of(&layers.original.join(&path), original)? == appearance_of(&entry.path(), &current)?
                }
                None => false,
            };
            if looks_the_same && is_untouched(layers, &path, &current)? {
                continue;
            }
            let count_before = self.entries.len();
            if current.is_dir() || current.is_file() || current.is_symlink() {
                self.entries.push((path.clone(), current.clone()));
            }
            if current.is_dir() {
                unlock(&entry.path())?;
                self.find(layers, &path, original.is_some_and(|original| original.is_dir()))?;
                if looks_the_same && self.entries.len() == count_before + 1 {
                    self.entries.pop();
                }
            }
        }
        Ok(())
    }
}

fn appearance_of(path: &Path, metadata: &Metadata) -> io::Result<Appearance> {
    let modified = (metadata.mtime(), metadata.mtime_nsec());
    Appearance::new(metadata.mode(), modified, metadata.len(), || fs::read_link(path))
}

/// An edit can keep a file's size and time.
fn is_untouched(layers: &Layers<'_>, path: &Path, metadata: &Metadata) -> io::Result<bool> {
    let current = layers.current.join(path);
    let original = layers.original.join(path);
    match layers.upper {
        Some(upper) => Ok(metadata_of(&upper.join(path))?.is_none()),
        None if metadata.is_file() => have_same_content(&File::open(current)?, &File::open(original)?),
        None => Ok(metadata.is_symlink()),
    }
}

fn have_same_content(a: &File, b: &File) -> io::Result<bool> {
    let next_part = |file: &File| {
        let mut part = Vec::new();
        file.take(COMPARED_BYTES).read_to_end(&mut part).map(|_| part)
    };
    loop {
        let part = next_part(a)?;
        if part != next_part(b)? {
            return Ok(false);
        }
        if part.is_empty() {
            return Ok(true);
        }
    }
}

/// Makes one entry, in the place of whatever else has its name. A folder that is there keeps its entries.
fn place(source: &Path, target: &Path, metadata: &Metadata) -> io::Result<()> {
    if metadata.is_dir() && metadata_of(target)?.is_some_and(|existing| existing.is_dir()) {
        return Ok(());
    }
    remove(target)?;
    if metadata.is_dir() {
        return fs::create_dir(target);
    }
    if metadata.is_file() && metadata.mode() & 0o400 == 0 {
        fs::set_permissions(source, Permissions::from_mode(metadata.mode() | 0o400))?;
    }
    copy_entry(source, target, None)
}

fn set_modes_and_times(top: &Path, entries: &[(PathBuf, Metadata)]) -> io::Result<()> {
    for (path, metadata) in entries.iter().rev().filter(|(_, metadata)| !metadata.is_symlink()) {
        let entry = File::open(top.join(path))?;
        entry.set_modified(metadata.modified()?)?;
        entry.set_permissions(Permissions::from_mode(metadata.mode() & 0o777))?;
    }
    Ok(())
}

fn metadata_of(path: &Path) -> io::Result<Option<Metadata>> {
    match path.symlink_metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        metadata => metadata.map(Some),
    }
}

/// Gives a folder's owner back all rights to it.
fn unlock(folder: &Path) -> io::Result<()> {
    match folder.metadata()?.mode() {
        mode if mode & 0o700 == 0o700 => Ok(()),
        mode => fs::set_permissions(folder, Permissions::from_mode(mode | 0o700)),
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match metadata_of(path)? {
        None => Ok(()),
        Some(metadata) if metadata.is_dir() => {
            unlock(path)?;
            fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()))?;
            fs::remove_dir(path)
        }
        Some(_) => fs::remove_file(path),
    }
}
