//! Chores that the daemon has done in short-lived containers.

use crate::{
    cgroup,
    copy::TreeCopier,
    protocol::{FOLDER_IS_ABSENT, HOME},
    sys,
};
use std::{
    fs,
    io::{self, Read},
    os::unix::process::parent_id,
    path::{Path, PathBuf},
};

/// The daemon keeps 64 KiB of a job's output.
const MAX_PASSWD_BYTES: u64 = 16 << 10;

/// Makes a file, whose owner tells the daemon who the sandbox's user is on the host, and prints the
/// limits that are really in force. A last line says whether the folder could be renamed.
pub fn probe(file: &str, folder: &str) -> io::Result<()> {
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
    println!("{}", fs::rename(folder, format!("{folder}-renamed")).is_ok());
    Ok(())
}

/// Copies the image's template out, if it has one.
pub fn unpack(from: &str, to: &str, copier: TreeCopier) -> io::Result<()> {
    if fs::exists(from)? {
        copier.copy_contents(Path::new(from), Path::new(to), None)
    } else {
        Ok(())
    }
}

/// Prints the image's `/etc/passwd` with a line for the sandbox's user, who keeps any name that the image has for it.
pub fn print_passwd() -> io::Result<()> {
    let mut bytes = Vec::new();
    if Path::new("/etc/passwd").is_file() {
        let _ = fs::File::open("/etc/passwd").and_then(|file| file.take(MAX_PASSWD_BYTES).read_to_end(&mut bytes));
    }
    let text = String::from_utf8_lossy(&bytes);
    let users = text.lines().map(|line| line.split(':').collect::<Vec<_>>());
    let (own, others): (Vec<_>, Vec<_>) = users
        .filter(|fields| fields.len() == 7)
        .partition(|fields| fields[2] == "1000");
    // Podman adds a line that has the number as its name.
    let name = own.first().map(|fields| fields[0]).filter(|name| *name != "1000");
    let shell = if Path::new("/bin/bash").exists() {
        "/bin/bash"
    } else {
        "/bin/sh"
    };
    println!("{}:x:1000:1000:Sandbox:{HOME}:{shell}", name.unwrap_or("sandbox"));
    others.iter().for_each(|fields| println!("{}", fields.join(":")));
    Ok(())
}

/// Prints what keeps this path from being made writable, if anything does, or that the image lacks it.
pub fn check_folder(path: &str) {
    let path = Path::new(path);
    let is_absent = |part: &Path| {
        part.symlink_metadata()
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    // The engine makes the rest of the way when it mounts the folder.
    let existing = path.ancestors().find(|part| !is_absent(part)).unwrap_or(path);
    match fs::canonicalize(existing) {
        Ok(real) if real != existing => {
            let instead = real
                .components()
                .chain(path.components().skip(existing.components().count()));
            println!(
                "leads through a link: name {} instead",
                instead.collect::<PathBuf>().display()
            );
        }
        Ok(real) if real.is_dir() && existing == path => {}
        Ok(real) if real.is_dir() => println!("{FOLDER_IS_ABSENT}"),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            println!("is within a folder that only root may enter: name that one instead");
        }
        _ => println!("is not a folder of the image"),
    }
}
