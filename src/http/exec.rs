//! Routes that run a command for as long as their caller waits.

use super::{
    Api, State, base64_text::Base64Decoder, body::Share, events, failure::Reply, lenient::Escaped, request::Live,
};
use crate::{Command, ErrorKind, Output, Result, task::blocking};
use axum::{
    Json,
    body::Body,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecRequest<'a> {
    #[schema(required, example = "npm")]
    #[serde(default)]
    command: String,
    #[schema(example = json!(["run", "typecheck"]))]
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    timeout_seconds: i64,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    cwd: String,
    #[serde(borrow)]
    #[schema(value_type = Option<String>, content_encoding = "base64")]
    stdin_base64: Option<Escaped<'a>>,
    /// Of output in events: `text` or `base64`.
    #[serde(default)]
    encoding: String,
    /// For a detached command. It makes a retry safe.
    #[serde(default)]
    id: String,
}

#[derive(Default, Deserialize, utoipa::ToSchema)]
#[serde(default)]
struct PackagesRequest {
    packages: Vec<String>,
}

#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ran {
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'static str>,
    output: String,
    exit_code: i32,
    duration_ms: u64,
    truncated: bool,
}

impl ExecRequest<'_> {
    pub fn into_command(self) -> Result<Command> {
        let as_text = match self.encoding.trim().to_lowercase().as_str() {
            "" | "text" | "utf8" | "utf-8" => true,
            "base64" => false,
            _ => return Err(ErrorKind::Invalid.error("invalid encoding: use text or base64")),
        };
        let stdin = Base64Decoder::decode("stdinBase64", self.stdin_base64.map_or("", |text| text.0))?;
        let timeout = super::create::seconds(self.timeout_seconds);
        Ok(Command { timeout, env: self.env, cwd: self.cwd, stdin, as_text, ..Command::new(self.command, self.args) })
    }
}

/// The command, the id that was asked for, and the memory that a large stdin takes until it is sent.
pub async fn read_command(api: &Api, sandbox: &crate::Sandbox, body: Body) -> Result<(Command, Option<String>, Share)> {
    let body = api.bodies.read(Some(sandbox.execution_id()), body).await?;
    let is_large = body.is_large();
    let parse = move || {
        let request: ExecRequest<'_> = body.parse()?;
        let id = Some(request.id.trim().to_owned()).filter(|id| !id.is_empty());
        Ok((request.into_command()?, id, body.into_share()))
    };
    if is_large { blocking(parse).await } else { parse() }
}

/// Runs a command to its end, or streams it to a caller who accepts `text/event-stream`.
#[utoipa::path(post, path = "/api/v1/sandboxes/{id}/exec", operation_id = "exec",
    request_body = ExecRequest,
    responses((status = 200, description = "It succeeded, or its events follow",
        content((Ran = "application/json"), (super::openapi::ServerEvent = "text/event-stream")))))]
pub async fn exec(api: State, Live(sandbox): Live, headers: HeaderMap, body: Body) -> Reply<Response> {
    let (command, _, share) = read_command(&api, &sandbox, body).await?;
    let mut accepted = headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    if accepted.any(|types| types.to_ascii_lowercase().contains(events::MEDIA_TYPE)) {
        let (record, execution) = sandbox.stream(command).await?;
        return Ok(events::live(record, execution));
    }
    Ok(ran(share.hold_while_starting(sandbox.exec(command)).await?).into_response())
}

/// Installs npm packages.
#[utoipa::path(post, path = "/api/v1/sandboxes/{id}/packages", operation_id = "installPackages",
    request_body = PackagesRequest, responses((status = 200, description = "Done", body = Ran)))]
pub async fn packages(api: State, Live(sandbox): Live, body: Body) -> Reply<(StatusCode, Json<Ran>)> {
    let request: PackagesRequest = api.bodies.parse(Some(sandbox.execution_id()), body).await?;
    Ok(ran(sandbox.install(&request.packages).await?))
}

fn ran(Output { exit, text, truncated }: Output) -> (StatusCode, Json<Ran>) {
    let status = if exit.success() { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
    let (code, error) = exit.failure().map(|(code, error)| (code.as_str(), error)).unzip();
    let duration_ms = exit.duration.as_millis() as u64;
    (status, Json(Ran { error, code, output: text, exit_code: exit.exit_code, duration_ms, truncated }))
}
