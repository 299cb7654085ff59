//! Accepts the daemon's direct connection to a runner.

use std::{
    io::{self, Read},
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

/// Any command could have connected too. The daemon's connection is the one that has sent the password already.
pub fn accept(listener: &UnixListener, password: &[u8]) -> Option<UnixStream> {
    let mut connections = listener.incoming().map_while(Result::ok);
    connections.find(|connection| has_sent(connection, password))
}

fn has_sent(mut connection: &UnixStream, password: &[u8]) -> bool {
    let mut received = vec![0; password.len()];
    connection.set_nonblocking(true).is_ok() && connection.read_exact(&mut received).is_ok() && received == password
}
