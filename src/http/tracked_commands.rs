//! Routes for commands that have an id, and may outlive a connection.

use super::{
    events,
    exec::receive_command,
    failure::Reply,
    request::{Live, Query, Recorded},
    state::App,
};
use crate::{
    api::{ExecId, ExecRequest, ExecState, OutputTail, events::ServerEvent, paths},
    error::{ErrorKind, Result},
};
use axum::{
    Json,
    body::Body,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};

/// Starts a command that outlives this connection.
#[utoipa::path(post, path = paths::EXECS, operation_id = "startExec", tag = "execs",
    request_body = ExecRequest, responses((status = 202, description = "Started", body = ExecId)))]
pub async fn start(app: App, Live(sandbox): Live, query: Query, body: Body) -> Reply<(StatusCode, Json<ExecId>)> {
    let received = receive_command(&app.bodies, &sandbox, query, body).await?;
    let record = sandbox
        .tracked_commands()
        .start_detached(received.id, received.command)
        .await?;
    Ok((
        StatusCode::ACCEPTED,
        Json(ExecId {
            id: record.id.clone(),
            warning: received.warning,
        }),
    ))
}

/// Lists the commands, oldest first. A plain exec is listed only while it runs.
#[utoipa::path(get, path = paths::EXECS, operation_id = "listExecs", tag = "execs",
    responses((status = 200, description = "Done", body = Vec<ExecState>)))]
pub async fn list(Live(sandbox): Live) -> Json<Vec<ExecState>> {
    Json(
        sandbox
            .tracked_commands()
            .list()
            .iter()
            .map(|record| ExecState::of(record))
            .collect(),
    )
}

/// Gives a command's state.
#[utoipa::path(get, path = paths::EXEC_BY_ID, operation_id = "getExec", tag = "execs",
    params(("waitForPid" = Option<bool>, Query, description = "Answers once a detached command has a process, or has ended")),
    responses((status = 200, description = "Done", body = ExecState)))]
pub async fn get(Live(sandbox): Live, Recorded(record): Recorded, query: Query) -> Reply<Json<ExecState>> {
    sandbox.activity().touch();
    if query.flag("waitForPid")? == Some(true) && record.is_detached() {
        record.wait_for_process().await;
    }
    Ok(Json(ExecState::of(&record)))
}

/// Gives the end of any command's output. Asking does not restart the sandbox's idle time.
#[utoipa::path(get, path = paths::EXEC_OUTPUT, operation_id = "getExecOutput", tag = "execs",
    responses((status = 200, description = "Done", body = OutputTail)))]
pub async fn output(Recorded(record): Recorded) -> Json<OutputTail> {
    Json(OutputTail {
        output: record.output_tail(),
    })
}

/// Cancels a command, and answers once none of its processes is left.
#[utoipa::path(delete, path = paths::EXEC_BY_ID, operation_id = "cancelExec", tag = "execs",
    responses((status = 200, description = "Done", body = ExecState)))]
pub async fn cancel(Recorded(record): Recorded) -> Json<ExecState> {
    record.cancel().await;
    Json(ExecState::of(&record))
}

/// Replays a detached command's events, and then follows them.
#[utoipa::path(get, path = paths::EXEC_EVENTS, operation_id = "followExec", tag = "execs",
    params(("Last-Event-ID" = Option<u64>, Header, nullable = false),
        ("pace" = Option<bool>, Query, description = "Slows the command while this reader is behind and still reading")),
    responses((status = 200, description = "Events", content_type = "text/event-stream", body = ServerEvent),
        (status = 204, description = "The command has ended, and the caller has seen all of its events")))]
pub async fn events(
    Live(sandbox): Live,
    Recorded(record): Recorded,
    query: Query,
    headers: HeaderMap,
) -> Reply<Response> {
    sandbox.activity().touch();
    // This is read first, because the journal is complete once the command has ended.
    let has_ended = record.has_ended();
    let last_number = record.journal()?.last_number() + u64::from(has_ended);
    let last_seen = last_event_id(&headers, last_number)?;
    // An `EventSource` connects again after every stream, and only this status stops it.
    if has_ended && last_seen == Some(last_number) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(events::replay(record, last_seen, query.flag("pace")?.unwrap_or(false)))
}

fn last_event_id(headers: &HeaderMap, last_number: u64) -> Result<Option<u64>> {
    let Some(value) = headers.get("last-event-id").filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    match value.to_str().ok().and_then(|text| text.trim().parse().ok()) {
        Some(number) if number <= last_number => Ok(Some(number)),
        _ => Err(ErrorKind::Invalid.error("invalid Last-Event-ID: this command has sent no such event")),
    }
}
