use super::{Scope, TerminalSize};
use crate::error::{ErrorKind, Result};
use std::{collections::BTreeMap, fmt, time::Duration};

/// What Linux accepts for a whole command line by default.
const MAX_ARGUMENT_BYTES: usize = 2 << 20;
const MAX_ENVIRONMENT_BYTES: usize = 1 << 20;
/// What Linux accepts for one variable.
const MAX_VARIABLE_BYTES: usize = 128 << 10;

/// A command to run in a sandbox, with no shell in between.
#[derive(Clone, Default, Hash)]
pub struct Command {
    pub(crate) argv: Vec<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) cwd: String,
    pub(crate) cwd_scope: Scope,
    pub(crate) stdin: Vec<u8>,
    /// Whether its output will be passed on as text, so that no chunk may end inside a character.
    pub(crate) as_text: bool,
    pub(crate) keeps_stdin_open: bool,
    pub(crate) keeps_children: bool,
    pub(crate) is_service: bool,
    pub(crate) terminal: Option<TerminalSize>,
}

impl Command {
    /// A program and its arguments.
    pub fn new<S: Into<String>>(program: impl Into<String>, arguments: impl IntoIterator<Item = S>) -> Self {
        let argv = std::iter::once(program.into())
            .chain(arguments.into_iter().map(Into::into))
            .collect();
        Self {
            argv,
            ..Self::default()
        }
    }

    /// Replaces `SANDBOX_EXEC_TIMEOUT`, up to `SANDBOX_EXEC_MAX_TIMEOUT`.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..self
        }
    }

    /// Sets a variable for this command alone.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Runs it in this folder of the workspace.
    #[must_use]
    pub fn cwd(self, folder: impl Into<String>) -> Self {
        Self {
            cwd: folder.into(),
            cwd_scope: Scope::Workspace,
            ..self
        }
    }

    /// Runs it in any folder of the container. A relative path starts at the run's `workdir`.
    #[must_use]
    pub fn cwd_in_container(self, folder: impl Into<String>) -> Self {
        Self {
            cwd_scope: Scope::Container,
            ..self.cwd(folder)
        }
    }

    /// What it reads from stdin, which is otherwise empty.
    #[must_use]
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            stdin: bytes.into(),
            ..self
        }
    }

    /// Leaves stdin open, for [`Client::write_stdin`](crate::Client::write_stdin).
    #[must_use]
    pub fn keep_stdin_open(self) -> Self {
        Self {
            keeps_stdin_open: true,
            ..self
        }
    }

    /// Lets the processes that it has started live on after it has exited, until it is cancelled or the sandbox ends.
    #[must_use]
    pub fn keep_children(self) -> Self {
        Self {
            keeps_children: true,
            ..self
        }
    }

    /// Gives it no deadline, for [`Client::start`](crate::Client::start). It does not keep the sandbox from expiring.
    #[must_use]
    pub fn service(self) -> Self {
        Self {
            is_service: true,
            ..self
        }
    }

    /// Runs it on a terminal of this size. All of its output then comes as stdout, and its stdin stays open.
    #[must_use]
    pub fn tty(self, cols: u16, rows: u16) -> Self {
        Self {
            terminal: Some(TerminalSize { cols, rows }),
            ..self
        }
    }

    pub(crate) fn takes_input(&self) -> bool {
        self.keeps_stdin_open || self.terminal.is_some()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_service && self.timeout.is_some() {
            return Err(
                ErrorKind::Invalid.error("a service has no deadline: leave out either service or timeoutSeconds")
            );
        }
        if let Some(size) = self.terminal {
            size.check()?;
        }
        check_environment(self.env.iter().map(|(name, value)| (name.as_str(), value.as_str())))?;
        if self.argv.iter().any(|word| word.contains('\0')) {
            return Err(ErrorKind::Invalid.error("an argument holds a NUL character"));
        }
        if self.argv.iter().map(|word| word.len() + 1).sum::<usize>() > MAX_ARGUMENT_BYTES {
            return Err(ErrorKind::TooLarge.error("the arguments are over 2 MiB: pass large values in a file"));
        }
        Ok(())
    }
}

/// Its messages quote nothing, since a name may be a whole `NAME=secret` by mistake.
pub fn check_environment<'a>(env: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> Result<()> {
    if env
        .clone()
        .any(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0'))
    {
        return Err(ErrorKind::Invalid.error("invalid env: a name is empty or holds `=`, or there is a NUL character"));
    }
    let mut sizes = env.map(|(name, value)| name.len() + value.len() + 2);
    if sizes.clone().sum::<usize>() > MAX_ENVIRONMENT_BYTES || sizes.any(|size| size > MAX_VARIABLE_BYTES) {
        return Err(ErrorKind::TooLarge.error("env is over 1 MiB, or 128 KiB for one variable: use a file"));
    }
    Ok(())
}

/// Shows the program alone, since the rest may hold secrets.
impl fmt::Debug for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Command")
            .field("program", &self.argv.first())
            .finish_non_exhaustive()
    }
}
