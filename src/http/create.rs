//! The body of a create.

use crate::{
    Command, ErrorKind, ExecutionId, Result,
    model::{Lowered, Size},
    sandbox::{Checkout, Options},
};
use serde::Deserialize;
use std::{collections::BTreeMap, time::Duration};

/// A hundred years.
const MAX_SECONDS: i64 = 100 * 365 * 86_400;

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreateRequest {
    /// The caller's name for the run: a UUID.
    #[schema(required, format = "uuid")]
    #[serde(default)]
    workflow_execution_id: String,
    /// Within `SANDBOX_IMAGE_ALLOW`.
    #[serde(default)]
    image: String,
    checkout: Option<CheckoutRequest>,
    /// Names work that outlives the run.
    #[serde(default)]
    workspace_key: String,
    setup: Option<Setup>,
    /// Ends the run however busy it is.
    #[serde(default)]
    time_limit_seconds: i64,
    #[serde(default)]
    limits: LimitsRequest,
    /// For the run's commands alone.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Gives the run's commands a run token as `SANDBOX_RUN_TOKEN`.
    #[serde(default)]
    inject_token: bool,
    #[serde(default)]
    egress: Egress,
    /// The pool of hosts that a gateway queues the run for.
    #[serde(default)]
    pub pool: String,
}

#[derive(Default, Deserialize, utoipa::ToSchema)]
struct CheckoutRequest {
    #[serde(default)]
    url: String,
    /// A branch, tag, full ref or commit. By default, the default branch.
    #[serde(default)]
    r#ref: String,
    #[serde(default)]
    dir: String,
    credential: Option<Credential>,
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(untagged, expecting = "expected a token, user:password, or an object with username and password")]
enum Credential {
    Text(String),
    Login { username: String, password: String },
}

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(default, rename_all = "camelCase")]
struct Setup {
    command: String,
    args: Vec<String>,
    timeout_seconds: i64,
    cwd: String,
}

#[derive(Default, Deserialize, utoipa::ToSchema)]
struct LimitsRequest {
    memory: Option<Memory>,
    cpus: Option<f64>,
    pids: Option<u32>,
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(untagged, expecting = "expected a number of bytes, or a size such as 512m")]
enum Memory {
    Bytes(u64),
    Size(String),
}

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(default)]
struct Egress {
    /// Within `SANDBOX_EGRESS_ALLOW`. Empty means no exit.
    allow: Option<Vec<String>>,
}

/// Zero and less stand for "not given".
pub fn seconds(count: i64) -> Option<Duration> {
    (count > 0).then(|| Duration::from_secs(count.min(MAX_SECONDS) as u64))
}

impl CreateRequest {
    pub fn into_parts(self) -> Result<(ExecutionId, Options)> {
        let id = self.workflow_execution_id.trim().parse()?;
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let invalid = |field: &str, why: &str| ErrorKind::Invalid.error(format!("invalid {field}: {why}"));
        let memory = self.limits.memory.map(|memory| match memory {
            Memory::Bytes(bytes) => Ok(bytes),
            Memory::Size(text) => text
                .trim()
                .parse()
                .map(|Size(bytes)| bytes)
                .map_err(|rule| invalid("limits.memory", &format!("use {rule}"))),
        });
        let rule = |text: &String| text.parse().map_err(|why: String| invalid("egress.allow", &why));
        let checkout = self.checkout.map(|CheckoutRequest { url, r#ref, dir, credential }| {
            let credential = credential.map(|credential| match credential {
                Credential::Text(text) => text,
                Credential::Login { username, password } => format!("{username}:{password}"),
            });
            Checkout::new(&url, &r#ref, &dir, &credential.unwrap_or_default())
        });
        let setup = self.setup.map(|Setup { command, args, timeout_seconds, cwd }| Command {
            timeout: seconds(timeout_seconds),
            cwd,
            ..Command::new(command, args)
        });
        let options = Options {
            image: given(&self.image).map(|image| image.parse()).transpose()?,
            limits: Lowered { memory: memory.transpose()?, cpus: self.limits.cpus, pids: self.limits.pids },
            egress: self.egress.allow.map(|allow| allow.iter().map(rule).collect()).transpose()?,
            key: given(&self.workspace_key),
            checkout: checkout.transpose()?,
            setup,
            env: self.env,
            inject_token: self.inject_token,
            time_limit: seconds(self.time_limit_seconds),
            claim: None,
        };
        Ok((id, options))
    }
}
