//! Validated values. Nothing here does I/O.

mod allowlist;
mod characters;
mod command;
mod exit;
mod id;
mod limits;
mod path;
mod progress;
mod transcript;

pub use allowlist::Allowlist;
pub use characters::WholeCharacters;
pub use command::{Command, check_environment};
pub use exit::{Exit, Outcome};
pub use id::ExecutionId;
pub use limits::{Limits, Size};
pub use path::WorkspacePath;
pub use progress::{Progress, Stage};
pub use transcript::Transcript;
