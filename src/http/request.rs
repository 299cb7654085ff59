//! What handlers take from a request's path and query.

use super::{failure::Failure, state::AppState};
use crate::{
    ErrorKind, ExecutionId, Result, Sandbox,
    api::lenient::is_name_of,
    exec::ExecRecord,
    model::{Exclusions, LabelFilter, Scope, parse_mode},
    protocol::MAX_ATTRIBUTE_BYTES,
};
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
pub struct Recorded(pub Arc<ExecRecord>);

/// The `{key}` of the route.
pub struct Key(pub String);

/// The `{env}` of the route.
pub struct SecretName(pub String);

/// The `{watchId}` of the route.
pub struct WatchId(pub String);

/// The `{port}` of the route.
pub struct Port(pub u16);

/// The query string, whose names are read as JSON names are. The first value of a name counts.
pub struct Query(String);

impl<S: Sync> FromRequestParts<S> for Id {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        Ok(Self(parameter(parts, "id").await.parse()?))
    }
}

impl FromRequestParts<Arc<AppState>> for Recorded {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<AppState>) -> Result<Self, Failure> {
        let Live(sandbox) = Live::from_request_parts(parts, app).await?;
        // A frozen command takes neither input nor a cancellation.
        if !parts.method.is_safe() {
            sandbox.activity().check_not_paused()?;
        }
        Ok(Self(
            sandbox.tracked_commands().find(&parameter(parts, "execId").await)?,
        ))
    }
}

impl<S: Sync> FromRequestParts<S> for Key {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parameter(parts, "key").await))
    }
}

impl<S: Sync> FromRequestParts<S> for SecretName {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parameter(parts, "env").await))
    }
}

impl<S: Sync> FromRequestParts<S> for WatchId {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parameter(parts, "watchId").await))
    }
}

impl<S: Sync> FromRequestParts<S> for Port {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        match parameter(parts, "port").await.parse() {
            Ok(port @ 1..) => Ok(Self(port)),
            _ => Err(ErrorKind::Invalid.error("invalid port: use 1 to 65535").into()),
        }
    }
}

/// A parameter that is not UTF-8 is read as empty.
async fn parameter(parts: &mut Parts, wanted: &str) -> String {
    let params = RawPathParams::from_request_parts(parts, &()).await;
    params
        .iter()
        .flatten()
        .find_map(|(name, value)| (name == wanted).then_some(value))
        .unwrap_or_default()
        .into()
}

impl FromRequestParts<Arc<AppState>> for Live {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<AppState>) -> Result<Self, Failure> {
        let Id(id) = Id::from_request_parts(parts, app).await?;
        match app.sandboxes.get(id) {
            Ok(sandbox) => Ok(Self(sandbox)),
            Err(error) => Err(app.sandboxes.explain(id, error).await.into()),
        }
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
        self.get(name)
            .map(|value| crate::vars::parse_flag(value.trim()).ok_or_else(invalid))
            .transpose()
    }

    /// Unlike other names, `label` counts each time that it is given.
    pub fn label_filters(&self) -> Result<Vec<LabelFilter>> {
        let pairs = form_urlencoded::parse(self.0.as_bytes());
        pairs
            .filter(|(name, _)| is_name_of("label", name))
            .map(|(_, filter)| filter.parse())
            .collect()
    }

    /// `exclude` too counts each time that it is given.
    pub fn exclusions(&self) -> Result<Exclusions> {
        let pairs = form_urlencoded::parse(self.0.as_bytes());
        let texts: Vec<_> = pairs.filter(|(name, _)| is_name_of("exclude", name)).collect();
        Exclusions::parse(texts.iter().map(|(_, text)| &**text))
    }

    /// `attribute` too. They are given as lines of `name=value`.
    pub fn attributes(&self) -> Result<String> {
        let mut lines = String::new();
        for (_, text) in form_urlencoded::parse(self.0.as_bytes()).filter(|(name, _)| is_name_of("attribute", name)) {
            lines += &format!("{text}\n");
            let is_valid = text.find('=').is_some_and(|at| (1..=250).contains(&at)) && !text.contains(char::is_control);
            if !is_valid || lines.len() > MAX_ATTRIBUTE_BYTES || self.scope()? != Scope::Container {
                let rule = "use name=value on one line, up to 4 KiB in all, and scope=container";
                return Err(ErrorKind::Invalid.error(format!("invalid attribute: {rule}")));
            }
        }
        Ok(lines)
    }

    pub fn scope(&self) -> Result<Scope> {
        self.scope_or("")
    }

    /// Routes whose paths are in the body take the scope there too.
    pub fn scope_or(&self, in_body: &str) -> Result<Scope> {
        self.get("scope").as_deref().unwrap_or(in_body).parse()
    }

    pub fn mode(&self) -> Result<Option<u32>> {
        self.get("mode").as_deref().map(parse_mode).transpose()
    }

    pub fn path(&self) -> Result<String> {
        self.get("path")
            .ok_or_else(|| ErrorKind::Invalid.error("path is required"))
    }
}
