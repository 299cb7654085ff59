//! PID 1. It installs no signal handler, so nothing inside the container can signal it.

use crate::{
    protocol,
    relay::Relay,
    sys::{self, Family, Watch},
    tree,
};
use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::AsRawFd,
        unix::{
            fs::MetadataExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::Path,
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
    let mut daemon = hand_over_workspace().ok();
    // An engine that loses its run-time state removes a container without ending its processes.
    while !is_removed(protocol::WORKSPACE) && !is_removed(protocol::EGRESS_FOLDER_IN_PROXY) {
        // Commands belong to runners. Whatever PID 1 inherits has lost its runner.
        tree::kill_descendants();
        let mut watches = vec![Watch::read(daemon.as_ref())];
        watches.extend(relay.iter().flat_map(Relay::watches));
        sys::wait(&mut watches, SWEEP_INTERVAL);
        if let Some(relay) = &mut relay {
            relay.advance(&watches[1..]);
        }
        if watches[0].ready() {
            daemon.take_if(|daemon| hand_over_sockets(daemon).is_err());
        }
    }
    Ok(())
}

/// Answers one byte with new TCP sockets. They belong to this container's network, so the daemon reaches its
/// loopback through them, with no process in between.
fn hand_over_sockets(daemon: &mut UnixStream) -> io::Result<()> {
    daemon.read_exact(&mut [0])?;
    // An answer with no socket reports a failure. The container may be short of memory for a moment.
    let Ok(ipv4) = sys::stream_socket(Family::Ipv4) else {
        return daemon.write_all(&[0]);
    };
    let ipv6 = sys::stream_socket(Family::Ipv6).ok();
    sys::send_descriptors(daemon, ipv4.as_raw_fd(), ipv6.as_ref().map(AsRawFd::as_raw_fd))
}

fn is_removed(folder: &str) -> bool {
    Path::new(folder).metadata().is_ok_and(|metadata| metadata.nlink() == 0)
}

/// Gives the daemon, once, the workspace as the container sees it, overlay included, and the mount
/// namespace, which keeps that view whole if the container dies. The connection stays open.
fn hand_over_workspace() -> io::Result<UnixStream> {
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
    let workspace = File::open(protocol::WORKSPACE)?;
    let namespace = File::open("/proc/self/ns/mnt")?;
    sys::send_descriptors(&daemon, workspace.as_raw_fd(), Some(namespace.as_raw_fd()))?;
    daemon.set_nonblocking(true)?;
    Ok(daemon)
}
