//! What a tree takes of the disk.

use super::{
    kind, open_folder,
    remove::enter,
    split,
    walk::{Found, Walk},
};
use crate::error::{Doing, ErrorKind, Result};
use std::{os::fd::AsFd, path::Path};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: u64,
    pub files: u64,
}

/// Which of a file's blocks count.
#[derive(Clone, Copy, PartialEq)]
pub enum Counted {
    AllBlocks,
    /// XFS reserves blocks past the end of a growing file, and frees them when a quota runs short. Leaving
    /// them out also leaves out extended attributes, so it is safe only where a quota counts those.
    BlocksOfContent,
}

impl Usage {
    /// Adds a folder of the daemon's, by its blocks. It fails with `TooLarge` once there are more than
    /// `most_files`, or if the tree is too deep to measure.
    pub fn add(&mut self, folder: &Path, most_files: u64, counted: Counted) -> Result<()> {
        let visit = |Found { stat, .. }: Found<'_>| {
            // A file's names are all within one sandbox, so their shares add up to it.
            let names = if kind(stat).is_dir() { 1 } else { stat.st_nlink.max(1) };
            let mut bytes = stat.st_blocks as u64 * 512;
            if counted == Counted::BlocksOfContent {
                bytes = bytes.min((stat.st_size as u64).next_multiple_of(stat.st_blksize as u64));
            }
            self.bytes += bytes.div_ceil(names as _);
            self.files += 1;
            if self.files > most_files {
                Err(ErrorKind::TooLarge.error(format!("it has more than {most_files} files")))
            } else {
                Ok(true)
            }
        };
        let (parent, name) = split(folder)?;
        let top = open_folder(parent)
            .and_then(|parent| enter(parent.as_fd(), name))
            .doing("measure the workspace")?;
        Walk::new(visit).unlocking(true).run(top)
    }
}
