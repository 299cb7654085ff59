//! Moves an entry within a workspace.

use super::{Workspace, refusal, split, write::write_refusal};
use crate::{
    error::{Error, ErrorKind, Result},
    model::WorkspacePath,
};
use rustix::{
    fs::{self, AtFlags},
    io::Errno,
};

#[derive(PartialEq, Eq)]
pub enum Renamed {
    Done,
    /// No rename leads into the overlay or out of it, and none moves a folder that the template has.
    NeedsCopy,
}

impl Workspace {
    /// Makes the folders above `to`, and replaces a file or an empty folder there. A link is moved, and not followed.
    pub fn rename(&self, from: &WorkspacePath, to: &WorkspacePath) -> Result<Renamed> {
        let (from_parent, from_name) = split(self.reachable(from)?)?;
        let (to_parent, to_name) = split(self.reachable(to)?)?;
        // These two are checked first, so that a move that can't work makes no folder.
        let from_folder = self.resolve_folder(from_parent).map_err(refusal)?;
        fs::statat(&from_folder, from_name, AtFlags::SYMLINK_NOFOLLOW).map_err(refusal)?;
        if to_parent.starts_with(from) {
            return Err(rename_refusal(Errno::INVAL));
        }
        let to_folder = self.make_folders(to_parent).map_err(write_refusal)?;
        let rename = || {
            if self.is_mount_point(&from_folder, from_name)? || self.is_mount_point(&to_folder, to_name)? {
                return Err(Errno::BUSY);
            }
            fs::renameat(&from_folder, from_name, &to_folder, to_name)
        };
        match rename() {
            Ok(()) => Ok(Renamed::Done),
            Err(Errno::XDEV) => Ok(Renamed::NeedsCopy),
            Err(errno) => Err(rename_refusal(errno)),
        }
    }
}

pub fn rename_refusal(errno: Errno) -> Error {
    match errno {
        Errno::NOTEMPTY | Errno::EXIST | Errno::ISDIR => {
            ErrorKind::Conflict.error("there is a folder at `to`: give the whole new path, or remove that folder first")
        }
        Errno::NOTDIR => ErrorKind::Conflict.error("there is a file where the move needs a folder"),
        Errno::BUSY => ErrorKind::Conflict.error("a mount, such as node_modules, can't be moved or replaced"),
        Errno::INVAL => ErrorKind::Invalid.error("a folder can't be moved into itself"),
        errno => refusal(errno),
    }
}
