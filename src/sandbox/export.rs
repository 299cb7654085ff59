//! Packs a workspace's sources into an archive, piece by piece.

use super::transfers::Transfer;
use crate::{
    error::Result,
    instance::Instance,
    node::Folders,
    task::blocking,
    workspace::{
        Workspace,
        archive::{Limits, Packer, Selection, Totals},
    },
};
use bytes::Bytes;
use prometheus::IntCounter;
use std::sync::Arc;

/// An archive being sent.
pub struct Export {
    pub totals: Totals,
    source: Source,
    /// There is none after the last piece.
    packer: Option<Packer>,
    limits: Limits,
    sent_bytes: u64,
}

enum Source {
    Sandbox {
        transfer: Transfer,
        instance: Arc<Instance>,
        downloaded_bytes: IntCounter,
    },
    /// A save that was unpacked for this export alone. Holding its folders keeps the sweeper away.
    Save {
        workspace: Arc<Workspace>,
        _folders: Folders,
    },
}

impl Export {
    pub(super) async fn of_sandbox(
        transfer: Transfer,
        instance: Arc<Instance>,
        selection: Selection,
        limits: Limits,
        downloaded_bytes: IntCounter,
    ) -> Result<Self> {
        let source = Source::Sandbox {
            transfer,
            instance,
            downloaded_bytes,
        };
        Self::begin(source, selection, limits).await
    }

    pub async fn of_unpacked_save(
        workspace: Workspace,
        folders: Folders,
        selection: Selection,
        limits: Limits,
    ) -> Result<Self> {
        let source = Source::Save {
            workspace: Arc::new(workspace),
            _folders: folders,
        };
        Self::begin(source, selection, limits).await
    }

    async fn begin(source: Source, selection: Selection, limits: Limits) -> Result<Self> {
        let packer = source
            .with_workspace(move |workspace| workspace.pack(selection, &limits))
            .await?;
        // An archive that might pass the limit on its packed size is packed once for nothing, so
        // that the caller gets an error instead of a reply that breaks off.
        let mut export = Self {
            totals: packer.totals,
            source,
            packer: packer.trial(&limits),
            limits,
            sent_bytes: 0,
        };
        while export.next().await?.is_some() {}
        export.packer = Some(packer);
        export.sent_bytes = 0;
        if let Source::Sandbox { transfer, .. } = &mut export.source {
            transfer.lease.count_as_activity();
        }
        Ok(export)
    }

    /// The next piece, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        while let Some(mut packer) = self.packer.take() {
            let pack = move |workspace: &Arc<Workspace>| Ok((packer.piece(workspace)?, packer));
            let (piece, packer) = self.source.with_workspace(pack).await?;
            let Some(piece) = piece else { break };
            self.packer = Some(packer);
            self.sent_bytes += piece.len() as u64;
            self.limits.check_packed(self.sent_bytes)?;
            if let Source::Sandbox { downloaded_bytes, .. } = &self.source {
                downloaded_bytes.inc_by(piece.len() as u64);
            }
            if !piece.is_empty() {
                return Ok(Some(piece.into()));
            }
        }
        Ok(None)
    }
}

impl Source {
    async fn with_workspace<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Workspace>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::Sandbox { instance, .. } => instance.with_workspace(work).await,
            Self::Save { workspace, .. } => {
                let workspace = workspace.clone();
                blocking(move || work(&workspace)).await
            }
        }
    }
}
