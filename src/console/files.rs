//! Shows a sandbox's files and output, none of which may run anything in the browser.

use super::{
    format,
    page::{Page, Visit, render},
};
use crate::{
    error::{ErrorKind, Result},
    model::{ExecutionId, WholeCharacters},
};
use askama::Template;
use axum::{
    body::Body,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

const MAX_SHOWN_TEXT_BYTES: u64 = 512 << 10;
/// If a file is opened by itself, it gets an origin of its own, and can load nothing.
const FILE_POLICY: &str = "sandbox; default-src 'none'";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Media {
    Picture,
    Video,
    Sound,
}

/// No browser runs anything in these. SVG and HTML are not among them, and are shown as text.
const MEDIA_TYPES: [(&str, &str, Media); 13] = [
    ("png", "image/png", Media::Picture),
    ("jpg", "image/jpeg", Media::Picture),
    ("jpeg", "image/jpeg", Media::Picture),
    ("gif", "image/gif", Media::Picture),
    ("webp", "image/webp", Media::Picture),
    ("mp4", "video/mp4", Media::Video),
    ("mov", "video/mp4", Media::Video),
    ("webm", "video/webm", Media::Video),
    ("mkv", "video/webm", Media::Video),
    ("mp3", "audio/mpeg", Media::Sound),
    ("wav", "audio/wav", Media::Sound),
    ("m4a", "audio/mp4", Media::Sound),
    ("ogg", "audio/ogg", Media::Sound),
];

#[derive(Template)]
#[template(path = "file.html")]
struct FilePage<'a> {
    id: ExecutionId,
    path: &'a str,
    size: u64,
    media: Option<Media>,
    /// There is none for a file that is not UTF-8.
    text: Option<String>,
}

#[derive(Template)]
#[template(path = "output.html")]
struct OutputPage {
    id: ExecutionId,
    output: String,
}

fn entry_for(path: &str) -> Option<(&'static str, Media)> {
    let (_, extension) = path.rsplit_once('.')?;
    let found = MEDIA_TYPES
        .iter()
        .find(|(known, ..)| known.eq_ignore_ascii_case(extension));
    found.map(|&(_, media_type, media)| (media_type, media))
}

pub fn media_of(path: &str) -> Option<Media> {
    entry_for(path).map(|(_, media)| media)
}

pub async fn show(visit: Visit) -> Page {
    let id = visit.run_id()?;
    let path = visit.get("path");
    let size = visit.client.stat(id, path).await?.size;
    let media = media_of(path);
    let text = match media {
        None if size == 0 => Some(String::new()),
        None => read_start(&visit, id, path).await?,
        Some(_) => None,
    };
    Ok(render(&FilePage {
        id,
        path,
        size,
        media,
        text,
    }))
}

async fn read_start(visit: &Visit, id: ExecutionId, path: &str) -> Result<Option<String>> {
    let range = format!("bytes=0-{}", MAX_SHOWN_TEXT_BYTES - 1);
    let reply = visit.client.open_file(id, path, Some(&range)).await?;
    let bytes = reply
        .bytes()
        .await
        .map_err(|error| ErrorKind::Unavailable.error(error))?;
    let whole_characters = WholeCharacters::default().push(bytes);
    Ok(String::from_utf8(whole_characters.into()).ok())
}

/// It passes ranges on, so that a player can seek.
pub async fn raw(visit: Visit, headers: HeaderMap) -> Page {
    let path = visit.get("path");
    let range = headers.get(header::RANGE).and_then(|range| range.to_str().ok());
    let reply = visit.client.open_file(visit.run_id()?, path, range).await?;
    let media_type = entry_for(path).filter(|_| visit.get("download").is_empty());
    let name = path.rsplit('/').next().unwrap_or(path);
    Ok(pass_on(reply, media_type.map(|(media_type, _)| media_type), name))
}

pub async fn save(visit: Visit) -> Page {
    let key = visit.get("key");
    Ok(pass_on(
        visit.client.open_save(key).await?,
        None,
        &format!("{key}.tar.gz"),
    ))
}

/// With no media type, the browser saves it under that name.
fn pass_on(reply: reqwest::Response, media_type: Option<&str>, name: &str) -> Response {
    let mut passed = HeaderMap::new();
    for name in [header::CONTENT_LENGTH, header::CONTENT_RANGE, header::ACCEPT_RANGES] {
        passed.extend(reply.headers().get(&name).map(|value| (name, value.clone())));
    }
    let disposition = if media_type.is_some() { "inline" } else { "attachment" };
    let disposition = format!(
        "{disposition}; filename*=UTF-8''{}",
        utf8_percent_encode(name, NON_ALPHANUMERIC)
    );
    let own = [
        (header::CONTENT_TYPE, media_type.unwrap_or("application/octet-stream")),
        (header::CONTENT_DISPOSITION, &disposition),
        (header::CONTENT_SECURITY_POLICY, FILE_POLICY),
    ];
    (reply.status(), passed, own, Body::from_stream(reply.bytes_stream())).into_response()
}

pub async fn output(visit: Visit) -> Page {
    let id = visit.run_id()?;
    let output = visit.client.output_tail(id, visit.get("command")).await;
    let hint = "Output is kept only for the recent commands of a live run.";
    Ok(render(&OutputPage {
        id,
        output: output.map_err(|error| error.with_hint(hint.into()))?,
    }))
}
