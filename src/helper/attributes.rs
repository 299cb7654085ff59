//! A file's extended attributes in the namespace `user`. Each is written as `name=value`, without that namespace.

use crate::{protocol::MAX_ATTRIBUTE_BYTES, sys::checked};
use std::{
    ffi::{CString, c_char, c_int, c_void},
    fs::File,
    io,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::Path,
};

unsafe extern "C" {
    fn listxattr(path: *const c_char, names: *mut c_char, size: usize) -> isize;
    fn getxattr(path: *const c_char, name: *const c_char, value: *mut c_void, size: usize) -> isize;
    fn fsetxattr(fd: c_int, name: *const c_char, value: *const c_void, size: usize, flags: c_int) -> c_int;
}

const NAMESPACE: &str = "user.";

/// Gives a line for each, as far as they are text of one line and fit into the limit.
pub fn lines_of(path: &Path) -> String {
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else {
        return String::new();
    };
    let mut names = [0_u8; 2 * MAX_ATTRIBUTE_BYTES];
    // SAFETY: the path ends in a NUL, and the size is the buffer's.
    let length = unsafe { listxattr(path.as_ptr(), names.as_mut_ptr().cast(), names.len()) };
    let mut lines = String::new();
    for name in names[..length.max(0) as usize].split(|&byte| byte == 0) {
        if let Some(line) = line_of(&path, name).filter(|line| lines.len() + line.len() <= MAX_ATTRIBUTE_BYTES) {
            lines += &line;
        }
    }
    lines
}

fn line_of(path: &CString, name: &[u8]) -> Option<String> {
    let short_name = str::from_utf8(name).ok()?.strip_prefix(NAMESPACE)?;
    let name = CString::new(name).ok()?;
    let mut value = [0_u8; MAX_ATTRIBUTE_BYTES];
    // SAFETY: both texts end in a NUL, and the size is the buffer's.
    let length = unsafe { getxattr(path.as_ptr(), name.as_ptr(), value.as_mut_ptr().cast(), value.len()) };
    let value = str::from_utf8(&value[..usize::try_from(length).ok()?]).ok()?;
    let line = format!("{short_name}={value}");
    (!short_name.contains('=') && !line.contains(char::is_control)).then(|| line + "\n")
}

pub fn set(file: &File, lines: &str) -> io::Result<()> {
    for (name, value) in lines.lines().filter_map(|line| line.split_once('=')) {
        let name = CString::new(format!("{NAMESPACE}{name}"))?;
        // SAFETY: the name ends in a NUL, and the size is the value's.
        checked(unsafe { fsetxattr(file.as_raw_fd(), name.as_ptr(), value.as_ptr().cast(), value.len(), 0) })?;
    }
    Ok(())
}
