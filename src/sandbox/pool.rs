//! Started, never-used cells, each with a runner waiting.

use super::{cell::Cell, host::Host};
use crate::{
    engine::Image,
    error::Result,
    task::{catching, lock},
};
use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{sync::Notify, time::sleep};

/// A new run's first requests get the processors before its replacement does.
const REFILL_DELAY: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(5);

pub struct Pool {
    host: Arc<Host>,
    ready: Mutex<VecDeque<Arc<Cell>>>,
    wanted: Notify,
}

impl Pool {
    pub fn new(host: Arc<Host>) -> Arc<Self> {
        Arc::new(Self { host, ready: Mutex::default(), wanted: Notify::new() })
    }

    /// A cell of that image, for the caller alone: from the pool if it has a live one, else a new one.
    pub async fn claim(&self, image: &Image) -> Result<Arc<Cell>> {
        let count = |result| self.host.ground.metrics.pool_claims.with_label_values(&[result]).inc();
        while let Some(cell) = self.take() {
            if cell.container.image.id == image.id
                && let Some((runner, generation)) = cell.idle_runner().await
            {
                cell.keep(runner, generation).await;
                count("hit");
                return Ok(cell);
            }
            tracing::info!(container = cell.container.name, "discarding a pooled container that is dead or outdated");
            self.discard(cell);
        }
        count("miss");
        Cell::create(self.host.clone(), image, self.host.ground.settings.limits).await
    }

    pub fn size(&self) -> usize {
        lock(&self.ready).len()
    }

    fn take(&self) -> Option<Arc<Cell>> {
        lock(&self.ready).pop_front().inspect(|_| self.wanted.notify_one())
    }

    fn discard(&self, cell: Arc<Cell>) {
        self.host.ground.tasks.spawn(async move { cell.destroy().await });
    }

    pub async fn keep_full(self: Arc<Self>) {
        let ground = &self.host.ground;
        while !ground.stopping.is_cancelled() {
            let pause = if lock(&self.ready).len() >= ground.settings.pool_size {
                ground.stopping.run_until_cancelled(self.wanted.notified()).await;
                REFILL_DELAY
            } else if let Err(error) = catching(self.add()).await {
                tracing::warn!(%error, "can't refill the pool");
                RETRY_DELAY
            } else {
                continue;
            };
            ground.stopping.run_until_cancelled(sleep(pause)).await;
        }
        while let Some(cell) = self.take() {
            self.discard(cell);
        }
    }

    async fn add(&self) -> Result<()> {
        let ground = &self.host.ground;
        let cell =
            Cell::create(self.host.clone(), &ground.local_image(&ground.settings.image).await?, ground.settings.limits)
                .await?;
        // It joins only once its runner is up, so that no claim waits for that.
        if let Some((runner, generation)) = cell.idle_runner().await {
            cell.keep(runner, generation).await;
        }
        lock(&self.ready).push_back(cell.clone());
        tracing::debug!(container = cell.container.name, "pooled");
        Ok(())
    }
}
