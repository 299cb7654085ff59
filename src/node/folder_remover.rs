//! Removes a sandbox's folders, including what an overlay has left in them.

use super::{
    files::{make_folder, names_in},
    images::Images,
    job::Jobs,
    quota::ProjectQuotas,
    root::Folders,
};
use crate::{engine::Overlay, error::Result, task::blocking};
use std::{path::PathBuf, sync::Arc};

#[derive(Clone)]
pub struct FolderRemover {
    jobs: Jobs,
    images: Arc<Images>,
    quotas: Option<Arc<ProjectQuotas>>,
}

impl FolderRemover {
    pub fn new(jobs: Jobs, images: Arc<Images>, quotas: Option<Arc<ProjectQuotas>>) -> Self {
        Self { jobs, images, quotas }
    }

    /// The containers that used the folders must be gone.
    pub async fn remove(&self, folders: &Folders) -> Result<()> {
        // A deep tree is removed by renaming parts of it, which a full quota would refuse.
        if let Some(quotas) = &self.quotas {
            quotas.remove_limit(&folders.workspace)?;
        }
        let try_to_remove = |folders: Folders| blocking(move || folders.remove());
        let first_attempt = try_to_remove(folders.clone()).await;
        if first_attempt.is_ok() {
            return first_attempt;
        }
        let writable = folders.writable_layers_folder();
        let mut work_folders = vec![folders.overlay_work_folder()];
        work_folders.extend(
            names_in(&writable)
                .unwrap_or_default()
                .iter()
                .map(|name| writable.join(name).join("work")),
        );
        for work in work_folders.into_iter().filter(|work| work.exists()) {
            self.clear_overlay_work_folder(work).await?;
        }
        try_to_remove(folders.clone()).await
    }

    /// Under rootless Podman, the overlay leaves a file in its work folder that belongs to another
    /// uid. The kernel deletes that file when the folder is mounted again.
    async fn clear_overlay_work_folder(&self, work: PathBuf) -> Result<()> {
        let mut job = self.jobs.create(&self.images.local_default().await?)?;
        let lower = job.folders.private.join("lower");
        let upper = job.folders.overlay_upper_folder();
        make_folder(&lower, 0o755, None)?;
        make_folder(&upper, 0o755, None)?;
        job.spec.overlay = Some(Overlay { lower, upper, work });
        let mounted = job.start().await;
        job.finish().await;
        mounted
    }
}
