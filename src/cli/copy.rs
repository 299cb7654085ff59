//! `cp`.

use super::{copy_folder, git_folders, process::interruption};
use crate::{Client, ErrorKind, ExecutionId, Result, error::Doing, model::WorkspacePath};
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
    /// Also copy git's own folders out of the sandbox, and into those here. Git runs the hooks and commands that they name
    #[arg(long)]
    with_git: bool,
}

pub fn progress_bar(figures: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg:10}} {{wide_bar}} {figures}"));
    ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

pub async fn run(client: &Client, Arguments { from, to, with_git }: Arguments) -> Result<()> {
    let remote = |text: &str| {
        text.split_once(':')
            .and_then(|(id, path)| Some((id.parse::<ExecutionId>().ok()?, path.to_owned())))
    };
    let bar = progress_bar("{bytes}/{total_bytes}").with_message("copying");
    let copy = async {
        match (remote(&from), remote(&to)) {
            (None, Some((id, path))) => copy_in(client, Path::new(&from), id, &path, &bar).await,
            (Some((id, path)), None) => copy_out(client, id, &path, Path::new(&to), with_git, &bar).await,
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
    if metadata.is_dir() {
        return copy_folder::send(client, from, id, &to.parse()?, bar).await;
    }
    let name = from.file_name().unwrap_or_default().to_string_lossy();
    let is_folder = to.ends_with('/') || to.parse::<WorkspacePath>()?.as_str().is_empty();
    let remote = if is_folder { format!("{to}/{name}") } else { to.into() };
    let file = tokio::fs::File::open(from).await;
    let file = file.doing(format_args!("read {}", from.display()))?;
    bar.set_length(metadata.len());
    let bar = bar.clone();
    let content = ReaderStream::with_capacity(file, 256 << 10).inspect_ok(move |chunk| bar.inc(chunk.len() as u64));
    // A pipe's mode says nothing about its content.
    let uploaded = if metadata.is_file() {
        client
            .upload_with_mode(id, &remote, metadata.mode() & 0o777, content)
            .await
    } else {
        client.upload(id, &remote, content).await
    };
    uploaded.map_err(|error| error.context(from.display()))
}

async fn copy_out(
    client: &Client,
    id: ExecutionId,
    from: &str,
    to: &Path,
    with_git: bool,
    bar: &ProgressBar,
) -> Result<()> {
    let top: WorkspacePath = from.parse()?;
    let entry = client.stat(id, &format!("./{top}")).await?;
    let goes_into_folder = !entry.is_dir && (to.is_dir() || to.as_os_str().as_encoded_bytes().ends_with(b"/"));
    let name = top.as_str().rsplit('/').next().unwrap_or_default();
    let local = if goes_into_folder { to.join(name) } else { to.into() };
    if !with_git {
        git_folders::check_destination(&local, entry.is_dir)?;
    }
    if entry.is_dir {
        return copy_folder::fetch(client, id, &top, &local, with_git, bar).await;
    }
    fetch(client, id, from, &local, bar).await?;
    let is_own_file = local.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    if is_own_file {
        let permissions = fs::Permissions::from_mode(entry.mode & 0o777);
        fs::set_permissions(&local, permissions).doing(format_args!("write {}", local.display()))?;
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
