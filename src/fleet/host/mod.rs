//! The host's side of a fleet. It sends heartbeats, takes runs while it has room, and listens on no port.

mod heartbeats;
mod offer;
mod queue;
mod responder;
mod runs;
mod service;
mod uplink;

pub use responder::Router;
pub use service::FleetHost;
