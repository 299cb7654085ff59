use crate::error::{ErrorKind, Result};

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TerminalSize {
    pub cols: u16,
    pub rows: u16,
}

impl TerminalSize {
    pub const USUAL: Self = Self { cols: 80, rows: 24 };

    pub fn check(self) -> Result<()> {
        if self.cols == 0 || self.rows == 0 {
            return Err(ErrorKind::Invalid.error("invalid terminal size: cols and rows must each be 1 to 65535"));
        }
        Ok(())
    }
}
