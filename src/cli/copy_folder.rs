//! `cp` of a folder, as one exact archive, which keeps its links, hard links and modes.

use crate::{
    Client, ExecutionId, Result,
    error::Doing,
    model::{Exclusions, WorkspacePath},
    task::blocking,
    workspace::{
        MODULES, Modules, Workspace,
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

fn open_local(folder: &Path) -> Result<Workspace> {
    Workspace::open(folder, (geteuid().as_raw(), getegid().as_raw()), Modules::Plain)
}

fn warn_of_skipped(count: u64, bar: &ProgressBar) {
    if count > 0 {
        bar.suspend(|| eprintln!("warning: skipping {count} sockets, pipes or devices, which are not files"));
    }
}

pub async fn send(client: &Client, from: &Path, id: ExecutionId, to: &WorkspacePath, bar: &ProgressBar) -> Result<()> {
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

/// The archive is a sandbox's, so it is checked and unpacked by itself before any of it is moved into place.
pub async fn fetch(client: &Client, id: ExecutionId, from: &WorkspacePath, to: &Path, bar: &ProgressBar) -> Result<()> {
    let archive = client.export_exact_archive(id, from.as_str(), MODULES).await?;
    warn_of_skipped(archive.skipped, bar);
    let staging = Staging(to.join(format!(".part-{}", ExecutionId::random())));
    fs::create_dir_all(&staging.0).doing(format_args!("make {}", to.display()))?;
    let bar = bar.clone();
    let pieces = archive.pieces.inspect_ok(move |piece| bar.inc(piece.len() as u64));
    let reader = SyncIoBridge::new(StreamReader::new(pieces.map_err(io::Error::other)));
    let from = from.clone();
    let local = open_local(to)?;
    let unpack = move || {
        let staged = open_local(&staging.0)?;
        staged.unpack(reader, Flavor::Whole, &Limits::NONE)?;
        local.apply(&staged.subfolder(from.as_ref())?, None)
    };
    blocking(unpack).await
}

struct Staging(PathBuf);

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = remove_tree(&self.0);
    }
}
