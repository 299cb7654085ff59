//! Lets the daemon work beside rootless Docker.
//!
//! That engine maps the sandbox's user to one of its own user's subordinate ids, whose files that user can't
//! change. Inside the engine's user namespace the same user is root, so the daemon moves there.

use crate::{
    Settings,
    error::{Doing, Result},
};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::{
    env,
    fs::{self, File},
    os::{
        fd::AsFd,
        unix::{fs::MetadataExt, net::UnixStream},
    },
    path::{Path, PathBuf},
};

/// Joins the engine's user namespace if the engine is this user's Docker. Bad settings are left for start-up to report.
///
/// # Safety
/// The process must have only one thread, because this changes its environment. The kernel demands the same.
pub unsafe fn join_its_namespace() -> Result<()> {
    let Ok(settings) = Settings::from_env() else {
        return Ok(());
    };
    let mut sockets = settings.engine.sockets.iter();
    let Some(socket) = sockets.find(|socket| UnixStream::connect(socket).is_ok()) else {
        return Ok(());
    };
    let Some(process) = own_docker_process(socket) else {
        return Ok(());
    };
    let namespace = File::open(process.join("ns/user")).doing("open rootless Docker's user namespace")?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))
        .doing("join rootless Docker's user namespace")?;
    // The process is now uid 0, whose default socket and folder differ. It keeps those of its user.
    // SAFETY: no other thread can be reading the environment.
    unsafe {
        env::set_var("DOCKER_HOST", socket);
        env::set_var("SANDBOX_ROOT", &settings.root.path);
    }
    Ok(())
}

/// The folder in `/proc` of the `dockerd` that serves this socket, if it runs as this user, who is not root.
fn own_docker_process(socket: &Path) -> Option<PathBuf> {
    let user = rustix::process::geteuid();
    let pid_file = socket.canonicalize().ok()?.with_file_name("docker.pid");
    let pid: u32 = fs::read_to_string(pid_file).ok()?.trim().parse().ok()?;
    let process = PathBuf::from(format!("/proc/{pid}"));
    let is_docker = fs::read_to_string(process.join("comm")).ok()?.trim() == "dockerd";
    let is_own = !user.is_root() && process.metadata().ok()?.uid() == user.as_raw();
    (is_docker && is_own).then_some(process)
}
