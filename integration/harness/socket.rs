//! WebSockets, through a client that is not the product's own.

use super::{Reply, Sandbox, Value, eventually, json};
use std::{net::TcpStream, time::Duration};
use tokio_tungstenite::tungstenite::{self, HandshakeError, Message, WebSocket, client::IntoClientRequest};

pub struct Socket(pub WebSocket<TcpStream>);

/// The headers that ask for a WebSocket.
pub const HANDSHAKE: [(&str, &str); 3] = [
    ("upgrade", "websocket"),
    ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
    ("sec-websocket-version", "13"),
];
pub const SERVERS: &str = include_str!("servers.js");

impl Sandbox {
    /// Port 7001 echoes, 7002 greets over IPv6, 7003 sends 1 GiB, and 7004 never reads.
    pub fn start_servers(&self) {
        self.write("servers.js", SERVERS);
        self.detach(json!({"command": "node", "args": ["servers.js"], "service": true}));
        eventually("the servers", || self.has("listening"));
    }

    /// The error is the reply that refused it.
    pub fn try_socket(&self, rest: &str) -> Result<Socket, Box<Reply>> {
        let mut request = format!("ws://{}{}", self.api.address, self.url(rest))
            .into_client_request()
            .unwrap();
        if let Some(token) = &self.api.token {
            request
                .headers_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        let stream = TcpStream::connect(&self.api.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream.set_nodelay(true).unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(Socket(socket)),
            // That library does not wait for a refusal's body, so the request is sent again to get it.
            Err(HandshakeError::Failure(tungstenite::Error::Http(_))) => Err(Box::new(Reply::from(self.api.open(
                "GET",
                &self.url(rest),
                &HANDSHAKE,
                (),
            )))),
            Err(error) => panic!("{error}"),
        }
    }

    #[track_caller]
    pub fn socket(&self, rest: &str) -> Socket {
        self.try_socket(rest)
            .unwrap_or_else(|reply| panic!("{} {}", reply.status, String::from_utf8_lossy(&reply.bytes)))
    }

    #[track_caller]
    pub fn refused_socket(&self, rest: &str) -> Reply {
        *self.try_socket(rest).err().expect("the socket was opened")
    }
}

impl Socket {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.send(Message::binary(bytes.as_ref().to_vec())).unwrap();
    }

    /// Reads until that text has come, and gives all that came.
    #[track_caller]
    pub fn expect(&mut self, wanted: &str) -> String {
        let mut seen = String::new();
        while !seen.contains(wanted) {
            match self.0.read() {
                Ok(Message::Binary(bytes)) => seen += &String::from_utf8_lossy(&bytes),
                Ok(Message::Ping(_)) => {}
                other => panic!("{wanted:?} did not come, but {seen:?} and then {other:?}"),
            }
        }
        seen
    }

    /// Reads up to a proper close, and gives the bytes and the JSON events.
    #[track_caller]
    pub fn finish(mut self) -> (Vec<u8>, Vec<Value>) {
        let mut bytes = Vec::new();
        let mut events = Vec::new();
        loop {
            match self.0.read().unwrap() {
                Message::Binary(more) => bytes.extend(more),
                Message::Text(text) => events.push(serde_json::from_str(&text).unwrap()),
                Message::Close(_) => return (bytes, events),
                _ => {}
            }
        }
    }
}
