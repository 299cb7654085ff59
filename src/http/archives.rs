//! Routes for a workspace as an archive.

use super::{
    body::copy_body,
    failure::Reply,
    request::{Id, Live, Query},
    state::App,
};
use crate::{
    api::{Binary, ImportResult, paths},
    sandbox::{Export, Import},
};
use axum::{
    Json,
    body::{Body, HttpBody},
    http::header,
    response::{IntoResponse, Response},
};
use futures::{TryStreamExt, stream};

/// Packs a workspace's sources, also after the run's end if it is retained.
#[utoipa::path(get, path = paths::ARCHIVE, operation_id = "exportWorkspace", tag = "archives",
    responses((status = 200, description = "A gzipped tar", content_type = "application/gzip", body = Binary,
        headers(("X-Workspace-Entries" = u64), ("X-Workspace-Bytes" = u64), ("X-Workspace-Skipped" = u64)))))]
pub async fn export(app: App, Id(id): Id) -> Reply<Response> {
    let export = match app.sandboxes.get(id) {
        Ok(sandbox) => sandbox.files().export().await?,
        Err(_) => {
            app.sandboxes.wait_while_ending(id).await;
            app.sandboxes.saved_workspaces().export_retained(id).await?
        }
    };
    Ok(send(export))
}

fn send(export: Export) -> Response {
    let totals = [
        ("x-workspace-entries", export.totals.files + export.totals.directories),
        ("x-workspace-bytes", export.totals.bytes),
        ("x-workspace-skipped", export.totals.skipped),
    ];
    let pieces = stream::try_unfold(export, async |mut export| {
        Ok(export.next().await?.map(|piece| (piece, export)))
    });
    let pieces = pieces.inspect_err(|error: &crate::Error| tracing::warn!(%error, "breaking off an archive"));
    (
        [(header::CONTENT_TYPE, "application/gzip")],
        totals,
        Body::from_stream(pieces),
    )
        .into_response()
}

/// Checks an archive, and then replaces the workspace with it or merges it in.
#[utoipa::path(put, path = paths::ARCHIVE, operation_id = "importWorkspace", tag = "archives",
    params(("replace" = Option<bool>, Query)), request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "Done", body = ImportResult)))]
pub async fn import(Live(sandbox): Live, query: Query, body: Body) -> Reply<Json<ImportResult>> {
    let replace = query.flag("replace")?.unwrap_or(true);
    let import = sandbox.files().import().await?;
    import.check_room_for(body.size_hint().lower())?;
    let imported = copy_body(body, import, Import::write).await?.commit(replace).await?;
    Ok(Json(imported.into()))
}
