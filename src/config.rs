//! Reads the environment into each module's own settings.

use crate::{
    engine::{self, Network},
    error::{ErrorKind, Result},
    http,
    model::{Allowlist, Limits, Size},
    remotion,
    sandbox::Settings,
    workspace::archive,
};
use regex_lite::Regex;
use std::{
    collections::HashMap, ffi::OsString, fmt::Display, net::IpAddr, path::PathBuf, str::FromStr, time::Duration,
};

/// Settings by name. An empty one is absent.
pub struct Vars(HashMap<OsString, OsString>);

impl Vars {
    pub fn new<K: Into<OsString>, V: Into<OsString>>(vars: impl IntoIterator<Item = (K, V)>) -> Self {
        Self(vars.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }

    fn text(&self, name: &str) -> Result<Option<&str>> {
        let Some(value) = self.0.get(std::ffi::OsStr::new(name)) else { return Ok(None) };
        let value = value.to_str().ok_or_else(|| refuse(format!("{name} is not UTF-8")))?;
        Ok(Some(value.trim()).filter(|value| !value.is_empty()))
    }

    /// `expected` completes "must be ...". Not for secrets: a bad value is quoted.
    fn get<T>(&self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let parse = |value| parse(value).ok_or_else(|| refuse(format!("{name} must be {expected}, not {value:?}")));
        self.text(name)?.map(parse).transpose()
    }

    fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.get(name, "true or false", parse_flag)?.unwrap_or(false))
    }

    fn count<T: FromStr + PartialOrd + Display>(&self, name: &str, least: T, default: T) -> Result<T> {
        let expected = format!("a number, {least} or more");
        Ok(self.get(name, &expected, |value| value.parse().ok().filter(|count| *count >= least))?.unwrap_or(default))
    }

    fn size(&self, name: &str, default: u64) -> Result<Size> {
        Ok(self.get(name, "a size such as 512m or 2g", |value| value.parse().ok())?.unwrap_or(Size(default)))
    }

    fn named_size(&self, name: &'static str, default: u64) -> Result<(u64, &'static str)> {
        Ok((self.size(name, default)?.0, name))
    }

    fn duration(&self, name: &str, default_seconds: u64) -> Result<Duration> {
        let sensible = Duration::from_millis(1)..Duration::from_secs(100 * 365 * 86_400);
        let parse = |value: &str| humantime::parse_duration(value).ok().filter(|time| sensible.contains(time));
        Ok(self
            .get(name, "a duration above zero, such as 30s or 1h30m", parse)?
            .unwrap_or(Duration::from_secs(default_seconds)))
    }

    fn name(&self, name: &str) -> Result<Option<String>> {
        self.get(name, "up to 63 letters, digits, dots, dashes and underscores", |value| {
            is_name(value).then(|| value.into())
        })
    }

    fn list(&self, name: &str) -> Result<impl Iterator<Item = &str>> {
        Ok(self.text(name)?.unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty()))
    }

    /// From `name`, or from the file that `name_FILE` names.
    fn secret(&self, name: &str) -> Result<Option<String>> {
        match (self.text(name)?, self.text(&format!("{name}_FILE"))?) {
            (Some(_), Some(_)) => Err(refuse(format!("set {name} or {name}_FILE, not both"))),
            (value, None) => Ok(value.map(str::to_owned)),
            (None, Some(file)) => {
                let text =
                    std::fs::read_to_string(file).map_err(|error| refuse(format!("{name}_FILE: {file}: {error}")))?;
                Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|value| !value.is_empty()))
            }
        }
    }
}

fn refuse(message: impl Display) -> crate::Error {
    ErrorKind::Setup.error(message)
}

