//! What all of the listener's handlers share: the client, and the tokens.

use super::failure::{Failure, Reply};
use crate::{
    client::Client,
    http::{Budget, RequestLimiter},
    model::ExecutionId,
};
use axum::{
    body::{Body, to_bytes},
    http::HeaderMap,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use std::{collections::BTreeMap, sync::Arc};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_SEARCHES: usize = 2;

pub struct Edge {
    /// It takes paths as a command does.
    pub client: Client,
    pub images: BTreeMap<String, String>,
    /// Anybody can start a search for the sandbox of a signed URL, and each lists all sandboxes.
    pub searches: Semaphore,
    pub requests: RequestLimiter,
    pub bodies: Budget,
    api_token: SecretString,
}

pub type Shared = axum::extract::State<Arc<Edge>>;

/// What one of a sandbox's tokens opens.
#[derive(Clone, Copy, strum::Display)]
pub enum Access {
    /// Its commands and files.
    Envd,
    /// Its ports.
    Traffic,
}

impl Edge {
    pub fn new(client: Client, images: BTreeMap<String, String>, api_token: SecretString) -> Arc<Self> {
        Arc::new(Self {
            client: client.with_container_paths(),
            images,
            searches: Semaphore::new(MAX_SEARCHES),
            api_token,
            requests: RequestLimiter::default(),
            bodies: Budget::new(),
        })
    }

    /// Older SDKs want a key to begin with `e2b_`.
    pub fn has_api_key(&self, headers: &HeaderMap) -> bool {
        let key = header(headers, "x-api-key").unwrap_or_default().trim();
        let token = self.api_token.expose_secret();
        is_same(key, token) || key.strip_prefix("e2b_").is_some_and(|key| is_same(key, token))
    }

    /// It follows from the API token, so every gateway knows it, and nothing is stored.
    pub fn token(&self, id: ExecutionId, access: Access) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.sign(&format!("{access} {id}")))
    }

    pub fn has_token(&self, headers: &HeaderMap, id: ExecutionId, access: Access) -> bool {
        header(headers, access.header()).is_some_and(|given| is_same(given, &self.token(id, access)))
    }

    pub fn sign(&self, text: &str) -> hmac::Tag {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.api_token.expose_secret().as_bytes());
        hmac::sign(&key, text.as_bytes())
    }
}

/// A body that is empty counts as an empty object.
pub async fn read_json<T: DeserializeOwned>(body: Body) -> Reply<T> {
    parse_json(&read(body).await?)
}

pub async fn read(body: Body) -> Reply<bytes::Bytes> {
    let read = to_bytes(body, MAX_MESSAGE_BYTES).await;
    read.map_err(|_| Failure::invalid("the body broke off, or has over 16 MiB"))
}

impl Access {
    pub fn header(self) -> &'static str {
        match self {
            Self::Envd => "x-access-token",
            Self::Traffic => "e2b-traffic-access-token",
        }
    }
}

/// The error names the field and not its value, which may be a secret.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Reply<T> {
    let mut json = serde_json::Deserializer::from_slice(if bytes.is_empty() { b"{}" } else { bytes });
    serde_path_to_error::deserialize(&mut json).map_err(|error| {
        Failure::invalid(match error.inner().is_data() {
            true => format!(
                "invalid json body: {:.200} has a wrong value, or lacks a field",
                error.path().to_string()
            ),
            false => format!("invalid json body: {}", error.inner()),
        })
    })
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn query_of(uri: &axum::http::Uri) -> Vec<(String, String)> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
        .into_owned()
        .collect()
}

pub fn parameter<'a>(query: &'a [(String, String)], wanted: &str) -> Option<&'a str> {
    query
        .iter()
        .find(|(name, _)| name == wanted)
        .map(|(_, value)| value.as_str())
}

pub fn is_same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}
