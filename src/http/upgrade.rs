//! Replies that turn their connection into a WebSocket.
//!
//! Such a reply carries a [`Takeover`]. Whoever sends the reply, be it the server or a fleet's host, takes that out and
//! gives it the connection.

use super::failure::Failure;
use crate::{
    api::websocket::{self, ByteStream, WebSocket},
    error::ErrorKind,
    task::lock,
};
use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures::{FutureExt, future::BoxFuture};
use std::sync::{Arc, Mutex};
use tokio_tungstenite::tungstenite::{handshake::derive_accept_key, protocol::Role};

/// Serves a connection after its reply has been sent.
pub type Takeover = Box<dyn FnOnce(Box<dyn ByteStream>) -> BoxFuture<'static, ()> + Send>;

/// A reply's extensions must be clonable.
#[derive(Clone)]
struct SharedTakeover(Arc<Mutex<Option<Takeover>>>);

/// A request that asks for a WebSocket.
pub struct Handshake {
    accept_key: String,
}

pub fn asks_for_websocket(method: &Method, headers: &HeaderMap) -> bool {
    let protocol = headers.get(header::UPGRADE);
    method == Method::GET && protocol.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

impl<S: Sync> FromRequestParts<S> for Handshake {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let has_version = parts
            .headers
            .get(header::SEC_WEBSOCKET_VERSION)
            .is_some_and(|version| version == "13");
        match parts.headers.get(header::SEC_WEBSOCKET_KEY) {
            Some(key) if has_version && asks_for_websocket(&parts.method, &parts.headers) => Ok(Self {
                accept_key: derive_accept_key(key.as_bytes()),
            }),
            _ => Err(ErrorKind::Invalid
                .error("this route is a WebSocket: connect with a client for version 13")
                .into()),
        }
    }
}

impl Handshake {
    pub fn accept<F>(self, serve: impl FnOnce(WebSocket) -> F + Send + 'static) -> Response
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let headers = [
            (header::CONNECTION, "upgrade"),
            (header::UPGRADE, "websocket"),
            (header::SEC_WEBSOCKET_ACCEPT, &self.accept_key),
        ];
        let takeover: Takeover = Box::new(|connection| websocket::open(connection, Role::Server).then(serve).boxed());
        with_takeover((StatusCode::SWITCHING_PROTOCOLS, headers).into_response(), takeover)
    }
}

pub fn with_takeover(mut response: Response, takeover: Takeover) -> Response {
    response
        .extensions_mut()
        .insert(SharedTakeover(Arc::new(Mutex::new(Some(takeover)))));
    response
}

/// The reply's empty body goes with it, because that is what counts the request as under way.
pub fn take_takeover(response: &mut Response) -> Option<Takeover> {
    let shared = response.extensions_mut().remove::<SharedTakeover>()?;
    let takeover = lock(&shared.0).take()?;
    let body = std::mem::take(response.body_mut());
    Some(Box::new(|connection| takeover(connection).map(|()| drop(body)).boxed()))
}
