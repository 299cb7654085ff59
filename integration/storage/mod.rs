//! Saved work, and the limits on the disk.

mod disk;
mod earlier_releases;
mod floor;
mod restarts;
mod saves;
