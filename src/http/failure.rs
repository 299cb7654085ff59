//! The one map from errors to replies.

use crate::{Error, ErrorKind};
use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;

/// Keeps axum's trait off the library's public error type.
pub struct Failure(pub Error);

pub type Reply<T> = Result<T, Failure>;

#[derive(Serialize, utoipa::ToSchema)]
#[schema(as = Error, description = "A failed command's also has `exitCode`, `durationMs` and `truncated`.")]
pub struct ErrorBody<'a> {
    error: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a str>,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<&'a str>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(error) = self;
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::NoSpace => StatusCode::INSUFFICIENT_STORAGE,
            ErrorKind::Setup | ErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        if status.is_server_error() {
            tracing::warn!(error = error.to_string(), "request failed");
        }
        let body =
            ErrorBody { error: &error.to_string(), code: error.code(), output: error.output(), hint: error.hint() };
        let mut response = (status, Json(body)).into_response();
        if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Unavailable) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(2));
        }
        response
    }
}

/// A failure that only HTTP knows.
pub fn plain(status: StatusCode, error: &str) -> Response {
    (status, Json(ErrorBody { error, code: None, output: None, hint: None })).into_response()
}
