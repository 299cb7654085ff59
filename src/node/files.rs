//! Operations on the daemon's own files. Paths that a sandbox chooses never come here: see `workspace/`.

use crate::{
    error::{Doing, Result},
    workspace::{Owner, remove_tree},
};
use rustix::{
    fs::{XattrFlags, lgetxattr, lsetxattr},
    io::Errno,
};
use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{PermissionsExt, lchown},
    path::{Path, PathBuf},
};
use uuid::Uuid;

pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let list = || -> io::Result<Vec<String>> {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    };
    list().doing(format_args!("list {}", folder.display()))
}

/// Makes a folder with exactly this mode, whatever the umask. With no owner, it belongs to the daemon.
pub fn make_folder(path: &Path, mode: u32, owner: Option<Owner>) -> Result<()> {
    let make = || {
        fs::create_dir(path)?;
        fs::set_permissions(path, Permissions::from_mode(mode))?;
        let (user, group) = owner.unzip();
        lchown(path, user, group)
    };
    make().doing(format_args!("make {}", path.display()))
}

/// Does nothing where files have no label.
pub fn copy_selinux_label(from: &Path, to: &Path) -> Result<()> {
    const ATTRIBUTE: &str = "security.selinux";
    let mut label = [0; 4096];
    let Ok(length) = lgetxattr(from, ATTRIBUTE, &mut label[..]) else {
        return Ok(());
    };
    match lsetxattr(to, ATTRIBUTE, &label[..length], XattrFlags::empty()) {
        // The file system was mounted with one label for all of its files.
        Err(Errno::NOTSUP) => Ok(()),
        labelled => labelled.doing(format_args!("label {}", to.display())),
    }
}

/// Writes a file so that it is never seen in part, even after a power cut.
pub fn write_atomically(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let staged = path.with_extension("new");
    remove_tree(&staged)?;
    let write = || {
        let mut file = File::create(&staged)?;
        file.write_all(content)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        fs::rename(&staged, path)?;
        sync_parent(path)
    };
    write().doing(format_args!("write {}", path.display()))
}

/// Gives a folder a name that nothing uses, and returns its new path. A removal that is then
/// interrupted can't leave half the folder under its old name.
pub fn rename_for_removal(folder: &Path) -> Result<PathBuf> {
    let new_path = folder.with_file_name(format!("unused-{}", Uuid::new_v4()));
    fs::rename(folder, &new_path).doing(format_args!("set {} aside", folder.display()))?;
    Ok(new_path)
}

/// Makes the creation, renaming or removal of a file survive a power cut.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
