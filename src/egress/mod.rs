//! The egress proxy, which runs in a container of its own, and the policy that it enforces.
//!
//! The daemon uses [`Program`] and the plain values. All that reads a sandbox's bytes runs in that
//! container, under [`serve_egress`].

mod address;
mod dial;
mod idle;
mod intercept;
mod keyring;
mod outbound;
mod policy;
mod program;
mod proxy;
mod request_rule;
mod secret;
mod setup;
mod tls;
mod tunnel;

pub use policy::{Decision, Policy, Rule, Upstream, parse_range};
pub use program::Program;
pub use proxy::serve_egress;
pub use request_rule::RequestRule;
pub use secret::{Secret, SecretRule, SecretValue, git_login};
pub use setup::{Setup, VALUE_TAKEN};
pub use tls::{ALL_CAS_NAME, EXTRA_CA_NAME, TrustedCas};

/// The proxy's first line of output. Each later one is a [`Decision`] or [`VALUE_TAKEN`].
pub const READY: &str = "ready";
