//! Black-box tests of the built binary on a real engine. `make integration` runs them on Docker,
//! rootful Podman and rootless Podman in turn.
#![allow(clippy::unwrap_used, clippy::disallowed_types, clippy::disallowed_methods)]

mod api;
mod archives;
mod compose;
mod exec;
mod files;
mod harness;
mod isolation;
mod lifecycle;
mod live;
mod modules;
mod pool;
mod processes;
mod render;
mod startup;
mod transfers;
