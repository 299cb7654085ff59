//! Routes for the history of runs.

use super::{
    events,
    exec::accepts_events,
    failure::Reply,
    request::{Id, Query},
    run_filters::{MAX_EVENTS, event_filter, run_filter},
    state::App,
};
use crate::{
    api::{RunPage, events::ServerEvent, paths, running_commands},
    history::{EventFilter, History, RunEvent, RunFilter, RunOutcome, RunRecord, Timeline},
    manager::Sandboxes,
};
use axum::{
    Json,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use futures::stream;
use std::{sync::Arc, time::Duration};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

/// Lists live and ended runs, newest first.
#[utoipa::path(get, path = paths::RUNS, operation_id = "listRuns", tag = "runs",
    params(("label" = Option<Vec<String>>, Query, description = "`key=value` or `key`. A run must match all"),
        ("workspaceKey" = Option<String>, Query), ("workflowExecutionId" = Option<String>, Query),
        ("outcome" = Option<RunOutcome>, Query),
        ("since" = Option<String>, Query, description = "Created at or after this time in UTC, or within this age", example = "2h"),
        ("before" = Option<String>, Query, description = "Created before this. A page's `next` goes here", example = "0s"),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 200)),
    responses((status = 200, description = "Done", body = RunPage)))]
pub async fn list(app: App, query: Query) -> Reply<Json<RunPage>> {
    let filter = run_filter(&query)?;
    let limit = filter.limit;
    // One more shows whether there is a next page.
    let runs = app
        .sandboxes
        .history()
        .runs(RunFilter {
            limit: limit + 1,
            ..filter
        })
        .await?;
    let mut page = RunPage::of(runs, limit as usize, false);
    page.runs
        .iter_mut()
        .for_each(|run| add_running_commands(run, &app.sandboxes));
    Ok(Json(page))
}

/// Gives a run's timeline, or follows it to the run's end for a caller who accepts `text/event-stream`.
#[utoipa::path(get, path = paths::RUN_EVENTS, operation_id = "listRunEvents", tag = "runs",
    params(("after" = Option<u64>, Query, description = "Only events with a higher number"),
        ("last" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "So many from the end, and not the first 1,000"),
        ("createdAt" = Option<String>, Query, description = "Chooses an earlier run with this id"),
        ("Last-Event-ID" = Option<u64>, Header, nullable = false)),
    responses((status = 200, description = "Done", content((Timeline = "application/json"), (ServerEvent = "text/event-stream"))),
        (status = 204, description = "The run has ended, and the follower has seen all of its events")))]
pub async fn timeline(app: App, Id(id): Id, query: Query, headers: HeaderMap) -> Reply<Response> {
    let filter = event_filter(id, &query, &headers)?;
    let history = app.sandboxes.history().clone();
    let mut timeline = history.timeline(filter).await?;
    if !accepts_events(&headers) {
        add_running_commands(&mut timeline.run, &app.sandboxes);
        return Ok(Json(timeline).into_response());
    }
    // An `EventSource` connects again after every stream, and only this status stops it.
    if timeline.run.ended_at.is_some() && timeline.events.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    // The id may be used again while this run is followed.
    let created_at = humantime::parse_rfc3339(&timeline.run.created_at).ok();
    let batches = stream::unfold(EventFilter { created_at, ..filter }, move |filter| {
        next_events(history.clone(), filter)
    });
    Ok(events::numbered("event", batches))
}

/// Waits for events, and also gives the filter for those after them. There are none once the run is over.
async fn next_events(history: Arc<History>, filter: EventFilter) -> Option<(Vec<(u64, RunEvent)>, EventFilter)> {
    loop {
        let Timeline { run, events } = history.timeline(filter).await.ok()?;
        if let Some(last) = events.last() {
            let rest = EventFilter {
                after: last.number,
                limit: MAX_EVENTS,
                from_end: false,
                ..filter
            };
            return Some((events.into_iter().map(|event| (event.number, event)).collect(), rest));
        }
        if run.ended_at.is_some() {
            return None;
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

fn add_running_commands(run: &mut RunRecord, sandboxes: &Sandboxes) {
    if run.outcome == RunOutcome::Running
        && let Ok(sandbox) = sandboxes.get(run.workflow_execution_id)
    {
        run.running = running_commands(&sandbox);
    }
}