pub fn parse_flag(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// Whether engines, labels and file systems all take it as a name.
pub fn is_name(text: &str) -> bool {
    Regex::new("^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,62}$").is_ok_and(|pattern| pattern.is_match(text))
}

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
    Ok(Settings {
        engine: engine(vars)?,
        root: root(vars)?,
        host_id: vars.name("SANDBOX_HOST_ID")?,
        image: vars.text("SANDBOX_IMAGE")?.unwrap_or("reelbolt-sandbox-runtime:local").into(),
        limits: Limits {
            memory: vars.size("SANDBOX_MEMORY_LIMIT", 2 << 30)?,
            cpus: vars.count("SANDBOX_CPU_LIMIT", 0.01, 2.0)?,
            pids: vars.count("SANDBOX_PIDS_LIMIT", Limits::LEAST_PIDS, 256)?,
            shm: vars.size("SANDBOX_SHM_SIZE", 1 << 30)?,
        },
        allow_unenforced_limits: vars.flag("SANDBOX_ALLOW_UNENFORCED_LIMITS")?,
        copy_modules: vars.flag("SANDBOX_COPY_MODULES")?,
        max_sandboxes: vars.count("MAX_SANDBOXES", 1, 100)?,
        pool_size: vars.count("SANDBOX_POOL_SIZE", 0, 2)?,
        ttl: vars.duration("SANDBOX_TTL", 3600)?,
        exec_timeout: vars.duration("SANDBOX_EXEC_TIMEOUT", 300)?,
        exec_max_timeout: vars.duration("SANDBOX_EXEC_MAX_TIMEOUT", 900)?,
        allowlist: Allowlist::new(vars.list("SANDBOX_EXEC_ALLOW")?.chain(remotion::ALLOWED)),
        max_file_bytes: vars.size("SANDBOX_MAX_RENDER_BYTES", 4 << 30)?.0,
        exec_buffer_bytes: vars.size("SANDBOX_EXEC_BUFFER_BYTES", 256 << 20)?.0 as usize,
        archive_limits: archive::Limits {
            entries: (vars.count("SANDBOX_WORKSPACE_MAX_ENTRIES", 1, 20_000)?, "SANDBOX_WORKSPACE_MAX_ENTRIES"),
            bytes: vars.named_size("SANDBOX_WORKSPACE_MAX_BYTES", 2 << 30)?,
            file_bytes: vars.named_size("SANDBOX_WORKSPACE_MAX_FILE_BYTES", 512 << 20)?,
            packed_bytes: vars.named_size("SANDBOX_MAX_WORKSPACE_ARCHIVE_BYTES", 1 << 30)?,
        },
    })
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

fn engine(vars: &Vars) -> Result<engine::Settings> {
    let egress = vars.flag("SANDBOX_NETWORK_EGRESS")?;
    let name = vars.name("SANDBOX_NETWORK")?.or(egress.then(|| "sandbox-net".into()));
    if name.as_deref() == Some("host") {
        return Err(refuse("SANDBOX_NETWORK can't be the host's own network"));
    }
    let network = name.filter(|name| egress || name != "none").map(|name| Network { name, internal: !egress });
    Ok(engine::Settings { sockets: sockets(vars)?, runtime: vars.text("SANDBOX_RUNTIME")?.map(Into::into), network })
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(vars: &[(&str, &str)]) -> Result<Settings> {
        Settings::from_vars([("HOME", "/home/user")].iter().chain(vars).copied())
    }

    #[test]
    fn empty_values_give_the_defaults() {
        let settings = read(&[("SANDBOX_TTL", ""), ("SANDBOX_MEMORY_LIMIT", " "), ("SANDBOX_NETWORK", "")]).unwrap();
        assert_eq!(settings.limits, Limits { memory: Size(2 << 30), cpus: 2.0, pids: 256, shm: Size(1 << 30) });
        let seconds = [settings.ttl, settings.exec_timeout, settings.exec_max_timeout].map(|time| time.as_secs());
        assert_eq!(seconds, [3600, 300, 900]);
        assert_eq!((settings.max_sandboxes, settings.max_file_bytes), (100, 4_294_967_296));
        assert_eq!((settings.image.as_str(), settings.engine.network), ("reelbolt-sandbox-runtime:local", None));
        let is_root = rustix::process::geteuid().is_root();
        let state = if is_root { "/var/lib" } else { "/home/user/.local/state" };
        assert_eq!(settings.root, PathBuf::from(state).join("reelbolt/sandboxes"));
        assert_eq!(listen_address(&Vars::new([("PORT", "")])).unwrap().to_string(), "0.0.0.0:8080");
    }

    #[test]
    fn durations_are_gos_and_sizes_are_dockers() {
        for (text, millis) in [("1h30m", 5_400_000), ("1.5h", 5_400_000), ("250ms", 250), ("30s\r", 30_000)] {
            assert_eq!(read(&[("SANDBOX_TTL", text)]).unwrap().ttl.as_millis(), millis, "{text}");
        }
        for (text, bytes) in [("2g", 2 << 30), ("512MB", 512 << 20), ("1.5G", 3 << 29), ("8388608", 8 << 20)] {
            assert_eq!(read(&[("SANDBOX_MEMORY_LIMIT", text)]).unwrap().limits.memory, Size(bytes), "{text}");
        }
    }

    #[test]
    fn a_bad_value_names_its_variable() {
        for (name, value) in [
            ("SANDBOX_TTL", "60"),
            ("SANDBOX_EXEC_TIMEOUT", "-5m"),
            ("SANDBOX_EXEC_MAX_TIMEOUT", "0s"),
            ("SANDBOX_MEMORY_LIMIT", "lots"),
            ("SANDBOX_SHM_SIZE", "0"),
            ("SANDBOX_CPU_LIMIT", "NaN"),
            ("SANDBOX_PIDS_LIMIT", "-1"),
            ("MAX_SANDBOXES", "0"),
            ("SANDBOX_NETWORK_EGRESS", "maybe"),
            ("SANDBOX_NETWORK", "host"),
            ("SANDBOX_NETWORK", "container:other"),
            ("SANDBOX_CONTAINER_CLI", "lxc"),
            ("DOCKER_HOST", "tcp://engine:2375"),
            ("SANDBOX_HOST_ID", "../a"),
            ("SANDBOX_ROOT", "/a:b"),
        ] {
            assert!(read(&[(name, value)]).unwrap_err().to_string().starts_with(name), "{name}={value}");
        }
    }

    #[test]
    fn a_named_socket_wins_and_docker_comes_first() {
        let sockets = |vars: &[(&str, &str)]| read(vars).unwrap().engine.sockets;
        let both = [("DOCKER_HOST", "unix:///d"), ("CONTAINER_HOST", "unix:///p"), ("SANDBOX_CONTAINER_CLI", "podman")];
        assert_eq!(sockets(&both[..2]), [PathBuf::from("/d")]);
        assert_eq!(sockets(&both), [PathBuf::from("/p")]);
        assert!(sockets(&both[2..]).iter().all(|socket| socket.ends_with("podman.sock")));
        assert!(sockets(&[])[0].ends_with("docker.sock") && sockets(&[])[1].ends_with("podman.sock"));
    }
}
