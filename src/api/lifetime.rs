//! Requests about a run's pause and its time limit.

use super::common::optional_duration;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use utoipa::ToSchema;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PauseRequest {
    /// With false, the container is removed and only the files stay. By default true.
    pub keep_processes: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TimeLimitRequest {
    /// From now. With 0, the limit is reached at once.
    #[schema(required, minimum = 0, example = 600)]
    pub time_limit_seconds: Option<i64>,
}

impl TimeLimitRequest {
    pub fn limit(&self) -> Option<Duration> {
        let seconds = self.time_limit_seconds.filter(|seconds| *seconds >= 0)?;
        Some(optional_duration(seconds).unwrap_or_default())
    }
}
