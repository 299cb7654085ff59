//! What a daemon's handlers share.

use super::body::Budget;
use crate::manager::Sandboxes;
use secrecy::SecretString;
use std::{sync::Arc, time::Instant};
use tokio::sync::{Mutex, Semaphore};

/// A large listing takes tens of megabytes until it has been sent.
const MAX_LARGE_LISTINGS: usize = 4;

pub struct AppState {
    pub sandboxes: Sandboxes,
    pub token: SecretString,
    pub bodies: Budget,
    pub large_listings: Arc<Semaphore>,
    /// Anyone may ask for `/ready`, so the answer is kept for a moment, to spare the engine.
    pub last_readiness: Mutex<Option<Readiness>>,
}

#[derive(Clone, Copy)]
pub struct Readiness {
    pub is_ready: bool,
    pub checked_at: Instant,
}

/// The extractor by which a handler gets the state.
pub type App = axum::extract::State<Arc<AppState>>;

impl AppState {
    pub fn new(sandboxes: Sandboxes, token: SecretString) -> Arc<Self> {
        Arc::new(Self {
            sandboxes,
            token,
            bodies: Budget::new(),
            large_listings: Arc::new(Semaphore::new(MAX_LARGE_LISTINGS)),
            last_readiness: Mutex::default(),
        })
    }
}
