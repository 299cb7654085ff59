//! What hosts and gateways say to each other, as JSON.

use crate::{ExecutionId, HostInfo, persist::KeyClaim, store::Version};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// One process in the role of a host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub pool: String,
    pub host: String,
}

/// A host's report, every two seconds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Beat {
    pub info: HostInfo,
    /// Milliseconds on the host's own clock. A request brings the latest back, and so shows its age.
    pub clock: u64,
    pub is_last: bool,
}

/// In the queue. The request itself stays with its gateway.
#[derive(Serialize, Deserialize)]
pub struct Queued {
    pub run: ExecutionId,
    pub ticket: String,
}

/// A gateway's yes to a host's offer.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub epoch: u64,
    pub key: Option<(String, KeyClaim)>,
}

/// The head of a request.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ask {
    pub method: String,
    pub uri: String,
    pub headers: Vec<(String, String)>,
    /// Whether the gateway has seen the API token, which it does not pass on.
    pub is_trusted: bool,
    /// The run that it is about, and the epoch of that run's claim if it has one.
    pub run: Option<(ExecutionId, Option<u64>)>,
    pub purpose: Purpose,
    pub clock: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Purpose {
    /// For the host's router.
    #[default]
    Route,
    /// The create for which the host holds a grant.
    Create,
    /// A create of a run that has a claim: 200 and the sandbox, or 404 if it has ended.
    Rejoin,
    /// 409 if a run still holds this key, 423 if its save is pending, or else 404.
    Holds(String),
}

/// The head of a reply.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub status: u16,
    pub headers: Vec<(String, String)>,
}

/// A host's question about its claims. The answer is a list of booleans.
#[derive(Serialize, Deserialize)]
pub enum Entry {
    /// Which of these runs are still mine? Hosts of the first release ask this, and can't claim again.
    Check(Vec<(ExecutionId, u64)>),
    /// Which of these runs are still mine? Claim again those that nobody has.
    Confirm { host: String, runs: Vec<HeldRun> },
    /// This run is gone.
    ReleaseRun(ExecutionId, u64),
    /// The run that had this key never began.
    ReleaseKey(String, u64),
    /// Does this save count?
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
