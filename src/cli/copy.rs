//! `cp`.

use super::{copy_folder, process::interruption, text::printable};
use crate::{
    Client, ErrorKind, ExecutionId, FileInfo, Result,
    error::{Doing, ErrorCode},
    model::{Exclusions, WorkspacePath},
    workspace::{CHANGES, MODULES, Modules, TEMPORARY, Workspace},
};
use futures::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use std::{
    fs,
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};
use tokio_util::io::ReaderStream;

#[derive(clap::Args)]
pub struct Arguments {
    /// A local path, or ID:PATH. A folder is copied with its links and modes, and without its node_modules
    from: String,
    /// ID:PATH, or a local path. A file goes into it if it ends in a slash or is a local folder
    to: String,
}

pub fn progress_bar(figures: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg:10}} {{wide_bar}} {figures}"));
    ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

pub async fn run(client: &Client, Arguments { from, to }: Arguments) -> Result<()> {
    let remote = |text: &str| {
        text.split_once(':')
            .and_then(|(id, path)| Some((id.parse::<ExecutionId>().ok()?, path.to_owned())))
    };
    let bar = progress_bar("{bytes}/{total_bytes}").with_message("copying");
    let copy = async {
        match (remote(&from), remote(&to)) {
            (None, Some((id, path))) => copy_in(client, Path::new(&from), id, &path, &bar).await,
            (Some((id, path)), None) => copy_out(client, id, &path, Path::new(&to), &bar).await,
            _ => Err(ErrorKind::Invalid.error("exactly one of the two must be ID:PATH, with a sandbox's whole id")),
        }
    };
    let interrupted = interruption()?;
    let copied = tokio::select! {
        copied = copy => copied,
        () = interrupted => Err(ErrorKind::Failed.error("interrupted")),
    };
    bar.finish_and_clear();
    copied
}

async fn copy_in(client: &Client, from: &Path, id: ExecutionId, to: &str, bar: &ProgressBar) -> Result<()> {
    let metadata = from.metadata().doing(format_args!("read {}", from.display()))?;
    let files: Vec<(PathBuf, String, u64)> = if metadata.is_dir() {
        let folder: WorkspacePath = to.parse()?;
        if is_reached_by_archives(client, id, &folder).await
            && fits_an_archive(copy_folder::send(client, from, id, &folder, bar).await, bar)?
        {
            return Ok(());
        }
        let local = Workspace::open(from, (0, 0), Modules::Plain)?;
        let tree = local.list_tree(&WorkspacePath::default(), 1_000_000, &Exclusions::default())?;
        tree.into_iter()
            .filter(|entry| !entry.is_dir)
            .map(|entry| (from.join(&entry.path), format!("./{to}/{}", entry.path), entry.size))
            .collect()
    } else {
        let name = from.file_name().unwrap_or_default().to_string_lossy();
        let is_folder = to.ends_with('/') || to.parse::<WorkspacePath>()?.as_str().is_empty();
        vec![(
            from.into(),
            if is_folder { format!("{to}/{name}") } else { to.into() },
            metadata.len(),
        )]
    };
    bar.set_length(files.iter().map(|(.., size)| size).sum());
    for (local, remote, _) in files {
        // Opening a FIFO would wait.
        if metadata.is_dir() && !local.is_file() {
            bar.suspend(|| eprintln!("warning: skipping {}, which is not a file", local.display()));
            continue;
        }
        let file = tokio::fs::File::open(&local)
            .await
            .doing(format_args!("read {}", local.display()))?;
        let metadata = file.metadata().await.doing(format_args!("read {}", local.display()))?;
        let bar = bar.clone();
        let content = ReaderStream::with_capacity(file, 256 << 10).inspect_ok(move |chunk| bar.inc(chunk.len() as u64));
        let remote = remote.strip_prefix("./").unwrap_or(&remote);
        // A pipe's mode says nothing about its content.
        let uploaded = if metadata.is_file() {
            client
                .upload_with_mode(id, remote, metadata.mode() & 0o777, content)
                .await
        } else {
            client.upload(id, remote, content).await
        };
        uploaded.map_err(|error| error.context(local.display()))?;
    }
    Ok(())
}

/// An import leaves some folders out, and replaces a link instead of following it.
async fn is_reached_by_archives(client: &Client, id: ExecutionId, folder: &WorkspacePath) -> bool {
    let folder: &Path = folder.as_ref();
    for part in folder.ancestors().filter(|part| !part.as_os_str().is_empty()) {
        let entry = client.stat(id, &format!("./{}", part.display())).await;
        if entry.is_ok_and(|entry| entry.link_target.is_some()) {
            return false;
        }
    }
    ![MODULES, TEMPORARY, CHANGES]
        .iter()
        .any(|name| folder.starts_with(name))
}

