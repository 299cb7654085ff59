//! One sandbox's file operations. Each holds a lease, and goes straight to the workspace or through the helper.

use super::{
    container_files::{ContainerFiles, ListOptions},
    download::{Download, Source},
    export::Export,
    import::Import,
    misplaced,
    transfers::{Transfer, Transfers},
    upload::Upload,
};
use crate::{
    activity::Activity,
    disk::{DiskAccount, UploadSpace},
    error::{Error, Result},
    history::FileAction,
    instance::Instance,
    metrics::Metrics,
    model::{ContainerPath, Scope, WorkspacePath},
    workspace::{Entry, Renamed, Workspace, archive},
};
use std::sync::Arc;
use uuid::Uuid;

#[derive(Clone, Copy, Debug)]
pub struct FileSettings {
    pub max_file_bytes: u64,
    pub archive_limits: archive::Limits,
    /// Whether asking for a sandbox's status restarts its idle time.
    pub status_is_activity: bool,
}

pub struct Files {
    pub settings: FileSettings,
    /// Where a relative path with `scope=container` starts.
    pub workdir: ContainerPath,
    pub instance: Arc<Instance>,
    pub container: ContainerFiles,
    pub activity: Arc<Activity>,
    pub disk: Arc<DiskAccount>,
    pub transfers: Transfers,
    pub metrics: Arc<Metrics>,
}

pub struct ProjectStatus {
    pub has_package_json: bool,
    pub has_node_modules: bool,
}

/// A caller's path, parsed according to its scope.
enum ScopedPath {
    Workspace(WorkspacePath),
    Container(ContainerPath),
}

impl Files {
    pub async fn list(&self, scope: Scope, path: &str, options: ListOptions) -> Result<Vec<Entry>> {
        let list = if options.is_recursive {
            Workspace::list_tree
        } else {
            Workspace::list
        };
        match self.parse_path(scope, path)? {
            ScopedPath::Workspace(path) => {
                self.in_workspace(move |workspace| list(workspace, &path, options.max_entries, &options.exclusions))
                    .await
            }
            ScopedPath::Container(path) => self.under_lease(self.container.list(&path, &options)).await,
        }
    }

    pub async fn describe(&self, scope: Scope, path: &str) -> Result<Entry> {
        match self.parse_path(scope, path)? {
            ScopedPath::Workspace(path) => self.in_workspace(move |workspace| workspace.describe(&path)).await,
            ScopedPath::Container(path) => self.under_lease(self.container.describe(&path)).await,
        }
    }

    pub async fn remove(&self, scope: Scope, path: &str) -> Result<()> {
        // Even a removal that failed may have freed some space.
        let removed = match self.parse_path(scope, path)? {
            ScopedPath::Workspace(path) => {
                let disk = self.disk.clone();
                let remove = move |workspace: &Arc<Workspace>| {
                    let removed = workspace.remove(&path);
                    disk.note_files_changed();
                    removed
                };
                self.in_workspace(remove).await
            }
            ScopedPath::Container(path) => {
                let removed = self.under_lease(self.container.remove(&path)).await;
                self.disk.note_files_changed();
                removed
            }
        };
        removed.inspect(|()| self.record(FileAction::Deleted, path))
    }

    pub async fn make_folder(&self, scope: Scope, path: &str) -> Result<()> {
        let path = self.parse_path(scope, path)?;
        let _space = self.check_room().await?;
        match path {
            ScopedPath::Workspace(path) => {
                self.in_workspace(move |workspace| workspace.make_folder_at(&path))
                    .await
            }
            ScopedPath::Container(path) => self.under_lease(self.container.make_folder(&path)).await,
        }
    }

    pub async fn rename(&self, scope: Scope, from: &str, to: &str) -> Result<()> {
        let _space = self.check_room().await?;
        self.move_entry(scope, from, to).await?;
        self.record(FileAction::Moved, &format!("{from} → {to}"));
        Ok(())
    }

    async fn move_entry(&self, scope: Scope, from: &str, to: &str) -> Result<()> {
        if scope == Scope::Container {
            return self
                .under_lease(
                    self.container
                        .rename(&self.workdir.join(from)?, &self.workdir.join(to)?),
                )
                .await;
        }
        let from: WorkspacePath = from.parse()?;
        let to: WorkspacePath = to.parse()?;
        let from_in_container = ContainerPath::from(&from);
        let to_in_container = ContainerPath::from(&to);
        if self.in_workspace(move |workspace| workspace.rename(&from, &to)).await? == Renamed::NeedsCopy {
            self.under_lease(self.container.rename(&from_in_container, &to_in_container))
                .await?;
        }
        Ok(())
    }

