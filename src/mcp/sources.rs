//! A project's sources, which go beside its video: the sandbox goes when the client does, and the user may want to
//! change the video later.

use super::{
    output_folder::{FileName, OutputFolder},
    run::RunSandbox,
};
use crate::error::{ErrorKind, Result};
use bytes::Bytes;
use futures::{TryStreamExt, stream};
use std::path::Path;

/// Larger files stay out, or the sources would hold the user's footage again for every draft.
const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_LEFT_OUT_FILES: usize = 50;
/// The archive waits in memory until the render has succeeded.
const MAX_ARCHIVE_BYTES: usize = 256 << 20;
const NOT_SOURCES: &str = "/out,/build,/.sandbox-*";

pub struct Sources {
    archive: Vec<Bytes>,
    left_out: Vec<String>,
}

impl Sources {
    pub async fn pack(sandbox: &RunSandbox) -> Result<Self> {
        let entries = sandbox
            .client
            .list_entries(sandbox.id, "/workspace", true, NOT_SOURCES)
            .await?;
        let large = entries.iter().filter(|entry| entry.size > MAX_FILE_BYTES);
        let left_out: Vec<String> = large
            .filter_map(|entry| entry.path.strip_prefix("/workspace/").map(str::to_owned))
            .take(MAX_LEFT_OUT_FILES)
            .collect();
        // In a pattern, `?` stands for any character, and so for those that would mean something there.
        let as_pattern = |path: &String| format!(",/{}", path.replace([',', '*', '[', '{', '}', '\\'], "?"));
        let exclude = format!("{NOT_SOURCES}{}", left_out.iter().map(as_pattern).collect::<String>());
        let mut pieces = sandbox
            .client
            .export_exact_archive(sandbox.id, "", &exclude)
            .await?
            .pieces;
        let mut archive = Vec::new();
        let mut size = 0;
        while let Some(piece) = pieces.try_next().await? {
            size += piece.len();
            if size > MAX_ARCHIVE_BYTES {
                return Err(ErrorKind::TooLarge.error("they have over 256 MiB: use export_file for their folders"));
            }
            archive.push(piece);
        }
        Ok(Self { archive, left_out })
    }

    /// Gives the line that tells the model where they are.
    pub async fn save(self, folder: &OutputFolder, video: &Path) -> Result<String> {
        let stem = video.file_stem().unwrap_or_default().to_string_lossy();
        let name = FileName::for_export(&format!("{stem}-sources.tar.gz"));
        let saved = folder
            .save(&name, 0, stream::iter(self.archive.into_iter().map(Ok)))
            .await?;
        let mut line = format!("The project's sources are in {}", saved.display());
        if !self.left_out.is_empty() {
            line += &format!(", without the large {}", self.left_out.join(", "));
        }
        Ok(line + ".")
    }
}
