//! Sends a runner's frames to the daemon.

use crate::{
    protocol::{self, HEADER_LEN, Kind},
    sys::{self, Watch},
};
use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::fd::AsFd,
    time::Duration,
};

/// The way to the daemon, with room for one frame of output.
pub struct Replies {
    pub out: File,
    buffer: Vec<u8>,
    unsent: std::ops::Range<usize>,
}

impl Replies {
    pub fn new() -> io::Result<Self> {
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        sys::set_nonblocking(&out)?;
        // With its header, a frame fills a pipe exactly.
        Ok(Self {
            out,
            buffer: vec![0; 64 << 10],
            unsent: 0..0,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Reads what is there straight into a frame, and closes the pipe at its end.
    pub fn fill_from(&mut self, kind: Kind, pipe: &mut Option<File>) -> usize {
        match pipe.as_mut().map(|pipe| pipe.read(&mut self.buffer[HEADER_LEN..])) {
            Some(Ok(count @ 1..)) => {
                self.buffer[..HEADER_LEN].copy_from_slice(&protocol::header(kind, count));
                self.unsent = 0..HEADER_LEN + count;
                return count;
            }
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            _ => *pipe = None,
        }
        0
    }

    pub fn write_some(&mut self) -> io::Result<()> {
        if !self.is_idle() {
            match self.out.write(&self.buffer[self.unsent.clone()]) {
                Ok(count) => self.unsent.start += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        loop {
            self.write_some()?;
            if self.is_idle() {
                return Ok(());
            }
            sys::wait(&mut [Watch::write(Some(&self.out))], Duration::MAX);
        }
    }

    /// The frame before it must have been sent.
    pub fn fill_with(&mut self, frame: &[u8]) {
        self.buffer[..frame.len()].copy_from_slice(frame);
        self.unsent = 0..frame.len();
    }

    pub fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        self.flush()?;
        self.fill_with(frame);
        self.flush()
    }
}
