//! Requests and replies about commands.

use super::{
    base64_text::Base64Decoder,
    common::{optional_duration, optional_fields, optional_text, timestamp},
    lenient::Escaped,
};
use crate::{
    error::{Error, ErrorKind, Result},
    exec::{ExecRecord, Output},
    model::{Command, Exit, Progress, TerminalSize},
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, ops::Not};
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
    /// With `container`, `cwd` is a path as a command sees it.
    #[serde(default)]
    pub scope: String,
    #[serde(borrow)]
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    pub stdin_base64: Option<Escaped<'a>>,
    /// How events carry the output: `text` or `base64`.
    #[serde(default)]
    pub encoding: String,
    /// The id of a detached command. It makes a retry safe.
    #[serde(default)]
    pub id: String,
    /// Leaves stdin open, for the command's `stdin` and `attach` routes.
    #[serde(default)]
    pub stdin: bool,
    /// Lets the processes that it has started live on after it has exited.
    #[serde(default)]
    pub keep_children: bool,
    /// Gives a detached command no deadline.
    #[serde(default)]
    pub service: bool,
    pub tty: Option<TtyRequest>,
}

/// Runs the command on a terminal. `true` means 80 by 24.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(
    untagged,
    expecting = "expected true, or an object with cols and rows, each 1 to 65535"
)]
pub enum TtyRequest {
    Wanted(bool),
    Size(SizeRequest),
}

/// The size of a terminal, in characters.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct SizeRequest {
    #[schema(minimum = 1, maximum = 65535, example = 80)]
    #[serde(alias = "Cols")]
    pub cols: u16,
    #[schema(minimum = 1, maximum = 65535, example = 24)]
    #[serde(alias = "Rows")]
    pub rows: u16,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignalRequest {
    #[schema(example = "SIGINT")]
    pub signal: String,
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
    /// Only a command with `keepChildren` has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    children_running: bool,
    /// Says that it has less time than it asked for, or why the preview server has stepped aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
    /// What may help after its failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Started)]
pub struct ExecId {
    pub id: String,
    /// Says that it has less time than it asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// The end of a command's output.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct OutputTail {
    /// Up to 8 KiB, with the values of variables and secrets masked.
    pub output: String,
}

/// A command of a sandbox.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExecState {
    /// Its id in its sandbox.
    pub id: String,
    /// Its program and arguments, shortened, and with the values of variables and secrets masked.
    #[serde(default)]
    pub line: String,
    /// The id of a detached command's first process in its container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// The number of a detached command's latest output or progress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_event: Option<u64>,
    /// Whether it was started with `POST /execs`, so that its output can be replayed.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub detached: bool,
    /// `running` or `exited`.
    pub state: String,
    /// When it was started, in RFC 3339.
    pub started_at: String,
    /// Whether it has no deadline.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub service: bool,
    /// Whether it has a terminal.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub tty: bool,
    /// How far its render has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// How it ended, if it has.
    #[serde(flatten)]
    #[schema(schema_with = optional_fields::<RemoteExit>)]
    pub exit: Option<RemoteExit>,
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
    /// Whether processes that it has started are still running, which takes `keepChildren`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub children_running: bool,
    /// Why the preview server has stepped aside, if it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// What may help after its failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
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
            cwd_scope: self.scope.parse()?,
            as_text,
            keeps_stdin_open: self.stdin,
            keeps_children: self.keep_children,
            is_service: self.service,
            terminal: match self.tty {
                None | Some(TtyRequest::Wanted(false)) => None,
                Some(TtyRequest::Wanted(true)) => Some(TerminalSize::USUAL),
                Some(TtyRequest::Size(size)) => Some(size.into()),
            },
            ..Command::new(self.command, self.args)
        })
    }
}

impl From<SizeRequest> for TerminalSize {
    fn from(SizeRequest { cols, rows }: SizeRequest) -> Self {
        Self { cols, rows }
    }
}

impl From<Output> for ExecResult {
    fn from(output: Output) -> Self {
        let RemoteExit {
            exit_code,
            duration_ms,
            error,
            code,
            children_running,
            warning,
            hint,
        } = RemoteExit::of(Ok(output.exit));
        Self {
            error,
            code,
            output: output.text,
            exit_code,
            duration_ms,
            truncated: output.truncated,
            id: None,
            warning,
            hint,
            children_running,
        }
    }
}

impl ExecResult {
    pub fn add_warning(&mut self, warning: Option<String>) {
        let warnings = warning.into_iter().chain(self.warning.take());
        self.warning = warnings.reduce(|first, second| format!("{first}; {second}"));
    }
}

impl ExecState {
    pub(crate) fn of(record: &ExecRecord) -> Self {
        let state = record.state();
        Self {
            id: record.id.clone(),
            line: record.line.clone(),
            pid: record.pid(),
            last_event: record.journal().ok().map(|journal| journal.last_number()),
            detached: record.is_detached(),
            state: if state.result.is_some() { "exited" } else { "running" }.into(),
            started_at: timestamp(record.started_at),
            service: record.is_service,
            tty: record.has_terminal,
            progress: state.progress,
            exit: state.result.map(|result| RemoteExit {
                children_running: record.has_running_children(),
                ..RemoteExit::of(result)
            }),
        }
    }
}

impl RemoteExit {
    /// The error of a command that has failed, with its hint.
    pub(crate) fn into_error(self) -> Error {
        let error = ErrorKind::Failed.error(self.error.unwrap_or_default());
        match self.hint {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }

    pub(crate) fn of(result: Result<Exit>) -> Self {
        match result {
            Ok(exit) => {
                let failure = exit.failure();
                Self {
                    exit_code: exit.exit_code,
                    duration_ms: exit.duration.as_millis() as u64,
                    code: failure.as_ref().map(|failure| failure.code.as_str().into()),
                    error: failure.map(|failure| failure.message),
                    children_running: exit.has_kept_children,
                    warning: exit.warning,
                    hint: exit.hint.map(Into::into),
                }
            }
            Err(error) => Self {
                exit_code: -1,
                duration_ms: 0,
                error: Some(error.to_string()),
                code: error.code().map(Into::into),
                children_running: false,
                warning: None,
                hint: None,
            },
        }
    }
}
