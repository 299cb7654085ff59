//! Commands: checking them, running them, reading their output, and remembering them by id.

mod environment;
mod event;
mod execution;
mod executor;
mod journal;
mod offline_hint;
mod pacer;
mod record;
mod remotion_tools;
mod request;
mod settings;
mod throttle;
mod tracked;

pub use environment::RunEnvironment;
pub use event::{Event, Output};
pub use execution::Execution;
pub use executor::Executor;
pub use journal::{Gap, Journals};
pub use record::{ExecRecord, Followed};
pub use remotion_tools::{PreviewServer, RemotionTools};
pub use settings::ExecSettings;
pub use tracked::TrackedCommands;
