//! Routes for commands that outlive a connection.

use super::{
    State,
    events::{self, Ending},
    exec::read_command,
    failure::Reply,
    request::{Live, Recorded},
    timestamp,
};
use crate::{ErrorKind, Progress, sandbox::Record};
use axum::{
    Json,
    body::Body,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Started {
    id: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecState {
    id: String,
    /// `running` or `exited`.
    state: &'static str,
    started_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<Progress>,
    #[serde(flatten)]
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

pub async fn start(api: State, Live(sandbox): Live, body: Body) -> Reply<(StatusCode, Json<Started>)> {
    let (command, id, _share) = read_command(&api, body).await?;
    Ok((StatusCode::ACCEPTED, Json(Started { id: sandbox.detach(id, command).await?.id.clone() })))
}

pub async fn list(Live(sandbox): Live) -> Json<Vec<ExecState>> {
    Json(sandbox.records().iter().map(|record| describe(record)).collect())
}

pub async fn get(Recorded(record): Recorded) -> Json<ExecState> {
    Json(describe(&record))
}

pub async fn cancel(Recorded(record): Recorded) -> Json<ExecState> {
    record.cancel().await;
    Json(describe(&record))
}

pub async fn events(Recorded(record): Recorded, headers: HeaderMap) -> Reply<Response> {
    let last = record.journal()?.last_number() + u64::from(record.state().result.is_some());
    let seen = headers.get("last-event-id").filter(|value| !value.is_empty()).map(|value| {
        let number = value.to_str().ok().and_then(|text| text.trim().parse().ok()).filter(|number| *number <= last);
        number.ok_or_else(|| ErrorKind::Invalid.error("invalid Last-Event-ID: this command has sent no such event"))
    });
    Ok(events::replay(record, seen.transpose()?))
}
