//! Chores that the daemon has done in short-lived containers.

use crate::copy;
use std::{fs, io, path::Path};

/// The first of the named control-group files that exists: version 2's, then version 1's.
pub fn cgroup_file(names: [&str; 2]) -> Option<String> {
    names.iter().find_map(|name| fs::read_to_string(Path::new("/sys/fs/cgroup").join(name)).ok())
}

/// Makes a file, whose owner tells the daemon who the sandbox's user is on the host, and prints the
/// limits that are really in force.
pub fn probe(file: &str) -> io::Result<()> {
    fs::write(file, "")?;
    for names in [["memory.max", "memory/memory.limit_in_bytes"], ["pids.max", "pids/pids.max"]] {
        println!("{}", cgroup_file(names).as_deref().unwrap_or("max").trim());
    }
    Ok(())
}

/// Copies the image's template out, if it has one.
pub fn unpack(from: &str, to: &str) -> io::Result<()> {
    if fs::exists(from)? { copy::copy_contents(Path::new(from), Path::new(to), None, None) } else { Ok(()) }
}
