//! Turns a caller's command into a runner's request.

use crate::{
    error::{ErrorKind, Result},
    model::{Command, ContainerPath, Scope, TerminalSize, WorkspacePath},
    protocol::{NO_TIMEOUT_MS, Request, WindowSize},
};
use std::time::Duration;

/// Without this, programs on a terminal use neither colours nor the cursor.
const TERMINAL_TYPE: &str = "TERM=xterm-256color";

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

/// There is no timeout for a service.
pub(super) fn request_for(command: Command, run_env: Vec<String>, timeout: Option<Duration>) -> Request {
    // Of two values for one name, the later counts.
    let mut env = Vec::from_iter(command.terminal.map(|_| TERMINAL_TYPE.to_owned()));
    env.extend(run_env);
    env.extend(command.env.iter().map(|(name, value)| format!("{name}={value}")));
    Request {
        timeout_ms: timeout.map_or(NO_TIMEOUT_MS, |timeout| timeout.as_millis() as u64),
        keep_stdin_open: command.takes_input(),
        keep_children: command.keeps_children,
        terminal: command.terminal.map(window_size),
        env,
        argv: command.argv,
        stdin: command.stdin,
        ..Request::default()
    }
}

pub(super) fn window_size(TerminalSize { cols, rows }: TerminalSize) -> WindowSize {
    WindowSize { cols, rows }
}
