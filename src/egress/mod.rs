//! The egress proxy, which runs in a container of its own, and the policy that it enforces.
//!
//! The daemon uses [`Program`] and the plain values. All that reads a sandbox's bytes runs in that
//! container, under [`serve_egress`].

mod address;
mod dial;
mod idle;
mod policy;
mod program;
mod proxy;
mod tunnel;

pub use policy::{Decision, Policy, Rule, Upstream};
pub use program::Program;
pub use proxy::serve_egress;

/// The proxy's first line of output. Each later one is a [`Decision`].
pub const READY: &str = "ready";
