//! The free space of the file system that holds `SANDBOX_ROOT`.

use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    model::Size,
    task::lock,
    workspace::Usage,
};
use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

/// How often free space is sampled while anything is watched.
pub const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

pub struct FreeSpace {
    root: PathBuf,
    /// `SANDBOX_MIN_FREE_DISK`.
    pub minimum_bytes: u64,
    latest: Mutex<SpaceSample>,
}

#[derive(Clone, Copy, Default)]
pub struct SpaceSample {
    pub free: Usage,
    /// The sum of all drops in free space between samples. It never falls, so freeing space can't hide a write.
    pub total_lost: Usage,
}

impl FreeSpace {
    pub fn new(root: PathBuf, minimum_bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            root,
            minimum_bytes,
            latest: Mutex::default(),
        })
    }

    /// Asks the file system now.
    pub fn sample(&self) -> SpaceSample {
        let latest = &mut *lock(&self.latest);
        if let Ok(stats) = rustix::fs::statvfs(&self.root) {
            let free = Usage {
                bytes: stats.f_bavail * stats.f_frsize,
                files: stats.f_ffree,
            };
            latest.total_lost.bytes += latest.free.bytes.saturating_sub(free.bytes);
            latest.total_lost.files += latest.free.files.saturating_sub(free.files);
            latest.free = free;
        }
        *latest
    }

    pub fn latest_sample(&self) -> SpaceSample {
        *lock(&self.latest)
    }

    pub fn check_minimum(&self) -> Result<()> {
        if self.sample().free.bytes >= self.minimum_bytes {
            return Ok(());
        }
        let message = format!(
            "the host has less than {} of free disk (SANDBOX_MIN_FREE_DISK)",
            Size(self.minimum_bytes)
        );
        Err(ErrorKind::Unavailable.error(message).with_code(ErrorCode::DiskFull))
    }
}

pub fn disk_limit_error(message: impl std::fmt::Display) -> Error {
    ErrorKind::NoSpace.error(message).with_code(ErrorCode::DiskLimit)
}
