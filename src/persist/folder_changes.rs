//! Carries a run's changes to its image's writable folders into its save, and out of it again.
//!
//! They travel as a folder of the workspace, so a save keeps its format, and a run that can't apply them loses nothing.
//! `helper/changes.rs` does the work, because only a container can read an overlay's own records of what was removed.

use super::manifest::Manifest;
use crate::{
    engine::Mount,
    error::{Doing, ErrorCode, ErrorKind, Result},
    instance::{Instance, Process, Role, WritablePlan},
    node::{Folders, Images, Job, Jobs, ProjectQuotas, Templates, sync_parent},
    protocol::{CHANGES_TOO_LARGE, HELPER, Request, WORKSPACE},
    task::blocking,
    workspace::{CHANGES, MAX_LISTED, Modules, Owner, Workspace},
};
use std::{fs::File, sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;

const MAX_APPLY_TIME: Duration = Duration::from_secs(1800);
const LAYERS_IN_CONTAINER: &str = "/.sandbox/layers";

pub struct FolderChanges {
    pub images: Arc<Images>,
    pub templates: Arc<Templates>,
    pub jobs: Jobs,
    pub quotas: Option<Arc<ProjectQuotas>>,
    pub owner: Owner,
    /// Holes and hard links are copied in full, so the changes could otherwise be far larger than the disk limit.
    pub max_bytes: u64,
}

/// The name of a writable folder's changes, in the workspace's folder for them.
fn name_of(path: &str) -> String {
    path.trim_start_matches('/').replace('/', "%2F")
}

impl FolderChanges {
    /// Puts an ended run's changes into its workspace. Its containers must be gone. It is safe to repeat.
    pub async fn keep(&self, folders: &Folders, manifest: &Manifest) -> Result<()> {
        // With this file, a save that must be tried again needs no engine.
        let done_marker = folders.private.join("changes-kept");
        if manifest.writable.paths().is_empty() || done_marker.exists() {
            return Ok(());
        }
        if let Some(quotas) = &self.quotas {
            quotas.remove_limit(&folders.workspace)?;
        }
        Workspace::open(&folders.workspace, self.owner, Modules::Plain)?.unlock()?;
        let mut job = self.jobs.create(&self.images.local_default().await?)?;
        job.ignore_shutdown();
        let kept = self.keep_in(&mut job, folders, manifest).await;
        let removed = job.remove_container().await;
        job.finish().await;
        kept.and(removed)?;
        blocking(move || {
            let mark = || {
                rustix::fs::syncfs(File::create(done_marker.with_extension("new"))?)?;
                std::fs::rename(done_marker.with_extension("new"), &done_marker)?;
                sync_parent(&done_marker)
            };
            mark().doing("note that the changes are kept")
        })
        .await
    }

    async fn keep_in(&self, job: &mut Job, folders: &Folders, manifest: &Manifest) -> Result<()> {
        let plan = WritablePlan {
            folders: manifest.writable.clone(),
            is_copy: manifest.copies_writable,
        };
        let layers = plan.layers(&self.templates, &manifest.image_by_id(), folders).await?;
        job.spec.mounts.push(Mount::writable(&folders.workspace, WORKSPACE));
        let mut commands = Vec::new();
        for (index, mut folder) in layers.folders.into_iter().enumerate() {
            let [current, original, mut upper] =
                ["current", "original", "upper"].map(|view| format!("{LAYERS_IN_CONTAINER}/{view}-{index}"));
            job.spec.mounts.push(Mount::read_only(&folder.layers.lower, &original));
            if folder.is_copy {
                upper.clear();
            } else {
                job.spec.mounts.push(Mount::read_only(&folder.layers.upper, &upper));
            }
            let out = format!("{WORKSPACE}/{CHANGES}/{}", name_of(&folder.path));
            folder.path = current.clone();
            job.spec.writable.push(folder);
            commands.push([current, original, upper, out]);
        }
        job.start().await?;
        let mut bytes_left = self.max_bytes;
        for [current, original, upper, out] in &commands {
            let argv = [
                HELPER,
                "keep-changes",
                current,
                original,
                upper,
                out,
                &bytes_left.to_string(),
            ];
            let copied = job.run(&argv).await?;
            if copied.trim() == CHANGES_TOO_LARGE {
                let message = "the changes to its writable folders are a quarter past SANDBOX_DISK_LIMIT";
                return Err(ErrorKind::TooLarge.error(message).with_code(ErrorCode::ArchiveTooLarge));
            }
            bytes_left = bytes_left.saturating_sub(copied.trim().parse().unwrap_or(bytes_left));
        }
        Ok(())
    }
}

/// Applies the changes that a restored workspace holds. No command may have run in the instance.
///
/// Returns the folders whose changes stay in the workspace, because they are not writable in this run.
pub async fn apply_folder_changes(instance: &Arc<Instance>) -> Result<Vec<String>> {
    let list = |workspace: &Arc<Workspace>| workspace.list(&CHANGES.parse()?, MAX_LISTED, &Default::default());
    let entries = match instance.with_workspace(list).await {
        // There is no such folder. After any other error, this run's save would replace changes that it never had.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut left = Vec::new();
    for name in entries.into_iter().filter(|entry| entry.is_dir).map(|entry| entry.name) {
        match instance
            .spec
            .writable
            .iter()
            .find(|folder| name_of(&folder.path) == name)
        {
            Some(folder) => apply(instance, &name, &folder.path).await?,
            None => left.push(format!("/{}", name.replace("%2F", "/"))),
        }
    }
    if left.is_empty() {
        instance
            .with_workspace(|workspace| workspace.remove(&CHANGES.parse()?))
            .await?;
    }
    Ok(left)
}

async fn apply(instance: &Arc<Instance>, name: &str, folder: &str) -> Result<()> {
    let kept = format!("{WORKSPACE}/{CHANGES}/{name}");
    let request = Request::new(&[HELPER, "apply-changes", &kept, folder], MAX_APPLY_TIME);
    let process = Process::reserve(instance, Role::Command)?;
    let (exit, output) = process.run_and_capture(request, &CancellationToken::new()).await;
    if !exit?.success() {
        return Err(ErrorKind::Failed
            .error(format!("can't apply the changes to {folder}"))
            .with_output(output));
    }
    Ok(())
}
