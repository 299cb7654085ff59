//! The WebSocket that carries one TCP connection to a sandbox.

use super::{
    failure::Reply,
    request::{Live, Port},
    upgrade::Handshake,
};
use crate::api::{paths, websocket};
use axum::response::Response;
use tokio_tungstenite::tungstenite::protocol::Role;

/// Opens a WebSocket that carries one TCP connection to the sandbox's loopback.
#[utoipa::path(get, path = paths::PORT, operation_id = "connectPort", tag = "ports",
    responses((status = 101, description = "Binary messages are the connection's bytes")))]
pub async fn connect(Live(sandbox): Live, Port(port): Port, handshake: Handshake) -> Reply<Response> {
    let connection = sandbox.ports().connect(port).await?;
    let sandbox_ended = sandbox.activity().ended.clone();
    Ok(handshake.accept(async move |socket| {
        let mut connection = connection;
        let carry = websocket::carry(socket, &mut connection.stream, Role::Server);
        if let Some(Err(error)) = sandbox_ended.run_until_cancelled(carry).await {
            tracing::debug!(%error, port, "a connection to a port broke off");
        }
    }))
}
