//! The tools that read and change the sandbox's files.

use super::{
    run::{Run, RunSandbox},
    text::{self, MAX_REPLY_BYTES, MAX_TEXT_BYTES},
};
use crate::error::{ErrorKind, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{TryStreamExt, stream};
use rmcp::model::ContentBlock;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;

/// In base64 this is 4 MiB, which is below what models take.
const MAX_IMAGE_BYTES: u64 = 3 << 20;

/// Models make several calls at once, and two edits of one file must not undo each other.
static CHANGING: Mutex<()> = Mutex::const_new(());

pub const READ_FILE: &str = "Reads a text file in the sandbox, or shows a PNG, JPEG, GIF or WebP image. A long file \
    comes in parts, and each part says how to get the next.";
pub const WRITE_FILE: &str = "Creates or replaces a text file in the sandbox, and makes the folders above it. To change \
    a part of a file, use edit_file.";
pub const EDIT_FILE: &str = "Replaces a piece of text in a file in the sandbox. The piece must occur exactly once, \
    unless replace_all is set.";
pub const LIST_FILES: &str =
    "Lists a folder of the sandbox. Folders end in a slash, and files have their size in bytes.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    /// Absolute, or from the project's folder.
    path: String,
    /// The first line to read, counted from 1.
    offset: Option<usize>,
    /// The most lines to read.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    /// Absolute, or from the project's folder.
    path: String,
    /// The whole text of the file.
    content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EditFile {
    /// Absolute, or from the project's folder.
    path: String,
    /// The text to replace, exactly as it is in the file, with its indentation.
    old_text: String,
    /// The text to put in its place.
    new_text: String,
    /// Whether to replace every occurrence.
    #[serde(default)]
    replace_all: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListFiles {
    /// By default the project's folder.
    path: Option<String>,
    /// Whether to list the folders below too, but for node_modules, .git, virtual environments and caches.
    #[serde(default)]
    recursive: bool,
}

pub async fn read_file(run: &Run, arguments: ReadFile) -> Result<ContentBlock> {
    let sandbox = run.sandbox().await?;
    let extension = arguments.path.rsplit('.').next().unwrap_or_default();
    match extension.to_lowercase().as_str() {
        "jpg" => read_image(&sandbox, &arguments.path, "jpeg").await,
        format @ ("png" | "jpeg" | "gif" | "webp") => read_image(&sandbox, &arguments.path, format).await,
        _ => {
            let content = read_text(&sandbox, &arguments.path).await?;
            let first = arguments.offset.unwrap_or(1).max(1);
            let max_lines = arguments.limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX);
            Ok(ContentBlock::text(text::page(&content, first, max_lines)))
        }
    }
}

pub async fn write_file(run: &Run, arguments: WriteFile) -> Result<String> {
    let size = arguments.content.len();
    let _changing = CHANGING.lock().await;
    write(&run.sandbox().await?, &arguments.path, arguments.content).await?;
    Ok(format!("Wrote {size} bytes to {}.", arguments.path))
}

pub async fn edit_file(run: &Run, arguments: EditFile) -> Result<String> {
    let _changing = CHANGING.lock().await;
    let sandbox = run.sandbox().await?;
    let content = read_text(&sandbox, &arguments.path).await?;
    let (edited, count) = text::replace(
        &content,
        &arguments.old_text,
        &arguments.new_text,
        arguments.replace_all,
    )?;
    write(&sandbox, &arguments.path, edited).await?;
    Ok(format!("Replacements in {}: {count}.", arguments.path))
}

pub async fn list_files(run: &Run, arguments: ListFiles) -> Result<String> {
    let RunSandbox { client, id } = run.sandbox().await?;
    let path = arguments.path.as_deref().unwrap_or(".");
    let excluded = match arguments.recursive {
        true => ".git,.venv,__pycache__,.sandbox-*",
        false => "",
    };
    let entries = client.list_entries(id, path, arguments.recursive, excluded).await?;
    let mut listing = String::new();
    for (index, entry) in entries.iter().enumerate() {
        if listing.len() > MAX_REPLY_BYTES {
            let left = entries.len() - index;
            listing += &format!("[{left} more: list a smaller folder, or use run_command with find.]");
            break;
        }
        listing += &match entry.is_dir {
            true => format!("{}/\n", entry.path),
            false => format!("{} {}\n", entry.path, entry.size),
        };
    }
    Ok(if entries.is_empty() {
        "The folder is empty.".into()
    } else {
        listing
    })
}

pub async fn read_image(sandbox: &RunSandbox, path: &str, format: &str) -> Result<ContentBlock> {
    let bytes = read(sandbox, path, MAX_IMAGE_BYTES).await?;
    Ok(ContentBlock::image(
        BASE64_STANDARD.encode(bytes),
        format!("image/{format}"),
    ))
}

async fn read_text(sandbox: &RunSandbox, path: &str) -> Result<String> {
    String::from_utf8(read(sandbox, path, MAX_TEXT_BYTES as u64).await?)
        .map_err(|_| ErrorKind::Invalid.error(format!("{path} is not text in UTF-8: use run_command on it")))
}

async fn read(sandbox: &RunSandbox, path: &str, max_bytes: u64) -> Result<Vec<u8>> {
    let (size, pieces) = sandbox.client.download(sandbox.id, path).await?;
    if size > max_bytes {
        let message = format!("{path} has {size} bytes, and the limit is {max_bytes}: make a smaller file from it");
        return Err(ErrorKind::TooLarge.error(message));
    }
    pieces.map_ok(Vec::from).try_concat().await
}

async fn write(sandbox: &RunSandbox, path: &str, content: String) -> Result<()> {
    let content = stream::iter([Ok(content.into())]);
    sandbox.client.upload(sandbox.id, path, content).await
}
