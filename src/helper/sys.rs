//! The few system calls that the standard library lacks. The numbers hold on amd64 and arm64.

use std::{
    ffi::{c_int, c_short, c_ulong, c_void},
    io::{self, PipeReader},
    os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd},
    sync::atomic::{AtomicI32, AtomicI64, Ordering},
    time::Duration,
};

unsafe extern "C" {
    fn prctl(option: c_int, ...) -> c_int;
    fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
    fn poll(watches: *mut Watch, count: c_ulong, timeout_ms: c_int) -> c_int;
    fn wait4(pid: c_int, status: *mut c_int, options: c_int, usage: *mut [i64; 18]) -> c_int;
    fn signal(signal: c_int, handler: extern "C" fn(c_int)) -> usize;
    fn write(fd: c_int, bytes: *const c_void, count: usize) -> isize;
    fn sendmsg(fd: c_int, message: *const Message, flags: c_int) -> isize;
    fn setrlimit(resource: c_int, limits: *const [u64; 2]) -> c_int;
    fn __errno_location() -> *mut c_int;
    safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
}

pub fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

fn set_process_option(option: c_int, value: c_ulong) -> io::Result<()> {
    // SAFETY: all options that are used take one integer and touch no memory.
    checked(unsafe { prctl(option, value, 0 as c_ulong, 0 as c_ulong, 0 as c_ulong) }).map(drop)
}

pub fn die_with_parent() -> io::Result<()> {
    const PR_SET_PDEATHSIG: c_int = 1;
    const SIGKILL: c_ulong = 9;
    set_process_option(PR_SET_PDEATHSIG, SIGKILL)
}

pub fn become_non_dumpable() -> io::Result<()> {
    const PR_SET_DUMPABLE: c_int = 4;
    set_process_option(PR_SET_DUMPABLE, 0)
}

/// No program that this process starts can gain a privilege, by a setuid bit or otherwise.
pub fn forbid_new_privileges() -> io::Result<()> {
    const PR_SET_NO_NEW_PRIVS: c_int = 38;
    set_process_option(PR_SET_NO_NEW_PRIVS, 1)
}

/// Orphans among this process's descendants become its children, so none can leave its tree.
pub fn become_subreaper() -> io::Result<()> {
    const PR_SET_CHILD_SUBREAPER: c_int = 36;
    set_process_option(PR_SET_CHILD_SUBREAPER, 1)
}

/// `struct sock_filter`: one step of a seccomp filter.
#[derive(Default)]
#[repr(C)]
pub struct Instruction {
    pub code: u16,
    pub skip_if_true: u8,
    pub skip_if_false: u8,
    pub operand: u32,
}

/// `struct sock_fprog`.
#[repr(C)]
struct Filter {
    length: u16,
    instructions: *const Instruction,
}

/// An ordinary user may do this only after [`forbid_new_privileges`].
pub fn install_filter(program: &[Instruction]) -> io::Result<()> {
    const PR_SET_SECCOMP: c_int = 22;
    const SECCOMP_MODE_FILTER: c_ulong = 2;
    let filter = Filter {
        length: program.len() as u16,
        instructions: program.as_ptr(),
    };
    // SAFETY: the struct has the kernel's layout, and the kernel copies the program during the call.
    checked(unsafe { prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &raw const filter) }).map(drop)
}

pub enum Resource {
    FileSize = 1,
    CoreSize = 4,
}

/// Lowers a limit for good, for this process and all that it starts. One that is lower already stays.
pub fn lower_limit(resource: Resource, limit: u64) {
    // SAFETY: the array is a `struct rlimit`, and outlives the call.
    unsafe { setrlimit(resource as c_int, &[limit; 2]) };
}

pub fn set_nonblocking(fd: &impl AsRawFd) -> io::Result<()> {
    const F_SETFL: c_int = 4;
    const O_NONBLOCK: c_int = 0o4000;
    // SAFETY: the command takes one integer and touches no memory.
    checked(unsafe { fcntl(fd.as_raw_fd(), F_SETFL, O_NONBLOCK) }).map(drop)
}

/// A negative `pid` is a process group.
pub fn send_signal(pid: i32, number: u8) {
    kill(pid, number.into());
}

pub fn kill_now(pid: i32) {
    const SIGKILL: u8 = 9;
    send_signal(pid, SIGKILL);
}

/// Fails if this process may not send signals to that one. It sends none.
pub fn check_can_signal(pid: u32) -> io::Result<()> {
    checked(kill(pid as c_int, 0)).map(drop)
}

pub enum Reaped {
    Child { pid: i32, code: u8 },
    StillRunning,
    NoChildren,
}

static PEAK_KIB: AtomicI64 = AtomicI64::new(0);

