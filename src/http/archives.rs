//! Routes for a workspace as an archive.

use super::{
    body::copy_body,
    failure::Reply,
    request::{Id, Live, Query},
    state::App,
};
use crate::{
    api::{Binary, ImportResult, paths},
    error::{ErrorKind, Result},
    model::{Scope, WorkspacePath},
    sandbox::{Export, Import},
    workspace::archive::{Flavor, Selection},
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
    params(("path" = Option<String>, Query, description = "The one folder to pack"),
        ("exact" = Option<bool>, Query, description = "Keeps .git, links, hard links, modes and times"),
        ("exclude" = Option<Vec<String>>, Query, description = "Patterns as in .gitignore")),
    responses((status = 200, description = "A gzipped tar", content_type = "application/gzip", body = Binary,
        headers(("X-Workspace-Entries" = u64), ("X-Workspace-Bytes" = u64), ("X-Workspace-Skipped" = u64)))))]
pub async fn export(app: App, Id(id): Id, query: Query) -> Reply<Response> {
    let folder: WorkspacePath = query.get("path").unwrap_or_default().parse()?;
    let selection = Selection {
        folder: folder.as_str().into(),
        name: folder.as_str().into(),
        ..selection_of(&query)?
    };
    let export = match app.sandboxes.get(id) {
        Ok(sandbox) => sandbox.files().export(selection).await?,
        Err(_) => {
            app.sandboxes.wait_while_ending(id).await;
            app.sandboxes.saved_workspaces().export_retained(id, selection).await?
        }
    };
    Ok(send(export))
}

fn selection_of(query: &Query) -> Result<Selection> {
    if query.scope()? == Scope::Container {
        return Err(ErrorKind::Invalid.error("invalid scope: archives are of the workspace alone"));
    }
    let is_exact = query.flag("exact")?.unwrap_or(false);
    let flavor = if is_exact { Flavor::Exact } else { Flavor::Exchange };
    Ok(Selection {
        exclusions: query.exclusions()?,
        ..flavor.into()
    })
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
    params(("replace" = Option<bool>, Query),
        ("exact" = Option<bool>, Query, description = "Keeps .git, links, hard links, modes and times"),
        ("exclude" = Option<Vec<String>>, Query, description = "Patterns as in .gitignore")),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "Done", body = ImportResult)))]
pub async fn import(Live(sandbox): Live, query: Query, body: Body) -> Reply<Json<ImportResult>> {
    let replace = query.flag("replace")?.unwrap_or(true);
    let selection = selection_of(&query)?;
    // Ignoring it would replace the whole workspace, where the caller meant one folder.
    if query.get("path").is_some() {
        let message = "an import takes no path: give the entries their paths from the workspace's root";
        return Err(ErrorKind::Invalid.error(message).into());
    }
    let import = sandbox.files().import().await?;
    import.check_room_for(body.size_hint().lower())?;
    let imported = copy_body(body, import, Import::write)
        .await?
        .commit(selection, replace)
        .await?;
    Ok(Json(imported.into()))
}
