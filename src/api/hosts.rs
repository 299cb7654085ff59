//! Replies about the daemon itself.

use super::common::timestamp;
use crate::manager::Sandboxes;
use serde::{Deserialize, Serialize};
use std::time::SystemTime;
use utoipa::ToSchema;

/// The pool of a host or a run that names none, and of a single daemon.
pub const DEFAULT_POOL: &str = "default";

#[derive(Serialize, ToSchema)]
pub struct Health {
    pub status: &'static str,
}

/// A machine that runs sandboxes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HostInfo {
    /// Its `SANDBOX_HOST_ID`.
    pub id: String,
    /// The pool whose runs it takes.
    pub pool: String,
    /// `docker` or `podman`.
    pub engine: String,
    /// Its `MAX_SANDBOXES`.
    pub capacity: usize,
    /// How many sandboxes it has.
    pub running: usize,
    /// When it last reported in, in RFC 3339.
    pub last_seen: String,
}

impl HostInfo {
    pub(crate) fn of(sandboxes: &Sandboxes, pool: &str) -> Self {
        Self {
            id: sandboxes.host_id().into(),
            pool: pool.into(),
            engine: sandboxes.engine_name().into(),
            capacity: sandboxes.capacity(),
            running: sandboxes.run_count(),
            last_seen: timestamp(SystemTime::now()),
        }
    }
}
