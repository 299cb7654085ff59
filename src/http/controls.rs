//! Routes that act on a running command: its input, signals and the size of its terminal.

use super::{
    body::copy_body,
    failure::Reply,
    request::{Live, Query, Recorded},
    state::App,
};
use crate::{
    api::{Binary, Done, SignalRequest, SizeRequest, paths},
    model::signal_number,
};
use axum::{Json, body::Body};

/// Writes to a command's stdin, and waits while the command does not read.
#[utoipa::path(post, path = paths::EXEC_STDIN, operation_id = "writeStdin", tag = "execs",
    params(("close" = Option<bool>, Query, description = "Ends the input after this body")),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "Done", body = Done)))]
pub async fn write_stdin(
    Live(sandbox): Live,
    Recorded(record): Recorded,
    query: Query,
    body: Body,
) -> Reply<Json<Done>> {
    let closes = query.flag("close")?.unwrap_or(false);
    let controls = &record.controls;
    copy_body(body, (), |(), chunk| async move { controls.write(&chunk).await }).await?;
    if closes {
        controls.close_input().await;
    }
    sandbox.activity().touch();
    Ok(Json(Done::OK))
}

/// Sends a signal to a command's process group.
#[utoipa::path(post, path = paths::EXEC_SIGNAL, operation_id = "signalExec", tag = "execs",
    request_body = SignalRequest, responses((status = 200, description = "Done", body = Done)))]
pub async fn signal(app: App, Live(sandbox): Live, Recorded(record): Recorded, body: Body) -> Reply<Json<Done>> {
    let request: SignalRequest = app.bodies.parse(Some(sandbox.execution_id()), body).await?;
    record.controls.signal(signal_number(&request.signal)?).await?;
    sandbox.activity().touch();
    Ok(Json(Done::OK))
}

/// Changes the size of a command's terminal.
#[utoipa::path(post, path = paths::EXEC_RESIZE, operation_id = "resizeExec", tag = "execs",
    request_body = SizeRequest, responses((status = 200, description = "Done", body = Done)))]
pub async fn resize(app: App, Live(sandbox): Live, Recorded(record): Recorded, body: Body) -> Reply<Json<Done>> {
    let size: SizeRequest = app.bodies.parse(Some(sandbox.execution_id()), body).await?;
    record.resize(size.into()).await?;
    sandbox.activity().touch();
    Ok(Json(Done::OK))
}
