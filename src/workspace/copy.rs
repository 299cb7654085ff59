//! Copies a tree. It goes by path, so on the host it is only for trees in which no untrusted code has run.
//! The helper compiles this file too.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{PermissionsExt, lchown, symlink},
    path::Path,
};

/// Copies what is in `from`, but for the top-level name `skip`, into the existing folder `to`.
/// Times are kept, since the bundler's cache goes by them. Files are reflinked where the file
/// system can do that.
pub fn copy_contents(from: &Path, to: &Path, skip: Option<&str>, owner: Option<(u32, u32)>) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if skip.is_some_and(|skip| entry.file_name() == skip) {
            continue;
        }
        copy_entry(&entry.path(), &to.join(entry.file_name()), owner)?;
    }
    Ok(())
}

/// Copies a file, link or tree to a name that is not taken. Special files are left out.
pub fn copy_entry(source: &Path, target: &Path, owner: Option<(u32, u32)>) -> io::Result<()> {
    let metadata = source.symlink_metadata()?;
    let copy = if metadata.is_dir() {
        fs::create_dir(target)?;
        copy_contents(source, target, None, owner)?;
        Some((File::open(target)?, 0o700))
    } else if metadata.is_file() {
        let mut copy = File::create_new(target)?;
        let about = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", source.display()));
        io::copy(&mut File::open(source).map_err(about)?, &mut copy)?;
        Some((copy, 0o600))
    } else if metadata.is_symlink() {
        symlink(fs::read_link(source)?, target)?;
        None
    } else {
        return Ok(());
    };
    if let Some((copy, owner_may)) = copy {
        copy.set_permissions(Permissions::from_mode(
            metadata.permissions().mode() & 0o777 | owner_may,
        ))?;
        copy.set_modified(metadata.modified()?)?;
    }
    if let Some((user, group)) = owner {
        lchown(target, Some(user), Some(group))?;
    }
    Ok(())
}
