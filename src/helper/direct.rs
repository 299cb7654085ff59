//! Makes the daemon's direct connection to a runner. The runner listens, and PID 1 connects.

use crate::{
    sys::{self, Family},
    tree,
};
use std::{
    io::{self, Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
};

/// The name is abstract, so it exists only in this container's network. Unlike a file, no command can replace it while
/// the runner lives.
pub fn listen(name: &[u8]) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Connects to a runner, and sends the password.
///
/// A command could have killed the runner and taken its name. The daemon must never hold a connection to a command,
/// which could get a pidfd of it, or pass it a socket whose closing blocks.
pub fn connect(name: &[u8], password: &[u8]) -> io::Result<UnixStream> {
    let mut socket = UnixStream::from(sys::stream_socket(Family::Unix)?);
    // A listener whose queue is full would otherwise hold PID 1 up.
    socket.set_nonblocking(true)?;
    sys::connect_to_abstract_name(&socket, name)?;
    // Only a process that the engine has started has its parent outside the container.
    if tree::parent_of(sys::peer_process_id(&socket)?) != Some(0) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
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
