//! The tools that read and change the sandbox's files.

use super::{
    input_folders::InputFolders,
    pictures::{self, MAX_BYTES_PER_REPLY},
    run::{Run, RunSandbox},
    text::{self, MAX_TEXT_BYTES},
};
use crate::error::{ErrorKind, Result};
use futures::stream;
use rmcp::model::ContentBlock;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;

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

pub async fn read_file(run: &Run, arguments: ReadFile, inputs: &InputFolders) -> Result<ContentBlock> {
    let sandbox = run.sandbox().await?;
    let path = &arguments.path;
    let bytes = sandbox.read(path, MAX_TEXT_BYTES as u64).await;
    let bytes = bytes.map_err(|error| inputs.explain_missing(path, error))?;
    if pictures::media_type_of(&bytes).is_some() {
        return pictures::show(&sandbox, path, bytes, MAX_BYTES_PER_REPLY).await;
    }
    let first = arguments.offset.unwrap_or(1).max(1);
    let max_lines = arguments.limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX);
    Ok(ContentBlock::text(text::page(&as_text(path, bytes)?, first, max_lines)))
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
    let content = as_text(
        &arguments.path,
        sandbox.read(&arguments.path, MAX_TEXT_BYTES as u64).await?,
    )?;
    let (edited, count) = text::replace(
        &content,
        &arguments.old_text,
        &arguments.new_text,
        arguments.replace_all,
    )?;
    write(&sandbox, &arguments.path, edited).await?;
    Ok(format!("Replacements in {}: {count}.", arguments.path))
}

pub async fn list_files(run: &Run, arguments: ListFiles, inputs: &InputFolders) -> Result<String> {
    let RunSandbox { client, id } = run.sandbox().await?;
    let path = arguments.path.as_deref().unwrap_or(".");
    let excluded = match arguments.recursive {
        true => ".git,.venv,__pycache__,.sandbox-*",
        false => "",
    };
    let entries = client.list_entries(id, path, arguments.recursive, excluded).await;
    let entries = entries.map_err(|error| inputs.explain_missing(path, error))?;
    Ok(text::listing(entries.iter().map(|entry| {
        (entry.path.as_str(), (!entry.is_dir).then_some(entry.size))
    })))
}

fn as_text(path: &str, bytes: Vec<u8>) -> Result<String> {
    let message = || format!("{path} is neither text in UTF-8 nor a picture: use run_command on it");
    String::from_utf8(bytes).map_err(|_| ErrorKind::Invalid.error(message()))
}

async fn write(sandbox: &RunSandbox, path: &str, content: String) -> Result<()> {
    let content = stream::iter([Ok(content.into())]);
    sandbox.client.upload(sandbox.id, path, content).await
}
