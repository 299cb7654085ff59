//! The WebSocket that carries both directions of a detached command.

use super::{
    failure::Reply,
    request::{Live, Query, Recorded},
    upgrade::Handshake,
};
use crate::{
    api::{
        RemoteExit,
        events::{AttachedEvent, GapData},
        paths,
        websocket::{CLOSE_TIMEOUT, PING_INTERVAL, WebSocket, close_after, close_message},
    },
    error::{ErrorKind, Result},
    exec::{Event, ExecRecord, Followed},
};
use axum::response::Response;
use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, stream::SplitSink};
use std::{pin::pin, time::Duration};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::{self, Message, protocol::frame::coding::CloseCode};

/// How long a peer has to read a command's last events once its sandbox has begun to end.
const LAST_EVENTS_TIME: Duration = Duration::from_secs(5);

/// Opens a WebSocket that replays and follows a detached command's output, and takes its input.
#[utoipa::path(get, path = paths::EXEC_ATTACH, operation_id = "attachExec", tag = "execs",
    params(("after" = Option<u64>, Query, description = "Leaves out the events up to this number")),
    responses((status = 101, description = "Binary messages are output, and text messages are JSON events")))]
pub async fn attach(
    Live(sandbox): Live,
    Recorded(record): Recorded,
    query: Query,
    handshake: Handshake,
) -> Reply<Response> {
    let last_seen = last_seen(&query, &record)?;
    let mut permit = sandbox.connections().admit_to_command()?;
    permit.lease.count_as_activity();
    let sandbox_ended = sandbox.activity().ended.clone();
    Ok(handshake.accept(async move |socket| {
        let _permit = permit;
        let mut serving = pin!(serve(socket, &record, last_seen));
        if sandbox_ended.run_until_cancelled(&mut serving).await.is_none() {
            let _ = timeout(LAST_EVENTS_TIME, serving).await;
        }
    }))
}

fn last_seen(query: &Query, record: &ExecRecord) -> Result<u64> {
    let last_number = record.journal()?.last_number();
    match query.get("after").map(|text| text.trim().parse()) {
        None => Ok(0),
        Some(Ok(number)) if number <= last_number => Ok(number),
        Some(_) => Err(ErrorKind::Invalid.error("invalid after: this command has sent no such event")),
    }
}

/// A peer that leaves changes nothing for the command.
async fn serve(mut socket: WebSocket, record: &ExecRecord, last_seen: u64) {
    if let Err(error) = exchange_messages(&mut socket, record, last_seen).await {
        close_after(&error, &mut socket).await;
    }
}

async fn exchange_messages(socket: &mut WebSocket, record: &ExecRecord, last_seen: u64) -> tungstenite::Result<()> {
    let (sink, mut messages) = socket.split();
    let mut receive = pin!(async {
        while let Some(message) = messages.try_next().await? {
            match message {
                Message::Binary(_) | Message::Text(_) if message.is_empty() => record.controls.close_input().await,
                // Input for a command that takes none is dropped, so that a stray key does not end the connection.
                Message::Binary(_) | Message::Text(_) => drop(record.controls.write(&message.into_data()).await),
                _ => {}
            }
        }
        Ok(())
    });
    tokio::select! {
        received = &mut receive => received,
        sent = send_events(sink, record, last_seen) => {
            sent?;
            timeout(CLOSE_TIMEOUT, receive).await.unwrap_or(Ok(()))
        }
    }
}

/// Each event is one message, so a peer can count them to know where to resume.
async fn send_events(
    mut sink: SplitSink<&mut WebSocket, Message>,
    record: &ExecRecord,
    mut last_sent: u64,
) -> tungstenite::Result<()> {
    loop {
        match timeout(PING_INTERVAL, record.follow(last_sent)).await {
            Err(_) => sink.feed(Message::Ping(Bytes::new())).await?,
            Ok(Ok(Followed::Events(batch))) => {
                if let Some(gap) = batch.gap {
                    last_sent = gap.to;
                    sink.feed(text_of(&AttachedEvent::Gap(GapData::from(gap)))).await?;
                }
                for numbered in batch.events {
                    last_sent = numbered.number;
                    sink.feed(message_of(numbered.event)).await?;
                }
            }
            Ok(Ok(Followed::Exit { result, .. })) => {
                sink.feed(text_of(&AttachedEvent::Exit(RemoteExit::of(result)))).await?;
                return sink.send(close_message(CloseCode::Normal, "")).await;
            }
            Ok(Err(_)) => {
                return sink
                    .send(close_message(CloseCode::Error, "its output was not kept"))
                    .await;
            }
        }
        sink.flush().await?;
    }
}

fn message_of(event: Event) -> Message {
    match event {
        Event::Stdout(bytes) | Event::Stderr(bytes) => Message::Binary(bytes),
        Event::Progress(progress) => text_of(&AttachedEvent::Progress(progress)),
        Event::Exit(exit) => text_of(&AttachedEvent::Exit(RemoteExit::of(Ok(exit)))),
    }
}

fn text_of(event: &AttachedEvent) -> Message {
    Message::text(serde_json::to_string(event).unwrap_or_default())
}
