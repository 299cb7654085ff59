//! Ends every descendant of this process, without forking.

use crate::sys::{self, Reaped};
use std::{collections::BTreeSet, fs, thread, time::Duration};

/// Returns once this process has no child left.
pub fn kill_descendants() {
    while has_descendants() {
        // Nothing is reaped until a scan finds no one new: a process that flees by forking
        // and exiting then fills the process table with its own zombies and is caught.
        let mut killed = BTreeSet::new();
        while descendants()
            .into_iter()
            .filter(|&pid| killed.insert(pid))
            .map(sys::kill_now)
            .count()
            > 0
        {}
        thread::sleep(Duration::from_micros(500));
    }
}

/// Reaps the children that have ended, and tells whether any is left.
pub fn has_descendants() -> bool {
    loop {
        match sys::reap() {
            Reaped::NoChildren => return false,
            Reaped::Child { .. } => {}
            Reaped::StillRunning => return true,
        }
    }
}

fn descendants() -> Vec<i32> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut others: Vec<(i32, i32)> = processes
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter_map(|pid| Some((pid, parent_of(pid)?)))
        .collect();
    let mut found = vec![std::process::id() as i32];
    let mut next = 0;
    while let Some(&ancestor) = found.get(next) {
        found.extend(
            others
                .extract_if(.., |&mut (_, parent)| parent == ancestor)
                .map(|(pid, _)| pid),
        );
        next += 1;
    }
    found.split_off(1)
}

fn parent_of(pid: i32) -> Option<i32> {
    // "pid (name) state parent ...", where the process chooses its name, brackets and all.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
}
