//! Chores that the daemon has done in short-lived containers.

use crate::{cgroup, copy, sys};
use std::{fs, io, os::unix::process::parent_id, path::Path};

/// Makes a file, whose owner tells the daemon who the sandbox's user is on the host, and prints the
/// limits that are really in force.
pub fn probe(file: &str) -> io::Result<()> {
    // Timeouts and cancellation rest on signals, which a security module's policy can deny.
    sys::check_can_signal(parent_id())
        .map_err(|error| io::Error::other(format!("its processes may not signal each other: {error}")))?;
    fs::write(file, "")?;
    for names in [
        ["memory.max", "memory/memory.limit_in_bytes"],
        ["pids.max", "pids/pids.max"],
        ["cpu.max", "cpu/cpu.cfs_quota_us"],
    ] {
        println!("{}", cgroup::file(names).as_deref().unwrap_or("max").trim());
    }
    Ok(())
}

/// Copies the image's template out, if it has one.
pub fn unpack(from: &str, to: &str) -> io::Result<()> {
    if fs::exists(from)? {
        copy::copy_contents(Path::new(from), Path::new(to), None, None)
    } else {
        Ok(())
    }
}
