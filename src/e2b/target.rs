//! Which sandbox and port a request is for, and whether it may go there.

use super::{
    description::{self, AUTO_RESUME},
    edge::{Access, Edge, header},
    failure::{Failure, Reply},
};
use crate::{
    api::SandboxInfo,
    client::Client,
    error::Error,
    model::{Command, ExecutionId},
};
use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, request::Parts},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use std::{path::Path, sync::Arc};

/// E2B's agent in a sandbox is called envd. This listener answers in its place.
pub const ENVD_PORT: u16 = 49983;
pub const USER: &str = "user";
pub const HOME: &str = "/home/user";

#[derive(Clone, Copy)]
pub struct Target {
    pub id: ExecutionId,
    pub port: u16,
}

/// A running sandbox whose token the caller has.
#[derive(Clone)]
pub struct Guest {
    pub client: Client,
    pub id: ExecutionId,
}

impl Target {
    /// A host name such as `8000-ID.example` counts before the SDKs' own headers.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let parse = |port: &str, id: &str| {
            Some(Self {
                id: id.parse().ok()?,
                port: port.parse().ok()?,
            })
        };
        let by_name = || {
            let (port, id) = header(headers, "host")?.split(['.', ':']).next()?.split_once('-')?;
            parse(port, id)
        };
        let by_headers = || {
            let envd = ENVD_PORT.to_string();
            parse(
                header(headers, "e2b-sandbox-port").unwrap_or(&envd),
                header(headers, "e2b-sandbox-id")?,
            )
        };
        by_name().or_else(by_headers)
    }
}

impl Guest {
    /// The caller's right to the sandbox must have been checked.
    pub async fn enter(edge: &Edge, id: ExecutionId) -> Reply<Self> {
        let info = description::find(edge, id).await.map_err(Failure::inside)?;
        wake(edge, info).await.map_err(Failure::inside)?;
        Ok(Self {
            client: edge.client.clone(),
            id,
        })
    }

    pub async fn is_running(&self) -> bool {
        self.client
            .get(self.id)
            .await
            .is_ok_and(|info| info.paused_at.is_none())
    }
}

impl FromRequestParts<Arc<Edge>> for Guest {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, edge: &Arc<Edge>) -> Reply<Self> {
        let target = Target::of(&parts.headers).ok_or_else(Failure::not_running)?;
        if !edge.has_token(&parts.headers, target.id, Access::Envd) {
            return Err(Failure::unauthorized("this sandbox's access token is missing or wrong"));
        }
        let basic = header(&parts.headers, "authorization").and_then(|value| value.strip_prefix("Basic "));
        if let Some(login) = basic {
            let login = BASE64_STANDARD.decode(login).unwrap_or_default();
            check_user(String::from_utf8_lossy(&login).split(':').next().unwrap_or_default())?;
        }
        Self::enter(edge, target.id).await
    }
}

/// Resumes a paused sandbox if it has asked for that, and otherwise fails for it.
pub async fn wake(edge: &Edge, info: SandboxInfo) -> crate::Result<SandboxInfo> {
    match info.paused_at {
        None => Ok(info),
        Some(_) if info.labels.contains_key(AUTO_RESUME) => edge.client.resume(info.workflow_execution_id).await,
        Some(_) => Err(Error::paused()),
    }
}

pub fn check_user(name: &str) -> Reply<()> {
    if name == USER {
        return Ok(());
    }
    let alternative = "a sandbox has no root, so act as `user`, and put what needs root into the template's image";
    Err(Failure::unsupported(&format!("the user {name:.100}"), alternative))
}

/// A path that is relative, or that begins with `~`, starts at E2B's home.
pub fn absolute(path: &str) -> String {
    let below_home = Path::new(path).strip_prefix("~").unwrap_or(Path::new(path));
    Path::new(HOME)
        .join(below_home)
        .components()
        .as_path()
        .display()
        .to_string()
}

/// A command of E2B's user, whatever the image calls that.
pub fn command_of_user(program: String, arguments: Vec<String>) -> Command {
    Command::new(program, arguments)
        .env("HOME", HOME)
        .env("USER", USER)
        .env("LOGNAME", USER)
}
