//! How shared state and blocking work meet the async runtime.

use crate::error::{Doing, Result};
use std::sync::{Mutex, MutexGuard, PoisonError};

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
