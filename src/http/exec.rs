//! Routes that run a command and answer at its end.

use super::{State, failure::Reply, request::Live};
use crate::{Command, Output};
use axum::{Json, body::Body, http::StatusCode};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExecRequest {
    command: String,
    args: Vec<String>,
    timeout_seconds: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PackagesRequest {
    packages: Vec<String>,
}

#[derive(Serialize)]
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

pub async fn exec(api: State, Live(sandbox): Live, body: Body) -> Reply<(StatusCode, Json<Ran>)> {
    let request: ExecRequest = api.bodies.parse(body).await?;
    let mut command = Command::new(request.command, request.args);
    if request.timeout_seconds > 0 {
        command = command.timeout(Duration::from_secs(request.timeout_seconds as u64));
    }
    Ok(ran(sandbox.exec(command).await?))
}

pub async fn packages(api: State, Live(sandbox): Live, body: Body) -> Reply<(StatusCode, Json<Ran>)> {
    let request: PackagesRequest = api.bodies.parse(body).await?;
    Ok(ran(sandbox.install(&request.packages).await?))
}

fn ran(Output { exit, text, truncated }: Output) -> (StatusCode, Json<Ran>) {
    let status = if exit.success() { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
    let (code, error) = exit.failure().unzip();
    let duration_ms = exit.duration.as_millis() as u64;
    (status, Json(Ran { error, code, output: text, exit_code: exit.exit_code, duration_ms, truncated }))
}
