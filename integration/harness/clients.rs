//! Runs Python and Node with the clients that `scripts/clients.sh` has installed.

use super::{Daemon, TOKEN, engine};
use std::{path::PathBuf, process::Command};

pub fn folder() -> PathBuf {
    engine::state().join("clients")
}

pub fn python(daemon: &Daemon) -> Command {
    program("python/bin/python", daemon)
}

pub fn node(daemon: &Daemon) -> Command {
    program("node/bin/node", daemon)
}

pub fn program(path: &str, daemon: &Daemon) -> Command {
    let mut command = Command::new(folder().join(path));
    command
        .current_dir(folder().join("project"))
        .env("HOME", &daemon.home.path)
        .env("PYTHONPYCACHEPREFIX", folder().join("bytecode"))
        .env("SANDBOX_URL", &daemon.address)
        .env("SANDBOX_API_TOKEN", TOKEN);
    command
}

/// Gives its stdout. Test runners explain their failures there, so a failure shows it too.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{stdout}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}
