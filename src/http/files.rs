//! Routes for entries and raw files.

use super::{
    body::copy_body,
    failure::{self, Reply},
    range::{self, Wanted},
    request::{Live, Query},
    request_limit::holding,
    state::App,
};
use crate::{
    Download, Entry, ErrorKind, Result, Upload,
    api::{Binary, Done, ErrorBody, FileEntry, MkdirRequest, MoveRequest, paths},
    sandbox::ListOptions,
    task::blocking,
    workspace::MAX_LISTED,
};
use axum::{
    Json,
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{Stream, stream};
use std::time::Duration;
use tokio::time::timeout;

/// A listing of more entries than this needs a permit, because it takes much memory.
const SMALL_LISTING: usize = 2000;

/// Lists a folder, or a tree.
#[utoipa::path(get, path = paths::FILES, operation_id = "listFiles", tag = "files",
    params(("path" = Option<String>, Query), ("recursive" = Option<bool>, Query),
        ("exclude" = Option<Vec<String>>, Query, description = "Patterns as in .gitignore")),
    responses((status = 200, description = "Done", body = Vec<FileEntry>)))]
pub async fn list(app: App, Live(sandbox): Live, query: Query) -> Reply<Response> {
    let folder = query.get("path").unwrap_or_default();
    let scope = query.scope()?;
    let recursive = query.flag("recursive")?.unwrap_or(false);
    let exclusions = query.exclusions()?;
    let up_to = |max_entries| ListOptions {
        is_recursive: recursive,
        exclusions: exclusions.clone(),
        max_entries,
    };
    let reply = move |entries: Vec<Entry>| {
        let entries: Vec<FileEntry> = entries
            .into_iter()
            .map(|entry| FileEntry::new(entry, recursive))
            .collect();
        Json(entries).into_response()
    };
    match sandbox.files().list(scope, &folder, up_to(SMALL_LISTING)).await {
        Err(error) if error.kind() == ErrorKind::TooLarge => {}
        entries => return Ok(reply(entries?)),
    }
    let permit = timeout(Duration::from_secs(10), app.large_listings.clone().acquire_owned()).await;
    let permit = permit.map_err(|_| ErrorKind::Busy.error("too many large listings at once"))?;
    let entries = sandbox.files().list(scope, &folder, up_to(MAX_LISTED)).await?;
    Ok(blocking(move || Ok(holding(reply(entries), permit))).await?)
}

/// Describes one entry.
#[utoipa::path(get, path = paths::FILE_STAT, operation_id = "statFile", tag = "files",
    params(("path" = String, Query, example = "src/index.ts")),
    responses((status = 200, description = "Done", body = FileEntry)))]
pub async fn stat(Live(sandbox): Live, query: Query) -> Reply<Json<FileEntry>> {
    let entry = sandbox.files().describe(query.scope()?, &query.path()?).await?;
    Ok(Json(FileEntry::new(entry, true)))
}

/// Moves a file, link or folder.
#[utoipa::path(post, path = paths::FILE_MOVE, operation_id = "moveFile", tag = "files",
    request_body = MoveRequest, responses((status = 200, description = "Done", body = Done)))]
pub async fn rename(app: App, Live(sandbox): Live, query: Query, body: Body) -> Reply<Json<Done>> {
    let request: MoveRequest = app.bodies.parse(Some(sandbox.execution_id()), body).await?;
    if request.from.is_empty() || request.to.is_empty() {
        return Err(ErrorKind::Invalid.error("from and to are required").into());
    }
    sandbox
        .files()
        .rename(query.scope_or(&request.scope)?, &request.from, &request.to)
        .await?;
    Ok(Json(Done::OK))
}

/// Makes a folder and those above it, unless it is there.
#[utoipa::path(post, path = paths::FILE_MKDIR, operation_id = "makeFolder", tag = "files",
    request_body = MkdirRequest, responses((status = 200, description = "Done", body = Done)))]
pub async fn mkdir(app: App, Live(sandbox): Live, query: Query, body: Body) -> Reply<Json<Done>> {
    let request: MkdirRequest = app.bodies.parse(Some(sandbox.execution_id()), body).await?;
    if request.path.is_empty() {
        return Err(ErrorKind::Invalid.error("path is required").into());
    }
    sandbox
        .files()
        .make_folder(query.scope_or(&request.scope)?, &request.path)
        .await?;
    Ok(Json(Done::OK))
}

/// Removes a file, link or tree, if it is there.
#[utoipa::path(delete, path = paths::FILES, operation_id = "removeFile", tag = "files",
    params(("path" = String, Query, example = "src/index.ts")),
    responses((status = 200, description = "Done", body = Done)))]
