//! Finishes the teardown of folders that nothing uses, whether a failure or an earlier daemon left them.

use super::teardown::Teardown;
use crate::{
    engine::Engine,
    error::Result,
    node::{Folders, Root},
    task::catch_panic,
};
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::{sync::Mutex, time::Instant};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

pub struct Sweeper {
    root: Arc<Root>,
    engine: Arc<dyn Engine>,
    teardown: Arc<Teardown>,
    /// By the id of the folders. It is locked for the whole of a sweep.
    retries: Mutex<HashMap<String, Retry>>,
}

#[derive(Clone, Copy)]
struct Retry {
    first_attempt: Instant,
    due: Instant,
    /// The wait after the next failure.
    next_delay: Duration,
}

impl Sweeper {
    pub fn new(root: Arc<Root>, engine: Arc<dyn Engine>, teardown: Arc<Teardown>) -> Arc<Self> {
        Arc::new(Self {
            root,
            engine,
            teardown,
            retries: Mutex::default(),
        })
    }

    /// Waits for a sweep that is under way. No other begins until the guard is dropped.
    pub async fn pause(&self) -> impl Drop + Send + '_ {
        self.retries.lock().await
    }

    /// Sweeps without waiting for any retry to be due.
    pub async fn sweep_all_now(&self) -> Result<()> {
        self.retries.lock().await.clear();
        self.sweep().await
    }

    /// Makes one attempt at each abandoned set of folders that is due.
    pub async fn sweep(&self) -> Result<()> {
        let mut retries = self.retries.lock().await;
        let earlier_retries = std::mem::take(&mut *retries);
        for folders in self.root.take_abandoned_folders()? {
            let id = folders.id();
            let first_attempt = Retry {
                first_attempt: Instant::now(),
                due: Instant::now(),
                next_delay: FIRST_RETRY_DELAY,
            };
            let retry = earlier_retries.get(id).copied().unwrap_or(first_attempt);
            if retry.due > Instant::now() {
                retries.insert(id.into(), retry);
                continue;
            }
            match catch_panic(self.clean_up(&folders, retry.first_attempt.elapsed())).await {
                Ok(()) => tracing::info!(sandbox = id, "removed what was left"),
                Err(error) => {
                    tracing::warn!(sandbox = id, %error, "can't remove what was left, and will try again");
                    let due = Instant::now() + retry.next_delay;
                    retries.insert(
                        id.into(),
                        Retry {
                            due,
                            next_delay: (retry.next_delay * 2).min(MAX_RETRY_DELAY),
                            ..retry
                        },
                    );
                }
            }
        }
        Ok(())
    }

    async fn clean_up(&self, folders: &Folders, has_failed_for: Duration) -> Result<()> {
        for container in folders.container_names() {
            self.engine.remove(&container).await?;
        }
        self.teardown.finish_teardown(folders, has_failed_for).await
    }

    /// Removes containers that the engine made after the daemon had given up waiting for them.
    pub async fn remove_stray_containers(&self) -> Result<()> {
        let mut result = Ok(());
        for container in self.engine.containers().await? {
            if !self.root.has_folders_for(&container) {
                result = result.and(self.engine.remove(&container).await);
            }
        }
        result
    }
}
