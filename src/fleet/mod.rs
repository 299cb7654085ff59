//! Many machines behind one API, on NATS JetStream. This is the only module that uses `async-nats`.
//!
//! A *gateway* serves HTTP and passes each request to a *host*, which runs sandboxes. A *claim* in
//! JetStream says which host has a run or a workspace key.
//!
//! ```text
//! sbx.<pool>.queue                         ids of runs that wait for a host (stream sandbox-runs)
//! sbx.<pool>.up.offer.<ticket>             a host's offer to take one, to the gateway that waits
//! sbx.<pool>.up.ledger                     a host's requests about its claims, to any gateway
//! sbx.<pool>.down.call.<host>.<call>       the frames of an HTTP request
//! sbx.<pool>.up.call.<gateway>.<call>      the frames of its response
//! sbx.<pool>.down.inbox.*                  replies to hosts
//! bucket sandbox-hosts:  <pool>.<host>     heartbeats
//! bucket sandbox-claims: run.<id>, key.<hash>
//! ```
//!
//! `<host>` and `<gateway>` are random names of a process, so a restarted host counts as a new one.
//! Only gateways write claims. That lets NATS permissions keep each host to its own pool.

mod calls;
mod gateway;
mod host;
mod messages;
mod nats;

pub use calls::Chunks;
pub use gateway::{Gateway, KnownHost, NewRun};
pub use host::{FleetHost, Router};
pub use messages::{RequestHead, ResponseHead};
pub use nats::{Settings, is_pool_name};
