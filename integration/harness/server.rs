use super::eventually;
use rustix::process::{Pid, Signal, kill_process};
use std::{
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A program that listens on a loopback port until this is dropped.
pub struct Server(Child, Signal);

impl Server {
    pub fn start(command: &mut Command, port: u16) -> Self {
        let server = Self(command.spawn().unwrap(), Signal::TERM);
        eventually("a server to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        server
    }

    /// For one that is slow to stop by itself.
    pub fn killed_on_drop(mut self) -> Self {
        self.1 = Signal::KILL;
        self
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), self.1);
        let _ = self.0.wait();
    }
}
