//! A link to a server that a test can cut or freeze, without disturbing the server's other users.

use super::{Duration, Home, engine};
use std::{
    fs::File,
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    os::{
        fd::OwnedFd,
        unix::net::{UnixListener, UnixStream},
    },
    sync::{Arc, Mutex},
    thread,
};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Link {
    #[default]
    Up,
    /// Connections are closed.
    Down,
    /// Bytes wait until it is up again.
    Frozen,
    /// Each connection carries about 100 KB a second.
    Slow,
}

#[derive(Clone, Default)]
pub struct Wire {
    pub address: String,
    state: Arc<Mutex<(Link, Vec<std::sync::Weak<File>>)>>,
    refused: Arc<Mutex<Option<Refusal>>>,
}

/// Requests that start with this text do not reach the server, and get this reply, which may be empty.
#[derive(Clone)]
pub struct Refusal {
    pub start: String,
    pub reply: &'static str,
}

impl Wire {
    pub fn to_port(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        Self::start(address, move || {
            Ok([
                listener.accept()?.0.into(),
                TcpStream::connect(("127.0.0.1", port))?.into(),
            ])
        })
    }

    pub fn to_engine(home: &Home) -> Self {
        let path = home.path.join("engine.sock");
        let listener = UnixListener::bind(&path).unwrap();
        std::os::unix::fs::chown(&path, Some(home.user.0), None).unwrap();
        let connect = move || {
            Ok([
                listener.accept()?.0.into(),
                UnixStream::connect(&engine::socket()["unix://".len()..])?.into(),
            ])
        };
        Self::start(format!("unix://{}", path.display()), connect)
    }

    pub fn set(&self, link: Link) {
        let mut state = self.state.lock().unwrap();
        state.0 = link;
        if link == Link::Down {
            let open = state.1.drain(..).filter_map(|end| end.upgrade());
            open.for_each(|end| _ = rustix::net::shutdown(end, rustix::net::Shutdown::Both));
        }
    }

    pub fn refuse(&self, refusal: Option<Refusal>) {
        *self.refused.lock().unwrap() = refusal;
    }

    fn start(address: String, connect: impl Fn() -> io::Result<[OwnedFd; 2]> + Send + 'static) -> Self {
        let wire = Self {
            address,
            ..Self::default()
        };
        let shared = wire.clone();
        thread::spawn(move || {
            for [near, far] in (0..100_000)
                .filter_map(|_| connect().ok())
                .map(|ends| ends.map(|end| Arc::new(File::from(end))))
            {
                let mut state = shared.state.lock().unwrap();
                if state.0 != Link::Down {
                    state.1.extend([&near, &far].map(Arc::downgrade));
                    for (wire, from, to) in [(shared.clone(), near.clone(), far.clone()), (shared.clone(), far, near)] {
                        thread::spawn(move || wire.carry(&from, &to));
                    }
                }
            }
        });
        wire
    }

    fn carry(&self, mut from: &File, mut to: &File) {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            let refused = self.refused.lock().unwrap().clone();
            if let Some(refusal) = refused.filter(|refusal| buffer[..count].starts_with(refusal.start.as_bytes())) {
                let _ = from.write_all(refusal.reply.as_bytes());
                continue;
            }
            while self.state.lock().unwrap().0 == Link::Frozen {
                thread::sleep(Duration::from_millis(20));
            }
            if self.state.lock().unwrap().0 == Link::Slow {
                thread::sleep(Duration::from_micros(10 * count as u64));
            }
            if count == 0 || to.write_all(&buffer[..count]).is_err() {
                let _ = rustix::net::shutdown(to, rustix::net::Shutdown::Write);
                return;
            }
        }
    }
}
