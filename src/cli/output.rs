//! Passes a remote command's output and exit code on as this process's own.

use super::text::printable;
use crate::{
    RemoteEvent, RemoteExit, Result,
    error::{Doing, ErrorCode},
};
use std::io::{self, Write};

/// A shell's code for a program that SIGPIPE has ended.
const BROKEN_PIPE: u8 = 141;

/// Returns how the command ended, or `None` if this process's own reader has left.
pub async fn relay(mut next_event: impl AsyncFnMut() -> Result<Option<RemoteEvent>>) -> Result<Option<RemoteExit>> {
    while let Some(event) = next_event().await? {
        let written = match event {
            RemoteEvent::Stdout(bytes) => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()),
            RemoteEvent::Stderr(bytes) => io::stderr().write_all(&bytes),
            RemoteEvent::Gap => io::stderr().write_all(b"\r\n[some output was dropped]\r\n"),
            RemoteEvent::Progress(_) => Ok(()),
            RemoteEvent::Exit(exit) => return Ok(Some(exit)),
        };
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.doing("pass the output on")?,
        }
    }
    Ok(None)
}

/// Takes what [`relay`] has returned, and says why the command failed unless that was by its own choice.
pub fn exit_code(exit: Option<RemoteExit>) -> u8 {
    let Some(exit) = exit else { return BROKEN_PIPE };
    let is_its_own = exit.code.as_deref() == Some(ErrorCode::ExitStatus.as_str());
    if !is_its_own && let Some(why) = &exit.error {
        eprintln!("error: {}", printable(why));
    }
    if let Some(hint) = &exit.hint {
        eprintln!("hint: {}", printable(hint));
    }
    u8::try_from(exit.exit_code).unwrap_or(1)
}
