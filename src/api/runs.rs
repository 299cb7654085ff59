//! Replies about the history of runs.

use super::common::timestamp;
use crate::{
    history::{RunRecord, RunningCommand},
    sandbox::Sandbox,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One page of the list of runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunPage {
    /// The newest is first.
    pub runs: Vec<RunRecord>,
    /// The `before` that gives the next page, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// The hosts of a fleet that did not answer, so that their runs are missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent_hosts: Vec<String>,
}

impl RunPage {
    /// Keeps the newest `limit` of the runs. `has_more` tells that some were left out before.
    pub(crate) fn of(mut runs: Vec<RunRecord>, limit: usize, has_more: bool) -> Self {
        runs.sort_by(|a, b| b.created_at.cmp(&a.created_at));
        let has_more = has_more || runs.len() > limit;
        runs.truncate(limit);
        Self {
            next: runs.last().filter(|_| has_more).map(|run| run.created_at.clone()),
            runs,
            silent_hosts: Vec::new(),
        }
    }
}

pub fn running_commands(sandbox: &Sandbox) -> Vec<RunningCommand> {
    let records = sandbox.tracked_commands().list();
    let running = records.iter().filter(|record| !record.has_ended());
    running
        .map(|record| RunningCommand {
            id: record.id.clone(),
            line: record.line.clone(),
            started_at: timestamp(record.started_at),
            progress: record.state().progress,
        })
        .collect()
}
