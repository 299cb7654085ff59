//! The system call that confines a path to a folder.

use openat2::{OpenHow, ResolveFlags};
use rustix::{fs::OFlags, io::Errno};
use std::{
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
    path::Path,
};

pub(super) fn open_beneath(
    folder: impl AsFd,
    path: &Path,
    flags: OFlags,
    resolve: ResolveFlags,
) -> Result<OwnedFd, Errno> {
    // The kernel gives up when anything on the machine is renamed while it resolves a `..`.
    const ATTEMPTS: usize = 64;
    let mut how = OpenHow::new((flags | OFlags::CLOEXEC).bits() as i32, 0);
    how.resolve = ResolveFlags::BENEATH | resolve;
    let path = if path.as_os_str().is_empty() {
        Path::new(".")
    } else {
        path
    };
    for _ in 0..ATTEMPTS {
        match openat2::openat2(Some(folder.as_fd().as_raw_fd()), path, &how) {
            // SAFETY: the call has just made this descriptor, and nothing else owns it.
            Ok(fd) => return Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(Errno::from_io_error(&error).unwrap_or(Errno::INVAL)),
        }
    }
    Err(Errno::AGAIN)
}
