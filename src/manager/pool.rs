//! Keeps started instances that no run has used, each with a runner waiting.

use super::pool_target::PoolTarget;
use crate::{
    engine::Image,
    error::{ErrorCode, Result},
    instance::{Instance, InstanceFactory, declared_writable},
    metrics::Metrics,
    node::Images,
    task::{catch_panic, lock},
};
use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

/// Refilling waits this long, so that a new run's first requests get the processors first.
const REFILL_DELAY: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(5);
const DEFAULT_MAX_SIZE: usize = 20;

#[derive(Clone, Copy, Debug)]
pub struct PoolSettings {
    pub min_size: usize,
    /// With none, it depends on whether an instance is cheap to keep.
    pub max_size: Option<usize>,
    /// The pool shrinks to the largest burst of each such period.
    pub shrink_period: Duration,
}

pub struct Pool {
    target: Mutex<PoolTarget>,
    shrink_period: Duration,
    instances: Arc<InstanceFactory>,
    images: Arc<Images>,
    metrics: Arc<Metrics>,
    ready: Mutex<VecDeque<Arc<Instance>>>,
    was_taken_from: Notify,
}

impl Pool {
    pub fn new(
        settings: PoolSettings,
        instances: Arc<InstanceFactory>,
        images: Arc<Images>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        // Without an overlay, each instance holds a whole copy of `node_modules`.
        let default_max_size = if instances.use_overlay { DEFAULT_MAX_SIZE } else { 0 };
        let target = PoolTarget::new(settings.min_size, settings.max_size.unwrap_or(default_max_size));
        Arc::new(Self {
            target: Mutex::new(target),
            shrink_period: settings.shrink_period,
            instances,
            images,
            metrics,
            ready: Mutex::default(),
            was_taken_from: Notify::new(),
        })
    }

    /// Returns an instance of that image for the caller alone: a pooled one that is alive, or else a new one.
    pub async fn take_or_create(&self, image: &Image) -> Result<Arc<Instance>> {
        lock(&self.target).note_create();
        self.was_taken_from.notify_one();
        while let Some(instance) = self.take() {
            match instance.check_alive().await {
                Ok(()) if instance.spec.image.id == image.id => {
                    self.metrics.pool_claims.with_label_values(&["hit"]).inc();
                    return Ok(instance);
                }
                // Without the engine, each of the others would take as long to fail.
                Err(error) if error.has_code(ErrorCode::EngineUnavailable) => {
                    self.instances.discard(instance);
                    return Err(error);
                }
                _ => tracing::info!(
                    container = instance.spec.name,
                    "discarding a dead or outdated container"
                ),
            }
            self.instances.discard(instance);
            self.was_taken_from.notify_one();
        }
        self.metrics.pool_claims.with_label_values(&["miss"]).inc();
        self.create(image).await
    }

    pub fn size(&self) -> usize {
        lock(&self.ready).len()
    }

    fn take(&self) -> Option<Arc<Instance>> {
        lock(&self.ready).pop_front()
    }

    async fn create(&self, image: &Image) -> Result<Arc<Instance>> {
        let limits = self.instances.settings.limits;
        self.instances.create(image, limits, declared_writable(image)?).await
    }

    /// Refills the pool until the daemon stops, and then empties it.
    pub async fn keep_full(self: Arc<Self>, stopping: CancellationToken) {
        let mut period_end = Instant::now() + self.shrink_period;
        while !stopping.is_cancelled() {
            if Instant::now() >= period_end {
                lock(&self.target).end_period();
                period_end = Instant::now() + self.shrink_period;
            }
            let target = lock(&self.target).get();
            if self.size() > target {
                // One at a time, so that the removals don't hold up the engine's other work.
                if let Some(instance) = self.take() {
                    let _ = self.instances.discard(instance).await;
                }
            } else if self.size() == target {
                lock(&self.target).note_full();
                stopping.run_until_cancelled(self.wait_while_full(period_end)).await;
            } else if let Err(error) = catch_panic(self.add_one()).await {
                tracing::warn!(%error, "can't refill the pool");
                stopping.run_until_cancelled(sleep(RETRY_DELAY)).await;
            }
        }
        while let Some(instance) = self.take() {
            self.instances.discard(instance);
        }
    }

    async fn wait_while_full(&self, period_end: Instant) {
        let _ = timeout_at(period_end, self.was_taken_from.notified()).await;
        sleep(REFILL_DELAY).await;
    }

    async fn add_one(&self) -> Result<()> {
        let instance = self.create(&self.images.local_default().await?).await?;
        // This waits for the first runner to start, so that no create has to.
        let _ = instance.check_alive().await;
        lock(&self.ready).push_back(instance.clone());
        tracing::debug!(container = instance.spec.name, "pooled");
        Ok(())
    }
}
