use crate::error::{ErrorKind, Result};

/// Reads a file's permission bits, which people write in octal.
pub fn parse_mode(text: &str) -> Result<u32> {
    let text = text.trim();
    match u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8) {
        Ok(mode @ ..=0o777) => Ok(mode),
        _ => Err(ErrorKind::Invalid.error("invalid mode: use octal digits up to 777, such as 644 or 0755")),
    }
}
