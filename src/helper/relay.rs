//! Joins a port on the sandbox's loopback to the egress container's socket. It reads none of the bytes.

use crate::{
    protocol::{EGRESS_FOLDER, PROXY_ADDRESS, SOCKET_NAME},
    sys::Watch,
};
use std::{
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    ops::Range,
    os::unix::net::UnixStream,
    path::Path,
};

/// More than the proxy takes, so that its refusal gets through.
const MAX_CONNECTIONS: usize = 320;
const BUFFER: usize = 128 << 10;
const CLOSED: &[u8] =
    b"HTTP/1.1 503 This sandbox's egress proxy is down\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

pub struct Relay {
    listener: TcpListener,
    pairs: Vec<Pair>,
}

struct Pair {
    client: TcpStream,
    proxy: UnixStream,
    outward: Flow,
    inward: Flow,
}

struct Flow {
    buffer: Vec<u8>,
    unsent: Range<usize>,
    ended: bool,
}

impl Relay {
    /// There is none unless the socket's folder is mounted.
    pub fn open() -> Option<Self> {
        let listener = TcpListener::bind(Path::new(EGRESS_FOLDER).exists().then_some(PROXY_ADDRESS)?).ok()?;
        listener.set_nonblocking(true).ok().map(|()| Self {
            listener,
            pairs: Vec::new(),
        })
    }

    /// What it is waiting for.
    pub fn watches(&self) -> Vec<Watch> {
        let mut watches = vec![Watch::read(
            Some(&self.listener).filter(|_| self.pairs.len() < MAX_CONNECTIONS),
        )];
        for Pair {
            client,
            proxy,
            outward,
            inward,
        } in &self.pairs
        {
            watches.push(if outward.unsent.is_empty() {
                Watch::read((!outward.ended).then_some(client))
            } else {
                Watch::write(Some(proxy))
            });
            watches.push(if inward.unsent.is_empty() {
                Watch::read((!inward.ended).then_some(proxy))
            } else {
                Watch::write(Some(client))
            });
        }
        watches
    }

    /// Does what has become possible, according to those watches.
    pub fn advance(&mut self, watches: &[Watch]) {
        let mut ready = watches.iter().map(Watch::ready);
        let has_caller = ready.next() == Some(true);
        self.pairs.retain_mut(
            |Pair {
                 client,
                 proxy,
                 outward,
                 inward,
             }| {
                let may_go_out = ready.next() == Some(true);
                let may_come_in = ready.next() == Some(true);
                if may_go_out && !outward.advance(&*client, &*proxy) {
                    let _ = proxy.shutdown(Shutdown::Write);
                }
                if may_come_in && !inward.advance(&*proxy, &*client) {
                    let _ = client.shutdown(Shutdown::Write);
                }
                // A client that never closes its own half must not keep its place.
                !inward.ended
            },
        );
        if has_caller {
            let _ = self.accept();
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        let (mut client, _) = self.listener.accept()?;
        client.set_nonblocking(true)?;
        client.set_nodelay(true)?;
        let Ok(proxy) = UnixStream::connect(Path::new(EGRESS_FOLDER).join(SOCKET_NAME)) else {
            return client.write_all(CLOSED);
        };
        proxy.set_nonblocking(true)?;
        let flow = || Flow {
            buffer: vec![0; BUFFER],
            unsent: 0..0,
            ended: false,
        };
        self.pairs.push(Pair {
            client,
            proxy,
            outward: flow(),
            inward: flow(),
        });
        Ok(())
    }
}

impl Flow {
    /// Tells whether it goes on.
    fn advance(&mut self, mut from: impl Read, mut to: impl Write) -> bool {
        let mut step = || {
            if self.unsent.is_empty() {
                self.unsent = 0..from.read(&mut self.buffer)?;
                if self.unsent.is_empty() {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
            }
            self.unsent.start += to.write(&self.buffer[self.unsent.clone()])?;
            io::Result::Ok(())
        };
        if step().is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
            self.ended = true;
            self.unsent = 0..0;
        }
        !self.ended
    }
}
