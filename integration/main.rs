//! Black-box tests of the built binary on a real engine. `make integration` runs them on Docker,
//! rootful Podman and rootless Podman in turn.
#![allow(clippy::unwrap_used, clippy::disallowed_types, clippy::disallowed_methods)]

mod api;
mod archives;
mod checkout;
mod cli;
mod compose;
mod disk;
mod doctor;
mod egress;
mod exec;
mod faults;
mod files;
mod fleet;
mod fleet_faults;
mod fonts;
mod gvisor;
mod harness;
mod images;
mod isolation;
mod lifecycle;
mod live;
mod misreads;
mod modules;
mod operations;
mod options;
mod overload;
mod pool;
mod processes;
mod profile;
mod quota;
mod released;
mod remote_media;
mod render;
mod render_cli;
mod saves;
mod soak;
mod startup;
mod template;
mod transfers;
