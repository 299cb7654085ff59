//! Reads the environment into each module's own settings.

mod egress;
mod profile;
#[cfg(test)]
mod tests;

use crate::{
    engine::{self, Network},
    error::Result,
    fleet, http,
    model::{Allowlist, ImageName, Limits, Patterns, Size},
    remotion,
    sandbox::{DiskLimits, Pull, Settings},
    store,
    vars::{Vars, is_name, refuse},
    workspace::archive,
};
use std::{ffi::OsString, net::IpAddr, path::PathBuf};

impl Settings {
    /// Reads the `SANDBOX_*` variables of this process.
    pub fn from_env() -> Result<Self> {
        Self::from_vars(std::env::vars_os())
    }

    /// Reads the same variables from a list.
    pub fn from_vars<K: Into<OsString>, V: Into<OsString>>(vars: impl IntoIterator<Item = (K, V)>) -> Result<Self> {
        sandboxes(&Vars::new(vars))
    }
}

pub fn sandboxes(vars: &Vars) -> Result<Settings> {
    let profile = profile::read(vars)?;
    let vars = &vars.with_defaults(profile.defaults);
    let engine = engine(vars)?;
    let root = root(vars)?;
    let commands = vars.list("SANDBOX_EXEC_ALLOW")?.chain(remotion::ALLOWED).chain(profile.commands.iter().copied());
    let retain = match vars.text("SANDBOX_RETAIN")? {
        None | Some("0" | "0s") => None,
        Some(_) => Some(vars.duration("SANDBOX_RETAIN", 0)?),
    };
    let save_bytes = vars.named_size("SANDBOX_SAVE_MAX_BYTES", 20 << 30)?;
    let memory = vars.size("SANDBOX_MEMORY_LIMIT", 2 << 30)?;
    if memory < Size(6 << 20) {
        return Err(refuse(format!("SANDBOX_MEMORY_LIMIT is {memory}, and no container starts with less than 6m")));
    }
    let disk = DiskLimits {
        bytes: vars.size("SANDBOX_DISK_LIMIT", 10 << 30)?.0,
        files: vars.count("SANDBOX_DISK_FILE_LIMIT", 1, 1_000_000)?,
        min_free: if vars.text("SANDBOX_MIN_FREE_DISK")? == Some("0") {
            0
        } else {
            vars.size("SANDBOX_MIN_FREE_DISK", 1 << 30)?.0
        },
    };
    Ok(Settings {
        egress: egress::policy(vars, engine.network.is_some())?,
        npm_registry: egress::npm_registry(vars)?.map(Into::into),
        extra_ca: vars.text("SANDBOX_EXTRA_CA_FILE")?.map(Into::into),
        image_allow: Patterns::new(vars.list("SANDBOX_IMAGE_ALLOW")?),
        pull: vars.choice(
            "SANDBOX_PULL",
            &[("auto", Pull::Auto), ("always", Pull::Always), ("missing", Pull::Missing), ("never", Pull::Never)],
        )?,
        git_allow: Patterns::new(vars.list("SANDBOX_GIT_ALLOW")?),
        git_image: image(vars, "SANDBOX_GIT_IMAGE", "reelbolt-sandbox-git:local")?,
        mirror_ttl: vars.duration("SANDBOX_GIT_MIRROR_TTL", 7 * 86_400)?,
        store: store(vars, &root)?,
        retain,
        save_limits: archive::Limits {
            entries: (disk.files.saturating_mul(2), "twice SANDBOX_DISK_FILE_LIMIT"),
            bytes: save_bytes,
            file_bytes: save_bytes,
            ..archive::Limits::NONE
        },
        disk,
        adopt: vars.choice("SANDBOX_ON_RESTART", &[("purge", false), ("adopt", true)])?,
        engine,
        root,
        host_id: vars.name("SANDBOX_HOST_ID")?,
        image: image(vars, "SANDBOX_IMAGE", "reelbolt-sandbox-runtime:local")?,
        limits: Limits {
            memory,
            cpus: vars.count("SANDBOX_CPU_LIMIT", 0.01, 2.0)?,
            pids: vars.count("SANDBOX_PIDS_LIMIT", Limits::LEAST_PIDS, 1024)?,
            shm: vars.size("SANDBOX_SHM_SIZE", 1 << 30)?,
        },
        allow_unenforced_limits: vars.flag("SANDBOX_ALLOW_UNENFORCED_LIMITS")?,
        copy_modules: vars.flag("SANDBOX_COPY_MODULES")?,
        max_sandboxes: vars.count("MAX_SANDBOXES", 1, 100)?,
        pool_size: vars.count("SANDBOX_POOL_SIZE", 0, 2)?,
        ttl: vars.duration("SANDBOX_TTL", 3600)?,
        status_is_activity: vars.flag("SANDBOX_STATUS_IS_ACTIVITY")?,
        exec_timeout: vars.duration("SANDBOX_EXEC_TIMEOUT", 300)?,
        exec_max_timeout: vars.duration("SANDBOX_EXEC_MAX_TIMEOUT", 900)?,
        allowlist: Allowlist::new(commands),
        max_file_bytes: vars.size("SANDBOX_MAX_RENDER_BYTES", 4 << 30)?.0,
        exec_buffer_bytes: vars.size("SANDBOX_EXEC_BUFFER_BYTES", 256 << 20)?.0 as usize,
        archive_limits: archive::Limits {
            entries: (vars.count("SANDBOX_WORKSPACE_MAX_ENTRIES", 1, 20_000)?, "SANDBOX_WORKSPACE_MAX_ENTRIES"),
            bytes: vars.named_size("SANDBOX_WORKSPACE_MAX_BYTES", 2 << 30)?,
            file_bytes: vars.named_size("SANDBOX_WORKSPACE_MAX_FILE_BYTES", 512 << 20)?,
            packed_bytes: vars.named_size("SANDBOX_MAX_WORKSPACE_ARCHIVE_BYTES", 1 << 30)?,
            ..archive::Limits::NONE
        },
    })
}

