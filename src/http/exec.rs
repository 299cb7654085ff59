//! Routes that run a command for as long as their caller waits.

use super::{
    body::{Budget, BudgetShare},
    events,
    failure::Reply,
    request::{Live, Query},
    state::App,
};
use crate::{
    api::{
        ExecRequest, ExecResult, PackagesRequest,
        events::{MEDIA_TYPE, ServerEvent},
        paths,
    },
    error::Result,
    exec::Output,
    model::Command,
    sandbox::Sandbox,
    task::blocking,
};
use axum::{
    Json,
    body::Body,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};

pub struct ReceivedCommand {
    pub command: Command,
    /// The id that the caller chose for a detached command.
    pub id: Option<String>,
    /// Accounts for a large stdin, which stays in memory until it has been sent to the container.
    pub memory: BudgetShare,
    pub warning: Option<String>,
}

pub async fn receive_command(bodies: &Budget, sandbox: &Sandbox, query: Query, body: Body) -> Result<ReceivedCommand> {
    let body = bodies.read(Some(sandbox.execution_id()), body).await?;
    let is_large = body.is_large();
    let sandbox = sandbox.clone();
    let parse = move || {
        let mut request: ExecRequest<'_> = body.parse()?;
        request.scope = query.get("scope").unwrap_or(request.scope);
        let id = request.id();
        let command = request.into_command()?;
        Ok(ReceivedCommand {
            id,
            warning: sandbox.timeout_warning(&command),
            command,
            memory: body.into_share(),
        })
    };
    if is_large { blocking(parse).await } else { parse() }
}

/// Runs a command to its end, or streams it to a caller who accepts `text/event-stream`.
#[utoipa::path(post, path = paths::EXEC, operation_id = "exec", tag = "exec",
    request_body = ExecRequest,
    responses((status = 200, description = "It succeeded, or its events follow",
        content((ExecResult = "application/json"), (ServerEvent = "text/event-stream")))))]
pub async fn exec(app: App, Live(sandbox): Live, query: Query, headers: HeaderMap, body: Body) -> Reply<Response> {
    let received = receive_command(&app.bodies, &sandbox, query, body).await?;
    if accepts_events(&headers) {
        let execution = sandbox.tracked_commands().start_streamed(received.command).await?;
        return Ok(events::live(execution, received.warning));
    }
    let keeps_children = received.command.keeps_children;
    let run = sandbox.tracked_commands().run(received.command);
    let (record, output) = received.memory.hold_while_starting(run).await?;
    Ok(reply_with(
        output,
        keeps_children.then(|| record.id.clone()),
        received.warning,
    ))
}

/// Installs npm packages.
#[utoipa::path(post, path = paths::PACKAGES, operation_id = "installPackages", tag = "exec",
    request_body = PackagesRequest, responses((status = 200, description = "Done", body = ExecResult)))]
pub async fn packages(app: App, Live(sandbox): Live, body: Body) -> Reply<Response> {
    let request: PackagesRequest = app.bodies.parse(Some(sandbox.execution_id()), body).await?;
    Ok(reply_with(sandbox.install(&request.packages).await?, None, None))
}

pub fn accepts_events(headers: &HeaderMap) -> bool {
    let mut accepted = headers
        .get_all(header::ACCEPT)
        .iter()
        .filter_map(|value| value.to_str().ok());
    accepted.any(|types| types.to_ascii_lowercase().contains(MEDIA_TYPE))
}

/// The released API gives a failed command the status 500.
fn reply_with(output: Output, id: Option<String>, warning: Option<String>) -> Response {
    let status = if output.exit.success() {
        StatusCode::OK
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    };
    let mut result = ExecResult::from(output);
    result.id = id;
    result.add_warning(warning);
    (status, Json(result)).into_response()
}
