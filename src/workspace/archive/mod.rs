//! Workspaces as gzipped tar archives.

mod apply;
mod note;
mod pack;
mod streams;
#[cfg(test)]
mod tests;
mod unpack;

pub use note::read_note;
pub use pack::Packer;

use super::{CHANGES, DiskFloor, HOME, MODULES, TEMPORARY};
use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    model::Exclusions,
    protocol::is_staging_name,
};
use std::path::{Path, PathBuf};

const LEFT_OUT_AT_THE_TOP: [&str; 11] = [
    TEMPORARY,
    HOME,
    CHANGES,
    "out",
    "build",
    "dist",
    "tmp",
    ".cache",
    ".remotion",
    ".git",
    ".npm",
];
/// The key, in a global pax header, of what a save says about itself. Tar programs ignore it.
const NOTE_KEY: &str = "comment";
const MAX_PATH: usize = 4095;
/// Paths are held in memory, so they have a limit of their own: this much for each entry allowed.
const MEAN_PATH: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// For callers: a project's sources, with nothing in it that could surprise them.
    Exchange,
    /// For callers who ask for it: the whole project, with its modes, times, links and hard links.
    Exact,
    /// The same for a folder that is no workspace, so that no name is left out.
    Whole,
    /// For a later run: all of the work, with its modes, times and links.
    Save,
    /// A folder of an image. All of it becomes writable for its owner, and its special files are dropped.
    Image,
}

impl Flavor {
    fn leaves_out(self, path: &Path) -> bool {
        let is_among = |names: &[&str]| names.iter().any(|name| path.starts_with(name));
        match self {
            Self::Exchange => path.iter().any(|name| name == MODULES) || is_among(&LEFT_OUT_AT_THE_TOP),
            Self::Exact => is_among(&[MODULES, TEMPORARY, HOME, CHANGES]),
            Self::Save => is_among(&[MODULES, TEMPORARY]),
            Self::Whole | Self::Image => false,
        }
    }
}

/// What is packed or unpacked, and how.
#[derive(Clone)]
pub struct Selection {
    pub flavor: Flavor,
    pub exclusions: Exclusions,
    /// The folder to pack, if not the root.
    pub folder: PathBuf,
    /// That folder's path in the archive.
    pub name: PathBuf,
}

impl From<Flavor> for Selection {
    fn from(flavor: Flavor) -> Self {
        Self {
            flavor,
            exclusions: Exclusions::default(),
            folder: PathBuf::new(),
            name: PathBuf::new(),
        }
    }
}

impl Selection {
    /// `path` is below the selected folder. A folder that was asked for by name is packed whatever that name is.
    fn leaves_out(&self, path: &Path, is_folder: bool) -> bool {
        let has_left_out_name = self.flavor.leaves_out(&self.name.join(path)) && !self.flavor.leaves_out(&self.name);
        has_left_out_name || path.file_name().is_some_and(is_staging_name) || self.exclusions.covers(path, is_folder)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub max: u64,
    /// The setting that it comes from, for messages.
    pub setting: &'static str,
}

impl Limit {
    pub const NONE: Self = Self {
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
    pub floor: DiskFloor,
}

impl Limits {
    /// For what this program has packed itself, which must open whatever the limits are by then.
    pub const NONE: Self = Self {
        entries: Limit::NONE,
        bytes: Limit::NONE,
        file_bytes: Limit::NONE,
        packed_bytes: Limit::NONE,
        written_bytes: Limit::NONE,
        floor: DiskFloor(0),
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
