//! Routes for a workspace as an archive.

use super::{
    State,
    body::pour,
    failure::Reply,
    openapi::Binary,
    request::{Id, Live, Query},
};
use crate::sandbox::{Export, Import, Imported};
use axum::{
    Json,
    body::{Body, HttpBody},
    http::header,
    response::{IntoResponse, Response},
};
use futures::{TryStreamExt, stream};
use serde::Serialize;

#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restored {
    files: u64,
    directories: u64,
    bytes: u64,
    template_compared: bool,
    dependencies_match_template: bool,
    extra_dependencies: Vec<String>,
}

/// Packs a workspace's sources, also after the run's end if it is retained.
#[utoipa::path(get, path = "/api/v1/sandboxes/{id}/workspace/archive", operation_id = "exportWorkspace",
    responses((status = 200, description = "A gzipped tar", content_type = "application/gzip", body = Binary,
        headers(("X-Workspace-Entries" = u64), ("X-Workspace-Bytes" = u64), ("X-Workspace-Skipped" = u64)))))]
pub async fn export(api: State, Id(id): Id) -> Reply<Response> {
    Ok(send(match api.sandboxes.get(id) {
        Ok(sandbox) => sandbox.export().await?,
        Err(_) => api.sandboxes.export_retained(id).await?,
    }))
}

fn send(export: Export) -> Response {
    let totals = [
        ("x-workspace-entries", export.totals.files + export.totals.directories),
        ("x-workspace-bytes", export.totals.bytes),
        ("x-workspace-skipped", export.totals.skipped),
    ];
    let pieces = stream::try_unfold(export, async |mut export| Ok(export.next().await?.map(|piece| (piece, export))));
    let pieces = pieces.inspect_err(|error: &crate::Error| tracing::warn!(%error, "breaking off an archive"));
    ([(header::CONTENT_TYPE, "application/gzip")], totals, Body::from_stream(pieces)).into_response()
}

/// Checks an archive, and then replaces the workspace with it or merges it in.
#[utoipa::path(put, path = "/api/v1/sandboxes/{id}/workspace/archive", operation_id = "importWorkspace",
    params(("replace" = Option<bool>, Query)), request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "Done", body = Restored)))]
pub async fn import(Live(sandbox): Live, query: Query, body: Body) -> Reply<Json<Restored>> {
    let (replace, import) = (query.flag("replace")?.unwrap_or(true), sandbox.import().await?);
    import.expect(body.size_hint().lower())?;
    let Imported { totals, extra_dependencies } = pour(body, import, Import::write).await?.commit(replace).await?;
    Ok(Json(Restored {
        files: totals.files,
        directories: totals.directories,
        bytes: totals.bytes,
        template_compared: extra_dependencies.is_some(),
        dependencies_match_template: extra_dependencies.as_ref().is_some_and(Vec::is_empty),
        extra_dependencies: extra_dependencies.unwrap_or_default(),
    }))
}
