//! The client's requests that describe or change a live run as a whole.

use super::requests::Client;
use crate::{
    api::{EgressRequest, PauseRequest, SandboxInfo, Stats, TimeLimitRequest, paths},
    error::Result,
    model::ExecutionId,
};
use reqwest::Method;
use std::time::Duration;

impl Client {
    /// Describes a sandbox.
    pub async fn get(&self, id: ExecutionId) -> Result<SandboxInfo> {
        self.json(self.request_for_run(Method::GET, paths::SANDBOX, id)).await
    }

    /// Freezes a run's processes, or else removes its container and keeps its files.
    pub async fn pause(&self, id: ExecutionId, keep_processes: bool) -> Result<SandboxInfo> {
        let body = PauseRequest {
            keep_processes: Some(keep_processes),
        };
        self.json(self.request_for_run(Method::POST, paths::PAUSE, id).json(&body))
            .await
    }

    /// Resumes a run if it is paused. Its time limit then begins anew.
    pub async fn resume(&self, id: ExecutionId) -> Result<SandboxInfo> {
        self.json(self.request_for_run(Method::POST, paths::RESUME, id)).await
    }

    /// Replaces a run's time limit with one that counts from now, in whole seconds.
    pub async fn set_time_limit(&self, id: ExecutionId, limit: Duration) -> Result<SandboxInfo> {
        let body = TimeLimitRequest {
            time_limit_seconds: Some(limit.as_secs().try_into().unwrap_or(i64::MAX)),
        };
        self.json(self.request_for_run(Method::PUT, paths::TIME_LIMIT, id).json(&body))
            .await
    }

    pub(crate) async fn set_egress(&self, id: ExecutionId, rules: &EgressRequest) -> Result<()> {
        self.call(self.request_for_run(Method::PUT, paths::EGRESS, id).json(rules))
            .await
    }

    pub(crate) async fn stats(&self, id: ExecutionId) -> Result<Stats> {
        self.json(self.request_for_run(Method::GET, paths::STATS, id)).await
    }
}
