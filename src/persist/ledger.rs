//! What saving needs from a fleet. A single daemon has neither a ledger nor claims.

use crate::{error::Result, store::Version};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

/// A fleet's record of which save of a key is the current one.
///
/// It is a trait so that this layer need not import `fleet/`, which is above it.
#[async_trait]
pub trait SaveLedger: Send + Sync {
    /// Returns false if a later run has saved the key already, so that this save must be set aside.
    async fn record_save(&self, key: &str, version: Version) -> Result<bool>;
}

/// A fleet's permission for one run to use a workspace key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeyClaim {
    /// The number of this claim. A later claim of the same key has a higher one.
    pub epoch: u64,
    /// The save that the fleet has on record.
    pub saved: Option<Version>,
}