fn image(vars: &Vars, name: &str, default: &str) -> Result<ImageName> {
    vars.text(name)?.unwrap_or(default).parse().map_err(|error| refuse(format!("{name}: {error}")))
}

fn store(vars: &Vars, root: &std::path::Path) -> Result<store::Settings> {
    let is_bucket = vars.text("SANDBOX_STORE")?.is_some_and(|value| value.starts_with("s3://"));
    let options = store::Options(if is_bucket { vars.with_prefix("AWS_")? } else { Vec::new() });
    let place = |value: &str| match value.strip_prefix("s3://") {
        Some(rest) => {
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            let options = options.clone();
            is_name(bucket).then(|| store::Settings::Bucket { bucket: bucket.into(), prefix: prefix.into(), options })
        }
        None => Some(value.trim_start_matches("file://"))
            .filter(|path| !path.contains("://"))
            .and_then(|path| std::path::absolute(path).ok())
            .map(store::Settings::Folder),
    };
    Ok(vars
        .get("SANDBOX_STORE", "a folder or s3://bucket/prefix", place)?
        .unwrap_or_else(|| store::Settings::Folder(root.join(".executor/store"))))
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
        files.extend(vars.text(variable)?.map(|start| PathBuf::from(format!("{start}{rest}"))));
    }
    files.push(format!("/run/containers/{}/auth.json", rustix::process::geteuid().as_raw()).into());
    Ok(files)
}

pub fn listen_address(vars: &Vars) -> Result<std::net::SocketAddr> {
    let address = |value: &str| value.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let bind = vars.get("SANDBOX_BIND", "an IP address", address)?.unwrap_or([0, 0, 0, 0].into());
    Ok((bind, vars.get("PORT", "a port number", |value| value.parse().ok())?.unwrap_or(8080)).into())
}

pub fn http(vars: &Vars) -> Result<http::Settings> {
    let token = vars.secret("SANDBOX_API_TOKEN")?.ok_or_else(|| {
        refuse("SANDBOX_API_TOKEN is required: set it, or SANDBOX_API_TOKEN_FILE, to a secret such as `openssl rand -hex 32` makes")
    })?;
    if token.contains(char::is_control) {
        return Err(refuse("SANDBOX_API_TOKEN must be one line of text"));
    }
    Ok(http::Settings { address: listen_address(vars)?, token })
}

