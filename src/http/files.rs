//! Routes for listings, deletion and raw files.

use super::{
    body::pour,
    failure::{self, Reply},
    ok,
    range::{self, Wanted},
    request::{Live, Query},
    timestamp,
};
use crate::{Download, Entry, Result, Upload};
use axum::{
    Json,
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{Stream, stream};
use serde::Serialize;
use serde_json::Value;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    name: String,
    /// From the workspace's root. Only in a recursive listing.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    is_dir: bool,
    size: u64,
    mod_time: String,
}

pub async fn list(Live(sandbox): Live, query: Query) -> Reply<Json<Vec<Listed>>> {
    let (folder, recursive) = (query.get("path").unwrap_or_default(), query.flag("recursive")?.unwrap_or(false));
    let entries = if recursive { sandbox.list_tree(&folder).await? } else { sandbox.list(&folder).await? };
    let listed = |Entry { name, path, is_dir, size, modified }| Listed {
        name,
        path: recursive.then_some(path),
        is_dir,
        size,
        mod_time: timestamp(modified),
    };
    Ok(Json(entries.into_iter().map(listed).collect()))
}

pub async fn remove(Live(sandbox): Live, query: Query) -> Reply<Json<Value>> {
    sandbox.remove(&query.path()?).await?;
    Ok(ok())
}

pub async fn upload(Live(sandbox): Live, query: Query, body: Body) -> Reply<Json<Value>> {
    let upload = sandbox.upload(&query.path()?).await?;
    upload.expect(body.size_hint().lower())?;
    pour(body, upload, Upload::write).await?.commit().await?;
    Ok(ok())
}

pub async fn download(Live(sandbox): Live, query: Query, headers: HeaderMap) -> Reply<Response> {
    let mut download = sandbox.download(&query.path()?).await?;
    let (size, tag) = (download.remaining(), format!("\"{}\"", download.version()));
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
    let is_cached = |tags: &str| tags.split(',').any(|other| other.trim().trim_start_matches("W/") == tag);
    let range = text(header::RANGE).filter(|_| text(header::IF_RANGE).is_none_or(|known| known == tag));
    let send = |download: Download| sized("application/octet-stream", download.remaining(), chunks(download));

    let response = match range.map_or(Wanted::Whole, |range| range::wanted(range, size)) {
        _ if text(header::IF_NONE_MATCH).is_some_and(is_cached) => StatusCode::NOT_MODIFIED.into_response(),
        Wanted::Whole => send(download),
        Wanted::Part(part) => {
            let described = [(header::CONTENT_RANGE, format!("bytes {}-{}/{size}", part.start, part.end - 1))];
            download.narrow(part);
            (StatusCode::PARTIAL_CONTENT, described, send(download)).into_response()
        }
        Wanted::BeyondTheEnd => {
            let refusal = failure::plain(StatusCode::RANGE_NOT_SATISFIABLE, "the range lies beyond the file's end");
            ([(header::CONTENT_RANGE, format!("bytes */{size}"))], refusal).into_response()
        }
    };
    Ok(([(header::ETAG, tag.as_str()), (header::ACCEPT_RANGES, "bytes")], response).into_response())
}

pub fn chunks(download: Download) -> impl Stream<Item = Result<Bytes>> {
    stream::try_unfold(download, async |mut download| Ok(download.next().await?.map(|chunk| (chunk, download))))
}

/// An error in the stream breaks the connection, so a short body is never taken for a whole one.
pub fn sized(
    content_type: &'static str,
    length: u64,
    body: impl Stream<Item = Result<Bytes>> + Send + 'static,
) -> Response {
    ([(header::CONTENT_TYPE, content_type)], [(header::CONTENT_LENGTH, length)], Body::from_stream(body))
        .into_response()
}
