//! PID 1. It installs no signal handler, so nothing inside the container can signal it.

use crate::{
    direct, protocol,
    relay::Relay,
    sys::{self, Family, Watch},
    tree,
};
use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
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

/// Answers one request with new sockets. They belong to this container's network, so the daemon reaches its
/// loopback or a runner through them, with no process in between.
fn hand_over_sockets(daemon: &mut UnixStream) -> io::Result<()> {
    const UUID_LEN: usize = 36;
    let mut wanted = [0];
    daemon.read_exact(&mut wanted)?;
    let sockets = if wanted == [protocol::WANTS_RUNNER_SOCKET] {
        let mut request = [0; 2 * UUID_LEN];
        daemon.read_exact(&mut request)?;
        let (name, password) = request.split_at(UUID_LEN);
        (direct::connect(name, password).map(OwnedFd::from), None)
    } else {
        (sys::stream_socket(Family::Ipv4), sys::stream_socket(Family::Ipv6).ok())
    };
    match sockets {
        (Ok(first), second) => {
            sys::send_descriptors(daemon, first.as_raw_fd(), second.as_ref().map(AsRawFd::as_raw_fd))
        }
        // An answer with no socket reports a failure. The container may be short of memory for a moment.
        (Err(_), _) => daemon.write_all(&[0]),
    }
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
