mod browser;
mod client;
pub mod clients;
mod daemon;
pub mod e2b;
pub mod engine;
mod events;
pub mod fleet;
pub mod outside;
mod picture;
mod preview;
pub mod registry;
mod runtime;
mod server;
pub mod socket;
mod terminal;
mod wire;

pub use browser::Browser;
pub use client::{Api, Reply, Sandbox};
pub use daemon::{Daemon, Home};
pub use events::{Event, output_in, script, with};
pub use picture::Picture;
pub use preview::CONFIG_IMPORT;
pub use runtime::remotion_daemon;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use server::{Server, free_port};
pub use std::time::Duration;
pub use terminal::Terminal;
pub use wire::{Link, Refusal, Wire};

use std::{fs, process::Command, thread::sleep, time::Instant};

pub const TOKEN: &str = "token-of-the-test-suite";
pub const SMALL_IMAGE: &str = "sandbox-executor-small:local";

pub const GENERAL_IMAGE: &str = "sandbox-executor-general:local";
pub const GIT_IMAGE: &str = "reelbolt-sandbox-git:local";

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Polls until there is a value. The limit is generous: it catches hangs, and measures nothing.
#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "gave up waiting for {what}"
        );
        sleep(Duration::from_millis(40));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Runs a program of the host, which must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// How many of the machine's processes have `mark` in their command line.
pub fn processes_with(mark: &str) -> usize {
    let lines = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines
        .filter(|line| String::from_utf8_lossy(line).contains(mark))
        .count()
}

/// A `sleep` that no other test runs, and the word by which to find it.
pub fn marked_sleep() -> (String, String) {
    let mark = format!("900.{}", fastrand::u64(1 << 40..));
    (format!("sleep {mark}"), mark)
}

pub fn random_bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(count as u64).fill(&mut bytes);
    bytes
}
