//! What `copy.rs` and `floor.rs` ask of a file system. `helper/blocks.rs` gives the helper the same without a library.

use rustix::{
    fs::{self, SeekFrom},
    io::Errno,
};
use std::{fs::File, io, ops::Range, os::fd::BorrowedFd};

/// The room that is left for users other than root.
pub fn free_bytes(file: BorrowedFd<'_>) -> io::Result<u64> {
    let stats = fs::fstatvfs(file)?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
}

/// The first range from that offset on that is not a hole.
pub fn next_data(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    match fs::seek(file, SeekFrom::Data(offset)) {
        Ok(start) => Ok(Some(start..fs::seek(file, SeekFrom::Hole(start))?)),
        Err(Errno::NXIO) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
