//! Keeps one sandbox from filling the host's disk, without a kernel quota.
//!
//! Measuring a tree is slow, and asking for the file system's free space is fast. So a sandbox that
//! is in use is measured now and then, and also at once whenever the whole file system has lost as
//! much space as that sandbox had left.

mod account;
mod blame;
mod free_space;
mod job_limit;
mod state;
mod watcher;

pub use account::{DiskAccount, UploadSpace};
pub use free_space::FreeSpace;
pub use job_limit::run_within_limits;
pub use state::DiskLimits;
pub use watcher::DiskWatcher;
