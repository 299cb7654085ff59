//! Receives the workspace as a container sees it. An overlay on `node_modules` exists only in the
//! container's mount namespace, so the host folder would show an empty one.

use super::{
    ContainerView, Modules, Owner, Workspace, beneath::open_beneath, by_descriptor, open_folder, refusal, same_entry,
};
use crate::{
    error::{Doing, Error, ErrorKind, Result},
    protocol::SOCKET_NAME,
};
use openat2::ResolveFlags;
use rustix::{
    fs::{Mode, OFlags},
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags},
};
use std::{
    fs,
    io::{self, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::Path,
    thread,
    time::{Duration, Instant},
};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Where a container has overlays.
#[derive(Clone, Copy)]
pub struct Overlays {
    pub on_modules: bool,
    pub on_image_folders: bool,
}

impl Workspace {
    /// One of the image's writable folders, as the container sees it. The way there is read-only, and has no link.
    pub fn image_folder(&self, path: &str) -> Result<Self> {
        let container = self.container.as_ref();
        let container = container.ok_or_else(|| Error::not_running("its folders are back after the next command"))?;
        let path = Path::new(path.trim_start_matches('/'));
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        let folder = open_beneath(&container.root, path, flags, ResolveFlags::NO_SYMLINKS);
        Ok(Self::of(folder.map_err(refusal)?, self.owner))
    }
}

pub struct Handoff {
    pub workspace: Workspace,
    /// The connection to the container's PID 1, which no command can reach.
    pub init: UnixStream,
}

/// Takes the handles from a container that has just started. No command may have run in it, so that
/// only the helper has touched the socket's folder. It blocks for up to 10 seconds.
pub fn receive(socket_folder: &Path, folder: &Path, owner: Owner, overlays: Overlays) -> Result<Handoff> {
    const RECEIVING: &str = "receive the workspace from the container";
    let init = connect(socket_folder).doing(RECEIVING)?;
    let handles = receive_descriptors(&init).doing(RECEIVING)?.try_into();
    let [root, namespace]: [OwnedFd; 2] = handles
        .map_err(|_| io::Error::other("no handles came"))
        .doing(RECEIVING)?;
    let stats = rustix::fs::fstat(&root).and_then(|theirs| Ok((theirs, rustix::fs::stat(folder)?)));
    if !stats.is_ok_and(|(theirs, ours)| same_entry(&theirs, &ours)) {
        return Err(ErrorKind::Failed.error("the container's /workspace is not the daemon's folder"));
    }
    // This leaves the container a mount that nothing can be written to.
    let removed = fs::remove_file(socket_folder.join(SOCKET_NAME)).and_then(|()| fs::remove_dir(socket_folder));
    removed.doing("close the handoff")?;
    let mut workspace = Workspace::open(folder, owner, Modules::Plain)?;
    if overlays.on_modules || overlays.on_image_folders {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        workspace.container = Some(ContainerView {
            root: rustix::fs::openat(&root, "..", flags, Mode::empty()).doing(RECEIVING)?,
            _namespace: namespace,
        });
    }
    if overlays.on_modules {
        workspace.root = root;
        workspace.modules = Modules::Mounted;
    }
    Ok(Handoff { workspace, init })
}

fn connect(folder: &Path) -> io::Result<UnixStream> {
    // Through a descriptor, because a socket's own path may have only 107 bytes.
    let folder = open_folder(folder)?;
    let started = Instant::now();
    let stream = loop {
        match UnixStream::connect(format!("{}/{SOCKET_NAME}", by_descriptor(&folder))) {
            Err(_) if started.elapsed() < TIMEOUT => thread::sleep(Duration::from_millis(1)),
            stream => break stream?,
        }
    };
    stream.set_read_timeout(Some(TIMEOUT))?;
    Ok(stream)
}

/// Reads one byte, and gives the descriptors that came with it, of which there are at most two.
pub fn receive_descriptors(stream: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        stream,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let received = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    Ok(received)
}
