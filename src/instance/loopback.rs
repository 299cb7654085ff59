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
    init: Mutex<InitConnection>,
}

struct InitConnection {
    stream: UnixStream,
    /// A caller who gave up waiting has left its answer to the next one.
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

    async fn new_sockets(&self) -> io::Result<Vec<OwnedFd>> {
        let InitConnection { stream, is_answer_due } = &mut *self.init.lock().await;
        if !*is_answer_due {
            stream.write_all(&[0]).await?;
            *is_answer_due = true;
        }
        let sockets = stream
            .async_io(Interest::READABLE, || receive_descriptors(&*stream))
            .await;
        *is_answer_due = false;
        sockets
    }
}

async fn connect(socket: OwnedFd, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = std::net::TcpStream::from(socket);
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    TcpSocket::from_std_stream(socket).connect(address).await
}
