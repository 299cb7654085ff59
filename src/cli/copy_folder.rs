//! `cp` of a folder, as one exact archive, which keeps its links, hard links and modes.

use super::{git_folders, text::printable};
use crate::{
    Client, ErrorKind, ExecutionId, Result,
    error::Doing,
    model::{Exclusions, WorkspacePath},
    protocol::WORKSPACE,
    task::blocking,
    workspace::{
        CHANGES, MODULES, Modules, TEMPORARY, Workspace,
        archive::{Flavor, Limits, Selection},
        remove_tree,
    },
};
use futures::{TryStreamExt, stream};
use indicatif::ProgressBar;
use rustix::process::{getegid, geteuid};
use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};
use tokio_util::io::{StreamReader, SyncIoBridge};

/// As many links as the kernel follows for one path.
const MAX_LINKS: usize = 40;

fn open_local(folder: &Path) -> Result<Workspace> {
    Workspace::open(folder, (geteuid().as_raw(), getegid().as_raw()), Modules::Plain)
}

fn warn_of_skipped(count: u64, bar: &ProgressBar) {
    if count > 0 {
        bar.suspend(|| eprintln!("warning: skipping {count} sockets, pipes or devices, which are not files"));
    }
}

pub async fn send(client: &Client, from: &Path, id: ExecutionId, to: &WorkspacePath, bar: &ProgressBar) -> Result<()> {
    let to = without_links(client, id, to).await?;
    if let Some(name) = [MODULES, TEMPORARY, CHANGES]
        .iter()
        .find(|name| Path::new(to.as_str()).starts_with(name))
    {
        let message = format!("a folder can't be copied into {name}: copy it elsewhere, and move it with a command");
        return Err(ErrorKind::Invalid.error(message));
    }
    let local = open_local(from)?;
    let selection = Selection {
        exclusions: Exclusions::parse([MODULES])?,
        name: to.as_str().into(),
        ..Flavor::Whole.into()
    };
    let packer = local.pack(selection, &Limits::NONE)?;
    warn_of_skipped(packer.totals.skipped, bar);
    let pieces = stream::try_unfold((packer, local), |(mut packer, local)| {
        blocking(move || Ok(packer.piece(&local)?.map(|piece| (piece.into(), (packer, local)))))
    });
    // The request's own error would only say that its body broke off.
    let local_error = Arc::new(Mutex::new(None));
    let noted_error = local_error.clone();
    let bar = bar.clone();
    let pieces = pieces.inspect_ok(move |piece: &bytes::Bytes| bar.inc(piece.len() as u64));
    let pieces = pieces.map_err(move |error| io::Error::other(crate::task::lock(&noted_error).insert(error).clone()));
    let merged = client.merge_exact_archive(id, pieces).await;
    crate::task::lock(&local_error).take().map_or(merged, Err)
}

/// Where a path in the sandbox really is. An import would replace a link on the way to it, instead of following that.
async fn without_links(client: &Client, id: ExecutionId, path: &WorkspacePath) -> Result<WorkspacePath> {
    let mut path = path.clone();
    for _ in 0..MAX_LINKS {
        match follow_first_link(client, id, path.as_ref()).await? {
            Some(followed) => path = followed,
            None => return Ok(path),
        }
    }
    Err(ErrorKind::Invalid.error("the destination's links lead in a circle"))
}

async fn follow_first_link(client: &Client, id: ExecutionId, path: &Path) -> Result<Option<WorkspacePath>> {
    let mut walked = PathBuf::from(WORKSPACE);
    let mut rest = path.iter();
    while let Some(name) = rest.next() {
        let link_target = match client.stat(id, &walked.join(name).to_string_lossy()).await {
            Ok(entry) => entry.link_target,
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            Err(error) => return Err(error),
        };
        let Some(target) = link_target else {
            walked.push(name);
            continue;
        };
        let followed = walked.join(&target).join(rest.as_path());
        let inside = followed.strip_prefix(WORKSPACE).ok();
        let inside = inside.and_then(|inside| format!("./{}", inside.display()).parse().ok());
        let message = format!(
            "the destination is behind a link to {}, outside the workspace",
            printable(&target)
        );
        return inside.map(Some).ok_or_else(|| ErrorKind::Invalid.error(message));
    }
    Ok(None)
}

/// The archive is a sandbox's, so it is checked and unpacked by itself before any of it is moved into place.
pub async fn fetch(
    client: &Client,
    id: ExecutionId,
    from: &WorkspacePath,
    to: &Path,
    with_git: bool,
    bar: &ProgressBar,
) -> Result<()> {
    let mut exclusions = vec![MODULES];
    if !with_git {
        exclusions.push(git_folders::CONTENTS_PATTERN);
    }
    let archive = client
        .export_exact_archive(id, from.as_str(), &exclusions.join(","))
        .await?;
    warn_of_skipped(archive.skipped, bar);
    let staging = Staging(to.join(format!(".part-{}", ExecutionId::random())));
    fs::create_dir_all(&staging.0).doing(format_args!("make {}", to.display()))?;
    let counting_bar = bar.clone();
    let pieces = archive
        .pieces
        .inspect_ok(move |piece| counting_bar.inc(piece.len() as u64));
    let reader = SyncIoBridge::new(StreamReader::new(pieces.map_err(io::Error::other)));
    let from = from.clone();
    let to = to.to_owned();
    let unpack = move || {
        let staged = open_local(&staging.0)?;
        staged.unpack(reader, Flavor::Whole, &Limits::NONE)?;
        let staged_top = staged.subfolder(from.as_ref())?;
        let staged_path = staging.0.join(from.as_str());
        if !with_git && git_folders::is_git_folder(&[&staged_path, &to]) {
            return Err(git_folders::refusal(&to));
        }
        let mut left_out = Vec::new();
        prepare_merge(&staged_path, &to, with_git, &mut left_out)?;
        open_local(&to)?.apply(&staged_top, None)?;
        Ok(left_out)
    };
    for path in blocking(unpack).await? {
        let path = printable(&path.to_string_lossy());
        bar.suspend(|| eprintln!("warning: leaving out {path}, which is git's own: --with-git copies it"));
    }
    Ok(())
}

/// Removes git's own folders from what is staged, and fails if a folder would replace a local file or link.
fn prepare_merge(staged: &Path, local: &Path, with_git: bool, left_out: &mut Vec<PathBuf>) -> Result<()> {
    let about = "read the copy";
    for entry in fs::read_dir(staged).doing(about)? {
        let entry = entry.doing(about)?;
        let staged = entry.path();
        let local = local.join(entry.file_name());
        let is_folder = entry.file_type().doing(about)?.is_dir();
        if !with_git && git_folders::is_git_folder(&[&staged, &local]) {
            remove_tree(&staged)?;
            left_out.push(local);
        } else if is_folder && local.symlink_metadata().is_ok_and(|existing| !existing.is_dir()) {
            let path = printable(&local.to_string_lossy());
            let message = format!("{path} is a folder in the sandbox, and a file or link here: nothing was copied");
            return Err(ErrorKind::Conflict.error(message));
        } else if is_folder {
            prepare_merge(&staged, &local, with_git, left_out)?;
        }
    }
    Ok(())
}

struct Staging(PathBuf);

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = remove_tree(&self.0);
    }
}
