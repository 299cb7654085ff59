//! Absolute links that point into the workspace.
//!
//! The kernel refuses every absolute link beneath a handle. So such a link is replaced in the path by what it
//! points to, and the kernel resolves the new path under the same confinement. Nothing here is trusted to confine.

use super::beneath::open_beneath;
use crate::protocol::WORKSPACE;
use openat2::ResolveFlags;
use rustix::{
    fs::{self, OFlags},
    io::Errno,
};
use std::{
    ffi::OsString,
    os::{fd::OwnedFd, unix::ffi::OsStringExt},
    path::{Path, PathBuf},
};

/// Each replacement takes about a dozen system calls.
const MAX_REPLACEMENTS: usize = 8;

/// Opens a path beneath the root, and follows all links that stay inside.
pub(super) fn open_following_links(root: &OwnedFd, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    match open(root, path, flags) {
        Err(Errno::XDEV) => open(root, &without_absolute_links(root, path, flags)?, flags),
        opened => opened,
    }
}

/// Gives a path to the same place that [`open`] takes. Whoever opens many parts of one path calls this once, because a
/// sandbox can make links that are slow to replace.
pub(super) fn without_absolute_links(root: &OwnedFd, path: &Path, flags: OFlags) -> Result<PathBuf, Errno> {
    let flags = OFlags::PATH | (flags & OFlags::NOFOLLOW);
    let mut path = path.to_owned();
    for _ in 0..=MAX_REPLACEMENTS {
        match open(root, &path, flags) {
            Err(Errno::XDEV) => path = replace_refused_link(root, &path)?,
            _ => return Ok(path),
        }
    }
    Err(Errno::LOOP)
}

/// The path from the root that the open link at `path` points to. `XDEV` means that it points outside.
pub(super) fn destination(link: &OwnedFd, path: &Path) -> Result<PathBuf, Errno> {
    let target = fs::readlinkat(link, "", Vec::new()).map_err(|_| Errno::XDEV)?;
    let target = PathBuf::from(OsString::from_vec(target.into_bytes()));
    if target.is_absolute() {
        Ok(target.strip_prefix(WORKSPACE).map_err(|_| Errno::XDEV)?.into())
    } else {
        Ok(path.parent().ok_or(Errno::XDEV)?.join(target))
    }
}

fn replace_refused_link(root: &OwnedFd, path: &Path) -> Result<PathBuf, Errno> {
    let longest_first: Vec<&Path> = path.ancestors().collect();
    let refused_count =
        longest_first.partition_point(|part| matches!(open(root, part, OFlags::PATH), Err(Errno::XDEV)));
    let link_path = longest_first[..refused_count].last().ok_or(Errno::XDEV)?;
    let link = open(root, link_path, OFlags::PATH | OFlags::NOFOLLOW)?;
    let mut new_path = destination(&link, link_path)?;
    new_path.extend(path.strip_prefix(link_path).map_err(|_| Errno::XDEV)?);
    Ok(new_path)
}

/// Follows only relative links.
pub(super) fn open(root: &OwnedFd, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    open_beneath(root, path, flags, ResolveFlags::NO_MAGICLINKS)
}
