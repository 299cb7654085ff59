//! Copies out what a run has changed in one of its image's folders, and makes those changes again for a later run.
//!
//! The copy has two parts: `files`, with all that was added or changed, and `removed`, with a NUL after each path.
//! This runs in a container, as the sandbox's user, so a link that a run has planted can lead nowhere else.

use crate::{appearance::Appearance, copy::TreeCopier, protocol::is_staging_name};
use std::{
    collections::HashMap,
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
    /// There is none if the image lacks the folder.
    pub original: Option<&'a Path>,
    /// The overlay's upper layer. Without one, contents are compared.
    pub upper: Option<&'a Path>,
    /// Names at the top whose changes do not count.
    pub left_out: &'a [&'a str],
}

#[derive(Default)]
struct Changes {
    /// Each comes after its parent.
    entries: Vec<(PathBuf, Metadata)>,
    removed: Vec<u8>,
}

/// Makes entries, and keeps the hard links among them.
struct Placer {
    copier: TreeCopier,
    /// Where each file with several names was first placed, by its device and inode.
    first_targets: HashMap<(u64, u64), PathBuf>,
}

pub fn keep(layers: &Layers<'_>, out: &Path, copier: TreeCopier) -> io::Result<()> {
    let mut changes = Changes::default();
    unlock(layers.current)?;
    changes.find(layers, Path::new(""), layers.original)?;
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
    let mut placer = Placer::new(copier);
    for (path, metadata) in &changes.entries {
        placer.place(&layers.current.join(path), &out.join("files").join(path), metadata)?;
    }
    set_modes_and_times(&out.join("files"), &changes.entries)
}

/// Each file is deleted as soon as it is copied, so that the changes never take twice their room.
pub fn apply(kept: &Path, folder: &Path, copier: TreeCopier) -> io::Result<()> {
    fs::create_dir_all(folder)?;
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
        original: None,
        upper: None,
        left_out: &[],
    };
    let mut changes = Changes::default();
    changes.find(&everything, Path::new(""), None)?;
    let mut placer = Placer::new(copier);
    for (path, metadata) in &changes.entries {
        placer.place(&files.join(path), &folder.join(path), metadata)?;
        if !metadata.is_dir() {
            fs::remove_file(files.join(path))?;
        }
    }
    set_modes_and_times(folder, &changes.entries)?;
    remove(kept)
}

impl Changes {
    /// `image` is the top of the original. There is none if that has no folder at this path, so that all in it is new.
    fn find(&mut self, layers: &Layers<'_>, folder: &Path, image: Option<&Path>) -> io::Result<()> {
        let is_left_out = |path: &Path| layers.left_out.iter().any(|name| path == Path::new(name));
        if let Some(image) = image {
            for entry in fs::read_dir(image.join(folder))? {
                let path = folder.join(entry?.file_name());
                if !is_left_out(&path) && metadata_of(&layers.current.join(&path))?.is_none() {
                    self.removed.extend([path.as_os_str().as_bytes(), b"\0"].concat());
                }
            }
        }
        for entry in fs::read_dir(layers.current.join(folder))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            if is_left_out(&path) || is_staging_name(&entry.file_name()) {
                continue;
            }
            let current = entry.metadata()?;
            let mut looks_the_same = false;
            let mut image_below = None;
            if let Some(original_path) = image.map(|image| image.join(&path))
                && let Some(original) = metadata_of(&original_path)?
            {
                looks_the_same = appearance_of(&original_path, &original)? == appearance_of(&entry.path(), &current)?;
                if looks_the_same && is_untouched(layers, &path, &original_path, &current)? {
                    continue;
                }
                image_below = image.filter(|_| original.is_dir());
            }
            let count_before = self.entries.len();
            if current.is_dir() || current.is_file() || current.is_symlink() {
                self.entries.push((path.clone(), current.clone()));
            }
            if current.is_dir() {
                unlock(&entry.path())?;
                self.find(layers, &path, image_below)?;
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
fn is_untouched(layers: &Layers<'_>, path: &Path, original: &Path, metadata: &Metadata) -> io::Result<bool> {
    let current = layers.current.join(path);
    match layers.upper {
        // Below a renamed folder, an entry that the upper layer lacks is another one of the lower layer.
        Some(upper) => {
            Ok(metadata_of(&upper.join(path))?.is_none() && original.symlink_metadata()?.ino() == metadata.ino())
        }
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

impl Placer {
    fn new(copier: TreeCopier) -> Self {
        Self {
            copier,
            first_targets: HashMap::new(),
        }
    }

    /// Makes one entry, in the place of whatever else has its name. A folder that is there keeps its entries.
    fn place(&mut self, source: &Path, target: &Path, metadata: &Metadata) -> io::Result<()> {
        if metadata.is_dir() && metadata_of(target)?.is_some_and(|existing| existing.is_dir()) {
            return Ok(());
        }
        remove(target)?;
        if metadata.is_dir() {
            return fs::create_dir(target);
        }
        if metadata.is_file() && metadata.nlink() > 1 {
            let inode = (metadata.dev(), metadata.ino());
            let first_target = self.first_targets.entry(inode).or_insert_with(|| target.into());
            if first_target != target {
                return fs::hard_link(first_target, target);
            }
        }
        if metadata.is_file() && metadata.mode() & 0o400 == 0 {
            fs::set_permissions(source, Permissions::from_mode(metadata.mode() | 0o400))?;
        }
        self.copier.copy_entry(source, target)
    }
}

/// The times come first, because a mode may close a file that has another name still to be opened.
fn set_modes_and_times(top: &Path, entries: &[(PathBuf, Metadata)]) -> io::Result<()> {
    let files_and_folders = || entries.iter().rev().filter(|(_, metadata)| !metadata.is_symlink());
    for (path, metadata) in files_and_folders() {
        File::open(top.join(path))?.set_modified(metadata.modified()?)?;
    }
    for (path, metadata) in files_and_folders() {
        fs::set_permissions(top.join(path), Permissions::from_mode(metadata.mode() & 0o777))?;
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
