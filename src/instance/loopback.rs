//! Connects to a port on a container's loopback, or to one of its runners, with sockets that its PID 1 hands over.

use crate::{
    protocol::{CONNECT_TIMEOUT, WANTS_RUNNER_SOCKET, WANTS_TCP_SOCKETS},
    workspace::handoff::receive_descriptors,
};
use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
};
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::{TcpSocket, TcpStream, UnixStream},
    sync::Mutex,
    time::timeout,
};

pub struct Loopback {
    init: Mutex<InitConnection>,
}

struct InitConnection {
    stream: UnixStream,
    /// Set if a caller gave up waiting. The next one drops that answer, which may be of another kind than it wants.
    is_answer_due: bool,
}

impl Loopback {
    pub fn new(init: std::os::unix::net::UnixStream) -> io::Result<Self> {
        init.set_nonblocking(true)?;
        Ok(Self {
            init: Mutex::new(InitConnection {
                stream: UnixStream::from_std(init)?,
                is_answer_due: false,
            }),
        })
    }

    /// Tries IPv4, and then IPv6. A server that listens on `localhost` may have either.
    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let connect = async {
            let mut sockets = self.new_sockets(&[WANTS_TCP_SOCKETS]).await?.into_iter();
            let ipv4 = sockets.next().ok_or_else(no_socket)?;
            match (connect(ipv4, (Ipv4Addr::LOCALHOST, port).into()).await, sockets.next()) {
                (Err(error), Some(ipv6)) => connect(ipv6, (Ipv6Addr::LOCALHOST, port).into())
                    .await
                    .map_err(|_| error),
                (connected, _) => connected,
            }
        };
        timeout(CONNECT_TIMEOUT, connect).await?
    }

    /// Has PID 1 connect to a runner's abstract Unix socket, and send the password on it.
    pub async fn connect_to_runner(&self, name: &str, password: &str) -> io::Result<UnixStream> {
        let request = [&[WANTS_RUNNER_SOCKET], name.as_bytes(), password.as_bytes()].concat();
        let mut sockets = timeout(CONNECT_TIMEOUT, self.new_sockets(&request)).await??;
        let socket = std::os::unix::net::UnixStream::from(sockets.pop().ok_or_else(no_socket)?);
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket)
    }

    async fn new_sockets(&self, request: &[u8]) -> io::Result<Vec<OwnedFd>> {
        let mut init = self.init.lock().await;
        if init.is_answer_due {
            init.receive_answer().await?;
        }
        init.stream.write_all(request).await?;
        init.is_answer_due = true;
        init.receive_answer().await
    }
}

impl InitConnection {
    async fn receive_answer(&mut self) -> io::Result<Vec<OwnedFd>> {
        let receive = || receive_descriptors(&self.stream);
        let sockets = self.stream.async_io(Interest::READABLE, receive).await;
        self.is_answer_due = false;
        sockets
    }
}

fn no_socket() -> io::Error {
    io::Error::other("the container gave no socket")
}

async fn connect(socket: OwnedFd, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = std::net::TcpStream::from(socket);
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    TcpSocket::from_std_stream(socket).connect(address).await
}
