//! Commands: checking them, running them, reading their output, and remembering them by id.

mod event;
mod execution;
mod executor;
mod journal;
mod kept_children;
mod oom;
mod preview_report;
mod preview_server;
mod record;
mod request;
mod settings;
mod still_slots;
mod temp_cleaner;
mod throttle;
mod tracked;

pub use event::{Event, Output};
pub use execution::Execution;
pub use executor::{Executor, ExecutorParts};
pub use journal::{Gap, Journals};
pub use record::{ExecRecord, Followed};
pub use settings::ExecSettings;
pub use tracked::TrackedCommands;
