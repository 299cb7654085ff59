//! Wires the parts together, and orders start-up and shutdown.

mod private;
mod serve;

pub use private::PrivateDaemon;
pub use serve::{check_health, serve, serve_gateway, serve_host};
