//! The operator's rules for commands.

use crate::{
    error::{ErrorKind, Result},
    model::{Allowlist, Command},
};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct ExecSettings {
    pub allowlist: Allowlist,
    pub default_timeout: Duration,
    pub max_timeout: Duration,
    /// Memory for the output of all detached commands together.
    pub buffer_bytes: usize,
    /// Whether to use the preview server of an image that declares one.
    pub uses_preview_server: bool,
}

impl ExecSettings {
    /// Refuses a command that is not on the allowlist, or that Linux could not start.
    pub fn check(&self, command: &Command) -> Result<()> {
        if !self.allowlist.allows(&command.argv) {
            let hint = format!(
                "a command must start with one of: {}. SANDBOX_EXEC_ALLOW adds others",
                self.allowlist
            );
            return Err(ErrorKind::Invalid
                .error("command not allowed")
                .with_output(String::new())
                .with_hint(hint));
        }
        command.check()
    }

    /// There is one if the command has asked for more time than it gets.
    pub fn timeout_warning(&self, command: &Command) -> Option<String> {
        let seconds = self.max_timeout.as_secs_f64();
        let warning = format!("the timeout in force is {seconds} s, the most that SANDBOX_EXEC_MAX_TIMEOUT allows");
        (command.timeout? > self.max_timeout).then_some(warning)
    }

    /// A service has none.
    pub fn timeout_for(&self, command: &Command) -> Option<Duration> {
        let timeout = command.timeout.unwrap_or(self.default_timeout).min(self.max_timeout);
        (!command.is_service).then_some(timeout)
    }
}

/// For a command whose caller waits for its end.
pub(super) fn refuse_service(command: &Command) -> Result<()> {
    if command.is_service {
        return Err(ErrorKind::Invalid.error("a service outlives its request: start it with POST /execs"));
    }
    Ok(())
}

/// For a command whose caller does not learn its id while it runs.
pub(super) fn refuse_open_stdin(command: &Command) -> Result<()> {
    if command.keeps_stdin_open {
        let advice = "start it with POST /execs, stream it, or give all of its input as stdinBase64";
        return Err(ErrorKind::Invalid.error(format!("nothing could be written to this command's stdin: {advice}")));
    }
    Ok(())
}
