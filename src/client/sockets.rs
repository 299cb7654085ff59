//! The client's ends of the API's WebSockets.

use super::execution::{RemoteEvent, broken_reply};
use crate::{
    api::{
        events::AttachedEvent,
        websocket::{self, WebSocket},
    },
    error::{ErrorKind, Result},
};
use bytes::Bytes;
use futures::{
    SinkExt, StreamExt, TryStreamExt,
    stream::{SplitSink, SplitStream},
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::tungstenite::{Message, protocol::Role};

const MAX_INPUT_MESSAGE_BYTES: usize = 64 << 10;

/// Types into a command.
pub struct AttachedInput(SplitSink<WebSocket, Message>);

/// Reads a command's output. The command goes on when this and its input are dropped.
pub struct AttachedOutput {
    messages: SplitStream<WebSocket>,
    has_exited: bool,
}

/// A TCP connection to a port of a sandbox.
pub struct PortConnection(pub(super) WebSocket);

pub(super) fn split_attached(socket: WebSocket) -> (AttachedInput, AttachedOutput) {
    let (sink, messages) = socket.split();
    let output = AttachedOutput {
        messages,
        has_exited: false,
    };
    (AttachedInput(sink), output)
}

impl AttachedInput {
    /// It waits while the command does not read.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(MAX_INPUT_MESSAGE_BYTES) {
            self.0
                .send(Message::Binary(Bytes::copy_from_slice(piece)))
                .await
                .map_err(broken_reply)?;
        }
        Ok(())
    }

    /// Ends the command's input for good.
    pub async fn close(mut self) -> Result<()> {
        self.0.send(Message::Binary(Bytes::new())).await.map_err(broken_reply)
    }
}

impl AttachedOutput {
    /// The next event, or `None` after the exit. Stderr comes as stdout. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<RemoteEvent>> {
        while !self.has_exited {
            let message = self.messages.try_next().await.map_err(broken_reply)?;
            let closed = || ErrorKind::Unavailable.error("the connection closed before the command had ended");
            let event = match message.ok_or_else(closed)? {
                Message::Binary(bytes) => RemoteEvent::Stdout(bytes),
                Message::Text(text) => match serde_json::from_str(&text) {
                    Ok(AttachedEvent::Progress(progress)) => RemoteEvent::Progress(progress),
                    Ok(AttachedEvent::Gap(_)) => RemoteEvent::Gap,
                    Ok(AttachedEvent::Exit(exit)) => RemoteEvent::Exit(exit),
                    // A newer daemon may have events that this client does not know.
                    Err(_) => continue,
                },
                _ => continue,
            };
            self.has_exited = matches!(event, RemoteEvent::Exit(_));
            return Ok(Some(event));
        }
        Ok(None)
    }
}

impl PortConnection {
    /// Joins it to a stream, such as an accepted TCP connection or one end of [`tokio::io::duplex`], until it has ended.
    pub async fn join(self, stream: impl AsyncRead + AsyncWrite) -> Result<()> {
        let carried = websocket::carry(self.0, stream, Role::Client).await;
        carried.map_err(|error| ErrorKind::Unavailable.error(format!("the connection broke off: {error}")))
    }
}
