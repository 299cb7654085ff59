//! A listener for E2B's SDKs. It translates their requests into those of our own API, like any other client, and keeps
//! no state: what it must remember of a sandbox is in that sandbox's labels. `docs/e2b.md` describes it.

mod connect;
mod control;
mod create;
mod description;
mod edge;
mod failure;
mod filesystem;
mod interpreter;
mod limits;
mod listing;
mod network;
mod ports;
mod processes;
mod server;
mod target;
mod transfers;
mod watches;

pub use server::router;