/// The most memory that one process had, among those reaped since the last call and their descendants.
pub fn take_peak_mib() -> u32 {
    (PEAK_KIB.swap(0, Ordering::Relaxed) >> 10) as u32
}

pub fn reap() -> Reaped {
    /// The place of `ru_maxrss` in `struct rusage`.
    const MAX_RSS: usize = 4;
    const WNOHANG: c_int = 1;
    const ALL_KINDS_OF_CHILD: c_int = 0x4000_0000;
    let mut status = 0;
    let mut usage = [0; 18];
    // SAFETY: the array has the size of `struct rusage`, and it and `status` outlive the call.
    let pid = unsafe { wait4(-1, &mut status, WNOHANG | ALL_KINDS_OF_CHILD, &mut usage) };
    PEAK_KIB.fetch_max(usage[MAX_RSS], Ordering::Relaxed);
    match pid {
        0 => Reaped::StillRunning,
        ..0 => Reaped::NoChildren,
        pid if status & 0x7f == 0 => Reaped::Child {
            pid,
            code: (status >> 8) as u8,
        },
        pid => Reaped::Child {
            pid,
            code: 128 + (status & 0x7f) as u8,
        },
    }
}

/// A pipe that becomes readable when a child ends. A handler, unlike a blocked signal, is not
/// inherited by commands.
pub fn child_signals() -> io::Result<PipeReader> {
    const SIGCHLD: c_int = 17;
    static PIPE: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn notify(_: c_int) {
        // SAFETY: `write` may be called in a handler, the byte outlives it, and errno is put back.
        unsafe {
            let errno = *__errno_location();
            write(PIPE.load(Ordering::Relaxed), [0u8].as_ptr().cast(), 1);
            *__errno_location() = errno;
        }
    }
    let (reader, writer) = io::pipe()?;
    set_nonblocking(&writer)?;
    PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
    // SAFETY: the handler does only what a handler may.
    unsafe { signal(SIGCHLD, notify) };
    Ok(reader)
}

/// `struct pollfd`.
#[repr(C)]
pub struct Watch {
    fd: c_int,
    wanted: c_short,
    happened: c_short,
}

impl Watch {
    pub fn read(fd: Option<&impl AsRawFd>) -> Self {
        Self {
            fd: fd.map_or(-1, AsRawFd::as_raw_fd),
            wanted: 1,
            happened: 0,
        }
    }

    pub fn write(fd: Option<&impl AsRawFd>) -> Self {
        Self {
            wanted: 4,
            ..Self::read(fd)
        }
    }

    pub fn ready(&self) -> bool {
        self.happened != 0
    }
}

/// Waits until a watch is ready, a signal arrives or the time is up.
pub fn wait(watches: &mut [Watch], limit: Duration) {
    let limit_ms = c_int::try_from(limit.as_micros().div_ceil(1000)).unwrap_or(c_int::MAX);
    // SAFETY: the pointer and count describe a slice of `struct pollfd`.
    unsafe { poll(watches.as_mut_ptr(), watches.len() as c_ulong, limit_ms) };
}

pub enum Family {
    Ipv4 = 2,
    Ipv6 = 10,
}

/// The socket is not connected yet.
pub fn stream_socket(family: Family) -> io::Result<OwnedFd> {
    const SOCK_STREAM: c_int = 1;
    let fd = checked(socket(family as c_int, SOCK_STREAM, 0))?;
    // SAFETY: the call has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// `struct msghdr`.
#[repr(C)]
struct Message {
    name: usize,
    name_length: u32,
    parts: *const io::IoSlice<'static>,
    part_count: usize,
    control: *const Rights,
    control_length: usize,
    flags: c_int,
}

/// `struct cmsghdr` with room for two descriptors.
#[repr(C)]
struct Rights {
    length: usize,
    level: c_int,
    kind: c_int,
    fds: [RawFd; 2],
}

pub fn send_descriptors(socket: &impl AsRawFd, first: RawFd, second: Option<RawFd>) -> io::Result<()> {
    const SOL_SOCKET: c_int = 1;
    const SCM_RIGHTS: c_int = 1;
    let unused_bytes = if second.is_some() { 0 } else { size_of::<RawFd>() };
    let rights = Rights {
        length: size_of::<Rights>() - unused_bytes,
        level: SOL_SOCKET,
        kind: SCM_RIGHTS,
        fds: [first, second.unwrap_or(-1)],
    };
    let part = io::IoSlice::new(b"!");
    let message = Message {
        name: 0,
        name_length: 0,
        parts: &part,
        part_count: 1,
        control: &rights,
        control_length: size_of::<Rights>(),
        flags: 0,
    };
    // SAFETY: the structs have the kernel's layout, and all that they point to outlives the call.
    checked(unsafe { sendmsg(socket.as_raw_fd(), &message, 0) } as c_int).map(drop)
}
