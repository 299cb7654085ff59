//! Reads the environment into each module's own settings.

mod e2b;
mod egress;
mod engine;
mod profile;
mod storage;
#[cfg(test)]
mod tests;

use crate::{
    checkout::GitSettings,
    error::Result,
    exec::ExecSettings,
    fleet, http,
    instance::InstanceSettings,
    manager::{PoolSettings, RegistrySettings, RunPolicy, Settings},
    model::{Allowlist, ImageName, Limits, Patterns, Size},
    node::{ImageSettings, PullPolicy, TrialSettings},
    remotion,
    vars::{Vars, refuse},
};
pub use e2b::{E2B_IMAGE, E2bSettings, e2b};
use profile::Profile;
use secrecy::ExposeSecret;
use std::{ffi::OsString, net::IpAddr, path::PathBuf};
pub use storage::root_path;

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
    let engine = engine::read(vars)?;
    let root = storage::root(vars)?;
    let disk = storage::disk_limits(vars)?;
    let e2b_image = e2b(vars)?.map(|_| E2B_IMAGE);
    Ok(Settings {
        egress: egress::policy(vars, engine.network.is_some())?,
        saves: storage::saves(vars, &root.path, disk)?,
        engine,
        root,
        disk,
        floor: storage::floor(vars)?,
        files: storage::files(vars)?,
        images: images(vars)?,
        trial: TrialSettings {
            copy_modules: vars.flag("SANDBOX_COPY_MODULES")?,
            allow_unenforced_limits: vars.flag("SANDBOX_ALLOW_UNENFORCED_LIMITS")?,
        },
        image_cache_bytes: storage::size_limit(vars, "SANDBOX_IMAGE_CACHE_BYTES", 20 << 30)?,
        extra_ca_file: vars.text("SANDBOX_EXTRA_CA_FILE")?.map(Into::into),
        instances: instances(vars)?,
        exec: exec(vars, profile)?,
        git: git(vars)?,
        history: storage::history(vars)?,
        policy: RunPolicy {
            allowed_images: Patterns::new(vars.list("SANDBOX_IMAGE_ALLOW")?.chain(e2b_image)),
            allowed_repositories: Patterns::new(vars.list("SANDBOX_GIT_ALLOW")?),
        },
        registry: RegistrySettings {
            max_sandboxes: vars.count("MAX_SANDBOXES", 1, 100)?,
            ttl: vars.duration("SANDBOX_TTL", 3600)?,
            keep_paused: vars.duration("SANDBOX_KEEP_PAUSED", 30 * 86_400)?,
            adopt_on_restart: vars.choice("SANDBOX_ON_RESTART", &[("purge", false), ("adopt", true)])?,
        },
        pool: pool(vars)?,
    })
}

/// An operator who has chosen a size gets just that size, unless they choose a maximum too.
fn pool(vars: &Vars) -> Result<PoolSettings> {
    let min_size = vars.count("SANDBOX_POOL_SIZE", 0, 2)?;
    let has_chosen = vars
        .text("SANDBOX_POOL_SIZE")?
        .or(vars.text("SANDBOX_POOL_MAX")?)
        .is_some();
    Ok(PoolSettings {
        min_size,
        max_size: has_chosen.then_some(vars.count("SANDBOX_POOL_MAX", min_size, min_size)?),
        shrink_period: vars.duration("SANDBOX_POOL_SHRINK_PERIOD", 600)?,
    })
}

fn images(vars: &Vars) -> Result<ImageSettings> {
    let policies = [
        ("auto", PullPolicy::Auto),
        ("always", PullPolicy::Always),
        ("missing", PullPolicy::Missing),
        ("never", PullPolicy::Never),
    ];
    Ok(ImageSettings {
        default: image(vars, "SANDBOX_IMAGE", "reelbolt-sandbox-runtime:local")?,
        pull: vars.choice("SANDBOX_PULL", &policies)?,
    })
}

fn instances(vars: &Vars) -> Result<InstanceSettings> {
    let memory = vars.size("SANDBOX_MEMORY_LIMIT", 2 << 30)?;
    if memory < Size(6 << 20) {
        return Err(refuse(format!(
            "SANDBOX_MEMORY_LIMIT is {memory}, and no container starts with less than 6m"
        )));
    }
    let limits = Limits {
        memory,
        cpus: vars.count("SANDBOX_CPU_LIMIT", 0.01, 2.0)?,
        pids: vars.count("SANDBOX_PIDS_LIMIT", Limits::LEAST_PIDS, 1024)?,
        shm: vars.size("SANDBOX_SHM_SIZE", 1 << 30)?,
        scratch: vars.size("SANDBOX_TMP_SIZE", 256 << 20)?,
    };
    Ok(InstanceSettings {
        floor: storage::floor(vars)?,
        limits,
        npm_registry: egress::npm_registry(vars)?.map(Into::into),
    })
}

