//! Errors in the form that E2B's SDKs read.

use crate::{api::status_of_kind, error::Error};
use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub message: String,
    /// Connect's name for it, where the status does not tell that.
    pub connect_code: Option<&'static str>,
}

pub type Reply<T> = Result<T, Failure>;

impl Failure {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            status,
            message: message.to_string(),
            connect_code: None,
        }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unsupported(what: &str, alternative: &str) -> Self {
        Self::invalid(format!("sandbox-executor does not support {what}: {alternative}"))
    }

    pub fn unauthorized(message: &str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    /// The SDKs look for these words.
    pub fn not_running() -> Self {
        let message = "The sandbox was not found. It is paused, or the sandbox was killed or reached its end of life";
        Self::new(StatusCode::BAD_GATEWAY, message)
    }

    /// For a call into a sandbox, where 404 would mean a file or a process.
    pub fn inside(error: Error) -> Self {
        match error.is_no_sandbox() || error.is_paused() {
            true => Self::not_running(),
            false => error.into(),
        }
    }

    pub fn with_connect_code(self, code: &'static str) -> Self {
        Self {
            connect_code: Some(code),
            ..self
        }
    }

    pub fn to_json(&self) -> Value {
        json!({"code": self.status.as_u16(), "message": self.message})
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = match error.hint() {
            Some(hint) => format!("{error}: {hint}"),
            None => error.to_string(),
        };
        Self::new(status_of_kind(error.kind()), message)
    }
}

impl IntoResponse for Failure {
    /// The reply carries the failure too, so that `connect.rs` can give it another form.
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.to_json())).into_response();
        response.extensions_mut().insert(self);
        response
    }
}
