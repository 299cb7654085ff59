//! Keeps a few started instances that no run has used, each with a runner waiting.

use crate::{
    engine::Image,
    error::Result,
    instance::{Instance, InstanceFactory},
    metrics::Metrics,
    node::Images,
    task::{catch_panic, lock},
};
use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

/// Refilling waits this long, so that a new run's first requests get the processors first.
const REFILL_DELAY: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(5);

pub struct Pool {
    target_size: usize,
    instances: Arc<InstanceFactory>,
    images: Arc<Images>,
    metrics: Arc<Metrics>,
    ready: Mutex<VecDeque<Arc<Instance>>>,
    was_taken_from: Notify,
}

impl Pool {
    pub fn new(
        target_size: usize,
        instances: Arc<InstanceFactory>,
        images: Arc<Images>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        Arc::new(Self {
            target_size,
            instances,
            images,
            metrics,
            ready: Mutex::default(),
            was_taken_from: Notify::new(),
        })
    }

    /// Returns an instance of that image for the caller alone: a pooled one that is alive, or else a new one.
    pub async fn take_or_create(&self, image: &Image) -> Result<Arc<Instance>> {
        while let Some(instance) = self.take() {
            if instance.spec.image.id == image.id && instance.ping_idle_runner().await {
                self.metrics.pool_claims.with_label_values(&["hit"]).inc();
                return Ok(instance);
            }
            tracing::info!(
                container = instance.spec.name,
                "discarding a pooled container that is dead or outdated"
            );
            self.instances.discard(instance);
        }
        self.metrics.pool_claims.with_label_values(&["miss"]).inc();
        self.create(image).await
    }

    pub fn size(&self) -> usize {
        lock(&self.ready).len()
    }

    fn take(&self) -> Option<Arc<Instance>> {
        let instance = lock(&self.ready).pop_front()?;
        self.was_taken_from.notify_one();
        Some(instance)
    }

    async fn create(&self, image: &Image) -> Result<Arc<Instance>> {
        self.instances.create(image, self.instances.settings.limits).await
    }

    /// Refills the pool until the daemon stops, and then empties it.
    pub async fn keep_full(self: Arc<Self>, stopping: CancellationToken) {
        while !stopping.is_cancelled() {
            if self.size() >= self.target_size {
                stopping.run_until_cancelled(self.was_taken_from.notified()).await;
                stopping.run_until_cancelled(sleep(REFILL_DELAY)).await;
            } else if let Err(error) = catch_panic(self.add_one()).await {
                tracing::warn!(%error, "can't refill the pool");
                stopping.run_until_cancelled(sleep(RETRY_DELAY)).await;
            }
        }
        while let Some(instance) = self.take() {
            self.instances.discard(instance);
        }
    }

    async fn add_one(&self) -> Result<()> {
        let instance = self.create(&self.images.local_default().await?).await?;
        // This waits for the first runner to start, so that no create has to.
        instance.ping_idle_runner().await;
        lock(&self.ready).push_back(instance.clone());
        tracing::debug!(container = instance.spec.name, "pooled");
        Ok(())
    }
}
