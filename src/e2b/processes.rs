//! envd's service `process.Process`, as detached commands. A command's id marks it as one of these, and holds its tag.

use super::{
    connect::{read_message, read_messages, respond},
    edge::{header, read_json},
    failure::{Failure, Reply},
    target::{Guest, absolute, command_of_user},
};
use crate::{
    api::{ExecState, RemoteExit},
    client::{RemoteEvent, RemoteExecution},
    error::ErrorCode,
    model::{Command, ExecutionId},
};
use axum::{
    Json,
    body::Body,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{collections::BTreeMap, pin::pin, time::Duration};

const ID_PREFIX: &str = "e2b:";

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Pty>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: String,
}

#[derive(Deserialize)]
struct Pty {
    size: Size,
}

#[derive(Deserialize)]
struct Size {
    cols: u16,
    rows: u16,
}

/// It serves every method that acts on one process.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    process: Option<Selector>,
    input: Option<Input>,
    pty: Option<Pty>,
    signal: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Selector {
    Pid(u32),
    Tag(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Input {
    Stdin(String),
    Pty(String),
}

#[derive(Deserialize)]
struct StreamedInput {
    start: Option<Request>,
    data: Option<Request>,
}

pub async fn start(guest: Guest, headers: HeaderMap, body: Body) -> Reply<Response> {
    let asked: Start = read_message(body).await?;
    let id = format!(
        "{ID_PREFIX}{}:{}",
        ExecutionId::random(),
        asked.tag.as_deref().unwrap_or_default()
    );
    let Guest { client, id: sandbox } = &guest;
    let started = client
        .start_with_id(*sandbox, &id, &command_for(asked, &headers)?)
        .await;
    started.map_err(Failure::inside)?;
    let state = client.wait_for_pid(*sandbox, &id).await.map_err(Failure::inside)?;
    if state.pid.is_none() {
        let output = client.output_tail(*sandbox, &id).await.map_err(Failure::inside)?;
        let error = state.exit.and_then(|exit| exit.error).unwrap_or_default();
        return Err(Failure::invalid(format!("{output}{error}")));
    }
    follow(guest, state, 0).await
}

fn command_for(asked: Start, headers: &HeaderMap) -> Reply<Command> {
    let Config { cmd, args, envs, cwd } = asked.process;
    let mut command = command_of_user(cmd, args)
        .cwd_in_container(absolute(&cwd))
        .keep_children();
    command.env.extend(envs);
    command.keeps_stdin_open = asked.stdin.unwrap_or(true);
    if let Some(Pty { size }) = asked.pty {
        command = command.tty(size.cols, size.rows);
    }
    match header(headers, "connect-timeout-ms").map(str::parse) {
        None | Some(Ok(0)) => Ok(command.service()),
        Some(Ok(millis)) => Ok(command.timeout(Duration::from_millis(millis))),
        Some(Err(_)) => Err(Failure::invalid("invalid Connect-Timeout-Ms: use a whole number")),
    }
}

/// As with E2B, it gives only what the process prints from now on.
pub async fn connect(guest: Guest, body: Body) -> Reply<Response> {
    let asked: Request = read_message(body).await?;
    let state = find(&guest, asked.process).await?;
    let last_event = state.last_event.unwrap_or(0);
    follow(guest, state, last_event).await
}

async fn follow(guest: Guest, state: ExecState, after: u64) -> Reply<Response> {
    let execution = guest
        .client
        .follow(guest.id, &state.id, after)
        .await
        .map_err(Failure::inside)?;
    let rest = stream::try_unfold(execution, move |mut execution| {
        let guest = guest.clone();
        async move {
            Ok(next_event(&guest, &mut execution, state.tty)
                .await?
                .map(|event| (event, execution)))
        }
    });
    let events = stream::iter([Ok(json!({"start": {"pid": state.pid}}))]).chain(rest);
    Ok(respond(
        events.map_ok(|event| json!({"event": event})),
        json!({"event": {"keepalive": {}}}),
    ))
}

async fn next_event(guest: &Guest, execution: &mut RemoteExecution, has_terminal: bool) -> Reply<Option<Value>> {
    loop {
        let (stream, bytes) = match execution.next().await.map_err(Failure::inside)? {
            None => return Ok(None),
            Some(RemoteEvent::Stdout(bytes)) => (if has_terminal { "pty" } else { "stdout" }, bytes),
            Some(RemoteEvent::Stderr(bytes)) => ("stderr", bytes),
            Some(RemoteEvent::Exit(exit)) => return end_of(guest, exit).await.map(Some),
            Some(RemoteEvent::Gap) => {
                let message = "output was lost, since its reader fell over 16 MiB behind: write it to a file";
                return Err(Failure::new(StatusCode::CONFLICT, message).with_connect_code("data_loss"));
            }
            Some(_) => continue,
        };
        return Ok(Some(json!({"data": {stream: BASE64_STANDARD.encode(bytes)}})));
    }
}

async fn end_of(guest: &Guest, exit: RemoteExit) -> Reply<Value> {
    let has_code = |code: ErrorCode| exit.code.as_deref() == Some(code.as_str());
    let was_stopped = has_code(ErrorCode::Cancelled) || has_code(ErrorCode::Interrupted);
    if was_stopped && !guest.is_running().await {
        return Err(Failure::not_running());
    }
    if has_code(ErrorCode::Timeout) {
        let message = format!(
            "{}, which SANDBOX_EXEC_MAX_TIMEOUT may cap",
            exit.error.unwrap_or_default()
        );
        return Err(Failure::new(StatusCode::GATEWAY_TIMEOUT, message).with_connect_code("deadline_exceeded"));
    }
    let status = format!("exit status {}", exit.exit_code);
    let mut end = json!({"exitCode": exit.exit_code, "exited": !was_stopped, "status": status});
    if exit.error.is_some() {
        end["error"] = Failure::from(exit.into_error()).message.into();
    }
    Ok(json!({"end": end}))
}

/// The values of variables are masked in a command's words, and its variables and folder are not told.
pub async fn list(guest: Guest) -> Reply<Json<Value>> {
    let describe = |state: ExecState| {
        let words = shlex::split(&state.line).unwrap_or_default();
        let config = json!({"cmd": words.first(), "args": words.get(1..)});
        json!({"pid": state.pid, "tag": tag_of(&state), "config": config})
    };
    let processes: Vec<Value> = running(&guest).await?.into_iter().map(describe).collect();
    Ok(Json(json!({"processes": processes})))
}

pub async fn send_input(guest: Guest, body: Body) -> Reply<Json<Value>> {
    let asked: Request = read_json(body).await?;
    write(&guest, &find(&guest, asked.process).await?, asked.input).await?;
    Ok(Json(json!({})))
}

pub async fn stream_input(guest: Guest, body: Body) -> Reply<Response> {
    let mut messages = pin!(read_messages::<StreamedInput>(body));
    let start = messages.try_next().await?.and_then(|message| message.start);
    let state = find(&guest, start.and_then(|start| start.process)).await?;
    while let Some(message) = messages.try_next().await? {
        write(&guest, &state, message.data.and_then(|data| data.input)).await?;
    }
    Ok(respond(stream::iter([Ok(json!({}))]), json!({})))
}

async fn write(guest: &Guest, state: &ExecState, input: Option<Input>) -> Reply<()> {
    let Some(Input::Stdin(text) | Input::Pty(text)) = input else {
        return Ok(());
    };
    let bytes = BASE64_STANDARD
        .decode(text)
        .map_err(|_| Failure::invalid("invalid input: use base64"))?;
    guest
        .client
        .write_stdin(guest.id, &state.id, bytes)
        .await
        .map_err(Failure::inside)
}

pub async fn close_stdin(guest: Guest, body: Body) -> Reply<Json<Value>> {
    let asked: Request = read_json(body).await?;
    let state = find(&guest, asked.process).await?;
    done(guest.client.close_stdin(guest.id, &state.id).await)
}

pub async fn send_signal(guest: Guest, body: Body) -> Reply<Json<Value>> {
    let asked: Request = read_json(body).await?;
    let state = find(&guest, asked.process).await?;
    if asked.signal == "SIGNAL_SIGKILL" || asked.signal == libc::SIGKILL {
        // Unlike the signal alone, this returns only once the process is gone.
        done(guest.client.cancel(guest.id, &state.id).await)
    } else if asked.signal == "SIGNAL_SIGTERM" || asked.signal == libc::SIGTERM {
        done(guest.client.signal(guest.id, &state.id, "SIGTERM").await)
    } else {
        Err(Failure::invalid("invalid signal: use SIGNAL_SIGKILL or SIGNAL_SIGTERM"))
    }
}

pub async fn resize(guest: Guest, body: Body) -> Reply<Json<Value>> {
    let asked: Request = read_json(body).await?;
    let state = find(&guest, asked.process).await?;
    let Pty { size } = asked.pty.ok_or_else(|| Failure::invalid("pty is required"))?;
    done(guest.client.resize(guest.id, &state.id, size.cols, size.rows).await)
}

fn done(result: crate::Result<()>) -> Reply<Json<Value>> {
    result.map(|()| Json(json!({}))).map_err(Failure::inside)
}

async fn running(guest: &Guest) -> Reply<Vec<ExecState>> {
    let mut states = guest.client.commands(guest.id).await.map_err(Failure::inside)?;
    states.retain(|state| state.id.starts_with(ID_PREFIX) && state.pid.is_some() && state.exit.is_none());
    Ok(states)
}

async fn find(guest: &Guest, selector: Option<Selector>) -> Reply<ExecState> {
    let selector = selector.ok_or_else(|| Failure::invalid("process is required"))?;
    let found = running(guest).await?.into_iter().rfind(|state| match &selector {
        Selector::Pid(pid) => state.pid == Some(*pid),
        Selector::Tag(tag) => tag_of(state) == Some(tag),
    });
    found.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "process not found"))
}

fn tag_of(state: &ExecState) -> Option<&str> {
    state.id.splitn(3, ':').nth(2).filter(|tag| !tag.is_empty())
}
