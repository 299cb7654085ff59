//! The user's own terminal.

use crate::{
    error::{Doing, Result},
    model::TerminalSize,
};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use std::io::{self, IsTerminal, Write};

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

/// There is none without a terminal, or if the terminal does not know it.
pub fn size() -> Option<TerminalSize> {
    let window = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin())).ok()?;
    let size = TerminalSize {
        cols: window.ws_col,
        rows: window.ws_row,
    };
    size.check().ok().map(|()| size)
}
