//! What a command's reader is given.

use crate::model::{Exit, Progress};
use bytes::Bytes;

/// Something that a command did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// It wrote this to stdout. A chunk may end in the middle of a character.
    Stdout(Bytes),
    /// It wrote this to stderr.
    Stderr(Bytes),
    /// The output before this told how far a render has come.
    Progress(Progress),
    /// It ended. This is the last event.
    Exit(Exit),
}

/// A command that has ended, and what it printed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// How it ended. The library does not treat a status other than 0 as an error.
    pub exit: Exit,
    /// Stdout and stderr together, with U+FFFD for bad bytes.
    pub text: String,
    /// Whether the middle was dropped, which happens past 8 MiB.
    pub truncated: bool,
}
