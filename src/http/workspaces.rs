//! Routes for stored workspaces.

use super::{Done, State, failure::Reply, files::sized, ok, openapi::Binary, request::Key, timestamp};
use crate::{
    ErrorKind,
    error::Doing,
    sandbox::{Hold, Saved},
};
use axum::{Json, response::Response};
use futures::StreamExt;
use serde::Serialize;

#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredWorkspace {
    key: String,
    /// `saved`, `live`, `pending` or `setAside`.
    state: &'static str,
    /// Of the last save, compressed.
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    saved_at: Option<String>,
    /// Why the latest work is not saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// Where that work is on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
}

/// Lists the workspaces that have a key.
#[utoipa::path(get, path = "/api/v1/workspaces", operation_id = "listWorkspaces",
    responses((status = 200, description = "Done", body = Vec<StoredWorkspace>)))]
pub async fn list(api: State) -> Reply<Json<Vec<StoredWorkspace>>> {
    let describe = |(key, Saved { stored, hold, folder })| {
        let (state, error) = match hold {
            None => ("saved", None),
            Some(Hold::Live) => ("live", None),
            Some(Hold::Unsaved { cause, .. }) => {
                (if cause.kind() == ErrorKind::TooLarge { "setAside" } else { "pending" }, Some(cause.to_string()))
            }
        };
        let (size, saved_at) = stored.map(|stored| (stored.size, timestamp(stored.saved_at))).unzip();
        StoredWorkspace { key, state, size, saved_at, error, path: folder.map(|folder| folder.display().to_string()) }
    };
    Ok(Json(api.sandboxes.saved().await?.into_iter().map(describe).collect()))
}

/// Gives a key's last save.
#[utoipa::path(get, path = "/api/v1/workspaces/{key}", operation_id = "downloadWorkspace",
    responses((status = 200, description = "A gzipped tar", content_type = "application/gzip", body = Binary)))]
pub async fn download(api: State, Key(key): Key) -> Reply<Response> {
    let (size, bytes) = api.sandboxes.read_saved(&key).await?;
    Ok(sized("application/gzip", size, bytes.map(|piece| piece.doing("read the store"))))
}

/// Deletes a key's work, saved or not.
#[utoipa::path(delete, path = "/api/v1/workspaces/{key}", operation_id = "deleteWorkspace",
    responses((status = 200, description = "Done", body = Done)))]
pub async fn delete(api: State, Key(key): Key) -> Reply<Json<Done>> {
    api.sandboxes.delete_saved(&key).await?;
    Ok(ok())
}
