//! One sandbox's file operations. They go straight to the workspace, each under a lease.

use super::{
    download::Download,
    export::Export,
    import::Import,
    transfers::{Transfer, Transfers, check_file_size},
    upload::Upload,
};
use crate::{
    activity::{Activity, Lease},
    disk::DiskAccount,
    error::{Error, Result},
    instance::Instance,
    metrics::Metrics,
    model::WorkspacePath,
    workspace::{Entry, Workspace, archive},
};
use std::sync::Arc;

#[derive(Clone, Copy, Debug)]
pub struct FileSettings {
    pub max_file_bytes: u64,
    pub archive_limits: archive::Limits,
    /// Whether asking for a sandbox's status restarts its idle time.
    pub status_is_activity: bool,
}

pub struct Files {
    pub settings: FileSettings,
    pub instance: Arc<Instance>,
    pub activity: Arc<Activity>,
    pub disk: Arc<DiskAccount>,
    pub transfers: Transfers,
    pub metrics: Arc<Metrics>,
}

pub struct ProjectStatus {
    pub has_package_json: bool,
    pub has_node_modules: bool,
}

impl Files {
    pub async fn list(&self, path: &str, recursive: bool, max_entries: usize) -> Result<Vec<Entry>> {
        let path: WorkspacePath = path.parse()?;
        let list = if recursive {
            Workspace::list_tree
        } else {
            Workspace::list
        };
        let mut lease = self.activity.lease()?;
        self.under_lease(&mut lease, move |workspace| list(workspace, &path, max_entries))
            .await
    }

    pub async fn remove(&self, path: &str) -> Result<()> {
        let path: WorkspacePath = path.parse()?;
        let disk = self.disk.clone();
        let remove = move |workspace: &Arc<Workspace>| {
            let removed = workspace.remove(&path);
            // Even a removal that failed may have freed some space.
            disk.note_files_changed();
            removed
        };
        self.under_lease(&mut self.activity.lease()?, remove).await
    }

    pub async fn download(&self, path: &str) -> Result<Download> {
        self.download_up_to(path, self.settings.max_file_bytes).await
    }

    pub async fn download_up_to(&self, path: &str, max_bytes: u64) -> Result<Download> {
        let path: WorkspacePath = path.parse()?;
        let open = move |workspace: &Arc<Workspace>| {
            let (file, metadata) = workspace.read(&path)?;
            check_file_size(metadata.len(), max_bytes)?;
            Ok((file, metadata))
        };
        let mut transfer = self.begin_transfer()?;
        let (file, metadata) = self.under_lease(&mut transfer.lease, open).await?;
        Download::begin(transfer, file, &metadata, self.metrics.downloaded_bytes.clone()).await
    }

    pub async fn upload(&self, path: &str) -> Result<Upload> {
        let names_a_folder = matches!(path.rsplit(['/', '\\']).next(), Some("" | "." | ".."));
        let path: WorkspacePath = path.parse()?;
        if names_a_folder {
            return Err(Error::invalid_path().with_hint("it names a folder: add the file's name".into()));
        }
        let transfer = self.begin_transfer()?;
        // The generation is read first, so that a restart during the staging is noticed at the commit.
        let staged_in = self.instance.generation();
        let staged = self
            .instance
            .with_workspace(move |workspace| workspace.stage(&path))
            .await?;
        Ok(Upload {
            transfer,
            instance: self.instance.clone(),
            staged,
            staged_in,
            size: 0,
            max_size: self.settings.max_file_bytes,
            reserved_size: 0,
            space: self.disk.upload_space(),
            uploaded_bytes: self.metrics.uploaded_bytes.clone(),
        })
    }

    /// Begins to pack the workspace's sources as an archive.
    pub async fn export(&self) -> Result<Export> {
        let mut transfer = self.begin_transfer()?;
        transfer.count_as_large().await?;
        let downloaded_bytes = self.metrics.downloaded_bytes.clone();
        Export::of_sandbox(
            transfer,
            self.instance.clone(),
            self.settings.archive_limits,
            downloaded_bytes,
        )
        .await
    }

    /// Begins to receive an archive.
    pub async fn import(&self) -> Result<Import> {
        let mut transfer = self.begin_transfer()?;
        // A sandbox that is over its limit already is refused before the archive is sent.
        self.disk.upload_space().reserve(0).await?;
        transfer.count_as_large().await?;
        let uploaded_bytes = self.metrics.uploaded_bytes.clone();
        Import::begin(
            transfer,
            self.instance.clone(),
            self.disk.clone(),
            self.settings.archive_limits,
            uploaded_bytes,
        )
        .await
    }

    pub async fn project_status(&self) -> Result<ProjectStatus> {
        if self.settings.status_is_activity {
            self.activity.lease()?.count_as_activity();
        }
        let look = |workspace: &Arc<Workspace>| {
            Ok(ProjectStatus {
                has_package_json: workspace.has_file("package.json"),
                has_node_modules: workspace.has_modules(),
            })
        };
        self.instance.with_workspace(look).await
    }

    fn begin_transfer(&self) -> Result<Transfer> {
        Ok(self.transfers.begin(self.activity.lease()?))
    }

    /// Does work on the workspace, which counts as activity if it succeeds.
    async fn under_lease<T: Send + 'static>(
        &self,
        lease: &mut Lease,
        work: impl FnOnce(&Arc<Workspace>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let value = self.instance.with_workspace(work).await?;
        lease.count_as_activity();
        Ok(value)
    }
}
