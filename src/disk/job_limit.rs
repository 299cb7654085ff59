//! Holds a job, such as a git fetch, to the disk limits of a sandbox.

use super::{
    free_space::{FreeSpace, SAMPLE_INTERVAL, disk_limit_error},
    state::DiskLimits,
};
use crate::{
    error::Result,
    model::Size,
    task::blocking,
    workspace::{Counted, Usage},
};
use std::path::Path;
use tokio::time::sleep;

/// Runs a job, but drops it once its folder is past the limits or the disk is below its minimum.
pub async fn run_within_limits<T>(
    free_space: &FreeSpace,
    limits: DiskLimits,
    folder: &Path,
    job: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        result = job => result,
        failure = watch_folder(free_space, limits, folder) => failure,
    }
}

/// Returns only with an error.
async fn watch_folder<T>(free_space: &FreeSpace, limits: DiskLimits, folder: &Path) -> Result<T> {
    let mut lost_at_last_measurement = free_space.sample().total_lost;
    loop {
        sleep(SAMPLE_INTERVAL).await;
        free_space.check_minimum()?;
        let lost = free_space.sample().total_lost;
        let has_lost_much = lost.bytes - lost_at_last_measurement.bytes > limits.bytes / 8
            || lost.files - lost_at_last_measurement.files > limits.files / 8;
        if !has_lost_much {
            continue;
        }
        let folder = folder.to_owned();
        let measure = move || {
            let mut usage = Usage::default();
            usage.add(&folder, limits.files, Counted::AllBlocks)?;
            Ok(usage)
        };
        let usage = blocking(measure).await.map_err(disk_limit_error)?;
        if usage.bytes > limits.bytes {
            return Err(disk_limit_error(format!(
                "it takes more than {} of disk",
                Size(limits.bytes)
            )));
        }
        lost_at_last_measurement = lost;
    }
}
