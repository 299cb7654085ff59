//! Validated values. Nothing here does I/O.

mod allowlist;
mod characters;
mod command;
mod container_path;
mod exit;
mod hash;
mod id;
mod image_name;
mod labels;
mod limits;
mod mode;
mod path;
mod patterns;
mod progress;
mod signal;
mod terminal;
mod transcript;

pub use allowlist::Allowlist;
pub use characters::WholeCharacters;
pub use command::{Command, check_environment};
pub use container_path::{ContainerPath, Scope};
pub use exit::{Exit, KILLED, Outcome};
pub use hash::sha256;
pub use id::{ExecutionId, check_label};
pub use image_name::ImageName;
pub use labels::{LabelFilter, Labels, check_labels};
pub use limits::{Limits, RequestedLimits, Size};
pub use mode::parse_mode;
pub use path::WorkspacePath;
pub use patterns::Patterns;
pub use progress::{Progress, Stage};
pub use signal::signal_number;
pub use terminal::TerminalSize;
pub use transcript::Transcript;
