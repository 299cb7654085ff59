//! What hosts and gateways say to each other, as JSON.
//!
//! Hosts and gateways of different releases work together, so the names of fields and variants must not change.

use crate::{api::HostInfo, model::ExecutionId, persist::KeyClaim, store::Version};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Names one host process.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostAddress {
    pub pool: String,
    pub host: String,
}

/// A host sends this every two seconds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Heartbeat {
    pub info: HostInfo,
    /// Milliseconds on the host's own clock. Each request carries the latest value back, which shows its age.
    pub clock: u64,
    /// Whether the host is about to exit.
    pub is_last: bool,
}

/// An entry of a pool's queue. The create's body stays with its gateway, because it may hold secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct QueuedRun {
    pub run: ExecutionId,
    /// Names the subject on which the gateway waits for offers.
    pub ticket: String,
}

/// A gateway's acceptance of a host's offer.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    /// The epoch of the run's claim.
    pub epoch: u64,
    /// The run's workspace key, with its claim.
    pub key: Option<(String, KeyClaim)>,
}

/// An HTTP request without its body.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RequestHead {
    pub method: String,
    pub uri: String,
    pub headers: Vec<(String, String)>,
    /// Whether the gateway has seen the API token, which it does not pass on.
    pub is_trusted: bool,
    /// The run that it is about, and the epoch of that run's claim if it has one.
    pub run: Option<(ExecutionId, Option<u64>)>,
    pub purpose: Purpose,
    /// The clock of the last heartbeat that the gateway had from this host.
    pub clock: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Purpose {
    /// An ordinary request for the host's routes.
    #[default]
    Route,
    /// The create for which the host has a grant.
    Create,
    /// A create of a run that has a claim. The answer is 200 with the sandbox, or 404 if the run has ended.
    Rejoin,
    /// Asks about a key. The answer is 409 if a run holds it, 423 if its save is pending, and otherwise 404.
    Holds(String),
    /// Asks a run's host to offer itself for a fork of that run. The answer is 202 if it will, 429 if it has no
    /// room, and 404 if the run has ended.
    OfferFork(QueuedRun),
}

/// An HTTP response without its body.
#[derive(Serialize, Deserialize)]
pub struct ResponseHead {
    pub status: u16,
    pub headers: Vec<(String, String)>,
}

/// A host's request about its claims. The answer is a list of booleans.
#[derive(Serialize, Deserialize)]
pub enum LedgerRequest {
    /// Asks which of these runs are still the host's, and claims again those that nobody has.
    Confirm { host: String, runs: Vec<HeldRun> },
    /// Says that the run with this epoch is gone.
    ReleaseRun(ExecutionId, u64),
    /// Says that the run that had this key, with this epoch, never began.
    ReleaseKey(String, u64),
    /// Reports a save of this key, and asks whether it is the current one.
    Record(String, Version),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HeldRun {
    pub run: ExecutionId,
    pub grant: Grant,
}

pub fn encode(message: &impl Serialize) -> Bytes {
    serde_json::to_vec(message).unwrap_or_default().into()
}
