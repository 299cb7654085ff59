//! The methods of envd's service `filesystem.Filesystem` that describe, make, move and remove entries.

use super::{
    edge::{Shared, read_json},
    failure::{Failure, Reply},
    target::{Guest, USER, absolute},
};
use crate::{api::FileInfo, workspace::MAX_LISTED};
use axum::{Json, body::Body, http::StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::Path};

/// E2B keeps a file's metadata in the extended attributes that begin so.
pub const METADATA_PREFIX: &str = "e2b.";
const USERS_UID: u32 = 1000;
const MAX_LISTED_FOLDERS: usize = 10_000;
const MAX_BYTES_OF_LISTING: usize = 64 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    path: String,
    depth: u32,
}

#[derive(Deserialize)]
struct Move {
    source: String,
    destination: String,
}

pub async fn stat(guest: Guest, body: Body) -> Reply<Json<Value>> {
    let asked: Request = read_json(body).await?;
    entry_reply(&guest, &absolute(&asked.path)).await
}

pub async fn make_folder(guest: Guest, body: Body) -> Reply<Json<Value>> {
    let path = absolute(&read_json::<Request>(body).await?.path);
    if guest.client.stat(guest.id, &path).await.is_ok_and(|entry| entry.is_dir) {
        return Err(Failure::new(StatusCode::CONFLICT, "the folder exists already").with_connect_code("already_exists"));
    }
    guest.client.make_folder(guest.id, &path).await.map_err(about(&path))?;
    entry_reply(&guest, &path).await
}

pub async fn rename(guest: Guest, body: Body) -> Reply<Json<Value>> {
    let asked: Move = read_json(body).await?;
    let from = absolute(&asked.source);
    let to = absolute(&asked.destination);
    guest.client.rename(guest.id, &from, &to).await.map_err(about(&from))?;
    entry_reply(&guest, &to).await
}

pub async fn remove(guest: Guest, body: Body) -> Reply<Json<Value>> {
    let asked: Request = read_json(body).await?;
    // An empty path would mean the whole home.
    if asked.path.is_empty() {
        return Err(Failure::invalid("path is required"));
    }
    let path = absolute(&asked.path);
    guest.client.remove(guest.id, &path).await.map_err(about(&path))?;
    Ok(Json(json!({})))
}

/// A folder comes just before what it holds. No link is followed.
pub async fn list(edge: Shared, guest: Guest, body: Body) -> Reply<Json<Value>> {
    let asked: Request = read_json(body).await?;
    let most_bytes = if asked.depth > 1 { MAX_BYTES_OF_LISTING } else { 0 };
    let _share = edge.bodies.reserve(Some(guest.id), most_bytes).await?;
    let mut waiting = vec![(absolute(&asked.path), 1)];
    let mut entries = Vec::new();
    let mut folders = 0;
    let mut bytes = 0;
    while let Some((folder, depth)) = waiting.pop() {
        let found = match guest
            .client
            .list_entries(guest.id, &folder, false, "")
            .await
            .map_err(about(&folder))
        {
            // A folder further down may have vanished, or may not be read.
            Err(failure) if depth > 1 && [StatusCode::NOT_FOUND, StatusCode::FORBIDDEN].contains(&failure.status) => {
                continue;
            }
            found => found?,
        };
        for mut entry in found {
            entry.path = Path::new(&folder).join(&entry.path).display().to_string();
            if depth < asked.depth && entry.is_dir && entry.link_target.is_none() {
                waiting.push((entry.path.clone(), depth + 1));
            }
            bytes += json!(entry).to_string().len();
            entries.push(entry);
        }
        folders += 1;
        if entries.len() > MAX_LISTED || folders > MAX_LISTED_FOLDERS || bytes > MAX_BYTES_OF_LISTING {
            return Err(Failure::invalid(
                "the listing has over 100,000 entries, 10,000 folders or 64 MiB: use a lower depth",
            ));
        }
    }
    entries.sort_by(|a, b| Path::new(&a.path).cmp(Path::new(&b.path)));
    Ok(Json(
        json!({"entries": entries.iter().map(describe).collect::<Value>()}),
    ))
}

async fn entry_reply(guest: &Guest, path: &str) -> Reply<Json<Value>> {
    let entry = guest.client.stat(guest.id, path).await.map_err(about(path))?;
    Ok(Json(json!({"entry": describe(&entry)})))
}

/// Adds the path to an error's message.
pub fn about(path: &str) -> impl FnOnce(crate::Error) -> Failure {
    move |error| {
        let mut failure = Failure::inside(error);
        failure.message += &format!(" ({path:.1000})");
        failure
    }
}

/// Its path must be absolute.
pub fn describe(entry: &FileInfo) -> Value {
    let path = Path::new(&entry.path);
    let owner = match entry.owner {
        Some(USERS_UID) => USER.into(),
        Some(0) => "root".into(),
        other => other.unwrap_or_default().to_string(),
    };
    let metadata = entry
        .attributes
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix(METADATA_PREFIX)?, value)));
    let mut described = json!({
        "name": path.file_name().unwrap_or(path.as_os_str()).to_string_lossy(),
        "type": if entry.is_dir { "FILE_TYPE_DIRECTORY" } else { "FILE_TYPE_FILE" },
        "path": entry.path,
        "size": entry.size.to_string(),
        "mode": entry.mode & 0o777,
        "permissions": permissions_of(entry),
        "owner": owner,
        "group": owner,
        "modifiedTime": entry.mod_time,
        "metadata": metadata.collect::<BTreeMap<_, _>>(),
    });
    if let Some(target) = &entry.link_target {
        described["symlinkTarget"] = path.with_file_name(target).to_string_lossy().into();
    }
    described
}

/// Writes them as `ls -l` does.
fn permissions_of(entry: &FileInfo) -> String {
    let letter = |(index, letter): (usize, char)| {
        if entry.mode & (0o400 >> index) != 0 {
            letter
        } else {
            '-'
        }
    };
    let kind = if entry.is_dir { 'd' } else { '-' };
    [kind]
        .into_iter()
        .chain("rwxrwxrwx".chars().enumerate().map(letter))
        .collect()
}
