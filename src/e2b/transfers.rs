//! envd's route `/files`, which reads and writes files for a caller with the access token or a signed URL.

use super::{
    description::TEMPLATE,
    edge::{Access, Edge, MAX_MESSAGE_BYTES, Shared, header, is_same, parameter, query_of},
    failure::{Failure, Reply},
    filesystem::{METADATA_PREFIX, about},
    target::{Guest, Target, absolute, check_user},
};
use crate::model::ExecutionId;
use async_compression::tokio::bufread::GzipDecoder;
use axum::{
    Json,
    body::Body,
    http::{HeaderMap, Method, header as headers, request::Parts},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::SystemTime,
};
use tokio_util::io::{ReaderStream, StreamReader};

const MAX_FILES_PER_UPLOAD: usize = 10_000;
const PIECE_BYTES: usize = 256 << 10;

type Content = BoxStream<'static, io::Result<Bytes>>;

pub async fn download(edge: Shared, request: Parts) -> Reply<Response> {
    let guest = admit(&edge, &request).await?;
    let path = absolute(parameter(&query_of(&request.uri), "path").unwrap_or_default());
    let range = header(&request.headers, "range");
    let reply = guest
        .client
        .open_file(guest.id, &path, range)
        .await
        .map_err(about(&path))?;
    let mut passed = HeaderMap::new();
    for name in [headers::CONTENT_LENGTH, headers::CONTENT_RANGE, headers::ACCEPT_RANGES] {
        passed.extend(reply.headers().get(&name).map(|value| (name, value.clone())));
    }
    // A signed URL may be opened in a browser, which must run nothing of the file.
    let own = [
        (headers::CONTENT_TYPE, "application/octet-stream"),
        (headers::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((reply.status(), passed, own, Body::from_stream(reply.bytes_stream())).into_response())
}

pub async fn upload(edge: Shared, request: Parts, body: Body) -> Reply<Json<Value>> {
    let guest = admit(&edge, &request).await?;
    let query = query_of(&request.uri);
    let path = parameter(&query, "path");
    let metadata = metadata_of(&request.headers)?;
    let content = decoded(body, &request.headers)?;
    let Ok(boundary) = multer::parse_boundary(header(&request.headers, "content-type").unwrap_or_default()) else {
        return Ok(Json(json!([write(&guest, path, &metadata, content).await?])));
    };
    let bytes_in_parser = Arc::new(AtomicUsize::new(0));
    let mut parts = multer::Multipart::new(counted(content, bytes_in_parser.clone()), boundary);
    let mut written = Vec::new();
    while let Some(part) = parts.next_field().await.map_err(Failure::invalid)? {
        if part.name() != Some("file") {
            continue;
        }
        // A signature is for one path, so with it no part may name another.
        let is_named_by_query = path.is_some() || parameter(&query, "signature").is_some();
        if written.len() == if is_named_by_query { 1 } else { MAX_FILES_PER_UPLOAD } {
            return Err(Failure::invalid(
                "an upload may have one file with a path, and 10,000 without",
            ));
        }
        let name = if is_named_by_query { path } else { part.file_name() }.map(str::to_owned);
        let bytes_in_parser = bytes_in_parser.clone();
        let content = part.inspect(move |_| bytes_in_parser.store(0, Ordering::Relaxed));
        let content = content.map_err(io::Error::other).boxed();
        written.push(write(&guest, name.as_deref(), &metadata, content).await?);
    }
    Ok(Json(written.into()))
}

/// The multipart parser would hold a part's head in memory, however long it is.
fn counted(content: Content, bytes_in_parser: Arc<AtomicUsize>) -> Content {
    let count = move |piece: Bytes| match bytes_in_parser.fetch_add(piece.len(), Ordering::Relaxed) {
        ..MAX_MESSAGE_BYTES => Ok(piece),
        _ => Err(io::Error::other("over 16 MiB of it belong to no file")),
    };
    content.map(move |piece| piece.and_then(&count)).boxed()
}

async fn write(guest: &Guest, path: Option<&str>, metadata: &BTreeMap<&str, &str>, content: Content) -> Reply<Value> {
    let path = absolute(path.ok_or_else(|| Failure::invalid("path is required"))?);
    let attributes: Vec<String> = metadata
        .iter()
        .map(|(key, value)| format!("{METADATA_PREFIX}{key}={value}"))
        .collect();
    let sent = guest
        .client
        .upload_with_attributes(guest.id, &path, &attributes, content)
        .await;
    sent.map_err(about(&path))?;
    Ok(json!({"name": path.rsplit('/').next(), "type": "file", "path": path, "metadata": metadata}))
}

fn metadata_of(headers: &HeaderMap) -> Reply<BTreeMap<&str, &str>> {
    let mut metadata = BTreeMap::new();
    for (name, value) in headers {
        if let Some(key) = name.as_str().strip_prefix("x-metadata-") {
            let value = value
                .to_str()
                .map_err(|_| Failure::invalid("invalid metadata: use printable ASCII"))?;
            metadata.entry(key).or_insert(value);
        }
    }
    Ok(metadata)
}

fn decoded(body: Body, headers: &HeaderMap) -> Reply<Content> {
    let bytes = body.into_data_stream().map_err(io::Error::other);
    match header(headers, "content-encoding") {
        None | Some("identity") => Ok(bytes.boxed()),
        Some("gzip") => {
            Ok(ReaderStream::with_capacity(GzipDecoder::new(StreamReader::new(bytes)), PIECE_BYTES).boxed())
        }
        Some(_) => Err(Failure::invalid("invalid Content-Encoding: use gzip or none")),
    }
}

async fn admit(edge: &Edge, request: &Parts) -> Reply<Guest> {
    let query = query_of(&request.uri);
    let target = Target::of(&request.headers).map(|target| target.id);
    let id = match target.filter(|id| edge.has_token(&request.headers, *id, Access::Envd)) {
        Some(id) => id,
        None => find_signer(edge, target, &query, &request.method).await?,
    };
    if let Some(user) = parameter(&query, "username") {
        check_user(user)?;
    }
    Guest::enter(edge, id).await
}

/// With `E2B_SANDBOX_URL`, a signed URL does not name its sandbox.
async fn find_signer(
    edge: &Edge,
    target: Option<ExecutionId>,
    query: &[(String, String)],
    method: &Method,
) -> Reply<ExecutionId> {
    let get = |name| parameter(query, name).unwrap_or_default();
    let signature = parameter(query, "signature");
    let signature = signature.ok_or_else(|| Failure::unauthorized("the access token or a signature is required"))?;
    let expiry = parameter(query, "signature_expiration");
    let operation = if method == Method::POST { "write" } else { "read" };
    let has_signed = |id: &ExecutionId| {
        let token = edge.token(*id, Access::Envd);
        let fields = [get("path"), operation, get("username"), &token]
            .into_iter()
            .chain(expiry);
        let hash = digest(&SHA256, fields.collect::<Vec<_>>().join(":").as_bytes());
        is_same(signature, &format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(hash)))
    };
    let candidates = match target {
        Some(id) => vec![id],
        None => {
            let _turn = edge.searches.acquire().await;
            let sandboxes = edge.client.list_with_labels(&[TEMPLATE]).await?;
            sandboxes.iter().map(|info| info.workflow_execution_id).collect()
        }
    };
    let id = candidates
        .into_iter()
        .find(has_signed)
        .ok_or_else(|| Failure::unauthorized("invalid signature"))?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    if expiry.is_some_and(|text| text.parse().unwrap_or(0) < now) {
        return Err(Failure::unauthorized("signature is already expired"));
    }
    Ok(id)
}
