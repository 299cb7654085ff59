//! The library's one error type. It knows no HTTP.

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
        Self { hint: Some(hint.into()), ..self }
    }

    pub(crate) fn with_code(self, code: impl Into<Cow<'static, str>>) -> Self {
        Self { code: Some(code.into()), ..self }
    }

    pub(crate) fn with_output(self, output: String) -> Self {
        Self { output: Some(output), ..self }
    }

    pub(crate) fn context(self, what: impl Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }

    pub(crate) fn map_text(self, change: impl Fn(&str) -> String) -> Self {
        Self { message: change(&self.message), output: self.output.as_deref().map(&change), ..self }
    }

    pub(crate) fn no_sandbox() -> Self {
        ErrorKind::NotFound.error("sandbox not found")
    }

    pub(crate) fn stopping() -> Self {
        ErrorKind::Unavailable.error("the service is stopping")
    }

    /// For a create that failed at one of its steps. It keeps a kind that tells the caller to retry.
    pub(crate) fn at_step(self, step: &str, code: &'static str) -> Self {
        let kind = if self.kind == ErrorKind::NotFound { ErrorKind::Failed } else { self.kind };
        Self { kind, code: self.code.clone().or(Some(code.into())), ..self.context(format_args!("{step} failed")) }
    }

    pub(crate) fn invalid_path() -> Self {
        ErrorKind::Invalid.error("invalid path")
    }

    pub(crate) fn not_running(cause: impl Display) -> Self {
        ErrorKind::Failed.error(format!("sandbox container is not running: {cause}")).with_code("SANDBOX_NOT_RUNNING")
    }
}

impl ErrorKind {
    pub(crate) fn error(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string(), code: None, output: None, hint: None }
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
            let full = matches!(error.kind(), StorageFull | QuotaExceeded);
            if full { ErrorKind::NoSpace } else { ErrorKind::Failed }.error(format!("can't {what}: {error}"))
        })
    }
}

pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
