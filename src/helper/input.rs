//! The input that a command has not taken yet.

use crate::protocol::INPUT_STEP;
use std::{
    collections::VecDeque,
    fs::File,
    io::{ErrorKind, Write},
};

/// Ctrl-D, which is how a terminal's input ends.
const END_OF_TRANSMISSION: u8 = 4;

pub struct Input {
    /// There is none once either side has closed it.
    stdin: Option<File>,
    is_terminal: bool,
    unwritten: VecDeque<u8>,
    has_ended: bool,
    last_byte: Option<u8>,
    /// What has come in `Input` frames, and has not been reported as taken.
    unreported_bytes: usize,
}

impl Input {
    pub fn new(stdin: Option<File>, is_terminal: bool, first_bytes: Vec<u8>) -> Self {
        Self {
            stdin,
            is_terminal,
            last_byte: first_bytes.last().copied(),
            unwritten: first_bytes.into(),
            has_ended: false,
            unreported_bytes: 0,
        }
    }

    /// The bytes are dropped if the command has closed its stdin.
    pub fn add(&mut self, bytes: &[u8]) {
        self.unreported_bytes += bytes.len();
        self.last_byte = bytes.last().copied().or(self.last_byte);
        if self.stdin.is_some() {
            self.unwritten.extend(bytes);
        }
    }

    pub fn end(&mut self) {
        if self.is_terminal {
            // In the middle of a line, Ctrl-D only passes that line on.
            if !matches!(self.last_byte, None | Some(b'\n' | b'\r')) {
                self.unwritten.push_back(END_OF_TRANSMISSION);
            }
            self.unwritten.push_back(END_OF_TRANSMISSION);
        }
        self.has_ended = true;
        self.close_if_finished();
    }

    /// The command's stdin, if there is something to write to it.
    pub fn waiting_stdin(&self) -> Option<&File> {
        self.stdin.as_ref().filter(|_| !self.unwritten.is_empty())
    }

    pub fn write_some(&mut self) {
        let Some(stdin) = &mut self.stdin else { return };
        match stdin.write(self.unwritten.as_slices().0) {
            Ok(count) => drop(self.unwritten.drain(..count)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.close(),
        }
        self.close_if_finished();
    }

    /// Tells whether an `InputTaken` frame is due, and counts it as sent.
    pub fn take_pending_ack(&mut self) -> bool {
        let has_step = self.unreported_bytes >= self.unwritten.len() + INPUT_STEP;
        if has_step {
            self.unreported_bytes -= INPUT_STEP;
        }
        has_step
    }

    pub fn close(&mut self) {
        self.stdin = None;
        self.unwritten = VecDeque::new();
    }

    fn close_if_finished(&mut self) {
        if self.has_ended && self.unwritten.is_empty() {
            self.close();
        }
    }
}
