//! The library's one error type. It knows no HTTP.

mod code;

pub use code::ErrorCode;

use std::{borrow::Cow, fmt::Display};

/// A result whose error is this library's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a caller can act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or the machine keeps the service from starting.
    Setup,
    /// The request makes no sense as it stands.
    Invalid,
    /// The operator or the file's mode does not permit it.
    Forbidden,
    /// There is no such sandbox, file or command.
    NotFound,
    /// It does not fit the sandbox's state.
    Conflict,
    /// A size limit was passed.
    TooLarge,
    /// A limit on how much may go on at once was reached: try again later.
    Busy,
    /// The engine does not answer, or the service is stopping: try again later.
    Unavailable,
    /// The disk, or the sandbox's share of it, is full.
    NoSpace,
    /// Anything else.
    Failed,
}

/// An error, with a message that says what happened and, where possible, what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    code: Option<Cow<'static, str>>,
    output: Option<String>,
    hint: Option<Box<str>>,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// A stable name for the case, such as `SANDBOX_NOT_RUNNING`.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// What a failed command printed.
    pub fn output(&self) -> Option<&str> {
        self.output.as_deref()
    }

    /// What to do about it, where the message is fixed by the API and can't say.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    pub(crate) fn with_hint(self, hint: String) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    pub(crate) fn has_code(&self, code: ErrorCode) -> bool {
        self.code() == Some(code.as_str())
    }

    pub(crate) fn with_code(self, code: ErrorCode) -> Self {
        Self {
            code: Some(code.as_str().into()),
            ..self
        }
    }

    /// Keeps the code from a daemon's reply as text, because a newer daemon may have codes that this client lacks.
    pub(crate) fn with_remote_code(self, code: String) -> Self {
        Self {
            code: Some(code.into()),
            ..self
        }
    }

    pub(crate) fn with_output(self, output: String) -> Self {
        Self {
            output: Some(output),
            ..self
        }
    }

    pub(crate) fn context(self, what: impl Display) -> Self {
        Self {
            message: format!("{what}: {}", self.message),
            ..self
        }
    }

    pub(crate) fn map_text(self, change: impl Fn(&str) -> String) -> Self {
        Self {
            message: change(&self.message),
            output: self.output.as_deref().map(&change),
            ..self
        }
    }

    pub(crate) fn paused() -> Self {
        let error = ErrorKind::Conflict.error("the sandbox is paused: resume it first");
        error.with_code(ErrorCode::Paused)
    }

    pub(crate) fn no_sandbox() -> Self {
        ErrorKind::NotFound.error("sandbox not found")
    }

    /// The released API gives this error no code, so a client knows it by its text.
    pub(crate) fn is_no_sandbox(&self) -> bool {
        self.kind() == ErrorKind::NotFound && self.to_string() == Self::no_sandbox().to_string()
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.has_code(ErrorCode::Paused)
    }

    pub(crate) fn no_fork_source() -> Self {
        ErrorKind::NotFound.error("the sandbox named in `from` was not found")
    }

    /// A write of the daemon's own has stopped at the disk's floor.
    pub(crate) fn no_room() -> Self {
        let error = ErrorKind::NoSpace.error("it would leave less free disk than SANDBOX_MIN_FREE_DISK");
        error.with_code(ErrorCode::DiskLimit)
    }

    pub(crate) fn stopping() -> Self {
        ErrorKind::Unavailable.error("the service is stopping")
    }

    /// Names the step at which a create failed. The error keeps its own code if it has one.
    pub(crate) fn at_step(self, step: &str, code: ErrorCode) -> Self {
        let mut error = self.context(format_args!("{step} failed"));
        // A caller would read a 404 as "there is no such sandbox".
        if error.kind == ErrorKind::NotFound {
            error.kind = ErrorKind::Failed;
        }
        error.code.get_or_insert(code.as_str().into());
        error
    }

    pub(crate) fn invalid_path() -> Self {
        ErrorKind::Invalid.error("invalid path")
    }

    pub(crate) fn not_running(cause: impl Display) -> Self {
        ErrorKind::Failed
            .error(format!("sandbox container is not running: {cause}"))
            .with_code(ErrorCode::SandboxNotRunning)
    }
}

impl ErrorKind {
    pub(crate) fn error(self, message: impl Display) -> Error {
        Error {
            kind: self,
            message: message.to_string(),
            code: None,
            output: None,
            hint: None,
        }
    }
}

/// Turns an I/O error into an [`Error`] that says what was being done.
pub(crate) trait Doing<T> {
    fn doing(self, what: impl Display) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl Display) -> Result<T> {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        self.map_err(|error| {
            let error = error.into();
            let message = format!("can't {what}: {error}");
            match error.kind() {
                StorageFull | QuotaExceeded => ErrorKind::NoSpace.error(message).with_code(ErrorCode::DiskLimit),
                _ => ErrorKind::Failed.error(message),
            }
        })
    }
}

pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
