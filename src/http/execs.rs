//! Routes for commands that outlive a connection.

use super::{
    State,
    events::{self, Ending},
    exec::{ExecRequest, read_command},
    failure::Reply,
    openapi::optional,
    request::{Live, Recorded},
    timestamp,
};
use crate::{ErrorKind, Progress, sandbox::Record};
use axum::{
    Json,
    body::Body,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use serde::Serialize;

#[derive(Serialize, utoipa::ToSchema)]
pub struct Started {
    id: String,
}

#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecState {
    id: String,
    /// `running` or `exited`.
    state: &'static str,
    started_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<Progress>,
    #[serde(flatten)]
    #[schema(schema_with = optional::<Ending>)]
    ending: Option<Ending>,
}

fn describe(record: &Record) -> ExecState {
    let state = record.state();
    ExecState {
        id: record.id.clone(),
        state: if state.result.is_some() { "exited" } else { "running" },
        started_at: timestamp(record.started_at),
        progress: state.progress,
        ending: state.result.map(Ending::from),
    }
}

/// Starts a command that outlives this connection.
#[utoipa::path(post, path = "/api/v1/sandboxes/{id}/execs", operation_id = "startExec",
    request_body = ExecRequest, responses((status = 202, description = "Started", body = Started)))]
pub async fn start(api: State, Live(sandbox): Live, body: Body) -> Reply<(StatusCode, Json<Started>)> {
    let (command, id, _share) = read_command(&api, &sandbox, body).await?;
    Ok((StatusCode::ACCEPTED, Json(Started { id: sandbox.detach(id, command).await?.id.clone() })))
}

/// Lists streamed and detached commands, oldest first.
#[utoipa::path(get, path = "/api/v1/sandboxes/{id}/execs", operation_id = "listExecs",
    responses((status = 200, description = "Done", body = Vec<ExecState>)))]
pub async fn list(Live(sandbox): Live) -> Json<Vec<ExecState>> {
    Json(sandbox.records().iter().map(|record| describe(record)).collect())
}

/// Gives a command's state.
#[utoipa::path(get, path = "/api/v1/sandboxes/{id}/execs/{execId}", operation_id = "getExec",
    responses((status = 200, description = "Done", body = ExecState)))]
pub async fn get(Recorded(record): Recorded) -> Json<ExecState> {
    Json(describe(&record))
}

/// Cancels a command, and answers once none of its processes is left.
#[utoipa::path(delete, path = "/api/v1/sandboxes/{id}/execs/{execId}", operation_id = "cancelExec",
    responses((status = 200, description = "Done", body = ExecState)))]
pub async fn cancel(Recorded(record): Recorded) -> Json<ExecState> {
    record.cancel().await;
    Json(describe(&record))
}

/// Replays a detached command's events, and then follows them.
#[utoipa::path(get, path = "/api/v1/sandboxes/{id}/execs/{execId}/events", operation_id = "followExec",
    params(("Last-Event-ID" = Option<u64>, Header, nullable = false)),
    responses((status = 200, description = "Events", content_type = "text/event-stream", body = super::openapi::ServerEvent),
        (status = 204, description = "The command has ended, and the caller has seen all of its events")))]
pub async fn events(Recorded(record): Recorded, headers: HeaderMap) -> Reply<Response> {
    // Read first, since the journal is complete once there is a result.
    let has_ended = record.state().result.is_some();
    let last = record.journal()?.last_number() + u64::from(has_ended);
    let seen = headers.get("last-event-id").filter(|value| !value.is_empty()).map(|value| {
        let number = value.to_str().ok().and_then(|text| text.trim().parse().ok()).filter(|number| *number <= last);
        number.ok_or_else(|| ErrorKind::Invalid.error("invalid Last-Event-ID: this command has sent no such event"))
    });
    let seen = seen.transpose()?;
    // An `EventSource` connects again after every stream, and only this status stops it.
    if has_ended && seen == Some(last) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(events::replay(record, seen))
}
