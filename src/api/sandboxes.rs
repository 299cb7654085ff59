//! Replies about a sandbox.

use super::common::{optional_fields, timestamp};
use crate::{
    engine::Load,
    history::RunLimits,
    instance::LoggedDecision,
    model::{AtTimeLimit, ExecutionId, Limits},
    sandbox::{ProjectStatus, Sandbox},
    workspace::Usage,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, ops::Not};
use utoipa::ToSchema;

/// A sandbox, as a daemon describes it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SandboxInfo {
    /// Its own id, which no other sandbox ever has.
    pub id: String,
    /// The id that requests name it by.
    #[schema(value_type = String)]
    pub workflow_execution_id: ExecutionId,
    /// Its container's name on the engine.
    pub container_name: String,
    /// When it was created, in RFC 3339.
    pub created_at: String,
    /// When it was last used, in RFC 3339.
    pub last_activity: String,
    /// The name of its image.
    pub image: String,
    /// The image's digest in its registry, or its id if it was built here.
    pub image_digest: String,
    /// The commit that its checkout began at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The key that its work is saved under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_key: Option<String>,
    /// The labels that it was created with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// When its time limit is reached, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends_at: Option<String>,
    /// What happens then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_time_limit: Option<AtTimeLimit>,
    /// Since when it is paused, if it is, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_at: Option<String>,
    /// Whether it is paused with its processes.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub frozen: bool,
    /// Whether it has a network that leads outside, which no egress rule narrows.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub open_network: bool,
    /// What its container may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<RunLimits>,
    /// What it may write.
    #[serde(default)]
    pub disk_limit_bytes: u64,
    /// Says that the image could not be pulled and the local copy is used, or names a create's unknown fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Sandbox)]
pub struct SandboxDescription {
    #[serde(flatten)]
    pub info: SandboxInfo,
    /// Where the workspace is on the host.
    workspace_path: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Ended)]
pub struct DestroyResult {
    ok: bool,
    /// False if the workspace was to be saved and is still waiting for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    saved: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Token {
    pub token: String,
}

#[derive(Serialize, ToSchema)]
pub struct EgressDecision {
    time: String,
    host: String,
    port: u16,
    allowed: bool,
    reason: String,
    /// This and the following are there for a request, and not for a tunnel that the proxy does not look into.
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<String>,
    /// Without its query.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    /// The name of the secret that was put into it. Several have commas between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

/// With no sandbox, it has `exists` alone.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    exists: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    ready: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    has_package_json: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    has_node_modules: Option<bool>,
    #[serde(flatten)]
    #[schema(schema_with = optional_fields::<StatusDetails>)]
    details: Option<StatusDetails>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct StatusDetails {
    container_name: String,
    workspace_path: String,
    created_at: String,
    last_activity: String,
}

/// What a sandbox uses. The engine may not know CPU, memory and pids.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    /// Since its container started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_seconds: Option<f64>,
    /// With the page cache, as the limit counts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pids: Option<u64>,
    pub disk_bytes: u64,
    disk_files: u64,
    cpu_limit: f64,
    memory_limit_bytes: u64,
    pids_limit: u32,
}

impl SandboxDescription {
    pub fn of(sandbox: &Sandbox) -> Self {
        let last_activity = timestamp(sandbox.last_activity());
        let manifest = sandbox.manifest().lock();
        let info = SandboxInfo {
            id: sandbox.id().into(),
            workflow_execution_id: manifest.execution_id,
            container_name: sandbox.container_name().into(),
            created_at: timestamp(manifest.created_at),
            last_activity,
            image: manifest.image.clone(),
            image_digest: manifest.image_digest.clone(),
            commit: manifest.commit.clone(),
            workspace_key: manifest.key.clone(),
            labels: manifest.labels.clone(),
            ends_at: manifest.ends_at.map(timestamp),
            at_time_limit: manifest.ends_at.map(|_| manifest.at_time_limit),
            paused_at: manifest.pause.map(|pause| timestamp(pause.since)),
            frozen: manifest.pause.is_some_and(|pause| pause.keeps_processes),
            open_network: sandbox.has_open_network(),
            limits: Some(sandbox.instance().spec.limits.into()),
            disk_limit_bytes: sandbox.disk().limits.bytes,
            warning: sandbox.warning().map(Into::into),
        };
        Self {
            info,
            workspace_path: sandbox.workspace_path().display().to_string(),
        }
    }

    pub fn add_warning(&mut self, warning: String) {
        self.info.warning = Some(match self.info.warning.take() {
            Some(earlier) => format!("{earlier}; {warning}"),
            None => warning,
        });
    }
}

impl DestroyResult {
    pub fn complete() -> Self {
        Self {
            ok: true,
            saved: None,
            warning: None,
        }
    }

    pub fn with_save_pending(reason: String) -> Self {
        Self {
            ok: true,
            saved: Some(false),
            warning: Some(reason),
        }
    }
}

impl From<LoggedDecision> for EgressDecision {
    fn from(LoggedDecision { time, decision }: LoggedDecision) -> Self {
        let request = decision.request.as_ref();
        Self {
            method: request.map(|request| request.method.clone()),
            path: request.map(|request| request.path.clone()),
            status: request.and_then(|request| request.status),
            secret: request.and_then(|request| request.secret.clone()),
            time: timestamp(time),
            host: decision.host,
            port: decision.port,
            allowed: decision.allowed,
            reason: decision.reason,
        }
    }
}

impl Status {
    pub fn of(sandbox: &Sandbox, project: ProjectStatus) -> Self {
        Self {
            exists: true,
            ready: Some(project.has_package_json && project.has_node_modules),
            has_package_json: Some(project.has_package_json),
            has_node_modules: Some(project.has_node_modules),
            details: Some(StatusDetails {
                container_name: sandbox.container_name().into(),
                workspace_path: sandbox.workspace_path().display().to_string(),
                created_at: timestamp(sandbox.created_at()),
                last_activity: timestamp(sandbox.last_activity()),
            }),
        }
    }
}

impl Stats {
    pub fn new(load: Load, disk: Usage, limits: Limits) -> Self {
        Self {
            cpu_seconds: load.cpu.map(|time| time.as_secs_f64()),
            memory_bytes: load.memory,
            pids: load.pids,
            disk_bytes: disk.bytes,
            disk_files: disk.files,
            cpu_limit: limits.cpus,
            memory_limit_bytes: limits.memory.0,
            pids_limit: limits.pids,
        }
    }
}
