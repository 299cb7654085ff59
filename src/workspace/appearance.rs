//! The one rule by which a fork and a save tell that an entry of an overlay still looks like the image's.
//! The helper compiles this file too.
//!
//! An entry is unchanged if the upper layer lacks it and it also looks the same. The first test alone is not enough,
//! since a folder that was renamed within the overlay has the image's entries of another place.

use std::{io, path::PathBuf};

const KIND_BITS: u32 = 0o170_000;
const FOLDER: u32 = 0o040_000;
const LINK: u32 = 0o120_000;

#[derive(PartialEq)]
pub struct Appearance {
    mode: u32,
    /// A copy does not keep a link's time.
    modified: Option<Time>,
    /// A folder's size depends on its history.
    size: Option<u64>,
    link_target: Option<PathBuf>,
}

/// Seconds and nanoseconds.
type Time = (i64, i64);

impl Appearance {
    /// Takes the fields of `lstat`.
    pub fn new(
        mode: u32,
        modified: Time,
        size: u64,
        read_link: impl FnOnce() -> io::Result<PathBuf>,
    ) -> io::Result<Self> {
        let kind = mode & KIND_BITS;
        Ok(Self {
            mode,
            modified: (kind != LINK).then_some(modified),
            size: (kind != FOLDER).then_some(size),
            link_target: (kind == LINK).then(read_link).transpose()?,
        })
    }
}
