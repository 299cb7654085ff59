//! The only place on the user's machine to which a model can write.

use crate::{
    error::{Doing, ErrorKind, Result},
    workspace::DiskFloor,
};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

const VIDEO_EXTENSIONS: [&str; 4] = ["mp4", "webm", "mov", "gif"];
/// No program looks for a setting or a script with one of these endings, or with one of a video.
const HARMLESS_EXTENSIONS: [&str; 17] = [
    "png", "jpg", "jpeg", "webp", "svg", "pdf", "mp3", "wav", "aac", "m4a", "ogg", "flac", "mkv", "srt", "vtt", "zip",
    "tar.gz",
];
/// The sandbox decides how large a file is, and must not fill the disk.
const FLOOR: DiskFloor = DiskFloor(1 << 30);
const MAX_STEM_BYTES: usize = 200;
const MAX_OF_ONE_NAME: u32 = 10_000;

pub struct OutputFolder(PathBuf);

/// A file's name that leads into no other folder, and that no program takes for a setting or a script.
pub struct FileName {
    stem: String,
    /// It is empty, or begins with a dot.
    ending: String,
}

/// A file that is removed again unless all of it was written.
struct NewFile {
    file: File,
    path: PathBuf,
    is_complete: bool,
}

impl FileName {
    pub fn for_video(name: &str) -> Result<Self> {
        let (stem, extension) = name.trim().rsplit_once('.').unwrap_or_default();
        let extension = extension.to_lowercase();
        let is_plain = (1..=MAX_STEM_BYTES).contains(&stem.len())
            && !stem.starts_with(['.', '-'])
            && !stem.contains(|letter: char| letter.is_control() || "/\\".contains(letter));
        if !is_plain || !VIDEO_EXTENSIONS.contains(&extension.as_str()) {
            let message = "file_name must be a plain name with no folder, which ends in .mp4, .webm, .mov or .gif";
            return Err(ErrorKind::Invalid.error(message));
        }
        Ok(Self {
            stem: stem.into(),
            ending: format!(".{extension}"),
        })
    }

    /// A name that a program might look for, such as `Makefile` or `a.pth`, gets `.exported` after it.
    pub fn for_export(name: &str) -> Self {
        let name = name.replace(|letter: char| letter.is_control() || "/\\".contains(letter), "_");
        let ending_start = name.strip_suffix(".tar.gz").map(str::len).or(name.rfind('.'));
        let (stem, ending) = name.split_at(
            ending_start
                .filter(|start| name.len() - start <= 16)
                .unwrap_or(name.len()),
        );
        let extension = ending.trim_start_matches('.').to_lowercase();
        let is_harmless = VIDEO_EXTENSIONS
            .iter()
            .chain(&HARMLESS_EXTENSIONS)
            .any(|known| *known == extension);
        // Such a start would hide the file, or make an option of its name.
        let prefix = if name.starts_with(['.', '-']) { "_" } else { "" };
        let suffix = if is_harmless { "" } else { ".exported" };
        let stem_end = (0..=MAX_STEM_BYTES)
            .rfind(|&end| stem.is_char_boundary(end))
            .unwrap_or(0);
        Self {
            stem: format!("{prefix}{}", &stem[..stem_end]),
            ending: format!("{ending}{suffix}"),
        }
    }

    fn numbered(&self, number: u32) -> String {
        let Self { stem, ending } = self;
        match number {
            1 => format!("{stem}{ending}"),
            _ => format!("{stem}-{number}{ending}"),
        }
    }
}

impl std::fmt::Display for FileName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.numbered(1))
    }
}

/// No shell reads a client's configuration, so nothing has expanded a `~` in it.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(below_home), Some(home)) => home.join(below_home),
        _ => path.to_owned(),
    }
}

impl OutputFolder {
    /// Makes the folder if it is not there.
    pub fn open(path: &Path) -> Result<Self> {
        let path = expand_home(path);
        let about = format!("use {} as --output-folder", path.display());
        fs::create_dir_all(&path).doing(&about)?;
        Ok(Self(path.canonicalize().doing(&about)?))
    }

    /// A name that is taken gets a number. The size is 0 if it is not known.
    pub async fn save(
        &self,
        name: &FileName,
        size: u64,
        mut pieces: impl Stream<Item = Result<Bytes>> + Unpin,
    ) -> Result<PathBuf> {
        let about = format!("write to {}", self.0.display());
        let no_room = |_| ErrorKind::NoSpace.error("the file would leave less than 1 GiB free on the user's disk");
        let mut new = self.create(name).doing(&about)?;
        FLOOR.check_room(&new.file, size).map_err(no_room)?;
        while let Some(piece) = pieces.try_next().await? {
            FLOOR.check_room(&new.file, piece.len() as u64).map_err(no_room)?;
            new.file.write_all(&piece).doing(&about)?;
        }
        new.is_complete = true;
        Ok(new.path.clone())
    }

    fn create(&self, name: &FileName) -> io::Result<NewFile> {
        for number in 1..=MAX_OF_ONE_NAME {
            let path = self.0.join(name.numbered(number));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_export_keeps_its_name_only_if_no_program_would_look_for_it() {
        for (name, second) in [
            ("Poster.PNG", "Poster-2.PNG"),
            ("src.tar.gz", "src-2.tar.gz"),
            ("package.json", "package-2.json.exported"),
            ("Makefile", "Makefile-2.exported"),
            (".envrc", "_-2.envrc.exported"),
            ("-a\n.png", "_-a_-2.png"),
        ] {
            assert_eq!(FileName::for_export(name).numbered(2), second);
        }
        assert!(FileName::for_export(&"é".repeat(127)).numbered(MAX_OF_ONE_NAME).len() <= 255);
    }
}
