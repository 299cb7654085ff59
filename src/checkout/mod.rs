//! Checks a git repository out into a new workspace, by way of a mirror that no sandbox sees.

mod git;
mod mirrors;
mod request;
mod restored;

pub use git::{Git, GitSettings};
pub use mirrors::Mirrors;
pub use request::Checkout;
pub use restored::check_restored;
