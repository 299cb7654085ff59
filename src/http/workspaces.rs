//! Routes for saved workspaces.

use super::{failure::Reply, files::sized, request::Key, state::App};
use crate::{
    api::{Binary, Done, StoredWorkspace, paths},
    error::Doing,
};
use axum::{Json, response::Response};
use futures::StreamExt;

/// Lists the workspaces that have a key, and those of runs that a restart has ended.
#[utoipa::path(get, path = paths::WORKSPACES, operation_id = "listWorkspaces", tag = "workspaces",
    responses((status = 200, description = "Done", body = Vec<StoredWorkspace>)))]
pub async fn list(app: App) -> Reply<Json<Vec<StoredWorkspace>>> {
    let by_key = app.sandboxes.saved_workspaces().list().await?;
    Ok(Json(
        by_key
            .into_iter()
            .map(|(key, workspace)| StoredWorkspace::new(key, workspace))
            .collect(),
    ))
}

/// Gives a key's last save.
#[utoipa::path(get, path = paths::WORKSPACE, operation_id = "downloadWorkspace", tag = "workspaces",
    responses((status = 200, description = "A gzipped tar", content_type = "application/gzip", body = Binary)))]
pub async fn download(app: App, Key(key): Key) -> Reply<Response> {
    let save = app.sandboxes.saved_workspaces().read(&key).await?;
    Ok(sized(
        "application/gzip",
        save.size,
        save.bytes.map(|piece| piece.doing("read the store")),
    ))
}

/// Deletes a key's work, saved or not.
#[utoipa::path(delete, path = paths::WORKSPACE, operation_id = "deleteWorkspace", tag = "workspaces",
    responses((status = 200, description = "Done", body = Done)))]
pub async fn delete(app: App, Key(key): Key) -> Reply<Json<Done>> {
    app.sandboxes.saved_workspaces().delete(&key).await?;
    Ok(Json(Done::OK))
}
