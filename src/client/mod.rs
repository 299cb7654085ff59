//! A typed client for the HTTP API.

mod execution;
mod options;
mod requests;
mod sockets;

pub use execution::{RemoteEvent, RemoteExecution};
pub use options::CreateOptions;
pub use requests::Client;
pub use sockets::{AttachedInput, AttachedOutput, PortConnection};
