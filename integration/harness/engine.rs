//! The engine under test, seen through its own command line.

use super::output_of;
use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

pub const ROOTLESS_USER: &str = "sandbox-executor-dev";

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| {
        panic!("{name} is not set: these tests need real engines, so run `make test` or `make test-own-engine`")
    })
}

pub fn name() -> String {
    variable("TEST_ENGINE")
}

pub fn state() -> PathBuf {
    variable("TEST_STATE").into()
}

pub fn socket() -> String {
    if name().starts_with("own-") {
        return variable("DOCKER_HOST");
    }
    socket_of(&name())
}

pub fn socket_of(engine: &str) -> String {
    format!("unix://{}/{engine}/run/engine.sock", state().display())
}

pub fn is_docker() -> bool {
    name().ends_with("docker")
}

pub fn is_rootless() -> bool {
    name().starts_with("rootless")
}

/// Only version 2 of control groups can be delegated to a rootless engine.
pub fn enforces_limits() -> bool {
    !is_rootless() || Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

/// Rootful Docker is told to allow that, and rootful Podman does as the kernel's module is set.
pub fn renames_image_folders() -> bool {
    let of_module = std::fs::read_to_string("/sys/module/overlay/parameters/redirect_dir").unwrap_or_default();
    !is_rootless() && (is_docker() || of_module.trim() == "Y")
}

/// The runtime for sandboxes, or an empty text for the engine's own.
pub fn runtime() -> String {
    env::var("TEST_RUNTIME").unwrap_or_default()
}

pub fn script() -> Command {
    let folder = if env::var_os("TEST_IN_GUEST").is_some() {
        "guest"
    } else {
        "scripts"
    };
    let mut script = Command::new(format!(
        "{}/integration/{folder}/engines.sh",
        env!("CARGO_MANIFEST_DIR")
    ));
    script.env("SANDBOX_DEV_STATE", state());
    script
}

pub fn command(arguments: &[&str]) -> Command {
    // Asked once, so that a benchmark's baseline does not pay for the script.
    static WORDS: LazyLock<String> = LazyLock::new(|| output_of(script().args(["words", &name()])));
    let mut words = WORDS.lines();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(arguments);
    command
}

#[track_caller]
pub fn cli(arguments: &[&str]) -> String {
    output_of(&mut command(arguments))
}

pub fn inspect(container: &str) -> serde_json::Value {
    serde_json::from_str::<serde_json::Value>(&cli(&["inspect", container])).unwrap()[0].take()
}

fn labelled(list: &[&str], field: &str, host_id: &str) -> Vec<String> {
    let filter = format!("label=sandbox-executor.host={host_id}");
    cli(&[list, &["--filter", &filter, "--format", field]].concat())
        .lines()
        .map(str::to_owned)
        .collect()
}

pub fn containers(host_id: &str) -> Vec<String> {
    labelled(&["ps", "--all"], "{{.Names}}", host_id)
}

/// The containers, volumes and networks of a host.
pub fn everything(host_id: &str) -> Vec<String> {
    [
        containers(host_id),
        labelled(&["volume", "ls"], "{{.Name}}", host_id),
        labelled(&["network", "ls"], "{{.Name}}", host_id),
    ]
    .concat()
}

/// Makes an image from the small one by running a script as root.
pub fn derive_image(tag: &str, script: &str) {
    derive_image_with(tag, script, &[]);
}

/// The changes are lines of a Dockerfile, such as `WORKDIR /a`.
pub fn derive_image_with(tag: &str, script: &str, changes: &[&str]) {
    let container = format!("derive-{}", super::new_id());
    cli(&[
        "run",
        "--name",
        &container,
        "--network",
        "none",
        "--entrypoint",
        "sh",
        super::SMALL_IMAGE,
        "-ec",
        script,
    ]);
    let mut commit = vec!["commit"];
    commit.extend(changes.iter().flat_map(|change| ["--change", change]));
    cli(&[&commit[..], &[&container, tag]].concat());
    cli(&["rm", &container]);
}
