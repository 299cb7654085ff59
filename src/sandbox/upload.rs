//! Writes one file, all or nothing.

use super::{
    container_files::ContainerFiles,
    transfers::{CHUNK_BYTES, Transfer, check_file_size},
};
use crate::{
    disk::UploadSpace,
    error::{Doing, Result},
    history::FileAction,
    instance::Instance,
    model::ContainerPath,
    task::blocking,
    workspace::{Staged, Workspace},
};
use bytes::Bytes;
use prometheus::IntCounter;
use std::{
    fs::{File, Permissions},
    io::{self, Seek, Write},
    os::unix::fs::PermissionsExt,
    sync::{Arc, Weak},
};

/// A file being written. Dropping it leaves the workspace as it was.
pub struct Upload {
    pub(super) transfer: Transfer,
    pub(super) instance: Arc<Instance>,
    pub(super) staged: Staged,
    /// The view through which the file was staged. A restart of the container replaces it.
    pub(super) staged_in: Weak<Workspace>,
    /// As the caller has written it, for the history.
    pub(super) given_path: String,
    /// If there is one, the staged file is not put in place, but sent there through the helper.
    pub(super) container_path: Option<ContainerPath>,
    pub(super) container_files: ContainerFiles,
    /// With none, an existing file keeps its mode.
    pub(crate) mode: Option<u32>,
    /// Lines of `name=value`. Only a path in the container gets them.
    pub(crate) attributes: String,
    pub(super) size: u64,
    pub(super) max_size: u64,
    /// The size up to which disk space has been reserved.
    pub(super) reserved_size: u64,
    pub(super) space: UploadSpace,
    pub(super) uploaded_bytes: IntCounter,
}

impl Upload {
    /// Appends to it, up to `SANDBOX_MAX_RENDER_BYTES` in all.
    pub async fn write(mut self, bytes: Bytes) -> Result<Self> {
        self.reserve(bytes.len() as u64).await?;
        self.size += bytes.len() as u64;
        self.change_file(move |file| file.write_all(&bytes)).await
    }

    /// Makes room for more bytes, so that a file that can't be written is refused before it is sent.
    pub(crate) async fn reserve(&mut self, more_bytes: u64) -> Result<()> {
        let new_size = self.size.saturating_add(more_bytes);
        check_file_size(new_size, self.max_size)?;
        self.transfer.lease.check_not_ended()?;
        if new_size > CHUNK_BYTES {
            self.transfer.count_as_large().await?;
        }
        self.space.reserve(new_size.saturating_sub(self.reserved_size)).await?;
        self.reserved_size = self.reserved_size.max(new_size);
        Ok(())
    }

    /// Throws away what has been written so far.
    pub(crate) async fn clear(mut self) -> Result<Self> {
        if self.size == 0 {
            return Ok(self);
        }
        self.size = 0;
        self.change_file(|file| file.set_len(0).and_then(|()| file.rewind()))
            .await
    }

    async fn change_file(mut self, change: impl FnOnce(&mut File) -> io::Result<()> + Send + 'static) -> Result<Self> {
        blocking(move || {
            change(&mut self.staged.file).doing("write the file")?;
            Ok(self)
        })
        .await
    }

    /// Puts it in place.
    pub async fn commit(mut self) -> Result<()> {
        self.transfer.lease.check_not_paused()?;
        if let Some(path) = self.container_path.take() {
            // It gets a task of its own, which finishes even if the caller hangs up.
            return tokio::spawn(self.send_to_container(path))
                .await
                .doing("write the file")?;
        }
        // The whole upload moves to the blocking thread, which finishes even if the caller hangs up.
        let instance = self.instance.clone();
        instance
            .with_workspace(move |workspace| self.commit_to(workspace))
            .await
    }

    async fn send_to_container(mut self, path: ContainerPath) -> Result<()> {
        let content = Arc::new(self.staged.file.try_clone().doing("read the upload")?);
        self.container_files
            .write(&path, content, self.size, self.mode, &self.attributes)
            .await?;
        self.uploaded_bytes.inc_by(self.size);
        self.instance
            .record(|recorder| recorder.note_files(FileAction::Written, 1, Some(&self.given_path)));
        self.transfer.lease.count_as_activity();
        Ok(())
    }

    fn commit_to(mut self, workspace: &Arc<Workspace>) -> Result<()> {
        let was_restarted = Arc::as_ptr(workspace) != self.staged_in.as_ptr();
        let staged = if was_restarted {
            workspace.stage_again(self.staged)?
        } else {
            self.staged
        };
        if let Some(mode) = self.mode {
            staged
                .file
                .set_permissions(Permissions::from_mode(mode))
                .doing("set the file's mode")?;
        }
        workspace.commit(staged)?;
        self.uploaded_bytes.inc_by(self.size);
        self.instance
            .record(|recorder| recorder.note_files(FileAction::Written, 1, Some(&self.given_path)));
        self.transfer.lease.count_as_activity();
        Ok(())
    }
}
