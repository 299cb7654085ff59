//! Keeps a sandbox's files out of git's own folders on this machine.
//!
//! Such a folder holds commits that may exist nowhere else, and git runs the hooks and commands that it names.

use crate::{ErrorKind, Result};
use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

/// Leaves what is in a `.git` out of an archive, and the empty folder in, so that it can be named.
pub const CONTENTS_PATTERN: &str = "**/.git/*";

/// Whether git would take these folders for one of its own once they are merged.
///
/// It finds a bare repository by its entries, whatever its name. A file or link named `.git` can lead to any folder.
pub fn is_git_folder(merged: &[&Path]) -> bool {
    is_git_folder_with(merged, None)
}

fn is_git_folder_with(merged: &[&Path], added_name: Option<&OsStr>) -> bool {
    // A folder that is closed could hide its entries, and would be opened by the merge.
    let may_exist = |path: PathBuf| match path.symlink_metadata() {
        Ok(_) => true,
        Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
    };
    let is_added = |name: &str| added_name.is_some_and(|added| added.eq_ignore_ascii_case(name));
    let has = |name: &str| is_added(name) || merged.iter().any(|folder| may_exist(folder.join(name)));
    let is_named_git = |path: &&Path| path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
    merged.iter().any(is_named_git) || has("HEAD") && (has("objects") || has("commondir"))
}

/// Fails if that path is in such a folder, also by way of a link that an earlier copy has brought.
pub fn check_destination(path: &Path, is_folder: bool) -> Result<()> {
    // A copied file replaces a link that has its name, and a copied folder goes where the link leads.
    let folder = if is_folder { path } else { path.parent().unwrap_or(path) };
    let folder = Path::new(".").join(folder);
    let existing = folder
        .ancestors()
        .find_map(|part| part.canonicalize().ok())
        .unwrap_or_default();
    let missing = path.ancestors().take_while(|part| *part == path || !part.exists());
    let missing: Vec<&Path> = missing.collect();
    let completes_one = |part: &&Path| is_git_folder_with(&[part.parent().unwrap_or(part)], part.file_name());
    let mut folders = existing.ancestors().chain(missing.iter().copied());
    if folders.any(|part| is_git_folder(&[part])) || missing.iter().any(completes_one) {
        return Err(refusal(path));
    }
    Ok(())
}

pub fn refusal(path: &Path) -> crate::Error {
    let advice = "--with-git copies it all the same, and git then runs whatever the sandbox has put there";
    ErrorKind::Invalid.error(format!("{} would be among git's own files: {advice}", path.display()))
}
