//! Turns errors into replies.

use crate::{
    api::{ErrorBody, status_of_kind},
    error::{Error, ErrorKind},
};
use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};

/// Wraps the library's public error type, so that axum's trait is not part of the public API.
pub struct Failure(pub Error);

pub type Reply<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(error) = self;
        let status = status_of_kind(error.kind());
        if status.is_server_error() {
            tracing::warn!(error = error.to_string(), "request failed");
        }
        let mut response = (status, Json(ErrorBody::of(&error))).into_response();
        if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Unavailable) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(2));
        }
        response
    }
}

/// Makes the reply for a failure that has no `ErrorKind`, because it exists only in HTTP.
pub fn plain(status: StatusCode, message: &str) -> Response {
    (
        status,
        Json(ErrorBody {
            error: message.into(),
            ..ErrorBody::default()
        }),
    )
        .into_response()
}

pub async fn route_not_found() -> Response {
    plain(StatusCode::NOT_FOUND, "route not found")
}

pub async fn method_not_allowed() -> Response {
    plain(StatusCode::METHOD_NOT_ALLOWED, "method not allowed")
}
