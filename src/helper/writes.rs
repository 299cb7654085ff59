//! Tells the daemon what the kernel knows of this container's writes, and no walk of its folders shows.

use crate::{cgroup, protocol::WORKSPACE};
use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// Prints the bytes of deleted files that are still open, and a count that grows with each byte written.
///
/// Only files in the workspace and in these writable folders count, since all others are in memory.
pub fn report(writable: &[&str]) {
    let is_on_disk = |file: PathBuf| {
        writable
            .iter()
            .chain([&WORKSPACE])
            .any(|folder| file.starts_with(folder))
    };
    let mut deleted_files = HashMap::new();
    let mut written = written_by_cgroup();
    for process in entries(Path::new("/proc")).filter(is_number) {
        // This includes the children that the process has waited for.
        written += sum_of(
            &fs::read_to_string(process.path().join("io")).unwrap_or_default(),
            &["write_bytes:"],
        );
        for descriptor in entries(&process.path().join("fd")).map(|entry| entry.path()) {
            if fs::read_link(&descriptor).is_ok_and(is_on_disk)
                && let Ok(file) = fs::metadata(&descriptor)
                && file.nlink() == 0
            {
                deleted_files.insert((file.dev(), file.ino()), file.blocks() * 512);
            }
        }
    }
    println!("{} {written}", deleted_files.values().sum::<u64>());
}

/// A process can close its own entry in `/proc`, but it can't keep its writes out of these counters.
fn written_by_cgroup() -> u64 {
    let memory = cgroup::own_file(["memory.stat", "memory/memory.stat"]).unwrap_or_default();
    let devices = cgroup::own_file(["io.stat", "blkio/blkio.throttle.io_service_bytes"]).unwrap_or_default();
    let on_its_way = sum_of(
        &memory,
        &["file_dirty", "file_writeback", "total_dirty", "total_writeback"],
    );
    on_its_way + sum_of(&devices, &["wbytes", "Write"])
}

/// Adds up the numbers that follow these names, after a space or an equals sign.
fn sum_of(text: &str, names: &[&str]) -> u64 {
    let words: Vec<&str> = text.split([' ', '=', '\n']).collect();
    words
        .windows(2)
        .filter(|pair| names.contains(&pair[0]))
        .filter_map(|pair| pair[1].parse::<u64>().ok())
        .sum()
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn is_number(entry: &fs::DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit)
}
