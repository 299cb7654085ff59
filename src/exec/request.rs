//! Turns a caller's command into a runner's request.

use crate::{
    model::{Command, TerminalSize, WorkspacePath},
    protocol::{NO_TIMEOUT_MS, Request, WORKSPACE, WindowSize},
    remotion,
};
use secrecy::{ExposeSecret, SecretString};
use std::{collections::BTreeMap, time::Duration};

/// Without this, programs on a terminal use neither colours nor the cursor.
const TERMINAL_TYPE: &str = "TERM=xterm-256color";

/// What a request takes from its sandbox and from the way in which it is run.
pub(super) struct RequestContext<'a> {
    pub run_env: &'a BTreeMap<String, SecretString>,
    pub cwd: &'a WorkspacePath,
    pub timeout: Option<Duration>,
    pub max_file_bytes: u64,
    pub merge_output: bool,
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
    let mut request = Request {
        timeout_ms: context
            .timeout
            .map_or(NO_TIMEOUT_MS, |timeout| timeout.as_millis() as u64),
        keep_stdin_open: command.takes_input(),
        keep_children: command.keeps_children,
        terminal: command.terminal.map(window_size),
        env,
        argv: command.argv,
        cwd: match context.cwd.as_str() {
            "" => WORKSPACE.into(),
            folder => format!("{WORKSPACE}/{folder}"),
        },
        stdin: command.stdin,
        max_file_bytes: context.max_file_bytes,
        merge_output: context.merge_output,
        ..Request::default()
    };
    remotion::adapt(&mut request);
    request
}

pub(super) fn window_size(TerminalSize { cols, rows }: TerminalSize) -> WindowSize {
    WindowSize { cols, rows }
}
