//! What handlers take from a request's path and query.

use super::{Api, failure::Failure, lenient::is_name_of};
use crate::{ErrorKind, ExecutionId, Result, Sandbox, sandbox::Record};
use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::request::Parts,
};
use std::{convert::Infallible, sync::Arc};

/// The `{id}` of the route.
pub struct Id(pub ExecutionId);

/// The live sandbox that `{id}` names.
pub struct Live(pub Sandbox);

/// The command that `{execId}` names.
pub struct Recorded(pub Arc<Record>);

/// The `{key}` of the route.
pub struct Key(pub String);

/// The query string, whose names are read as JSON names are. The first value of a name counts.
pub struct Query(String);

impl FromRequestParts<Arc<Api>> for Id {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<Api>) -> Result<Self, Failure> {
        Ok(Self(parameter(parts, "id").await.parse()?))
    }
}

impl FromRequestParts<Arc<Api>> for Recorded {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Failure> {
        let Live(sandbox) = Live::from_request_parts(parts, api).await?;
        Ok(Self(sandbox.find_record(&parameter(parts, "execId").await)?))
    }
}

impl<S: Sync> FromRequestParts<S> for Key {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parameter(parts, "key").await))
    }
}

/// The run that a path is about, and the rest of the path.
pub fn run_in_path(path: &str) -> Option<(ExecutionId, &str)> {
    let rest = path.strip_prefix("/api/v1/sandboxes/")?;
    let (id, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    Some((percent_encoding::percent_decode_str(id).decode_utf8().ok()?.parse().ok()?, rest))
}

/// Empty if it is not UTF-8.
pub async fn parameter(parts: &mut Parts, wanted: &str) -> String {
    let params = RawPathParams::from_request_parts(parts, &()).await;
    params.iter().flatten().find_map(|(name, value)| (name == wanted).then_some(value)).unwrap_or_default().into()
}

impl FromRequestParts<Arc<Api>> for Live {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Failure> {
        Ok(Self(api.sandboxes.get(Id::from_request_parts(parts, api).await?.0)?))
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parts.uri.query().unwrap_or_default().to_owned()))
    }
}

impl Query {
    pub fn get(&self, wanted: &str) -> Option<String> {
        let (_, value) = form_urlencoded::parse(self.0.as_bytes()).find(|(name, _)| is_name_of(wanted, name))?;
        Some(value.into_owned()).filter(|value| !value.is_empty())
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        let invalid = || ErrorKind::Invalid.error(format!("invalid {name}: use true or false"));
        self.get(name).map(|value| crate::vars::parse_flag(value.trim()).ok_or_else(invalid)).transpose()
    }

    pub fn path(&self) -> Result<String> {
        self.get("path").ok_or_else(|| ErrorKind::Invalid.error("path is required"))
    }
}