    pub async fn download(&self, scope: Scope, path: &str) -> Result<Download> {
        self.download_up_to(scope, path, self.settings.max_file_bytes).await
    }

    pub async fn download_up_to(&self, scope: Scope, path: &str, max_bytes: u64) -> Result<Download> {
        let path = self.parse_path(scope, path)?;
        let transfer = self.begin_transfer()?;
        let source = match path {
            ScopedPath::Workspace(path) => {
                let (file, metadata) = self
                    .instance
                    .with_workspace(move |workspace| workspace.read(&path))
                    .await?;
                Source::Workspace(Arc::new(file), Box::new(metadata))
            }
            ScopedPath::Container(path) => Source::Container(Box::new(self.container.open(&path).await?)),
        };
        Download::begin(transfer, source, max_bytes, self.metrics.downloaded_bytes.clone()).await
    }

    pub async fn upload(&self, scope: Scope, path: &str) -> Result<Upload> {
        let given_path = path.to_owned();
        let names_a_folder = matches!(path.rsplit(['/', '\\']).next(), Some("" | "." | ".."));
        let (path, container_path) = match self.parse_path(scope, path)? {
            ScopedPath::Workspace(path) => (path, None),
            // The content waits in the workspace until it is complete, and is never given this name.
            ScopedPath::Container(path) => (Uuid::new_v4().to_string().parse()?, Some(path)),
        };
        if names_a_folder {
            return Err(Error::invalid_path().with_hint("it names a folder: add the file's name".into()));
        }
        let transfer = self.begin_transfer()?;
        let (staged, staged_in) = self
            .instance
            .with_workspace(move |workspace| Ok((workspace.stage(&path)?, Arc::downgrade(workspace))))
            .await?;
        Ok(Upload {
            transfer,
            instance: self.instance.clone(),
            staged,
            staged_in,
            given_path,
            container_path,
            container_files: self.container.clone(),
            mode: None,
            attributes: String::new(),
            size: 0,
            max_size: self.settings.max_file_bytes,
            reserved_size: 0,
            space: self.disk.upload_space(),
            uploaded_bytes: self.metrics.uploaded_bytes.clone(),
        })
    }

    /// Begins to pack the workspace's sources as an archive.
    pub async fn export(&self, selection: archive::Selection) -> Result<Export> {
        let mut transfer = self.begin_transfer()?;
        transfer.count_as_large().await?;
        let downloaded_bytes = self.metrics.downloaded_bytes.clone();
        Export::of_sandbox(
            transfer,
            self.instance.clone(),
            selection,
            self.settings.archive_limits,
            downloaded_bytes,
        )
        .await
    }

    /// Begins to receive an archive.
    pub async fn import(&self) -> Result<Import> {
        let mut transfer = self.begin_transfer()?;
        // A sandbox that is over its limit already is refused before the archive is sent.
        self.check_room().await?;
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

    /// There is one if a write to this path has probably not gone where its caller meant it to.
    pub fn write_warning(&self, scope: Scope, path: &str) -> Option<String> {
        let writable = self.instance.spec.writable.iter().map(|folder| folder.path.as_str());
        misplaced::warning_for(path, writable.chain([self.workdir.as_str()])).filter(|_| scope == Scope::Workspace)
    }

    fn record(&self, action: FileAction, path: &str) {
        self.instance
            .record(|recorder| recorder.note_files(action, 1, Some(path)));
    }

    fn parse_path(&self, scope: Scope, text: &str) -> Result<ScopedPath> {
        Ok(match scope {
            Scope::Workspace => ScopedPath::Workspace(text.parse()?),
            Scope::Container => ScopedPath::Container(self.workdir.join(text)?),
        })
    }

    fn begin_transfer(&self) -> Result<Transfer> {
        Ok(self.transfers.begin(self.activity.lease()?))
    }

    /// Fails for a sandbox that is over its disk limit. Dropping the result has the sandbox measured again.
    async fn check_room(&self) -> Result<UploadSpace> {
        let mut space = self.disk.upload_space();
        space.reserve(0).await?;
        Ok(space)
    }

    async fn in_workspace<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Workspace>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.under_lease(self.instance.with_workspace(work)).await
    }

    /// The work counts as activity if it succeeds.
    async fn under_lease<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut lease = self.activity.lease()?;
        let value = work.await?;
        lease.count_as_activity();
        Ok(value)
    }
}
