//! What the client sends and is sent.

use crate::{Command, ExecutionId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};

/// What a create may ask for. `docs/api.md` describes each field.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct CreateOptions {
    /// Within the operator's `SANDBOX_IMAGE_ALLOW`.
    pub image: Option<String>,
    /// Names work that outlives the run.
    pub workspace_key: Option<String>,
    /// The URL of a repository to check out.
    pub repository: Option<String>,
    /// Its branch, tag or commit.
    pub reference: Option<String>,
    /// Where in the workspace it goes.
    pub checkout_dir: Option<String>,
    /// A token or `user:password` for it.
    pub credential: Option<String>,
    /// Runs last. Its program, arguments, folder and timeout count.
    pub setup: Option<Command>,
    /// For the run's commands.
    pub env: BTreeMap<String, String>,
    /// Whether they get a `SANDBOX_RUN_TOKEN`.
    pub inject_token: bool,
    /// Narrows the operator's `SANDBOX_EGRESS_ALLOW`.
    pub egress: Option<Vec<String>>,
    /// Ends the run however busy it is.
    pub time_limit: Option<Duration>,
    /// A lower limit, in bytes.
    pub memory: Option<u64>,
    /// A lower limit.
    pub cpus: Option<f64>,
    /// A lower limit.
    pub pids: Option<u32>,
    /// The pool of a fleet.
    pub pool: Option<String>,
}

impl CreateOptions {
    /// The API reads `null` as absent.
    pub(super) fn to_json(&self, id: ExecutionId) -> Value {
        let checkout =
            |url| json!({"url": url, "ref": self.reference, "dir": self.checkout_dir, "credential": self.credential});
        json!({
            "workflowExecutionId": id,
            "image": self.image,
            "workspaceKey": self.workspace_key,
            "checkout": self.repository.as_ref().map(checkout),
            "setup": self.setup.as_ref().map(command_to_json),
            "env": self.env,
            "injectToken": self.inject_token,
            "egress": {"allow": self.egress},
            "timeLimitSeconds": self.time_limit.map(whole_seconds),
            "limits": {"memory": self.memory, "cpus": self.cpus, "pids": self.pids},
            "pool": self.pool,
        })
    }
}

pub(super) fn command_to_json(command: &Command) -> Value {
    let Command { argv, timeout, env, cwd, .. } = command;
    json!({"command": argv.first(), "args": argv.get(1..), "timeoutSeconds": timeout.map(whole_seconds), "env": env, "cwd": cwd})
}

/// Rounded up, since 0 means "none".
fn whole_seconds(time: Duration) -> i64 {
    (time.as_secs_f64().ceil() as i64).max(1)
}

/// A sandbox, as a daemon describes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SandboxInfo {
    /// Its own id, which no other sandbox ever has.
    pub id: String,
    /// The id that requests name it by.
    pub workflow_execution_id: ExecutionId,
    /// On its engine.
    pub container_name: String,
    /// In RFC 3339.
    pub created_at: String,
    /// In RFC 3339.
    pub last_activity: String,
    /// As it was named.
    pub image: String,
    /// The image's digest in its registry, or else its id.
    pub image_digest: String,
    /// That its checkout began at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// That its work is saved under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_key: Option<String>,
    /// Says that the image could not be pulled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// An entry of a workspace.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FileInfo {
    /// From the workspace's root.
    pub path: String,
    /// Whether it is a folder.
    pub is_dir: bool,
    /// In bytes.
    pub size: u64,
}

/// How a command ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RemoteExit {
    /// The exit status, 128 plus a signal, or -1 if it has none.
    pub exit_code: i32,
    /// How long it ran.
    pub duration_ms: u64,
    /// Why it failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// A stable name for that, such as `TIMEOUT`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Failure {
    pub error: String,
    pub code: Option<String>,
    pub output: Option<String>,
    pub hint: Option<String>,
}
