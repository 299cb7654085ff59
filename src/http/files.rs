//! Routes for listings, deletion and raw files.

use super::{
    failure::Reply,
    ok,
    request::{Live, Query},
    timestamp,
};
use crate::{Download, Entry, Result};
use axum::{
    Json,
    body::Body,
    http::header,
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
    is_dir: bool,
    size: u64,
    mod_time: String,
}

pub async fn list(Live(sandbox): Live, query: Query) -> Reply<Json<Vec<Listed>>> {
    let listed = |Entry { name, is_dir, size, modified }| Listed { name, is_dir, size, mod_time: timestamp(modified) };
    Ok(Json(sandbox.list(&query.get("path").unwrap_or_default()).await?.into_iter().map(listed).collect()))
}

pub async fn remove(Live(sandbox): Live, query: Query) -> Reply<Json<Value>> {
    sandbox.remove(&query.path()?).await?;
    Ok(ok())
}

pub async fn download(Live(sandbox): Live, query: Query) -> Reply<Response> {
    let download = sandbox.download(&query.path()?).await?;
    Ok(sized("application/octet-stream", download.remaining(), chunks(download)))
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
