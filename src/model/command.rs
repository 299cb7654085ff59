use crate::error::{ErrorKind, Result};
use std::{fmt, time::Duration};

/// What Linux accepts for a whole command line by default.
const MAX_ARGUMENT_BYTES: usize = 2 << 20;

/// A command to run in a sandbox, with no shell in between.
#[derive(Clone, Default)]
pub struct Command {
    pub(crate) argv: Vec<String>,
    pub(crate) timeout: Option<Duration>,
}

impl Command {
    /// A program and its arguments.
    pub fn new<S: Into<String>>(program: impl Into<String>, arguments: impl IntoIterator<Item = S>) -> Self {
        let argv = std::iter::once(program.into()).chain(arguments.into_iter().map(Into::into)).collect();
        Self { argv, ..Self::default() }
    }

    /// Replaces `SANDBOX_EXEC_TIMEOUT`, up to `SANDBOX_EXEC_MAX_TIMEOUT`.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.argv.iter().any(|word| word.contains('\0')) {
            return Err(ErrorKind::Invalid.error("an argument holds a NUL character"));
        }
        if self.argv.iter().map(|word| word.len() + 1).sum::<usize>() > MAX_ARGUMENT_BYTES {
            return Err(ErrorKind::TooLarge.error("the arguments are over 2 MiB: pass large values in a file"));
        }
        Ok(())
    }
}

/// Shows the program alone, since the rest may hold secrets.
impl fmt::Debug for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Command").field("program", &self.argv.first()).finish_non_exhaustive()
    }
}
