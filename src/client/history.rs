//! The client's requests about what runs have done and left.

use super::requests::Client;
use crate::{
    api::{OutputTail, RunPage, StoredWorkspace, paths},
    error::Result,
    history::Timeline,
    model::ExecutionId,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, Response};

/// Which runs to list. A text that is empty matches all. `docs/history.md` describes each field.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunQuery {
    /// Each is `key=value` or `key`.
    pub labels: Vec<String>,
    /// The key that the run's work is saved under.
    pub workspace_key: String,
    /// The name of a [`RunOutcome`](crate::RunOutcome).
    pub outcome: String,
    /// A time, a date, or an age such as `2h`.
    pub since: String,
    /// The same, or the `next` of the page before.
    pub before: String,
    /// How many runs a page has, if not 50.
    pub limit: Option<u32>,
}

impl Client {
    /// Lists live and ended runs, newest first.
    pub async fn runs(&self, query: &RunQuery) -> Result<RunPage> {
        let limit = query.limit.map(|limit| limit.to_string()).unwrap_or_default();
        let mut pairs = vec![
            ("workspaceKey", &query.workspace_key),
            ("outcome", &query.outcome),
            ("since", &query.since),
            ("before", &query.before),
            ("limit", &limit),
        ];
        pairs.extend(query.labels.iter().map(|label| ("label", label)));
        self.json(self.request(Method::GET, paths::RUNS).query(&pairs)).await
    }

    /// Gives up to 1,000 events after the one of that number. `created_at` chooses a run other than the id's latest.
    pub async fn timeline(&self, id: ExecutionId, created_at: Option<&str>, after: u64) -> Result<Timeline> {
        self.timeline_with(id, created_at, ("after", after)).await
    }

    pub(crate) async fn end_of_timeline(
        &self,
        id: ExecutionId,
        created_at: Option<&str>,
        events: u64,
    ) -> Result<Timeline> {
        self.timeline_with(id, created_at, ("last", events)).await
    }

    async fn timeline_with(&self, id: ExecutionId, created_at: Option<&str>, range: (&str, u64)) -> Result<Timeline> {
        let request = self.request_for_run(Method::GET, paths::RUN_EVENTS, id);
        self.json(request.query(&[range]).query(&[("createdAt", created_at)]))
            .await
    }

    /// The last 8 KiB of the output of one of a live sandbox's recent commands.
    pub async fn output_tail(&self, id: ExecutionId, command_id: &str) -> Result<String> {
        let tail: OutputTail = self
            .json(self.request_for_command(Method::GET, paths::EXEC_OUTPUT, id, command_id))
            .await?;
        Ok(tail.output)
    }

    pub(crate) async fn workspaces(&self) -> Result<Vec<StoredWorkspace>> {
        self.json(self.request(Method::GET, paths::WORKSPACES)).await
    }

    /// The reply's body is still to be read.
    pub(crate) async fn open_save(&self, key: &str) -> Result<Response> {
        let key = utf8_percent_encode(key, NON_ALPHANUMERIC).to_string();
        self.send(self.request(Method::GET, &paths::WORKSPACE.replace("{key}", &key)))
            .await
    }
}
