//! A typed client for the HTTP API.

mod commands;
mod execution;
mod files;
mod history;
mod lifetime;
mod options;
mod requests;
mod sockets;
mod watches;

pub use execution::{RemoteEvent, RemoteExecution};
pub use history::RunQuery;
pub use options::CreateOptions;
pub use requests::{Client, ReadyClient};
pub use sockets::{AttachedInput, AttachedOutput, PortConnection};
