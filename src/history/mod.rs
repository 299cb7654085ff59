//! What every run has done, kept in SQLite beyond the run's end.
//!
//! A run only notes things in memory, through its [`Recorder`]. [`History`] writes those notes from time to time, so
//! the database can neither slow a run down nor fail it.

mod database;
mod mask;
mod queries;
mod record;
mod recorder;
mod store;
#[cfg(test)]
mod tests;

pub use mask::Mask;
pub use queries::{EventFilter, RunFilter};
pub use record::{
    CommandExit, FileAction, Happening, RunEvent, RunLimits, RunOutcome, RunRecord, RunUsage, RunningCommand, Timeline,
};
pub use recorder::Recorder;
pub use store::{History, HistorySettings};
