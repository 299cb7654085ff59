//! The tools that copy files between the user's machine and the sandbox.

use super::{
    input_folders::{Input, InputFolder, InputFolders},
    output_folder::{FileName, OutputFolder},
    run::{Run, RunSandbox},
    text,
};
use crate::{
    error::{ErrorKind, Result},
    model::{Exclusions, WorkspacePath},
    protocol::WORKSPACE,
    task::blocking,
    workspace::{Entry, MAX_LISTED},
};
use schemars::JsonSchema;
use serde::Deserialize;
use std::{
    fs::File,
    path::{Path, PathBuf},
};
use tokio_util::io::ReaderStream;

const MAX_IMPORTED_ENTRIES: usize = 20_000;
const MAX_NAMED_SKIPS: usize = 20;
const UPLOAD_PIECE_BYTES: usize = 256 << 10;

pub const LIST_INPUT_FILES: &str = "Lists the folders on the user's machine that they have shared, or one folder within \
    those. Folders end in a slash, and files have their size in bytes.";
pub const IMPORT_FILE: &str = "Copies a file or a folder from the user's shared folders into the sandbox, and replaces \
    files of the same names. Remotion's staticFile() reads from public/.";
pub const EXPORT_FILE: &str = "Saves a file of the sandbox on the user's machine, in the folder that they have chosen. A \
    folder is saved as a .tar.gz. It returns the new file's path, and never replaces a file.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListInputFiles {
    /// A folder on the user's machine. By default, all shared folders.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportFile {
    /// A path on the user's machine, as list_input_files shows it.
    source: String,
    /// Its new path in the sandbox. By default its name, in public/.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportFile {
    /// Absolute, or from the project's folder.
    path: String,
}

pub async fn list_input_files(arguments: ListInputFiles, inputs: &InputFolders) -> Result<String> {
    let top_of = |folder: &InputFolder| Input {
        folder: folder.clone(),
        path: WorkspacePath::default(),
    };
    let folders = match arguments.path.filter(|path| !matches!(path.as_str(), "" | ".")) {
        Some(path) => vec![inputs.find(&path)?],
        None => inputs.all()?.iter().map(top_of).collect(),
    };
    blocking(move || {
        let mut entries = Vec::new();
        for Input { folder, path } in folders {
            for entry in folder.files.list(&path, MAX_LISTED, &Exclusions::default())? {
                let shown = folder.path.join(&entry.path).display().to_string();
                entries.push((shown, (!entry.is_dir).then_some(entry.size)));
            }
        }
        Ok(text::listing(entries.iter().map(|(path, size)| (path.as_str(), *size))))
    })
    .await
}

pub async fn import_file(run: &Run, arguments: ImportFile, inputs: &InputFolders) -> Result<String> {
    let Input { folder, path } = inputs.find(&arguments.source)?;
    let top = folder.files.describe(&path)?;
    let sandbox = run.sandbox().await?;
    let mut target = arguments
        .path
        .filter(|path| !path.is_empty())
        .unwrap_or("public/".into());
    let is_folder_in_sandbox = async |path| {
        sandbox
            .client
            .stat(sandbox.id, path)
            .await
            .is_ok_and(|entry| entry.is_dir)
    };
    if target.ends_with('/') || !top.is_dir && is_folder_in_sandbox(&target).await {
        let name = folder.path.join(&path).file_name().unwrap_or_default().to_owned();
        target = Path::new(&target).join(name).display().to_string();
    }
    if !top.is_dir {
        upload(&sandbox, open(&folder, &path)?, &target).await?;
        return Ok(format!("Copied {} bytes to {target}.", top.size));
    }

    let files = folder.files.clone();
    let listed_path = path.clone();
    let exclusions = Exclusions::parse([".git,node_modules"])?;
    let entries = blocking(move || files.list_tree(&listed_path, MAX_IMPORTED_ENTRIES, &exclusions)).await?;
    sandbox.client.make_folder(sandbox.id, &target).await?;
    let mut copied = 0;
    let mut skipped = Vec::new();
    for entry in entries {
        let below = Path::new(&entry.path)
            .strip_prefix(&path)
            .unwrap_or(Path::new(&entry.name));
        let entry_target = format!("{target}/{}", below.display());
        // What can't be read is left out. What the sandbox refuses ends the import, as the rest would fail too.
        let sent = match open_entry(&folder, &entry) {
            Ok(Some(file)) => upload(&sandbox, file, &entry_target).await.map(|()| copied += 1),
            Ok(None) => sandbox.client.make_folder(sandbox.id, &entry_target).await,
            Err(error) => {
                skipped.push(format!("{} ({error})", below.display()));
                continue;
            }
        };
        sent.map_err(|error| error.context(format_args!("after {copied} files, at {}", below.display())))?;
    }
    let mut reply = format!("Copied {copied} files to {target}, without .git and node_modules.");
    if !skipped.is_empty() {
        let named = skipped[..skipped.len().min(MAX_NAMED_SKIPS)].join(", ");
        reply += &format!(" Left out {}: {named}.", skipped.len());
    }
    Ok(reply)
}

/// A folder has no file to open.
fn open_entry(folder: &InputFolder, entry: &Entry) -> Result<Option<File>> {
    match (entry.is_dir, &entry.link_target) {
        (true, Some(_)) => Err(ErrorKind::Invalid.error("it is a link to a folder")),
        (true, None) => Ok(None),
        (false, _) => open(folder, &entry.path.parse()?).map(Some),
    }
}

fn open(folder: &InputFolder, path: &WorkspacePath) -> Result<File> {
    match folder.files.read(path) {
        Ok((file, _)) => Ok(file),
        Err(error) if error.kind() == ErrorKind::Invalid => {
            Err(ErrorKind::Invalid.error("it is no file, or a link that is absolute or leaves the shared folder"))
        }
        Err(error) => Err(error),
    }
}

async fn upload(sandbox: &RunSandbox, file: File, target: &str) -> Result<()> {
    let content = ReaderStream::with_capacity(tokio::fs::File::from_std(file), UPLOAD_PIECE_BYTES);
    sandbox.client.upload(sandbox.id, target, content).await
}

pub async fn export_file(run: &Run, arguments: ExportFile, folder: &OutputFolder) -> Result<String> {
    let sandbox = run.sandbox().await?;
    let entry = sandbox.client.stat(sandbox.id, &arguments.path).await?;
    let path = Path::new(&entry.path);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let saved = if entry.is_dir {
        let outside = "only a folder in /workspace can be saved: pack another with tar, and save that file";
        let inside = path
            .strip_prefix(WORKSPACE)
            .map_err(|_| ErrorKind::Invalid.error(outside))?;
        let name = FileName::for_export(&format!("{name}.tar.gz"));
        let inside = inside.to_string_lossy();
        let archive = sandbox.client.export_exact_archive(sandbox.id, &inside, "").await?;
        folder.save(&name, 0, archive.pieces).await?
    } else {
        save_file(&sandbox, &entry.path, folder, &FileName::for_export(&name)).await?
    };
    Ok(format!("Saved {}.", saved.display()))
}

pub async fn save_file(sandbox: &RunSandbox, path: &str, folder: &OutputFolder, name: &FileName) -> Result<PathBuf> {
    let (size, pieces) = sandbox.client.download(sandbox.id, path).await?;
    folder.save(name, size, pieces).await
}
