//! Errors on the wire: their body, and the status of each kind.

use crate::error::{Error, ErrorKind};
use hyper::StatusCode;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Error, description = "A failed command's also has `exitCode`, `durationMs` and `truncated`.")]
pub struct ErrorBody {
    pub error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl ErrorBody {
    pub fn of(error: &Error) -> Self {
        Self {
            error: error.to_string(),
            code: error.code().map(Into::into),
            output: error.output().map(Into::into),
            hint: error.hint().map(Into::into),
        }
    }

    pub fn into_error(self, kind: ErrorKind) -> Error {
        let mut error = kind.error(self.error);
        if let Some(code) = self.code {
            error = error.with_remote_code(code);
        }
        if let Some(output) = self.output {
            error = error.with_output(output);
        }
        if let Some(hint) = self.hint {
            error = error.with_hint(hint);
        }
        error
    }
}

pub fn status_of_kind(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::Invalid => StatusCode::BAD_REQUEST,
        ErrorKind::Forbidden => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Conflict => StatusCode::CONFLICT,
        ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::NoSpace => StatusCode::INSUFFICIENT_STORAGE,
        ErrorKind::Setup | ErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

pub fn kind_of_status(status: StatusCode) -> ErrorKind {
    match status {
        StatusCode::BAD_REQUEST | StatusCode::RANGE_NOT_SATISFIABLE => ErrorKind::Invalid,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ErrorKind::Forbidden,
        StatusCode::NOT_FOUND => ErrorKind::NotFound,
        StatusCode::CONFLICT => ErrorKind::Conflict,
        StatusCode::PAYLOAD_TOO_LARGE => ErrorKind::TooLarge,
        StatusCode::TOO_MANY_REQUESTS => ErrorKind::Busy,
        StatusCode::SERVICE_UNAVAILABLE => ErrorKind::Unavailable,
        StatusCode::INSUFFICIENT_STORAGE => ErrorKind::NoSpace,
        _ => ErrorKind::Failed,
    }
}
