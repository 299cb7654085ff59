//! The helper's version of `workspace/blocks.rs`.

use crate::sys::checked;
use std::{
    ffi::c_int,
    fs::File,
    io,
    ops::Range,
    os::fd::{AsRawFd, BorrowedFd},
};

const SEEK_DATA: c_int = 3;
const SEEK_HOLE: c_int = 4;
const ENXIO: i32 = 6;

/// `struct statvfs` of a 64-bit Linux.
#[derive(Default)]
#[repr(C)]
struct FileSystem {
    _preferred_size: u64,
    block_size: u64,
    _blocks: u64,
    _free_blocks: u64,
    available_blocks: u64,
    _rest: [u64; 9],
}

unsafe extern "C" {
    fn fstatvfs(fd: c_int, stats: *mut FileSystem) -> c_int;
    safe fn lseek(fd: c_int, offset: i64, whence: c_int) -> i64;
}

pub fn free_bytes(file: BorrowedFd<'_>) -> io::Result<u64> {
    let mut stats = FileSystem::default();
    // SAFETY: the struct has the C library's size and layout, and outlives the call.
    checked(unsafe { fstatvfs(file.as_raw_fd(), &raw mut stats) })?;
    Ok(stats.available_blocks.saturating_mul(stats.block_size))
}

pub fn next_data(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    let seek = |offset: u64, whence| {
        let found = lseek(file.as_raw_fd(), offset as i64, whence);
        u64::try_from(found).map_err(|_| io::Error::last_os_error())
    };
    match seek(offset, SEEK_DATA) {
        Ok(start) => Ok(Some(start..seek(start, SEEK_HOLE)?)),
        Err(error) if error.raw_os_error() == Some(ENXIO) => Ok(None),
        Err(error) => Err(error),
    }
}
