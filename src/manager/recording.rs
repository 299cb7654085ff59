//! What the manager notes in a run's history: how it was created, and what it uses.

use super::options::RunOptions;
use crate::{
    history::{History, Recorder, RunUsage},
    instance::Instance,
    model::ExecutionId,
    persist::Manifest,
    sandbox::Sandbox,
    task::blocking,
    workspace::{Counted, Usage},
};
use secrecy::ExposeSecret;
use std::time::Duration;

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
/// A sample must stay cheap. Of a larger workspace, it takes the disk account's last measurement.
const MAX_SAMPLED_FILES: u64 = 5000;

pub fn begin(history: &History, id: ExecutionId, options: &RunOptions) -> Recorder {
    let recorder = history.begin(id);
    let secrets = options.secrets.iter().map(|secret| &secret.value);
    recorder
        .mask
        .add(options.env.values().chain(secrets).map(ExposeSecret::expose_secret));
    recorder
        .mask
        .add(options.checkout.iter().filter_map(|checkout| checkout.password()));
    recorder.describe(|record| {
        record.image = options.image.as_ref().map(|image| image.as_str().into());
        record.workspace_key = options.key.clone();
        record.from = options.from;
        record.labels = options.labels.clone();
    });
    recorder
}

/// Connects an instance to its run's record, and adds what is known only now.
pub fn attach(recorder: &Recorder, instance: &Instance, manifest: &Manifest) {
    instance.start_recording(recorder);
    recorder.describe(|record| {
        record.image = Some(manifest.image.clone());
        record.image_digest = Some(manifest.image_digest.clone());
        record.commit = manifest.commit.clone();
        record.workspace_key = manifest.key.clone();
        record.labels = manifest.labels.clone();
        record.limits = Some(instance.spec.limits.into());
    });
}

/// A sandbox in which nothing has happened since its last sample costs nothing.
pub async fn sample_usage(sandbox: &Sandbox) {
    let instance = sandbox.instance();
    let was_used = sandbox.last_activity().elapsed().unwrap_or_default() < 2 * SAMPLE_INTERVAL;
    let is_busy = instance.runners.running_processes() > 0 && !instance.has_stopped_processes();
    if was_used || is_busy || !sandbox.recorder().has_usage() {
        let load = instance.load().await.unwrap_or_default();
        sandbox.recorder().note_usage(RunUsage {
            memory_bytes: load.memory.unwrap_or(0),
            disk_bytes: disk_bytes(sandbox).await,
        });
    }
}

/// Most runs end before their first sample.
pub async fn sample_disk_at_end(sandbox: &Sandbox) {
    sandbox.recorder().note_peak(RunUsage {
        memory_bytes: 0,
        disk_bytes: disk_bytes(sandbox).await,
    });
}

async fn disk_bytes(sandbox: &Sandbox) -> u64 {
    let folders = sandbox.instance().written_folders();
    let last_measured = sandbox.disk().last_usage().bytes;
    let measure = move || {
        let mut usage = Usage::default();
        let walked = folders
            .iter()
            .try_for_each(|folder| usage.add(folder, MAX_SAMPLED_FILES, Counted::BlocksOfContent));
        Ok(walked.map_or(usage.bytes.max(last_measured), |()| usage.bytes))
    };
    blocking(measure).await.unwrap_or(last_measured)
}
