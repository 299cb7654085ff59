//! Finishes what an ending, a failure or an earlier daemon has left undone, and keeps at it.

use super::{
    host::Host,
    job::Job,
    keeper::Hold,
    manifest::Manifest,
    root::{EXIT_PREFIX, Folders, JOB_PREFIX, SANDBOX_PREFIX, make_folder},
    span_of,
};
use crate::{
    engine::Overlay,
    error::{ErrorCode, ErrorKind, Result},
    task::{blocking, catching},
};
use std::{collections::HashMap, time::Duration};
use tokio::{sync::MutexGuard, time::Instant};
use tracing::Instrument;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(30);

/// For each id that has failed: when it is due again, and the wait after that.
pub type Retries = HashMap<String, (Instant, Duration)>;

impl Host {
    /// Saves the workspace if its manifest says so, and then removes the folders. Their containers must be gone.
    pub async fn lay_to_rest(&self, folders: &Folders) -> Result<()> {
        let manifest = Manifest::read(folders)?.map(|(manifest, _)| manifest);
        if let Some(manifest) = &manifest
            && let Err(cause) = self.keeper.save(folders, manifest).instrument(span_of(manifest.execution_id)).await
        {
            self.ground.metrics.save_failures.inc();
            let kept =
                format!("the workspace is kept in {}, since it can't be saved: {cause}", folders.workspace.display());
            self.keeper.set(&manifest.names(), &Hold::Unsaved { id: folders.id().into(), cause });
            return Err(ErrorKind::Unavailable.error(kept).with_code(ErrorCode::SavePending));
        }
        let described = folders.clone();
        blocking(move || Manifest::remove(&described)).await?;
        manifest.iter().for_each(|manifest| self.keeper.release(&manifest.names()));
        self.remove_folders(folders).await
    }

    pub async fn remove_folders(&self, folders: &Folders) -> Result<()> {
        let remove = |folders: Folders| blocking(move || folders.remove());
        let (removed, work) = (remove(folders.clone()).await, folders.private.join("work"));
        if removed.is_ok() || !work.exists() {
            return removed;
        }
        // Under rootless Podman, the overlay leaves a file there that belongs to another uid. The
        // kernel deletes it when the folder is mounted again.
        let mut job = Job::new(&self.ground, &self.ground.local_image(&self.ground.settings.image).await?)?;
        let [lower, upper] = ["lower", "upper"].map(|name| job.folders.private.join(name));
        [&lower, &upper].iter().try_for_each(|folder| make_folder(folder, 0o755, None))?;
        job.container.overlay = Some(Overlay { lower, upper, work });
        let mounted = job.start().await;
        job.finish(mounted).await?;
        remove(folders.clone()).await
    }

    /// While this is held, no sweep is under way.
    pub async fn sweeper_turn(&self) -> MutexGuard<'_, Retries> {
        self.retries.lock().await
    }

    /// Makes one attempt at each of the abandoned folders that is due.
    pub async fn sweep(&self) -> Result<()> {
        let mut retries = self.sweeper_turn().await;
        let mut earlier = std::mem::take(&mut *retries);
        for folders in self.ground.root.abandoned()? {
            let (due, wait) = earlier.remove(folders.id()).unwrap_or((Instant::now(), FIRST_RETRY));
            if due > Instant::now() {
                retries.insert(folders.id().into(), (due, wait));
                continue;
            }
            let attempt = async {
                for prefix in [SANDBOX_PREFIX, EXIT_PREFIX, JOB_PREFIX] {
                    self.ground.engine.remove(&format!("{prefix}{}", folders.id())).await?;
                }
                self.lay_to_rest(&folders).await
            };
            match catching(attempt).await {
                Ok(()) => tracing::info!(sandbox = folders.id(), "removed what was left"),
                Err(error) => {
                    tracing::warn!(sandbox = folders.id(), %error, "can't remove what was left, and will try again");
                    retries.insert(folders.id().into(), (Instant::now() + wait, (wait * 2).min(LAST_RETRY)));
                }
            }
        }
        Ok(())
    }

    /// Removes containers that the engine made after the daemon had given up waiting for them.
    pub async fn remove_orphans(&self) -> Result<()> {
        let ground = &self.ground;
        for name in ground.engine.containers().await?.iter().filter(|name| !ground.root.has_record_of(name)) {
            ground.engine.remove(name).await?;
        }
        Ok(())
    }
}
