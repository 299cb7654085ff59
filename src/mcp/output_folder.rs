//! The only place on the user's machine to which a model can write.

use crate::error::{Doing, ErrorKind, Result};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

const EXTENSIONS: [&str; 4] = ["mp4", "webm", "mov", "gif"];
/// The sandbox decides how large a video is, and must not fill the disk.
const MIN_FREE_BYTES: u64 = 1 << 30;
const MAX_STEM_BYTES: usize = 200;
const MAX_OF_ONE_NAME: u32 = 10_000;

pub struct OutputFolder(PathBuf);

/// A file's name that leads into no other folder, and that no program takes for a setting or a script.
pub struct VideoName {
    stem: String,
    pub extension: String,
}

/// A file that is removed again unless all of it was written.
struct NewFile {
    file: File,
    path: PathBuf,
    is_complete: bool,
}

impl VideoName {
    pub fn parse(name: &str) -> Result<Self> {
        let (stem, extension) = name.trim().rsplit_once('.').unwrap_or_default();
        let extension = extension.to_lowercase();
        let is_plain = (1..=MAX_STEM_BYTES).contains(&stem.len())
            && !stem.starts_with(['.', '-'])
            && !stem.contains(|letter: char| letter.is_control() || "/\\".contains(letter));
        if !is_plain || !EXTENSIONS.contains(&extension.as_str()) {
            let message = "file_name must be a plain name with no folder, which ends in .mp4, .webm, .mov or .gif";
            return Err(ErrorKind::Invalid.error(message));
        }
        Ok(Self {
            stem: stem.into(),
            extension,
        })
    }
}

impl OutputFolder {
    /// Makes the folder if it is not there.
    pub fn open(path: &Path) -> Result<Self> {
        // No shell reads a client's configuration, so nothing has expanded this yet.
        let path = match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(below_home), Some(home)) => home.join(below_home),
            _ => path.to_owned(),
        };
        let about = format!("use {} as --output-folder", path.display());
        fs::create_dir_all(&path).doing(&about)?;
        Ok(Self(path.canonicalize().doing(&about)?))
    }

    /// A name that is taken gets a number.
    pub async fn save(
        &self,
        name: &VideoName,
        size: u64,
        mut pieces: impl Stream<Item = Result<Bytes>> + Unpin,
    ) -> Result<PathBuf> {
        let about = format!("write to {}", self.0.display());
        let disk = rustix::fs::statvfs(&self.0).doing(&about)?;
        if (disk.f_bavail * disk.f_frsize).saturating_sub(size) < MIN_FREE_BYTES {
            return Err(ErrorKind::NoSpace.error("the video would leave less than 1 GiB free on the user's disk"));
        }
        let mut new = self.create(name).doing(&about)?;
        while let Some(piece) = pieces.try_next().await? {
            new.file.write_all(&piece).doing(&about)?;
        }
        new.is_complete = true;
        Ok(new.path.clone())
    }

    fn create(&self, VideoName { stem, extension }: &VideoName) -> io::Result<NewFile> {
        for number in 1..=MAX_OF_ONE_NAME {
            let path = self.0.join(match number {
                1 => format!("{stem}.{extension}"),
                _ => format!("{stem}-{number}.{extension}"),
            });
            // This follows no link.
            let file = match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
                created => created?,
            };
            return Ok(NewFile {
                file,
                path,
                is_complete: false,
            });
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if !self.is_complete {
            let _ = fs::remove_file(&self.path);
        }
    }
}
