//! Connects to a port on a container's loopback, with sockets that its PID 1 hands over.

use crate::{protocol::CONNECT_TIMEOUT, workspace::handoff::receive_descriptors};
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
    init: Mutex<UnixStream>,
}

impl Loopback {
    pub fn new(init: std::os::unix::net::UnixStream) -> io::Result<Self> {
        init.set_nonblocking(true)?;
        Ok(Self {
            init: Mutex::new(UnixStream::from_std(init)?),
        })
    }

    /// Tries IPv4, and then IPv6. A server that listens on `localhost` may have either.
    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let connect = async {
            let mut sockets = self.new_sockets().await?.into_iter();
            let ipv4 = sockets
                .next()
                .ok_or_else(|| io::Error::other("the container gave no socket"))?;
            match (connect(ipv4, (Ipv4Addr::LOCALHOST, port).into()).await, sockets.next()) {
                (Err(error), Some(ipv6)) => connect(ipv6, (Ipv6Addr::LOCALHOST, port).into())
                    .await
                    .map_err(|_| error),
                (connected, _) => connected,
            }
        };
        timeout(CONNECT_TIMEOUT, connect).await?
    }

    /// All answers are alike, so one that a caller has stopped waiting for serves the next caller.
    async fn new_sockets(&self) -> io::Result<Vec<OwnedFd>> {
        let mut init = self.init.lock().await;
        init.write_all(&[0]).await?;
        init.async_io(Interest::READABLE, || receive_descriptors(&*init)).await
    }
}

async fn connect(socket: OwnedFd, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = std::net::TcpStream::from(socket);
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    TcpSocket::from_std_stream(socket).connect(address).await
}
