//! What many bodies have in common.

use crate::error::{Error, ErrorKind};
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, Serializer};
use std::time::{Duration, SystemTime};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, Schema},
};

/// A hundred years.
const MAX_SECONDS: i64 = 100 * 365 * 86_400;

#[derive(Serialize, ToSchema)]
pub struct Done {
    ok: bool,
    /// Says that a file has probably not gone where it was meant to.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

impl Done {
    pub const OK: Self = Self {
        ok: true,
        warning: None,
    };

    pub fn with(warning: Option<String>) -> Self {
        Self { ok: true, warning }
    }
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes bodies")]
pub struct Binary(Vec<u8>);

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_nanos(time).to_string()
}

/// In a request, zero or fewer seconds mean that no duration is given.
pub fn optional_duration(seconds: i64) -> Option<Duration> {
    (seconds > 0).then(|| Duration::from_secs(seconds.min(MAX_SECONDS) as u64))
}

/// In a request, a blank text means that none is given.
pub fn optional_text(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The schema of a flattened `Option<T>`: the fields of `T`, none of which is required.
pub fn optional_fields<T: PartialSchema>() -> RefOr<Schema> {
    let mut schema = T::schema();
    if let RefOr::T(Schema::Object(object)) = &mut schema {
        object.required.clear();
    }
    schema
}

pub fn invalid(field: &str, why: &str) -> Error {
    ErrorKind::Invalid.error(format!("invalid {field}: {why}"))
}

/// Only a client serialises a credential, to send it to the daemon.
pub fn expose<S: Serializer>(secret: &SecretString, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(secret.expose_secret())
}
