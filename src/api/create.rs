//! The body of a create.

use super::{
    common::{expose, invalid, optional_duration, optional_text},
    secrets::{SecretOptions, parse_secrets},
};
use crate::{
    checkout::Checkout,
    egress::{Rule, parse_range},
    error::Result,
    manager::RunOptions,
    model::{Command, ExecutionId, RequestedLimits, Size, WritableFolders},
};
use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreateRequest {
    /// The caller's name for the run: a UUID.
    #[schema(required, format = "uuid")]
    #[serde(default)]
    pub workflow_execution_id: String,
    /// The id of a live run, whose workspace this one starts with.
    #[serde(default)]
    pub from: String,
    /// An image that `SANDBOX_IMAGE_ALLOW` allows.
    #[serde(default)]
    pub image: String,
    /// Folders of the image that the run may change. By default, those that the image's label names.
    pub writable: Option<Vec<String>>,
    /// Where commands start. By default `/workspace`, or with writable folders the image's `WORKDIR`.
    #[serde(default)]
    pub workdir: String,
    pub checkout: Option<CheckoutRequest>,
    /// Names work that outlives the run.
    #[serde(default)]
    pub workspace_key: String,
    pub setup: Option<SetupRequest>,
    /// Ends the run after this time, however busy it is.
    #[serde(default)]
    pub time_limit_seconds: i64,
    /// What happens then: `end`, `pause` or `pauseFilesOnly`.
    #[serde(default)]
    pub at_time_limit: String,
    /// Lets the run live until its time limit, however long it is idle.
    #[serde(default)]
    pub ignore_idleness: bool,
    #[serde(default)]
    pub limits: LimitsRequest,
    /// Variables for the run's commands.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Gives a fork the `env` of its source too.
    #[serde(default)]
    pub inherit_env: bool,
    #[serde(default)]
    pub secrets: Vec<SecretOptions>,
    /// Gives the run's commands a run token as `SANDBOX_RUN_TOKEN`.
    #[serde(default)]
    pub inject_token: bool,
    #[serde(default)]
    pub egress: EgressRequest,
    /// The pool of hosts that a gateway queues the run for.
    #[serde(default)]
    pub pool: String,
    /// Notes by which a listing can find the run.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct CheckoutRequest {
    #[serde(default)]
    pub url: String,
    /// A branch, tag, full ref or commit. By default, the default branch.
    #[serde(default)]
    pub r#ref: String,
    #[serde(default)]
    pub dir: String,
    pub credential: Option<Credential>,
    /// Lets the run fetch from the repository and push to it, without holding the credential.
    #[serde(default)]
    pub push: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(
    untagged,
    expecting = "expected a token, user:password, or an object with username and password"
)]
pub enum Credential {
    #[schema(value_type = String)]
    #[serde(serialize_with = "expose")]
    Text(SecretString),
    Login {
        username: String,
        #[schema(value_type = String)]
        #[serde(serialize_with = "expose")]
        password: SecretString,
    },
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
#[schema(as = Setup)]
pub struct SetupRequest {
    pub command: String,
    pub args: Vec<String>,
    pub timeout_seconds: i64,
    pub cwd: String,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct LimitsRequest {
    pub memory: Option<Memory>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a number of bytes, or a size such as 512m")]
pub enum Memory {
    Bytes(u64),
    Size(String),
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Egress)]
pub struct EgressRequest {
    /// Hosts that `SANDBOX_EGRESS_ALLOW` allows. An empty list means no egress.
    pub allow: Option<Vec<String>>,
    /// Addresses and ranges that are refused, whichever allowed name leads to them.
    pub deny: Vec<String>,
}

impl CreateRequest {
    /// Parses each field. Whether the operator allows the result is checked later, on the run's host.
    pub fn parse(self) -> Result<(ExecutionId, RunOptions)> {
        let id = self.workflow_execution_id.trim().parse()?;
        let parse_source = |text: String| {
            text.parse()
                .map_err(|_| invalid("from", "use a live run's workflowExecutionId"))
        };
        let parse_workdir = |text: String| text.parse().map_err(|_| invalid("workdir", "it is no possible path"));
        let may_push = self.checkout.as_ref().is_some_and(|checkout| checkout.push);
        let mut options = RunOptions {
            from: optional_text(&self.from).map(parse_source).transpose()?,
            image: optional_text(&self.image).map(|image| image.parse()).transpose()?,
            writable: self.writable.as_deref().map(WritableFolders::parse).transpose()?,
            workdir: optional_text(&self.workdir).map(parse_workdir).transpose()?,
            limits: self.limits.parse()?,
            egress: self.egress.rules()?,
            denied_ranges: self.egress.denied_ranges()?,
            key: optional_text(&self.workspace_key),
            checkout: self.checkout.map(CheckoutRequest::parse).transpose()?,
            setup: self.setup.map(SetupRequest::into_command),
            env: self.env.into_iter().map(|(name, value)| (name, value.into())).collect(),
            secrets: parse_secrets(self.secrets)?,
            inject_token: self.inject_token,
            time_limit: optional_duration(self.time_limit_seconds),
            at_time_limit: self.at_time_limit.parse()?,
            ignores_idleness: self.ignore_idleness,
            inherits_env: self.inherit_env,
            labels: self.labels,
            claim: None,
        };
        if let Some(checkout) = options.checkout.as_ref().filter(|_| may_push) {
            options.secrets.push(checkout.secret_for_push()?);
        }
        Ok((id, options))
    }
}

impl CheckoutRequest {
    fn parse(self) -> Result<Checkout> {
        let credential = match self.credential {
            None => SecretString::default(),
            Some(Credential::Text(text)) => text,
            Some(Credential::Login { username, password }) => format!("{username}:{}", password.expose_secret()).into(),
        };
        Checkout::new(&self.url, &self.r#ref, &self.dir, &credential)
    }
}

impl SetupRequest {
    fn into_command(self) -> Command {
        let timeout = optional_duration(self.timeout_seconds);
        Command {
            timeout,
            cwd: self.cwd,
            ..Command::new(self.command, self.args)
        }
    }
}

impl LimitsRequest {
    fn parse(self) -> Result<RequestedLimits> {
        let memory = match self.memory {
            None => None,
            Some(Memory::Bytes(bytes)) => Some(bytes),
            Some(Memory::Size(text)) => match text.trim().parse() {
                Ok(Size(bytes)) => Some(bytes),
                Err(expected) => return Err(invalid("limits.memory", &format!("use {expected}"))),
            },
        };
        Ok(RequestedLimits {
            memory,
            cpus: self.cpus,
            pids: self.pids,
        })
    }
}

impl EgressRequest {
    pub fn rules(&self) -> Result<Option<Vec<Rule>>> {
        let parse_rule = |text: &String| text.parse().map_err(|why: String| invalid("egress.allow", &why));
        let rules = self.allow.as_ref().map(|rules| rules.iter().map(parse_rule).collect());
        rules.transpose()
    }

    pub fn denied_ranges(&self) -> Result<Vec<IpNet>> {
        let parse = |text: &String| parse_range(text).map_err(|why| invalid("egress.deny", &why));
        self.deny.iter().map(parse).collect()
    }
}
