//! The settings of the container engine.

use super::egress;
use crate::{
    engine::{self, Network},
    error::Result,
    vars::{Vars, refuse},
};
use std::path::PathBuf;

pub fn read(vars: &Vars) -> Result<engine::Settings> {
    let egress = vars.flag("SANDBOX_NETWORK_EGRESS")?;
    let name = vars.name("SANDBOX_NETWORK")?.or(egress.then(|| "sandbox-net".into()));
    if name.as_deref() == Some("host") {
        return Err(refuse("SANDBOX_NETWORK can't be the host's own network"));
    }
    let network = name.filter(|name| egress || name != "none").map(|name| Network {
        name,
        internal: !egress,
    });
    Ok(engine::Settings {
        sockets: sockets(vars)?,
        runtime: vars.text("SANDBOX_RUNTIME")?.map(Into::into),
        network,
        outside_network: vars.name("SANDBOX_EGRESS_NETWORK")?,
        outside_hosts: egress::hosts(vars)?,
        auth_files: auth_files(vars)?,
    })
}

fn sockets(vars: &Vars) -> Result<Vec<PathBuf>> {
    let kinds = ["docker", "podman"];
    let kind = |value: &str| {
        kinds.into_iter().find(|kind| {
            value
                .rsplit('/')
                .next()
                .is_some_and(|name| name.eq_ignore_ascii_case(kind))
        })
    };
    let wanted = vars.get("SANDBOX_CONTAINER_CLI", "docker or podman", kind)?;

    let socket = |value: &str| {
        Some(value.trim_start_matches("unix://"))
            .filter(|path| path.starts_with('/'))
            .map(PathBuf::from)
    };
    let expected = "a socket on this machine, such as unix:///var/run/docker.sock";
    let variables = if wanted == Some("podman") {
        ["CONTAINER_HOST", "DOCKER_HOST"]
    } else {
        ["DOCKER_HOST", "CONTAINER_HOST"]
    };
    for variable in variables {
        if let Some(named) = vars.get(variable, expected, socket)? {
            return Ok(vec![named]);
        }
    }
    let user = rustix::process::geteuid();
    let own = vars
        .text("XDG_RUNTIME_DIR")?
        .map_or_else(|| format!("/run/user/{}", user.as_raw()), str::to_owned);
    let usual = [
        Some(("docker", "/var/run/docker.sock".into())),
        (!user.is_root()).then(|| ("podman", format!("{own}/podman/podman.sock"))),
        Some(("podman", "/run/podman/podman.sock".into())),
        (!user.is_root()).then(|| ("docker", format!("{own}/docker.sock"))),
    ];
    let usual = usual
        .into_iter()
        .flatten()
        .filter(|(kind, _)| wanted.is_none_or(|wanted| wanted == *kind));
    Ok(usual.map(|(_, path)| path.into()).collect())
}

fn auth_files(vars: &Vars) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for (variable, rest) in [
        ("REGISTRY_AUTH_FILE", ""),
        ("DOCKER_CONFIG", "/config.json"),
        ("XDG_RUNTIME_DIR", "/containers/auth.json"),
        ("HOME", "/.config/containers/auth.json"),
        ("HOME", "/.docker/config.json"),
    ] {
        files.extend(
            vars.text(variable)?
                .map(|start| PathBuf::from(format!("{start}{rest}"))),
        );
    }
    files.push(format!("/run/containers/{}/auth.json", rustix::process::geteuid().as_raw()).into());
    Ok(files)
}
