//! What operators are told about sandboxes and their host.

use super::{Sandbox, Sandboxes, keeper::Hold, probe::Findings};
use crate::{
    engine::Load,
    error::Result,
    model::{Exit, Limits, Outcome},
    workspace::Usage,
};
use serde::{Deserialize, Serialize};
use std::time::SystemTime;

/// A machine that runs sandboxes.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HostInfo {
    /// Its `SANDBOX_HOST_ID`.
    pub id: String,
    /// The pool whose runs it takes.
    pub pool: String,
    /// `docker` or `podman`.
    pub engine: String,
    /// Its `MAX_SANDBOXES`.
    pub capacity: usize,
    /// How many of those it has.
    pub running: usize,
    /// When it last reported in, in RFC 3339.
    pub last_seen: String,
}

impl Sandboxes {
    pub(crate) fn metrics(&self) -> String {
        let metrics = &self.host.ground.metrics;
        let unsaved = self.host.keeper.holds().values().filter(|hold| matches!(hold, Hold::Unsaved { .. })).count();
        let counts = self.census().into_iter().chain([unsaved]);
        for (state, count) in ["starting", "live", "ending", "pooled", "unsaved"].into_iter().zip(counts) {
            metrics.sandboxes.with_label_values(&[state]).set(count as i64);
        }
        metrics.text()
    }

    pub(crate) fn host_info(&self, pool: &str) -> HostInfo {
        let ground = &self.host.ground;
        HostInfo {
            id: ground.root.host_id.clone(),
            pool: pool.into(),
            engine: ground.engine.name().into(),
            capacity: ground.settings.max_sandboxes,
            running: self.census()[..3].iter().sum(),
            last_seen: humantime::format_rfc3339_nanos(SystemTime::now()).to_string(),
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.host.ground.settings.max_sandboxes
    }

    pub(crate) fn hold_on(&self, key: &str) -> Option<Hold> {
        self.host.keeper.holds().remove(&crate::store::Name::Key(key.into()))
    }

    /// Why an ended run's retained workspace is still on this host, if it is.
    pub(crate) fn unsaved(&self, id: crate::ExecutionId) -> Option<crate::Error> {
        let hold = self.host.keeper.holds().remove(&crate::store::Name::Run(id));
        hold.filter(|hold| matches!(hold, Hold::Unsaved { .. })).map(|hold| hold.refusal())
    }

    pub(crate) fn findings(&self) -> &Findings {
        &self.host.findings
    }
}

impl Sandbox {
    /// Asking is no activity.
    pub(crate) async fn stats(&self) -> Result<(Load, Usage, Limits)> {
        let (load, usage) = tokio::join!(self.host().ground.engine.load(self.container_name()), self.measure_disk());
        Ok((load?, usage, self.0.cell.container.limits))
    }

    pub(super) fn count_exit(&self, exit: &Exit) {
        let metrics = &self.host().ground.metrics;
        let outcome = exit.failure().map_or("success".into(), |(code, _)| code.as_str().to_lowercase());
        metrics.execs.with_label_values(&[outcome]).observe(exit.duration.as_secs_f64());
        metrics.oom_kills.inc_by(matches!(exit.outcome, Outcome::OutOfMemory(_)).into());
    }
}