/// Returns false, with a warning, if the folder must be copied file by file instead.
fn fits_an_archive(copied: Result<()>, bar: &ProgressBar) -> Result<bool> {
    match copied {
        Err(error) if error.has_code(ErrorCode::ArchiveTooLarge) => {
            let why = printable(&error.to_string());
            bar.suspend(|| eprintln!("warning: copying file by file, so links become copies, because {why}"));
            Ok(false)
        }
        copied => copied.map(|()| true),
    }
}

async fn fetch_with_mode(
    client: &Client,
    id: ExecutionId,
    entry: &FileInfo,
    to: &Path,
    bar: &ProgressBar,
) -> Result<()> {
    fetch(client, id, &entry.path, to, bar).await?;
    let is_own_file = to.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    if is_own_file {
        let permissions = fs::Permissions::from_mode(entry.mode & 0o777);
        fs::set_permissions(to, permissions).doing(format_args!("write {}", to.display()))?;
    }
    Ok(())
}

async fn copy_out(client: &Client, id: ExecutionId, from: &str, to: &Path, bar: &ProgressBar) -> Result<()> {
    let top: WorkspacePath = from.parse()?;
    let mut entry = client.stat(id, &format!("./{top}")).await?;
    if !entry.is_dir {
        let is_folder = to.is_dir() || to.as_os_str().as_encoded_bytes().ends_with(b"/");
        let name = top.as_str().rsplit('/').next().unwrap_or_default();
        let local = if is_folder { to.join(name) } else { to.into() };
        entry.path = from.into();
        return fetch_with_mode(client, id, &entry, &local, bar).await;
    }
    if fits_an_archive(copy_folder::fetch(client, id, &top, to, bar).await, bar)? {
        return Ok(());
    }
    let tree = client.list_tree(id, from).await?;
    fs::create_dir_all(to).doing(format_args!("make {}", to.display()))?;
    for entry in tree {
        // The names are a sandbox's, so they are checked here too.
        let path = entry
            .path
            .parse::<WorkspacePath>()
            .ok()
            .filter(|path| path.as_str() == entry.path);
        let local = path.and_then(|path| Some(to.join(Path::new(path.as_str()).strip_prefix(top.as_str()).ok()?)));
        // An earlier copy may have brought a link of the sandbox's, which can lead anywhere.
        let passes_no_link = |local: &PathBuf| !local.ancestors().take_while(|part| *part != to).any(Path::is_symlink);
        let copied = match local.filter(passes_no_link) {
            Some(local) if entry.is_dir => fs::create_dir_all(&local).doing(format_args!("make {}", local.display())),
            Some(local) => fetch_with_mode(client, id, &entry, &local, bar).await,
            None => Err(ErrorKind::Invalid.error("invalid path")),
        };
        match copied {
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::NotFound) => {
                bar.suspend(|| eprintln!("warning: skipping {}: {error}", printable(&entry.path)));
            }
            copied => copied?,
        }
    }
    Ok(())
}

/// All or nothing.
pub async fn fetch(client: &Client, id: ExecutionId, from: &str, to: &Path, bar: &ProgressBar) -> Result<()> {
    let (size, mut content) = client.download(id, from).await?;
    bar.inc_length(size);
    let about = format!("write {}", to.display());
    // A device such as /dev/stdout is written to, and not replaced.
    let is_device = |metadata: fs::Metadata| !metadata.is_file() && !metadata.is_symlink();
    let is_special = to.symlink_metadata().is_ok_and(is_device) || to.starts_with("/dev") || to.starts_with("/proc");
    let part = (!is_special).then(|| Part(to.with_file_name(format!(".part-{}", ExecutionId::random()))));
    let folder = to.parent().map_or(Ok(()), fs::create_dir_all);
    let mut file = folder
        .and_then(|()| fs::File::create(part.as_ref().map_or(to, |part| &part.0)))
        .doing(&about)?;
    while let Some(chunk) = content.try_next().await? {
        file.write_all(&chunk).doing(&about)?;
        bar.inc(chunk.len() as u64);
    }
    part.map_or(Ok(()), |part| fs::rename(&part.0, to)).doing(&about)
}

/// A file that is removed unless it has been renamed.
struct Part(PathBuf);

impl Drop for Part {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