pub async fn remove(Live(sandbox): Live, query: Query) -> Reply<Json<Done>> {
    sandbox.files().remove(query.scope()?, &query.path()?).await?;
    Ok(Json(Done::OK))
}

/// Writes a file, all or nothing.
#[utoipa::path(put, path = paths::FILE_RAW, operation_id = "uploadFile", tag = "files",
    params(("path" = String, Query, example = "src/index.ts"),
        ("mode" = Option<String>, Query, description = "Permission bits in octal", example = "0755"),
        ("attribute" = Option<Vec<String>>, Query, description = "An extended attribute, as `name=value`. It needs scope=container")),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "Done", body = Done)))]
pub async fn upload(Live(sandbox): Live, query: Query, headers: HeaderMap, body: Body) -> Reply<Json<Done>> {
    // With either header, the body is not the file.
    if headers.contains_key(header::CONTENT_RANGE) {
        return Err(ErrorKind::Invalid
            .error("Content-Range is not supported: send the whole file")
            .into());
    }
    let is_encoded =
        |value: &header::HeaderValue| !value.is_empty() && !value.as_bytes().eq_ignore_ascii_case(b"identity");
    if headers.get_all(header::CONTENT_ENCODING).iter().any(is_encoded) {
        return Err(ErrorKind::Invalid
            .error("Content-Encoding is not supported: send the file as it is")
            .into());
    }
    let mut upload = sandbox.files().upload(query.scope()?, &query.path()?).await?;
    upload.mode = query.mode()?;
    upload.attributes = query.attributes()?;
    upload.reserve(body.size_hint().lower()).await?;
    copy_body(body, upload, Upload::write).await?.commit().await?;
    Ok(Json(Done::with(
        sandbox.files().write_warning(query.scope()?, &query.path()?),
    )))
}

/// Reads a file, or a range of it.
#[utoipa::path(method(get, head), path = paths::FILE_RAW, operation_id = "downloadFile", tag = "files",
    params(("path" = String, Query, example = "src/index.ts"),
        ("Range" = Option<String>, Header, nullable = false), ("If-Range" = Option<String>, Header, nullable = false),
        ("If-None-Match" = Option<String>, Header, nullable = false)),
    responses((status = 200, description = "The file", content_type = "application/octet-stream", body = Binary),
        (status = 206, description = "The range", content_type = "application/octet-stream", body = Binary),
        (status = 304, description = "Unchanged"),
        (status = 416, description = "The range lies beyond the end", body = ErrorBody)))]
pub async fn download(Live(sandbox): Live, query: Query, headers: HeaderMap) -> Reply<Response> {
    let mut download = sandbox.files().download(query.scope()?, &query.path()?).await?;
    let size = download.remaining();
    let tag = format!("\"{}\"", download.version());
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
    let is_cached = |tags: &str| {
        tags.split(',')
            .any(|other| other.trim().trim_start_matches("W/") == tag)
    };
    let range = text(header::RANGE).filter(|_| text(header::IF_RANGE).is_none_or(|known| known == tag));
    let send = |download: Download| sized("application/octet-stream", download.remaining(), chunks(download));

    let response = match range.map_or(Wanted::Whole, |range| range::wanted(range, size)) {
        _ if text(header::IF_NONE_MATCH).is_some_and(is_cached) => StatusCode::NOT_MODIFIED.into_response(),
        Wanted::Whole => send(download),
        Wanted::Part(part) => {
            let described = [(
                header::CONTENT_RANGE,
                format!("bytes {}-{}/{size}", part.start, part.end - 1),
            )];
            download.limit_to(part);
            (StatusCode::PARTIAL_CONTENT, described, send(download)).into_response()
        }
        Wanted::BeyondTheEnd => {
            let refusal = failure::plain(
                StatusCode::RANGE_NOT_SATISFIABLE,
                "the range lies beyond the file's end",
            );
            ([(header::CONTENT_RANGE, format!("bytes */{size}"))], refusal).into_response()
        }
    };
    Ok((
        [(header::ETAG, tag.as_str()), (header::ACCEPT_RANGES, "bytes")],
        response,
    )
        .into_response())
}

pub fn chunks(download: Download) -> impl Stream<Item = Result<Bytes>> {
    stream::try_unfold(download, async |mut download| {
        Ok(download.next().await?.map(|chunk| (chunk, download)))
    })
}

/// An error in the stream breaks the connection, so a short body is never taken for a whole one.
pub fn sized(
    content_type: &'static str,
    length: u64,
    body: impl Stream<Item = Result<Bytes>> + Send + 'static,
) -> Response {
    (
        [(header::CONTENT_TYPE, content_type)],
        [(header::CONTENT_LENGTH, length)],
        Body::from_stream(body),
    )
        .into_response()
}