pub fn fleet(vars: &Vars) -> Result<fleet::Settings> {
    let server = |text: &str| {
        let url =
            url::Url::parse(&if text.contains("://") { text.trim().into() } else { format!("nats://{}", text.trim()) })
                .ok();
        url.filter(|url| ["nats", "tls"].contains(&url.scheme()) && url.has_host())
    };
    let servers = vars.secret("SANDBOX_NATS_URL")?.and_then(|list| list.split(',').map(server).collect());
    let file = |name| Ok::<_, crate::Error>(vars.text(name)?.map(PathBuf::from));
    let pool = |value: &str| fleet::is_pool_name(value).then(|| value.to_owned());
    Ok(fleet::Settings {
        servers: servers.ok_or_else(|| refuse("SANDBOX_NATS_URL must name NATS, such as tls://nats.internal:4222"))?,
        credentials_file: file("SANDBOX_NATS_CREDS_FILE")?,
        token_file: file("SANDBOX_NATS_TOKEN_FILE")?,
        ca_file: file("SANDBOX_NATS_CA_FILE")?,
        replicas: vars.count("SANDBOX_NATS_REPLICAS", 1, 1)?,
        pool: vars
            .get("SANDBOX_FLEET_POOL", "up to 63 letters, digits, dashes and underscores", pool)?
            .unwrap_or("default".into()),
        claim_timeout: vars.duration("SANDBOX_CLAIM_TIMEOUT", 60)?,
        drain_timeout: vars.duration("SANDBOX_DRAIN_TIMEOUT", 600)?,
    })
}

fn engine(vars: &Vars) -> Result<engine::Settings> {
    let egress = vars.flag("SANDBOX_NETWORK_EGRESS")?;
    let name = vars.name("SANDBOX_NETWORK")?.or(egress.then(|| "sandbox-net".into()));
    if name.as_deref() == Some("host") {
        return Err(refuse("SANDBOX_NETWORK can't be the host's own network"));
    }
    let network = name.filter(|name| egress || name != "none").map(|name| Network { name, internal: !egress });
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
        kinds.into_iter().find(|kind| value.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case(kind)))
    };
    let wanted = vars.get("SANDBOX_CONTAINER_CLI", "docker or podman", kind)?;

    let socket =
        |value: &str| Some(value.trim_start_matches("unix://")).filter(|path| path.starts_with('/')).map(PathBuf::from);
    let expected = "a socket on this machine, such as unix:///var/run/docker.sock";
    let variables =
        if wanted == Some("podman") { ["CONTAINER_HOST", "DOCKER_HOST"] } else { ["DOCKER_HOST", "CONTAINER_HOST"] };
    for variable in variables {
        if let Some(named) = vars.get(variable, expected, socket)? {
            return Ok(vec![named]);
        }
    }
    let user = rustix::process::geteuid();
    let own = vars.text("XDG_RUNTIME_DIR")?.map_or_else(|| format!("/run/user/{}", user.as_raw()), str::to_owned);
    let usual = [
        Some(("docker", "/var/run/docker.sock".into())),
        (!user.is_root()).then(|| ("podman", format!("{own}/podman/podman.sock"))),
        Some(("podman", "/run/podman/podman.sock".into())),
    ];
    let usual = usual.into_iter().flatten().filter(|(kind, _)| wanted.is_none_or(|wanted| wanted == *kind));
    Ok(usual.map(|(_, path)| path.into()).collect())
}

fn root(vars: &Vars) -> Result<PathBuf> {
    // Engines separate the parts of a mount with colons.
    let usable = |value: &str| std::path::absolute(value).ok().filter(|_| !value.contains(':'));
    if let Some(root) = vars.get("SANDBOX_ROOT", "a path with no colon in it", usable)? {
        return Ok(root.components().collect());
    }
    let state = match (vars.text("XDG_STATE_HOME")?, vars.text("HOME")?) {
        _ if rustix::process::geteuid().is_root() => "/var/lib".into(),
        (Some(state), _) => PathBuf::from(state),
        (None, Some(home)) => PathBuf::from(home).join(".local/state"),
        (None, None) => return Err(refuse("set SANDBOX_ROOT: with no HOME there is no default for it")),
    };
    Ok(state.join("reelbolt/sandboxes"))
}
