//! What both ends of the API's WebSockets have in common.

use bytes::{BufMut, Bytes, BytesMut};
use futures::{SinkExt, StreamExt, TryStreamExt};
use std::{io, pin::pin, time::Duration};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};

/// A peer that has vanished is noticed only by writing to it, so a quiet connection gets a ping this often.
pub const PING_INTERVAL: Duration = Duration::from_secs(30);
/// How long a peer has to read what is left, and to answer a close.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(300);
const LINGER: Duration = Duration::from_secs(2);
const MAX_MESSAGE_BYTES: usize = 256 << 10;
const READ_BUFFER_BYTES: usize = 64 << 10;
const CHUNK_BYTES: usize = 64 << 10;

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

pub type WebSocket = WebSocketStream<Box<dyn ByteStream>>;

/// The handshake must be over.
pub async fn open(connection: Box<dyn ByteStream>, role: Role) -> WebSocket {
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0)
        // A peer that sends pings and reads nothing could otherwise fill the memory with pongs.
        .max_write_buffer_size(4 * MAX_MESSAGE_BYTES)
        .max_frame_size(Some(MAX_MESSAGE_BYTES))
        .max_message_size(Some(MAX_MESSAGE_BYTES));
    WebSocketStream::from_raw_socket(connection, role, Some(config)).await
}

pub fn close_message(code: CloseCode, reason: &'static str) -> Message {
    Message::Close(Some(CloseFrame {
        code,
        reason: reason.into(),
    }))
}

/// Tells a peer whose message was past the limit why its connection ends. After any other error there is nobody to tell.
pub async fn close_after(error: &tungstenite::Error, socket: &mut WebSocket) {
    if !matches!(error, tungstenite::Error::Capacity(_)) {
        return;
    }
    let close = async {
        let _ = socket
            .send(close_message(CloseCode::Size, "a message may have up to 256 KiB"))
            .await;
        let _ = socket.get_mut().shutdown().await;
        // Closing with the rest of the message unread would reset the connection before the peer has read why.
        let _ = tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await;
    };
    let _ = timeout(LINGER, close).await;
}

/// Carries one TCP connection in both directions, until it has ended.
///
/// When the client's stream has no more to send, the client says so with an empty message and goes on reading.
/// When the server's has no more, the server closes the WebSocket.
pub async fn carry(mut socket: WebSocket, stream: impl AsyncRead + AsyncWrite, role: Role) -> io::Result<()> {
    let carried = carry_both_ways(&mut socket, stream, role).await;
    if let Some(error) = carried.as_ref().err().and_then(|error| error.get_ref()?.downcast_ref()) {
        close_after(error, &mut socket).await;
    }
    carried
}

async fn carry_both_ways(socket: &mut WebSocket, stream: impl AsyncRead + AsyncWrite, role: Role) -> io::Result<()> {
    let (mut sink, mut messages) = socket.split();
    let (mut reader, mut writer) = tokio::io::split(stream);
    let send = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(CHUNK_BYTES);
            let last_message =
                match timeout(PING_INTERVAL, reader.read_buf(&mut (&mut buffer).limit(CHUNK_BYTES))).await {
                    Err(_) => {
                        sink.send(Message::Ping(Bytes::new())).await?;
                        continue;
                    }
                    Ok(Ok(1..)) => {
                        sink.send(Message::Binary(buffer.split().freeze())).await?;
                        continue;
                    }
                    Ok(Ok(0)) if role == Role::Client => Message::Binary(Bytes::new()),
                    Ok(Ok(0)) => close_message(CloseCode::Normal, ""),
                    Ok(Err(_)) => close_message(CloseCode::Error, "the connection was reset"),
                };
            return sink.send(last_message).await;
        }
    };
    let receive = async {
        while let Some(message) = messages.try_next().await.map_err(io::Error::other)? {
            let written = match message {
                Message::Binary(_) | Message::Text(_) if message.is_empty() => writer.shutdown().await,
                Message::Binary(_) | Message::Text(_) => writer.write_all(&message.into_data()).await,
                Message::Close(Some(frame)) if frame.code == CloseCode::Error => {
                    return Err(io::ErrorKind::ConnectionReset.into());
                }
                // Only a server has to read on, which sends its answer to the close.
                Message::Close(_) if role == Role::Client => break,
                _ => Ok(()),
            };
            // A server may refuse the rest of a request, and its reply must still get through.
            if role == Role::Client {
                written?;
            }
        }
        writer.shutdown().await
    };

    let mut receive = pin!(receive);
    tokio::select! {
        received = &mut receive => return received,
        sent = send => sent.map_err(io::Error::other)?,
    }
    match role {
        Role::Client => receive.await,
        Role::Server => timeout(CLOSE_TIMEOUT, receive).await?,
    }
}
