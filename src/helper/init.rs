//! PID 1. It installs no signal handler, so nothing inside the container can signal it.

use crate::{
    protocol,
    relay::Relay,
    sys::{self, Watch},
    tree,
};
use std::{
    fs::File,
    io,
    os::{
        fd::AsRawFd,
        unix::{fs::MetadataExt, net::UnixListener},
    },
    path::Path,
    thread,
    time::{Duration, Instant},
};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than the daemon waits for the engine to start a container.
const HANDOFF_TIMEOUT: Duration = Duration::from_secs(150);

pub fn run() -> io::Result<()> {
    // An image could link the helper's folder into the workspace, where a command could replace the next runner.
    if Path::new(protocol::HELPER).canonicalize()? != Path::new(protocol::HELPER) {
        return Err(io::Error::other("the image has a link on the helper's path"));
    }
    let mut relay = Relay::open();
    // The folder is mounted only when the daemon wants the handles; it notices if they don't come.
    let _ = hand_over_workspace();
    // An engine that loses its run-time state removes a container without ending its processes.
    while !is_removed(protocol::WORKSPACE) && !is_removed(protocol::EGRESS_FOLDER_IN_PROXY) {
        // Commands belong to runners. Whatever PID 1 inherits has lost its runner.
        tree::kill_descendants();
        match &mut relay {
            Some(relay) => relay.turn(SWEEP_INTERVAL),
            None => thread::sleep(SWEEP_INTERVAL),
        }
    }
    Ok(())
}

fn is_removed(folder: &str) -> bool {
    Path::new(folder).metadata().is_ok_and(|metadata| metadata.nlink() == 0)
}

/// Gives the daemon, once, the workspace as the container sees it, overlay included, and the mount
/// namespace, which keeps that view whole if the container dies.
fn hand_over_workspace() -> io::Result<()> {
    let folder = protocol::HANDOFF_FOLDER;
    let name = protocol::SOCKET_NAME;
    let listener = UnixListener::bind(Path::new(folder).join(name))?;
    let started = Instant::now();
    let mut watch = [Watch::read(Some(&listener))];
    while !watch[0].ready() {
        if started.elapsed() > HANDOFF_TIMEOUT || is_removed(folder) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        sys::wait(&mut watch, SWEEP_INTERVAL);
    }
    let (daemon, _) = listener.accept()?;
    let handles = [File::open(protocol::WORKSPACE)?, File::open("/proc/self/ns/mnt")?];
    sys::send_descriptors(&daemon, handles.each_ref().map(AsRawFd::as_raw_fd))
}
