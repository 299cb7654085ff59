//! Makes the daemon's direct connection to a runner. The runner listens, and PID 1 connects.

use crate::sys::{self, Family};
use std::{
    io::{self, Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
};

/// The name is abstract, so it exists only in this container's network, and no command can replace it as it could a file.
pub fn listen(name: &[u8]) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// A command could have killed the runner and taken its name. A Unix socket's peer can get a pidfd of whoever connects
/// or writes, so the daemon does neither itself before the runner has confirmed the connection.
pub fn connect(name: &[u8], password: &[u8]) -> io::Result<UnixStream> {
    let mut socket = UnixStream::from(sys::stream_socket(Family::Unix)?);
    // A listener whose queue is full would otherwise hold PID 1 up.
    socket.set_nonblocking(true)?;
    sys::connect_to_abstract_name(&socket, name)?;
    socket.write_all(password)?;
    Ok(socket)
}

/// Any command could have connected too. The daemon's connection is the one that has sent the password already.
pub fn accept(listener: &UnixListener, password: &[u8]) -> Option<UnixStream> {
    let mut connections = listener.incoming().map_while(Result::ok);
    connections.find(|connection| has_sent(connection, password))
}

fn has_sent(mut connection: &UnixStream, password: &[u8]) -> bool {
    let mut received = vec![0; password.len()];
    connection.set_nonblocking(true).is_ok() && connection.read_exact(&mut received).is_ok() && received == password
}
