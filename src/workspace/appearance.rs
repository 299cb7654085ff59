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
pub enum Appearance {
    /// A copy does not keep a link's time.
    Link {
        target: PathBuf,
    },
    /// A folder's size depends on its history.
    Folder {
        mode: u32,
        modified: Time,
    },
    Other {
        mode: u32,
        modified: Time,
        size: u64,
    },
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
        Ok(match mode & KIND_BITS {
            LINK => Self::Link { target: read_link()? },
            FOLDER => Self::Folder { mode, modified },
            _ => Self::Other { mode, modified, size },
        })
    }
}
