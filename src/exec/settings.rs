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

    pub fn timeout_for(&self, command: &Command) -> Duration {
        command.timeout.unwrap_or(self.default_timeout).min(self.max_timeout)
    }
}
