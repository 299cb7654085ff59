//! Black-box tests of the built binary on a real engine. `CONTRIBUTING.md` explains their groups, and how to run them.
#![allow(clippy::unwrap_used, clippy::disallowed_types, clippy::disallowed_methods)]

mod api;
mod clients;
mod commands;
mod containers;
mod files;
mod fleet;
mod guest;
mod harness;
mod network;
mod operations;
mod remotion;
mod soak;
mod storage;
