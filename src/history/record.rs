//! A run's record and its events. The database holds them as the JSON that the API gives, so a new field needs a default.

use crate::model::{ExecutionId, Labels, Limits, Progress};
use serde::{Deserialize, Serialize};
use std::time::SystemTime;
use utoipa::ToSchema;

/// A live or ended run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunRecord {
    /// The id of its create. An id that is used again has a record for each time.
    #[schema(value_type = String)]
    pub workflow_execution_id: ExecutionId,
    /// The id of its host.
    pub host: String,
    /// When its create began, in RFC 3339.
    pub created_at: String,
    /// When it ended, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<String>,
    /// Whether it is live, or how it ended.
    pub outcome: RunOutcome,
    /// Why it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether its work has been saved, if it was to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved: Option<bool>,
    /// The name of its image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The image's digest in its registry, or its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_digest: Option<String>,
    /// The commit that its checkout began at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The key that its work is saved under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_key: Option<String>,
    /// The run that it is a fork of.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub from: Option<ExecutionId>,
    /// The labels that it was created with.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub labels: Labels,
    /// What its container may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<RunLimits>,
    /// What it used at the last sample, while it is live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<RunUsage>,
    /// The most that it was seen to use.
    pub peak: RunUsage,
    /// How many commands it has started.
    pub commands: u64,
    /// How many of them have failed.
    pub failed_commands: u64,
    /// The last of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<CommandExit>,
    /// Whether it is live and paused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// How often its container was restarted.
    pub restarts: u64,
    /// The first 20 that its egress proxy has refused, each with its port.
    pub refused_hosts: Vec<String>,
    /// The number of its latest event.
    pub last_event: u64,
    /// The commands that are running now, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub running: Vec<RunningCommand>,
}

/// Whether a run is live, or how it ended.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[non_exhaustive]
pub enum RunOutcome {
    /// Its create is under way.
    Starting,
    /// It has a sandbox.
    Running,
    /// Its caller ended it.
    Completed,
    /// It was idle for too long, or reached its time limit.
    Expired,
    /// The daemon stopped or crashed.
    Interrupted,
    /// Its create failed.
    Failed,
}

/// What a run's container may use.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunLimits {
    /// Its memory.
    pub memory_bytes: u64,
    /// Its cores.
    pub cpus: f64,
    /// Its processes and threads.
    pub pids: u32,
}

/// Memory and disk. What could not be measured is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunUsage {
    /// With the page cache, as the limit counts it.
    pub memory_bytes: u64,
    /// What it has written.
    pub disk_bytes: u64,
}

/// A command that has not exited.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunningCommand {
    /// Its id in its sandbox.
    pub id: String,
    /// Its program and arguments.
    pub line: String,
    /// When it was started, in RFC 3339.
    pub started_at: String,
    /// How far its render has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
}

/// How a command ended.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CommandExit {
    /// Its id in its sandbox.
    pub id: String,
    /// Its program and arguments.
    pub line: String,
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
    /// What may help after its failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The end of a failed command's output, with `SANDBOX_HISTORY_OUTPUT`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

/// One entry of a run's timeline.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct RunEvent {
    /// A run's events are numbered from 1. The oldest may have been dropped.
    pub number: u64,
    /// When it happened, in RFC 3339.
    pub time: String,
    /// What happened.
    #[serde(flatten)]
    pub what: Happening,
}

/// What happened in a run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
#[non_exhaustive]
pub enum Happening {
    /// Its sandbox became usable.
    Created,
    /// A command was started.
    Command {
        /// Its id in its sandbox.
        id: String,
        /// Its program and arguments.
        line: String,
    },
    /// A command ended.
    Exit(CommandExit),
    /// Files were changed through the API, one after another.
    Files {
        /// What was done to them.
        action: FileAction,
        /// How many they were.
        count: u64,
        /// The first ten.
        paths: Vec<String>,
    },
    /// The egress proxy decided on a connection or a request.
    Egress {
        /// Where it was to go.
        host: String,
        /// The port there.
        port: u16,
        /// Whether it was let through.
        allowed: bool,
        /// Why.
        reason: String,
        /// How often the proxy has decided so. The event is not repeated.
        count: u64,
    },
    /// Its container was replaced.
    Restart {
        /// Why.
        reason: String,
    },
    /// It was paused.
    #[serde(rename_all = "camelCase")]
    Paused {
        /// Whether its processes were frozen, and not ended.
        keeps_processes: bool,
    },
    /// It was resumed.
    Resumed,
    /// It ended.
    Ended {
        /// How.
        outcome: RunOutcome,
        /// Why.
        reason: String,
    },
    /// Only a later release knows it.
    #[serde(other)]
    Other,
}

/// What was done to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum FileAction {
    /// It was written.
    Written,
    /// It was deleted.
    Deleted,
    /// It was moved.
    Moved,
    /// It came in an archive.
    Imported,
}

/// A run, and some of its events, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Timeline {
    /// The run. More events follow if its `lastEvent` is above the last one here.
    pub run: RunRecord,
    /// The events.
    pub events: Vec<RunEvent>,
}

impl RunRecord {
    pub(super) fn starting(id: ExecutionId, host: String, time: SystemTime) -> Self {
        Self {
            workflow_execution_id: id,
            host,
            created_at: timestamp(time),
            ended_at: None,
            outcome: RunOutcome::Starting,
            reason: None,
            saved: None,
            image: None,
            image_digest: None,
            commit: None,
            workspace_key: None,
            from: None,
            labels: Labels::new(),
            limits: None,
            usage: None,
            peak: RunUsage::default(),
            commands: 0,
            failed_commands: 0,
            last_failure: None,
            paused: false,
            restarts: 0,
            refused_hosts: Vec::new(),
            last_event: 0,
            running: Vec::new(),
        }
    }
}

impl From<Limits> for RunLimits {
    fn from(limits: Limits) -> Self {
        Self {
            memory_bytes: limits.memory.0,
            cpus: limits.cpus,
            pids: limits.pids,
        }
    }
}

impl RunUsage {
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            memory_bytes: self.memory_bytes.max(other.memory_bytes),
            disk_bytes: self.disk_bytes.max(other.disk_bytes),
        }
    }
}

/// These texts sort as their times do.
pub(super) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

/// The database holds times as microseconds since 1970.
pub(super) fn micros(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_micros().try_into().unwrap_or(i64::MAX)
}
