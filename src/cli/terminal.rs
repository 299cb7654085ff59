//! The user's own terminal.

use crate::{
    error::{Doing, Result},
    model::TerminalSize,
};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::unix::fs::OpenOptionsExt,
};
use tokio::io::{AsyncReadExt, Interest, Stdin, unix::AsyncFd};

/// Leaves the alternate screen, shows the cursor, and turns off mouse reports, bracketed paste, the application
/// keys and colours. A program that is killed leaves these as it had set them.
const RESET_MODES: &str =
    "\x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>\x1b[0m";

/// While this lives, each key goes to stdin as it is typed, Ctrl-C included.
pub struct RawMode {
    earlier: Termios,
}

impl RawMode {
    /// There is none if stdin is not a terminal.
    pub fn enter() -> Result<Option<Self>> {
        if !io::stdin().is_terminal() {
            return Ok(None);
        }
        let earlier = tcgetattr(io::stdin()).doing("read the terminal's settings")?;
        let mut raw = earlier.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).doing("set the terminal up")?;
        Ok(Some(Self { earlier }))
    }
}

impl Drop for RawMode {
    /// It fails only if the terminal is gone.
    fn drop(&mut self) {
        let mut stdout = io::stdout();
        if stdout.is_terminal() {
            let _ = stdout.write_all(RESET_MODES.as_bytes()).and_then(|()| stdout.flush());
        }
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.earlier);
    }
}

/// This process's stdin.
pub enum Input {
    /// A terminal is read by the thread that sends its keys, which spares each key a switch between threads.
    Terminal(AsyncFd<File>),
    Other(Stdin),
}

impl Input {
    pub fn open() -> Self {
        reopen_terminal().map_or_else(|| Self::Other(tokio::io::stdin()), Self::Terminal)
    }

    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Terminal(file) => file.async_io(Interest::READABLE, |mut file| file.read(buffer)).await,
            Self::Other(stdin) => stdin.read(buffer).await,
        }
    }
}

/// Making stdin itself non-blocking would change it for the user's shell too. After `su`, the terminal may not be
/// this user's to open.
fn reopen_terminal() -> Option<AsyncFd<File>> {
    if !io::stdin().is_terminal() {
        return None;
    }
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    let terminal = options.open("/dev/stdin").ok()?;
    // SAFETY: the file owns its descriptor, and nothing replaces it.
    unsafe { AsyncFd::register_with_interest(terminal, Interest::READABLE) }.ok()
}

/// There is none without a terminal, or if the terminal does not know it.
pub fn size() -> Option<TerminalSize> {
    let window = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin())).ok()?;
    let size = TerminalSize {
        cols: window.ws_col,
        rows: window.ws_row,
    };
    size.check().ok().map(|()| size)
}
