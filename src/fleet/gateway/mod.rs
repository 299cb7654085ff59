//! The gateway's side of a fleet. It keeps no state of its own: all that it knows comes from JetStream.

mod claim;
mod claims;
mod front;
mod host_caller;
mod keys;
mod placement;
mod presence;
mod streams;

pub use front::{Gateway, KnownHost};
pub use placement::NewRun;
