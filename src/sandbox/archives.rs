//! A live workspace's way out and in as an archive.

use super::{Sandbox, lease::Lease, root::make_folder};
use crate::{
    error::{Doing, Error, Result},
    remotion,
    task::blocking,
    workspace::{
        Modules, Workspace,
        archive::{Limits, Packer, Totals},
        remove_tree,
    },
};
use bytes::Bytes;
use std::{
    fs::{self, File},
    io::{Read, Seek, Write},
    path::{Path, PathBuf},
};
use uuid::Uuid;

const MAX_MANIFEST: u64 = 4 << 20;

/// An archive being sent.
pub struct Export {
    lease: Lease,
    packer: Option<Packer>,
    pub totals: Totals,
    sent: u64,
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
        let limits = self.archive_limits();
        let (lease, packer) = self.leased(move |workspace| workspace.pack(&limits)).await?;
        if let Some(trial) = packer.trial(&limits) {
            let mut trial = Export::new(self.lease()?, trial);
            while trial.next().await?.is_some() {}
        }
        Ok(Export::new(lease, packer))
    }

    pub(crate) async fn import(&self) -> Result<Import> {
        let (lease, name) = (self.lease()?, self.scratch_path());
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

impl Export {
    fn new(lease: Lease, packer: Packer) -> Self {
        Self { lease, totals: packer.totals, packer: Some(packer), sent: 0 }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let sandbox = &self.lease.sandbox;
        while let Some(mut packer) = self.packer.take() {
            let (piece, packer) = sandbox.0.cell.files(move |workspace| Ok((packer.piece(workspace)?, packer))).await?;
            let Some(piece) = piece else { break };
            self.packer = Some(packer);
            self.sent += piece.len() as u64;
            sandbox.archive_limits().check_packed(self.sent)?;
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
        self.lease.check()
    }

    pub async fn write(mut self, bytes: Bytes) -> Result<Self> {
        self.expect(bytes.len() as u64)?;
        self.size += bytes.len() as u64;
        blocking(move || self.spool.write_all(&bytes).doing("keep the archive").map(|()| self)).await
    }

    /// Unpacks and checks all of it, and only then changes the workspace.
    pub async fn commit(self, replace: bool) -> Result<Imported> {
        let Self { mut lease, mut spool, .. } = self;
        let sandbox = lease.sandbox.clone();
        let _turn = sandbox.host().unpacking.acquire().await.map_err(|_| Error::no_sandbox())?;
        let work = move |_: &_| {
            let sandbox = lease.sandbox.clone();
            let (cell, staging) = (&sandbox.0.cell, sandbox.scratch_path());
            make_folder(&staging, 0o700, None)?;
            let mut apply = || {
                let staged = Workspace::open(&staging, cell.host.owner, Modules::Plain)?;
                spool.rewind().doing("read the archive")?;
                let totals = staged.unpack(&spool, &sandbox.archive_limits())?;
                // The host's view, since a rename can't cross mounts. It differs only in node_modules.
                let workspace = Workspace::open(&cell.folders.workspace, cell.host.owner, Modules::Absent)?;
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
    let manifest = |project: &Workspace| {
        let (file, _) = project.read(&"package.json".parse().ok()?).ok()?;
        std::io::read_to_string(file.take(MAX_MANIFEST)).ok()
    };
    let template = Workspace::open(template, (0, 0), Modules::Plain).ok()?;
    remotion::extra_dependencies(&manifest(workspace)?, &manifest(&template)?)
}
