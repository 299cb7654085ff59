//! How shared state and blocking work meet the async runtime.

use crate::error::{Doing, ErrorKind, Result};
use futures::FutureExt;
use std::{
    panic::AssertUnwindSafe,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// Runs file-system work off the runtime's threads. It runs to its end even if the caller is dropped.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work)).await.doing("finish a background task")?
}

/// Locks, even after a panic elsewhere: one failed request must not take all later ones with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Chooses the TLS library's cryptography, unless an embedding program has.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but NATS needs it and it builds in seconds")]
pub fn install_tls() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Turns a panic into an error, so that the caller's usual clean-up runs and its loop goes on.
pub async fn catching<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let panicked = |_| Err(ErrorKind::Failed.error("a bug in the daemon: see the panic in its log"));
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(panicked)
}
