//! Turns a caller's command into a runner's request.

use crate::{
    error::{ErrorKind, Result},
    model::{Command, ContainerPath, Scope, TerminalSize, WorkspacePath},
    protocol::{NO_TIMEOUT_MS, Request, WindowSize},
};
use secrecy::{ExposeSecret, SecretString};
use std::{collections::BTreeMap, time::Duration};

/// Without this, programs on a terminal use neither colours nor the cursor.
const TERMINAL_TYPE: &str = "TERM=xterm-256color";

/// What a request takes from its sandbox and from the way in which it is run.
pub(super) struct RequestContext<'a> {
    pub run_env: &'a BTreeMap<String, SecretString>,
    pub cwd: &'a ContainerPath,
    pub timeout: Option<Duration>,
    pub max_file_bytes: u64,
    pub merge_output: bool,
}

/// Where a command starts.
pub(super) struct StartFolder {
    pub path: ContainerPath,
    /// There is one if the folder must be checked to lie inside the workspace.
    pub in_workspace: Option<WorkspacePath>,
}

impl StartFolder {
    pub fn of(command: &Command, workdir: &ContainerPath) -> Result<Self> {
        if command.cwd.is_empty() || command.cwd_scope == Scope::Container {
            let path = workdir.join(&command.cwd);
            return Ok(Self {
                path: path.map_err(|_| ErrorKind::Invalid.error("invalid cwd: it is no possible path"))?,
                in_workspace: None,
            });
        }
        let path = command.cwd.parse::<WorkspacePath>();
        let path = path.map_err(|_| ErrorKind::Invalid.error("invalid cwd: it must lie inside the workspace"))?;
        Ok(Self {
            path: (&path).into(),
            in_workspace: Some(path),
        })
    }
}

pub(super) fn request_for(command: Command, context: RequestContext<'_>) -> Request {
    // Of two values for one name, the later counts.
    let mut env = Vec::from_iter(command.terminal.map(|_| TERMINAL_TYPE.to_owned()));
    env.extend(
        context
            .run_env
            .iter()
            .map(|(name, value)| format!("{name}={}", value.expose_secret())),
    );
    env.extend(command.env.iter().map(|(name, value)| format!("{name}={value}")));
    Request {
        timeout_ms: context
            .timeout
            .map_or(NO_TIMEOUT_MS, |timeout| timeout.as_millis() as u64),
        keep_stdin_open: command.takes_input(),
        keep_children: command.keeps_children,
        terminal: command.terminal.map(window_size),
        env,
        argv: command.argv,
        cwd: context.cwd.as_str().into(),
        stdin: command.stdin,
        max_file_bytes: context.max_file_bytes,
        merge_output: context.merge_output,
        ..Request::default()
    }
}

pub(super) fn window_size(TerminalSize { cols, rows }: TerminalSize) -> WindowSize {
    WindowSize { cols, rows }
}
