//! Joins stdin and stdout to a port on the sandbox's loopback. It is for containers that can't hand over a socket.

use crate::protocol::CONNECT_TIMEOUT;
use std::{
    fs::File,
    io::{self, Read, Write},
    net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpStream},
    os::fd::AsFd,
    thread,
};

/// Its first byte of output says that it is connected.
pub fn run(port: &str) -> io::Result<()> {
    let port: u16 = port.parse().map_err(io::Error::other)?;
    let stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), CONNECT_TIMEOUT).or_else(|error| {
        TcpStream::connect_timeout(&(Ipv6Addr::LOCALHOST, port).into(), CONNECT_TIMEOUT).map_err(|_| error)
    })?;
    stream.set_nodelay(true)?;
    let mut inward = stream.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _ = copy(io::stdin(), &mut inward);
        let _ = inward.shutdown(Shutdown::Write);
    })?;
    // The standard library's own stdout would hold bytes back until a line is complete.
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    stdout.write_all(&[0])?;
    copy(stream, stdout)
}

/// The library's copy uses `splice`, which keeps a pipe locked while it waits for the socket. That would block the runner.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
    }
    Ok(())
}
