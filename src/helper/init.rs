//! PID 1. It installs no signal handler, so nothing inside the container can signal it.

use crate::{relay::Relay, sys, tree, wire};
use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::net::UnixListener},
    path::Path,
    thread,
    time::Duration,
};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

pub fn run() -> io::Result<()> {
    let mut relay = Relay::open();
    // The folder is mounted only when the daemon wants the handles; it notices if they don't come.
    let _ = hand_over_workspace();
    loop {
        // Commands belong to runners. Whatever PID 1 inherits has lost its runner.
        tree::kill_descendants();
        match &mut relay {
            Some(relay) => relay.turn(SWEEP_INTERVAL),
            None => thread::sleep(SWEEP_INTERVAL),
        }
    }
}

/// Gives the daemon, once, the workspace as the container sees it, overlay included, and the mount
/// namespace, which keeps that view whole if the container dies.
fn hand_over_workspace() -> io::Result<()> {
    let (folder, name) = wire::HANDOFF;
    let listener = UnixListener::bind(Path::new(folder).join(name))?;
    let (daemon, _) = listener.accept()?;
    let handles = [File::open(wire::WORKSPACE)?, File::open("/proc/self/ns/mnt")?];
    sys::send_descriptors(&daemon, handles.each_ref().map(AsRawFd::as_raw_fd))
}