fn exec(vars: &Vars, profile: &Profile) -> Result<ExecSettings> {
    let commands = vars
        .list("SANDBOX_EXEC_ALLOW")?
        .chain(remotion::ALLOWED)
        .chain(profile.commands.iter().copied());
    Ok(ExecSettings {
        allowlist: Allowlist::new(commands),
        default_timeout: vars.duration("SANDBOX_EXEC_TIMEOUT", 300)?,
        max_timeout: vars.duration("SANDBOX_EXEC_MAX_TIMEOUT", 900)?,
        buffer_bytes: vars.size("SANDBOX_EXEC_BUFFER_BYTES", 256 << 20)?.0 as usize,
        uses_preview_server: vars.choice("SANDBOX_PREVIEW", &[("on", true), ("off", false)])?,
    })
}

fn git(vars: &Vars) -> Result<GitSettings> {
    Ok(GitSettings {
        image: image(vars, "SANDBOX_GIT_IMAGE", "reelbolt-sandbox-git:local")?,
        mirror_ttl: vars.duration("SANDBOX_GIT_MIRROR_TTL", 7 * 86_400)?,
        proxy_url: egress::upstream_url(vars)?.map(|url| url.as_str().into()),
    })
}

fn image(vars: &Vars, name: &str, default: &str) -> Result<ImageName> {
    vars.text(name)?
        .unwrap_or(default)
        .parse()
        .map_err(|error| refuse(format!("{name}: {error}")))
}

pub fn listen_address(vars: &Vars) -> Result<std::net::SocketAddr> {
    let vars = vars.with_defaults(profile::read(vars)?.defaults);
    let address = |value: &str| value.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let bind = vars
        .get("SANDBOX_BIND", "an IP address", address)?
        .unwrap_or([127, 0, 0, 1].into());
    Ok((
        bind,
        vars.get("PORT", "a port number", |value| value.parse().ok())?
            .unwrap_or(8080),
    )
        .into())
}

pub fn http(vars: &Vars) -> Result<http::Settings> {
    let token = vars.secret("SANDBOX_API_TOKEN")?.ok_or_else(|| {
        refuse("SANDBOX_API_TOKEN is required: set it, or SANDBOX_API_TOKEN_FILE, to a secret such as `openssl rand -hex 32` makes")
    })?;
    if token.expose_secret().contains(char::is_control) {
        return Err(refuse("SANDBOX_API_TOKEN must be one line of text"));
    }
    Ok(http::Settings {
        address: listen_address(vars)?,
        token,
    })
}

pub fn fleet(vars: &Vars) -> Result<fleet::Settings> {
    let server = |text: &str| {
        let url = url::Url::parse(&if text.contains("://") {
            text.trim().into()
        } else {
            format!("nats://{}", text.trim())
        })
        .ok();
        url.filter(|url| ["nats", "tls"].contains(&url.scheme()) && url.has_host())
    };
    let servers = vars
        .secret("SANDBOX_NATS_URL")?
        .and_then(|list| list.expose_secret().split(',').map(server).collect());
    let file = |name| Ok::<_, crate::Error>(vars.text(name)?.map(PathBuf::from));
    let pool = |value: &str| fleet::is_pool_name(value).then(|| value.to_owned());
    Ok(fleet::Settings {
        servers: servers.ok_or_else(|| refuse("SANDBOX_NATS_URL must name NATS, such as tls://nats.internal:4222"))?,
        credentials_file: file("SANDBOX_NATS_CREDS_FILE")?,
        token_file: file("SANDBOX_NATS_TOKEN_FILE")?,
        ca_file: file("SANDBOX_NATS_CA_FILE")?,
        replicas: vars.count("SANDBOX_NATS_REPLICAS", 1, 1)?,
        pool: vars
            .get(
                "SANDBOX_FLEET_POOL",
                "up to 63 letters, digits, dashes and underscores",
                pool,
            )?
            .unwrap_or(crate::api::DEFAULT_POOL.into()),
        claim_timeout: vars.duration("SANDBOX_CLAIM_TIMEOUT", 60)?,
        drain_timeout: vars.duration("SANDBOX_DRAIN_TIMEOUT", 600)?,
    })
}
