//! How shared state, blocking work and background work meet the async runtime.

use crate::error::{Doing, ErrorKind, Result};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use std::{
    panic::AssertUnwindSafe,
    sync::{Mutex, MutexGuard, PoisonError},
};
use tokio::task::JoinHandle;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

/// The result of a background task, which any number of callers can wait for.
pub type SharedTask<T> = Shared<BoxFuture<'static, Result<T>>>;

/// The daemon's background work. A caller who hangs up can't cancel it, and shutdown waits for it.
#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    /// Cancelled when shutdown begins.
    pub stopping: CancellationToken,
}

impl Tasks {
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.tracker.spawn(work)
    }

    /// Starts work now, and returns a future of its result that can be cloned.
    pub fn spawn_shared<T: Clone + Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> SharedTask<T> {
        let task = self.spawn(work);
        async { task.await.doing("finish a background task")? }.boxed().shared()
    }

    /// Waits for work that goes on to its end even if this future is dropped.
    pub async fn run_to_completion<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.spawn(work.in_current_span())
            .await
            .doing("finish a background task")?
    }

    pub async fn wait_for_all(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// Runs file-system work off the runtime's threads. It runs to its end even if the caller is dropped.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work))
        .await
        .doing("finish a background task")?
}

/// Locks, even after a panic elsewhere: one failed request must not take all later ones with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Chooses the TLS library's cryptography, unless an embedding program has.
pub fn install_tls() {
    let _ = tls_provider().install_default();
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but NATS needs it and it builds in seconds"
)]
pub fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Turns a panic into an error, so that the caller's usual clean-up runs and its loop goes on.
pub async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let panicked = |_| Err(ErrorKind::Failed.error("a bug in the daemon: see the panic in its log"));
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(panicked)
}

/// Puts a run's execution id on log lines. The span has the highest level, so that no filter removes it.
pub fn run_span(execution_id: impl std::fmt::Display) -> tracing::Span {
    tracing::error_span!(parent: None, "run", execution = %execution_id)
}
