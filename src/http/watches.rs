//! Routes that watch a folder.

use super::{
    failure::Reply,
    request::{Live, Query, WatchId},
    state::App,
};
use crate::{
    api::{Done, WatchRequest, WatchStarted, paths},
    error::ErrorKind,
    model::Change,
};
use axum::{Json, body::Body, http::StatusCode};
use std::time::Duration;

/// Begins to watch a folder, whose path is as a command sees it.
#[utoipa::path(post, path = paths::WATCHES, operation_id = "addWatch", tag = "files",
    request_body = WatchRequest, responses((status = 201, description = "Watching", body = WatchStarted)))]
pub async fn add(app: App, Live(sandbox): Live, body: Body) -> Reply<(StatusCode, Json<WatchStarted>)> {
    let request: WatchRequest = app.bodies.parse(Some(sandbox.execution_id()), body).await?;
    let id = sandbox.watches().add(&request.path, request.recursive).await?;
    Ok((StatusCode::CREATED, Json(WatchStarted { id })))
}

/// Gives the changes since the last call, oldest first.
#[utoipa::path(get, path = paths::WATCH, operation_id = "takeChanges", tag = "files",
    params(("waitSeconds" = Option<u32>, Query, description = "How long to wait for a first change, up to 30")),
    responses((status = 200, description = "Done", body = Vec<Change>)))]
pub async fn take_changes(Live(sandbox): Live, WatchId(id): WatchId, query: Query) -> Reply<Json<Vec<Change>>> {
    let seconds = query.get("waitSeconds").map_or(Ok(0), |text| text.trim().parse());
    let seconds = seconds.map_err(|_| ErrorKind::Invalid.error("invalid waitSeconds: use 0 to 30"))?;
    Ok(Json(
        sandbox
            .watches()
            .take_changes(&id, Duration::from_secs(seconds))
            .await?,
    ))
}

/// Ends a watch.
#[utoipa::path(delete, path = paths::WATCH, operation_id = "removeWatch", tag = "files",
    responses((status = 200, description = "Done", body = Done)))]
pub async fn remove(Live(sandbox): Live, WatchId(id): WatchId) -> Reply<Json<Done>> {
    sandbox.watches().remove(&id)?;
    Ok(Json(Done::OK))
}
