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

const LEFT_OUT_AT_THE_TOP: [&str; 9] = [
    TEMPORARY,
    "out",
    "build",
    "dist",
    "tmp",
    ".cache",
    ".remotion",
    ".git",
    ".npm",
];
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

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub max: u64,
    /// The setting that it comes from, for messages.
    pub setting: &'static str,
}

impl Limit {
    const NONE: Self = Self {
        max: u64::MAX,
        setting: "",
    };
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub entries: Limit,
    pub bytes: Limit,
    pub file_bytes: Limit,
    pub packed_bytes: Limit,
    /// What unpacking may write. Holes do not count.
    pub written_bytes: Limit,
}

impl Limits {
    /// For what this program has packed itself, which must open whatever the limits are by then.
    pub const NONE: Self = Self {
        entries: Limit::NONE,
        bytes: Limit::NONE,
        file_bytes: Limit::NONE,
        packed_bytes: Limit::NONE,
        written_bytes: Limit::NONE,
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
        if size.is_some() {
            self.files += 1;
        } else {
            self.directories += 1;
        }
        self.bytes = self.bytes.saturating_add(size.unwrap_or(0));
        self.path_bytes += path.as_os_str().len() as u64;
        within(size.unwrap_or(0), limits.file_bytes, "bytes in one file")
            .map_err(|error| error.context(quoted(path)))?;
        within(self.files + self.directories, limits.entries, "entries")?;
        let path_limit = limits.entries.max.saturating_mul(MEAN_PATH).max(1 << 20);
        within(
            self.path_bytes,
            Limit {
                max: path_limit,
                ..limits.entries
            },
            "bytes of paths",
        )?;
        within(self.bytes, limits.bytes, "bytes")
    }
}

fn within(count: u64, Limit { max, setting }: Limit, unit: &str) -> Result<()> {
    if count > max {
        Err(too_large(format!("more than {max} {unit} ({setting})")))
    } else {
        Ok(())
    }
}

fn too_large(why: impl std::fmt::Display) -> Error {
    ErrorKind::TooLarge
        .error(format!("the archive is too large: {why}"))
        .with_code(ErrorCode::ArchiveTooLarge)
}

fn quoted(path: &Path) -> String {
    format!("{:?}", format!("{:.300}", path.to_string_lossy()))
}
