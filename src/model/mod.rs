//! Validated values. Nothing here does I/O.

mod allowlist;
mod command;
mod exit;
mod id;
mod limits;
mod path;
mod transcript;

pub use allowlist::Allowlist;
pub use command::Command;
pub use exit::{Exit, Outcome};
pub use id::ExecutionId;
pub use limits::{Limits, Size};
pub use path::WorkspacePath;
pub use transcript::Transcript;
