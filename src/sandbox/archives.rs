//! A workspace's way out and in as an archive.

use super::{
    Sandbox,
    lease::Lease,
    root::{Folders, make_folder},
};
use crate::{
    error::{Doing, Error, Result},
    remotion,
    task::blocking,
    workspace::{
        Modules, Workspace,
        archive::{Flavor, Limits, Packer, Totals},
        remove_tree,
    },
};
use bytes::Bytes;
use std::{
    fs::{self, File},
    io::{Seek, Write},
    path::{Path, PathBuf},
    sync::Arc,
};
use uuid::Uuid;

const MAX_MANIFEST: u64 = 4 << 20;

/// An archive being sent.
pub struct Export {
    source: Source,
    packer: Option<Packer>,
    pub totals: Totals,
    limits: Limits,
    sent: u64,
}

enum Source {
    Live(Lease),
    /// A stored workspace, unpacked for this export alone.
    Copy(Arc<Workspace>, #[expect(dead_code, reason = "it keeps the sweeper away")] Folders),
}

/// An archive being received, into a file with no name.
pub struct Import {
    lease: Lease,
    spool: File,
    size: u64,
}

pub struct Imported {
    pub totals: Totals,
    /// `None` if either `package.json` can't be read.
    pub extra_dependencies: Option<Vec<String>>,
}

impl Sandbox {
    pub(crate) async fn export(&self) -> Result<Export> {
        let mut lease = self.lease()?;
        lease.enlarge().await?;
        Export::begin(Source::Live(lease), self.archive_limits()).await
    }

    pub(crate) async fn import(&self) -> Result<Import> {
        let (mut lease, name) = (self.lease()?, self.scratch_path());
        self.room().grow(0).await?;
        lease.enlarge().await?;
        let create = move |_: &_| {
            let file = File::options().read(true).write(true).create_new(true).open(&name);
            file.and_then(|file| fs::remove_file(&name).map(|()| file)).doing("make room for the archive")
        };
        Ok(Import { spool: self.0.cell.files(create).await?, lease, size: 0 })
    }

    /// A new name that no container sees, on the workspace's file system.
    fn scratch_path(&self) -> PathBuf {
        self.0.cell.folders.private.join(format!("import-{}", Uuid::new_v4()))
    }

    fn archive_limits(&self) -> Limits {
        self.host().ground.settings.archive_limits
    }
}

impl Source {
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Workspace>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::Live(lease) => lease.sandbox.0.cell.files(work).await,
            Self::Copy(workspace, _) => {
                let workspace = workspace.clone();
                blocking(move || work(&workspace)).await
            }
        }
    }
}

impl Export {
    pub(super) async fn of_copy(workspace: Workspace, folders: Folders, limits: Limits) -> Result<Self> {
        Self::begin(Source::Copy(Arc::new(workspace), folders), limits).await
    }

    async fn begin(source: Source, limits: Limits) -> Result<Self> {
        let packer = source.with(move |workspace| workspace.pack(Flavor::Exchange, &limits)).await?;
        let mut export = Self { source, totals: packer.totals, packer: packer.trial(&limits), limits, sent: 0 };
        while export.next().await?.is_some() {}
        (export.packer, export.sent) = (Some(packer), 0);
        if let Source::Live(lease) = &mut export.source {
            lease.carry_out();
        }
        Ok(export)
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        while let Some(mut packer) = self.packer.take() {
            let (piece, packer) = self.source.with(move |workspace| Ok((packer.piece(workspace)?, packer))).await?;
            let Some(piece) = piece else { break };
            self.packer = Some(packer);
            self.sent += piece.len() as u64;
            self.limits.check_packed(self.sent)?;
            if let Source::Live(lease) = &self.source {
                lease.sandbox.host().ground.metrics.bytes_out.inc_by(piece.len() as u64);
            }
            if !piece.is_empty() {
                return Ok(Some(piece.into()));
            }
        }
        Ok(None)
    }
}

impl Import {
    /// Refuses now what could not be written later.
    pub fn expect(&self, more: u64) -> Result<()> {
        self.lease.sandbox.archive_limits().check_packed(self.size.saturating_add(more))?;
        self.lease.check()?;
        self.lease.sandbox.host().space.check_floor()
    }

    pub async fn write(mut self, bytes: Bytes) -> Result<Self> {
        self.expect(bytes.len() as u64)?;
        self.size += bytes.len() as u64;
        self.lease.sandbox.host().ground.metrics.bytes_in.inc_by(bytes.len() as u64);
        blocking(move || self.spool.write_all(&bytes).doing("keep the archive").map(|()| self)).await
    }

    /// Unpacks and checks all of it, and only then changes the workspace.
    pub async fn commit(self, replace: bool) -> Result<Imported> {
        let Self { mut lease, mut spool, .. } = self;
        let sandbox = lease.sandbox.clone();
        let permit = sandbox.host().unpacking.clone().acquire_owned().await.map_err(|_| Error::no_sandbox())?;
        let work = move |_: &_| {
            // The work goes on if the caller hangs up, so the permit must stay with it.
            let _permit = permit;
            let sandbox = lease.sandbox.clone();
            let (cell, staging) = (&sandbox.0.cell, sandbox.scratch_path());
            make_folder(&staging, 0o700, None)?;
            let mut apply = || {
                let staged = Workspace::open(&staging, cell.host.owner, Modules::Plain)?;
                spool.rewind().doing("read the archive")?;
                let totals = staged.unpack(&spool, Flavor::Exchange, &sandbox.archive_limits())?;
                let mut room = sandbox.room();
                tokio::runtime::Handle::current().block_on(room.grow(totals.bytes))?;
                let workspace = cell.host_view()?;
                workspace.apply(&staged, replace)?;
                lease.carry_out();
                Ok(Imported { totals, extra_dependencies: extra_dependencies(&workspace, &cell.template.folder) })
            };
            let imported = apply();
            remove_tree(&staging).and(imported)
        };
        sandbox.0.cell.files(work).await
    }
}

fn extra_dependencies(workspace: &Workspace, template: &Path) -> Option<Vec<String>> {
    let manifest = |project: &Workspace| project.text("package.json", MAX_MANIFEST);
    let template = Workspace::open(template, (0, 0), Modules::Plain).ok()?;
    remotion::extra_dependencies(&manifest(workspace)?, &manifest(&template)?)
}
