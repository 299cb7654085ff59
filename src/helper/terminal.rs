//! Pseudo-terminals. The numbers hold on amd64 and arm64.

use crate::{protocol::WindowSize, sys::checked};
use std::{
    ffi::{c_int, c_uint, c_ulong},
    fs::File,
    io,
    os::{
        fd::AsRawFd,
        unix::{fs::OpenOptionsExt, process::CommandExt},
    },
    process::Command,
};

unsafe extern "C" {
    fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
    safe fn setsid() -> c_int;
}

const O_NOCTTY: c_int = 0o400;
const TCGETS: c_ulong = 0x5401;
const TCSETS: c_ulong = 0x5402;
const IUTF8: c_uint = 0o40000;
const TIOCSCTTY: c_ulong = 0x540e;
const TIOCSWINSZ: c_ulong = 0x5414;
const TIOCGPTN: c_ulong = 0x8004_5430;
const TIOCSPTLCK: c_ulong = 0x4004_5431;

/// Gives a command a new terminal and a session of its own, and returns the terminal's other end.
pub fn attach(command: &mut Command, size: WindowSize) -> io::Result<File> {
    let open = |path: &str| File::options().read(true).write(true).custom_flags(O_NOCTTY).open(path);
    let master = open("/dev/ptmx")?;
    let is_locked: c_int = 0;
    let mut number: c_uint = 0;
    // SAFETY: each request reads or writes one integer, which outlives the call.
    unsafe {
        checked(ioctl(master.as_raw_fd(), TIOCSPTLCK, &raw const is_locked))?;
        checked(ioctl(master.as_raw_fd(), TIOCGPTN, &raw mut number))?;
    }
    resize(&master, size)?;

    let device = open(&format!("/dev/pts/{number}"))?;
    erase_whole_characters(&device)?;
    command
        .stdin(device.try_clone()?)
        .stdout(device.try_clone()?)
        .stderr(device);
    // SAFETY: this process has one thread, and the function makes only system calls.
    unsafe { command.pre_exec(make_stdin_the_controlling_terminal) };
    Ok(master)
}

/// Otherwise Backspace would take one byte off a character that has several.
fn erase_whole_characters(device: &File) -> io::Result<()> {
    // This is the kernel's `struct termios`, which has 36 bytes and begins with the flags for input.
    let mut settings: [c_uint; 9] = [0; 9];
    // SAFETY: the request writes that struct into the array, which outlives the call.
    checked(unsafe { ioctl(device.as_raw_fd(), TCGETS, &raw mut settings) })?;
    settings[0] |= IUTF8;
    // SAFETY: the request reads that struct from the array, which outlives the call.
    checked(unsafe { ioctl(device.as_raw_fd(), TCSETS, &raw const settings) }).map(drop)
}

/// Job control and Ctrl-C work only in a session that has a controlling terminal.
fn make_stdin_the_controlling_terminal() -> io::Result<()> {
    checked(setsid())?;
    // SAFETY: the request takes one integer and touches no memory.
    checked(unsafe { ioctl(0, TIOCSCTTY, 0 as c_ulong) }).map(drop)
}

/// The kernel tells the foreground job with SIGWINCH.
pub fn resize(master: &File, size: WindowSize) -> io::Result<()> {
    let window: [u16; 4] = [size.rows, size.cols, 0, 0];
    // SAFETY: the array is a `struct winsize`, and outlives the call.
    checked(unsafe { ioctl(master.as_raw_fd(), TIOCSWINSZ, &raw const window) }).map(drop)
}
