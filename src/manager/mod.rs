//! Many runs on one machine: creating, pooling, adopting, expiring and ending them.
//!
//! [`Sandboxes`] is the front. `startup.rs` makes the parts behind it, and hands each what it needs.

mod admission;
mod adoption;
mod assembly;
mod expired_runs;
mod fork;
mod housekeeping;
mod launcher;
mod network_variables;
mod options;
mod pool;
mod pool_target;
mod recording;
mod registry;
mod sandboxes;
mod saved_workspaces;
mod settings;
mod startup;
mod sweeper;
mod teardown;
#[cfg(test)]
mod tests;

pub use options::{RunOptions, RunPolicy};
pub use pool::PoolSettings;
pub use registry::{Created, RegistrySettings};
pub use sandboxes::Sandboxes;
pub use saved_workspaces::SavedWorkspace;
pub use settings::Settings;
