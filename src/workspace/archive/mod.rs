//! Workspaces as gzipped tar archives.

mod apply;
mod pack;
#[cfg(test)]
mod tests;
mod unpack;

pub use pack::Packer;

use super::{MODULES, TEMPORARY};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use std::path::Path;

const LEFT_OUT_AT_THE_TOP: [&str; 9] =
    [TEMPORARY, "out", "build", "dist", "tmp", ".cache", ".remotion", ".git", ".npm"];
const MAX_PATH: usize = 4095;
/// Paths are held in memory, so they have a limit of their own: this much for each entry allowed.
const MEAN_PATH: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// For callers: a project's sources, with nothing in it that could surprise them.
    Exchange,
    /// For a later run: all of the work, with its modes, times and links.
    Save,
}

impl Flavor {
    fn leaves_out(self, path: &Path) -> bool {
        match self {
            Self::Exchange => {
                path.iter().any(|name| name == MODULES) || LEFT_OUT_AT_THE_TOP.iter().any(|name| path.starts_with(name))
            }
            Self::Save => path.starts_with(MODULES) || path.starts_with(TEMPORARY),
        }
    }
}

/// Each with the setting that it comes from.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub entries: (u64, &'static str),
    pub bytes: (u64, &'static str),
    pub file_bytes: (u64, &'static str),
    pub packed_bytes: (u64, &'static str),
    /// What unpacking may write. Holes do not count.
    pub written_bytes: (u64, &'static str),
}

impl Limits {
    /// For what this program has packed itself, which must open whatever the limits are by then.
    pub const NONE: Self = Self {
        entries: (u64::MAX, ""),
        bytes: (u64::MAX, ""),
        file_bytes: (u64::MAX, ""),
        packed_bytes: (u64::MAX, ""),
        written_bytes: (u64::MAX, ""),
    };

    pub fn check_packed(&self, bytes: u64) -> Result<()> {
        within(bytes, self.packed_bytes, "bytes when compressed")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub files: u64,
    pub directories: u64,
    pub bytes: u64,
    pub skipped: u64,
    path_bytes: u64,
}

impl Totals {
    /// A folder has no size.
    fn add(&mut self, path: &Path, size: Option<u64>, limits: &Limits) -> Result<()> {
        *if size.is_some() { &mut self.files } else { &mut self.directories } += 1;
        self.bytes = self.bytes.saturating_add(size.unwrap_or(0));
        self.path_bytes += path.as_os_str().len() as u64;
        within(size.unwrap_or(0), limits.file_bytes, "bytes in one file")
            .map_err(|error| error.context(quoted(path)))?;
        within(self.files + self.directories, limits.entries, "entries")?;
        let path_limit = limits.entries.0.saturating_mul(MEAN_PATH).max(1 << 20);
        within(self.path_bytes, (path_limit, limits.entries.1), "bytes of paths")?;
        within(self.bytes, limits.bytes, "bytes")
    }
}

fn within(count: u64, (limit, setting): (u64, &str), unit: &str) -> Result<()> {
    if count > limit { Err(too_large(format!("more than {limit} {unit} ({setting})"))) } else { Ok(()) }
}

fn too_large(why: impl std::fmt::Display) -> Error {
    ErrorKind::TooLarge.error(format!("the archive is too large: {why}")).with_code(ErrorCode::ArchiveTooLarge)
}

fn quoted(path: &Path) -> String {
    format!("{:?}", format!("{:.300}", path.to_string_lossy()))
}
