//! The methods of envd's service `filesystem.Filesystem` that watch a folder.

use super::{
    connect::{read_message, respond},
    edge::read_json,
    failure::{Failure, Reply},
    filesystem::{about, describe},
    target::{Guest, absolute},
};
use crate::model::{Change, ChangeKind};
use axum::{Json, body::Body, response::Response};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{path::Path, sync::Arc, time::Duration};

const WAIT_SECONDS: u64 = 20;
const RESUME_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Each entry takes a request, so further events of one answer have none.
const MAX_DESCRIBED_ENTRIES: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    path: String,
    recursive: bool,
    #[serde(alias = "include_entry")]
    include_entry: bool,
    #[serde(alias = "watcher_id")]
    watcher_id: String,
}

/// Our watch's id, and after a space the folder's path if events are to have their entries.
struct WatcherId(String);

/// A watch that ends with its stream.
struct StreamedWatch {
    guest: Guest,
    id: WatcherId,
}

impl WatcherId {
    async fn add(guest: &Guest, asked: &Request) -> Reply<Self> {
        let path = absolute(&asked.path);
        let id = guest
            .client
            .add_watch(guest.id, &path, asked.recursive)
            .await
            .map_err(about(&path))?;
        Ok(Self(if asked.include_entry {
            format!("{id} {path}")
        } else {
            id
        }))
    }

    fn watch(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }

    async fn events_of(&self, guest: &Guest, changes: Vec<Change>) -> Vec<Value> {
        let folder = self.0.split_once(' ').map(|(_, folder)| Path::new(folder));
        let mut events = Vec::new();
        for Change { kind, path } in changes {
            let (name, may_exist) = match kind {
                ChangeKind::Created => ("EVENT_TYPE_CREATE", true),
                ChangeKind::Written => ("EVENT_TYPE_WRITE", true),
                ChangeKind::Attributes => ("EVENT_TYPE_CHMOD", true),
                ChangeKind::Moved => ("EVENT_TYPE_RENAME", false),
                ChangeKind::Deleted => ("EVENT_TYPE_REMOVE", false),
            };
            let mut event = json!({"name": path, "type": name});
            if let Some(folder) = folder.filter(|_| may_exist && events.len() < MAX_DESCRIBED_ENTRIES)
                && let Ok(entry) = guest.client.stat(guest.id, &folder.join(&path).to_string_lossy()).await
            {
                event["entry"] = describe(&entry);
            }
            events.push(event);
        }
        events
    }
}

pub async fn create(guest: Guest, body: Body) -> Reply<Json<Value>> {
    let WatcherId(id) = WatcherId::add(&guest, &read_json(body).await?).await?;
    Ok(Json(json!({"watcherId": id})))
}

pub async fn events(guest: Guest, body: Body) -> Reply<Json<Value>> {
    let id = WatcherId(read_json::<Request>(body).await?.watcher_id);
    let changes = guest
        .client
        .take_changes(guest.id, id.watch(), 0)
        .await
        .map_err(Failure::inside)?;
    Ok(Json(json!({"events": id.events_of(&guest, changes).await})))
}

pub async fn remove(guest: Guest, body: Body) -> Reply<Json<Value>> {
    let id = WatcherId(read_json::<Request>(body).await?.watcher_id);
    guest
        .client
        .remove_watch(guest.id, id.watch())
        .await
        .map_err(Failure::inside)?;
    Ok(Json(json!({})))
}

pub async fn stream(guest: Guest, body: Body) -> Reply<Response> {
    let id = WatcherId::add(&guest, &read_message(body).await?).await?;
    let batches = stream::repeat(Arc::new(StreamedWatch { guest, id })).then(async |watch| watch.next_events().await);
    let events = batches.map_ok(|events| stream::iter(events).map(|event| Ok(json!({"filesystem": event}))));
    let messages = stream::iter([Ok(json!({"start": {}}))]).chain(events.try_flatten());
    Ok(respond(messages, json!({"keepalive": {}})))
}

impl StreamedWatch {
    async fn next_events(&self) -> Reply<Vec<Value>> {
        let Self { guest, id } = self;
        match guest.client.take_changes(guest.id, id.watch(), WAIT_SECONDS).await {
            Err(error) if error.is_paused() => {
                tokio::time::sleep(RESUME_POLL_INTERVAL).await;
                Ok(Vec::new())
            }
            changes => Ok(id.events_of(guest, changes.map_err(Failure::inside)?).await),
        }
    }
}

impl Drop for StreamedWatch {
    fn drop(&mut self) {
        let Guest { client, id } = self.guest.clone();
        let watch = self.id.watch().to_owned();
        tokio::spawn(async move { client.remove_watch(id, &watch).await });
    }
}
