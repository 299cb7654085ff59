//! Receives an archive, checks all of it, and only then changes the workspace.

use super::transfers::Transfer;
use crate::{
    disk::DiskAccount,
    error::{Doing, Result},
    history::FileAction,
    instance::Instance,
    remotion,
    task::blocking,
    workspace::{
        Modules, Workspace,
        archive::{Limits, Selection, Totals},
        remove_tree,
    },
};
use bytes::Bytes;
use prometheus::IntCounter;
use std::{
    fs::{self, File},
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    sync::Arc,
};
use uuid::Uuid;

const MAX_PACKAGE_JSON_BYTES: u64 = 4 << 20;

/// An archive being received.
pub struct Import {
    transfer: Transfer,
    instance: Arc<Instance>,
    disk: Arc<DiskAccount>,
    limits: Limits,
    /// Holds the archive until all of it is here. The file has no name, so it can't be left behind.
    archive: File,
    size: u64,
    uploaded_bytes: IntCounter,
}

pub struct Imported {
    pub totals: Totals,
    /// The project's dependencies that the template lacks, or `None` if either `package.json` can't be read.
    pub extra_dependencies: Option<Vec<String>>,
}

impl Import {
    pub(super) async fn begin(
        transfer: Transfer,
        instance: Arc<Instance>,
        disk: Arc<DiskAccount>,
        limits: Limits,
        uploaded_bytes: IntCounter,
    ) -> Result<Self> {
        let path = new_scratch_path(&instance);
        let create = move |_: &_| create_unnamed_file(&path).doing("make room for the archive");
        let archive = instance.with_workspace(create).await?;
        Ok(Self {
            transfer,
            instance,
            disk,
            limits,
            archive,
            size: 0,
            uploaded_bytes,
        })
    }

    /// Fails if that many more bytes could not be received, so that they are refused before they are sent.
    pub fn check_room_for(&self, more_bytes: u64) -> Result<()> {
        self.limits.check_packed(self.size.saturating_add(more_bytes))?;
        self.transfer.lease.check_not_ended()?;
        self.disk.check_host_has_space()
    }

    pub async fn write(mut self, bytes: Bytes) -> Result<Self> {
        self.check_room_for(bytes.len() as u64)?;
        self.size += bytes.len() as u64;
        self.uploaded_bytes.inc_by(bytes.len() as u64);
        blocking(move || {
            self.archive.write_all(&bytes).doing("keep the archive")?;
            Ok(self)
        })
        .await
    }

    /// Replaces the workspace's sources with the archive's, or merges the archive into them.
    pub async fn commit(mut self, selection: Selection, replace: bool) -> Result<Imported> {
        let permit = self.transfer.unpacking_permit().await?;
        let instance = self.instance.clone();
        let unpack = move |_: &_| {
            // The work goes on if the caller hangs up, so the permit must stay with it.
            let _permit = permit;
            let staging = new_scratch_path(&self.instance);
            self.instance
                .folders
                .make_folder_like_workspace(&staging, 0o700, None)?;
            let imported = self.unpack_and_apply(&staging, &selection, replace);
            remove_tree(&staging)?;
            imported
        };
        instance.with_workspace(unpack).await
    }

    fn unpack_and_apply(&mut self, staging: &Path, selection: &Selection, replace: bool) -> Result<Imported> {
        let staged = Workspace::open(staging, self.instance.owner, Modules::Plain)?;
        self.archive.rewind().doing("read the archive")?;
        let totals = staged.unpack(&self.archive, selection.clone(), &self.limits)?;
        let mut space = self.disk.upload_space();
        tokio::runtime::Handle::current().block_on(space.reserve(totals.bytes))?;
        // The files are moved by renaming, which works only within the host's own mount.
        let workspace = self.instance.workspace_on_host()?;
        workspace.apply(&staged, replace.then_some(selection))?;
        self.transfer.lease.count_as_activity();
        self.instance
            .record(|recorder| recorder.note_files(FileAction::Imported, totals.files, None));
        Ok(Imported {
            totals,
            extra_dependencies: extra_dependencies(&workspace, &self.instance.template.folder),
        })
    }
}

/// A new path on the workspace's file system that no container sees.
fn new_scratch_path(instance: &Instance) -> PathBuf {
    instance.folders.private.join(format!("import-{}", Uuid::new_v4()))
}

fn create_unnamed_file(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).create_new(true).open(path)?;
    fs::remove_file(path)?;
    Ok(file)
}

fn extra_dependencies(workspace: &Workspace, template: &Path) -> Option<Vec<String>> {
    let package_json = |project: &Workspace| project.text("package.json", MAX_PACKAGE_JSON_BYTES);
    let template = Workspace::open(template, (0, 0), Modules::Plain).ok()?;
    remotion::extra_dependencies(&package_json(workspace)?, &package_json(&template)?)
}
