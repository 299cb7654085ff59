//! The server-sent events of a command. Their data is JSON, so no output can forge a line.

use super::exec::RemoteExit;
use crate::{exec::Gap, model::Progress};
use serde::{Deserialize, Serialize};

pub const MEDIA_TYPE: &str = "text/event-stream";

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum EventName {
    /// Its data is an [`ExecId`](super::ExecId).
    Start,
    /// Its data is `{"text": ...}`, or a [`Base64Output`] if the request asked for that.
    Stdout,
    Stderr,
    /// Its data is a [`Progress`](crate::Progress).
    Progress,
    /// Its data is a [`GapData`].
    Gap,
    /// Its data is a [`RemoteExit`](super::RemoteExit).
    Exit,
}

/// The server writes this by hand, which saves a copy of all output.
#[derive(Deserialize)]
pub struct Base64Output {
    pub base64: String,
}

/// A text message of an attached WebSocket.
#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum AttachedEvent {
    Progress(Progress),
    Gap(GapData),
    Exit(RemoteExit),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GapData {
    pub dropped_bytes: u64,
    pub from: u64,
    pub to: u64,
}

impl From<Gap> for GapData {
    fn from(gap: Gap) -> Self {
        Self {
            dropped_bytes: gap.dropped_bytes,
            from: gap.from,
            to: gap.to,
        }
    }
}

/// One server-sent event. Its data is JSON.
#[derive(utoipa::ToSchema)]
#[expect(dead_code, reason = "it only describes bodies")]
pub struct ServerEvent {
    /// `start`, `stdout`, `stderr`, `progress`, `gap` or `exit`.
    event: String,
    data: String,
    /// Its number, in a replay.
    id: Option<String>,
}
