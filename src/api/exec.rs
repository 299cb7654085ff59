//! Requests and replies about commands.

use super::{
    base64_text::Base64Decoder,
    common::{optional_duration, optional_fields, optional_text, timestamp},
    lenient::Escaped,
};
use crate::{
    error::{ErrorKind, Result},
    exec::{ExecRecord, Output},
    model::{Command, Exit, Progress},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecRequest<'a> {
    #[schema(required, example = "npm")]
    #[serde(default)]
    pub command: String,
    #[schema(example = json!(["run", "typecheck"]))]
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub timeout_seconds: i64,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub cwd: String,
    #[serde(borrow)]
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    pub stdin_base64: Option<Escaped<'a>>,
    /// How events carry the output: `text` or `base64`.
    #[serde(default)]
    pub encoding: String,
    /// The id of a detached command. It makes a retry safe.
    #[serde(default)]
    pub id: String,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PackagesRequest {
    pub packages: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Ran)]
pub struct ExecResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
    output: String,
    exit_code: i32,
    duration_ms: u64,
    truncated: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Started)]
pub struct ExecId {
    pub id: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecState {
    id: String,
    /// `running` or `exited`.
    state: &'static str,
    started_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<Progress>,
    #[serde(flatten)]
    #[schema(schema_with = optional_fields::<RemoteExit>)]
    exit: Option<RemoteExit>,
}

/// How a command ended.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Ending)]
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

impl ExecRequest<'_> {
    pub fn id(&self) -> Option<String> {
        optional_text(&self.id)
    }

    pub fn into_command(self) -> Result<Command> {
        let as_text = match self.encoding.trim().to_lowercase().as_str() {
            "" | "text" | "utf8" | "utf-8" => true,
            "base64" => false,
            _ => return Err(ErrorKind::Invalid.error("invalid encoding: use text or base64")),
        };
        Ok(Command {
            stdin: Base64Decoder::decode("stdinBase64", self.stdin_base64.map_or("", |text| text.0))?,
            timeout: optional_duration(self.timeout_seconds),
            env: self.env,
            cwd: self.cwd,
            as_text,
            ..Command::new(self.command, self.args)
        })
    }
}

impl From<Output> for ExecResult {
    fn from(output: Output) -> Self {
        let RemoteExit {
            exit_code,
            duration_ms,
            error,
            code,
        } = RemoteExit::of(Ok(output.exit));
        Self {
            error,
            code,
            output: output.text,
            exit_code,
            duration_ms,
            truncated: output.truncated,
        }
    }
}

impl ExecState {
    pub fn of(record: &ExecRecord) -> Self {
        let state = record.state();
        Self {
            id: record.id.clone(),
            state: if state.result.is_some() { "exited" } else { "running" },
            started_at: timestamp(record.started_at),
            progress: state.progress,
            exit: state.result.map(RemoteExit::of),
        }
    }
}

impl RemoteExit {
    pub(crate) fn of(result: Result<Exit>) -> Self {
        match result {
            Ok(exit) => {
                let failure = exit.failure();
                Self {
                    exit_code: exit.exit_code,
                    duration_ms: exit.duration.as_millis() as u64,
                    code: failure.as_ref().map(|failure| failure.code.as_str().into()),
                    error: failure.map(|failure| failure.message),
                }
            }
            Err(error) => Self {
                exit_code: -1,
                duration_ms: 0,
                error: Some(error.to_string()),
                code: error.code().map(Into::into),
            },
        }
    }
}
