//! Copies files and trees, and keeps their holes. The helper compiles this file too.

use super::{blocks::next_data, floor::DiskFloor};
use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink},
    path::Path,
};

/// The most that is written before the caller is asked again.
const STEP_BYTES: u64 = 8 << 20;

/// It goes by path, so on the host it is only for trees in which no untrusted code has run.
#[derive(Clone, Copy, Default)]
pub struct TreeCopier {
    /// With none, the copies belong to this process's user.
    pub owner: Option<(u32, u32)>,
    pub floor: DiskFloor,
}

impl TreeCopier {
    /// Copies what is in `from`, but for the top-level name `skip`, into the existing folder `to`.
    /// Times are kept, since the bundler's cache goes by them.
    pub fn copy_contents(self, from: &Path, to: &Path, skip: Option<&str>) -> io::Result<()> {
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            if skip.is_some_and(|skip| entry.file_name() == skip) {
                continue;
            }
            self.copy_entry(&entry.path(), &to.join(entry.file_name()))?;
        }
        Ok(())
    }

    /// Copies a file, link or tree to a name that is not taken. Special files are left out.
    pub fn copy_entry(self, source: &Path, target: &Path) -> io::Result<()> {
        let metadata = source.symlink_metadata()?;
        let copy = if metadata.is_dir() {
            fs::create_dir(target)?;
            self.copy_contents(source, target, None)?;
            Some((File::open(target)?, 0o700))
        } else if metadata.is_file() {
            let copy = File::create_new(target)?;
            let about = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", source.display()));
            let original = File::open(source).map_err(about)?;
            copy_data(&original, &copy, |bytes| self.floor.check_room(&copy, bytes))?;
            Some((copy, 0o600))
        } else if metadata.is_symlink() {
            symlink(fs::read_link(source)?, target)?;
            None
        } else {
            return Ok(());
        };
        if let Some((copy, owner_may)) = copy {
            let mode = metadata.permissions().mode() & 0o777 | owner_may;
            copy.set_permissions(Permissions::from_mode(mode))?;
            copy.set_modified(metadata.modified()?)?;
        }
        if let Some((user, group)) = self.owner {
            lchown(target, Some(user), Some(group))?;
        }
        Ok(())
    }
}

/// Fills an empty file. `before_write` is given the size of each write, and can refuse it.
/// The library's copy shares the blocks where the file system has reflinks.
pub fn copy_data(
    mut source: &File,
    mut target: &File,
    mut before_write: impl FnMut(u64) -> io::Result<()>,
) -> io::Result<()> {
    let metadata = source.metadata()?;
    let size = metadata.len();
    let has_holes = metadata.blocks() * 512 < size;
    let mut offset = 0;
    while offset < size {
        let data = if has_holes {
            next_data(source, offset)?
        } else {
            Some(offset..size)
        };
        let Some(data) = data else { break };
        // A file that changes meanwhile can give an empty range, and the copy must still move on.
        let length = data.end.saturating_sub(data.start).clamp(1, STEP_BYTES);
        before_write(length)?;
        source.seek(SeekFrom::Start(data.start))?;
        target.seek(SeekFrom::Start(data.start))?;
        io::copy(&mut source.take(length), &mut target)?;
        offset = data.start + length;
    }
    if offset != size {
        target.set_len(size)?;
    }
    Ok(())
}
