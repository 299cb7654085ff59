//! The design that this daemon replaces: the engine's command line, and a copy of the template.

use crate::harness::*;
use std::{fs, os::unix::fs::chown, path::PathBuf};

pub const RUNTIME_IMAGE: &str = "reelbolt-sandbox-runtime:local";
const COLD_IMAGE: &str = "sandbox-executor-cold:local";

/// The runtime image without its bundler cache, which that design neither has nor copies.
pub fn make_cold_image() {
    let name = format!("cold-{}", new_id());
    engine::cli(&[
        "run",
        "--name",
        &name,
        "--network",
        "none",
        RUNTIME_IMAGE,
        "rm",
        "-r",
        "/opt/remotion-template/node_modules/.cache",
    ]);
    engine::cli(&["commit", &name, COLD_IMAGE]);
    engine::cli(&["rm", &name]);
}

pub struct Container {
    pub name: String,
    pub workspace: PathBuf,
}

impl Container {
    /// `run -d`, with the daemon's limits and lockdown.
    pub fn run(home: &Home, image: &str) -> Self {
        let name = format!("baseline-{}", new_id());
        let workspace = home.path.join(&name);
        fs::create_dir_all(workspace.join("tmp")).unwrap();
        for folder in [&workspace, &workspace.join("tmp")] {
            chown(folder, Some(1000), Some(1000)).unwrap();
        }
        let line = format!(
            "run -d --name {name} --network none --read-only --cap-drop ALL --security-opt no-new-privileges --user 1000:1000 \
             --memory 2g --memory-swap 2g --cpus 2 --pids-limit 256 --shm-size 1g --tmpfs /tmp:size=256m --log-driver none \
             --stop-timeout 0 -e HOME=/tmp -e TMPDIR=/workspace/tmp -w /workspace -v {}:/workspace --entrypoint sleep {image} 3600",
            workspace.display()
        );
        engine::cli(&line.split_whitespace().collect::<Vec<_>>());
        Self { name, workspace }
    }

    /// A container with a usable workspace.
    pub fn create(home: &Home) -> Self {
        let container = Self::run(home, COLD_IMAGE);
        container.exec(&["cp", "-a", "/opt/remotion-template/.", "/workspace"]);
        container
    }

    pub fn exec(&self, argv: &[&str]) {
        engine::cli(&[&["exec", &self.name], argv].concat());
    }

    /// The engine's own exec stream, through its socket. Docker's client speaks to both engines.
    pub fn stream(&self, argv: &[&str]) -> std::process::Command {
        let mut command = std::process::Command::new("/usr/bin/docker");
        command
            .args(["--host", &engine::socket(), "exec", &self.name])
            .args(argv);
        command
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        engine::cli(&["rm", "--force", &self.name]);
        fs::remove_dir_all(&self.workspace).unwrap();
    }
}
