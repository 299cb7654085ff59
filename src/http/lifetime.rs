//! Routes that pause and resume a run, and change its time limit.

use super::{failure::Reply, request::Live, state::App};
use crate::{
    api::{PauseRequest, SandboxDescription, TimeLimitRequest, paths},
    error::ErrorKind,
};
use axum::{Json, body::Body};

/// Freezes a run's processes, or removes its container and keeps its files.
#[utoipa::path(post, path = paths::PAUSE, operation_id = "pauseSandbox", tag = "sandboxes",
    request_body(content = Option<PauseRequest>), responses((status = 200, description = "Paused", body = SandboxDescription)))]
pub async fn pause(app: App, Live(sandbox): Live, body: Body) -> Reply<Json<SandboxDescription>> {
    let body = app.bodies.read(Some(sandbox.execution_id()), body).await?;
    let request: PauseRequest = if body.is_blank() {
        PauseRequest::default()
    } else {
        body.parse()?
    };
    sandbox.lifetime().pause(request.keep_processes.unwrap_or(true)).await?;
    Ok(Json(SandboxDescription::of(&sandbox)))
}

/// Resumes a run if it is paused. Its time limit then begins anew.
#[utoipa::path(post, path = paths::RESUME, operation_id = "resumeSandbox", tag = "sandboxes",
    responses((status = 200, description = "Running", body = SandboxDescription)))]
pub async fn resume(Live(sandbox): Live) -> Reply<Json<SandboxDescription>> {
    sandbox.lifetime().resume().await?;
    Ok(Json(SandboxDescription::of(&sandbox)))
}

/// Replaces a run's time limit with one that counts from now.
#[utoipa::path(put, path = paths::TIME_LIMIT, operation_id = "setTimeLimit", tag = "sandboxes",
    request_body = TimeLimitRequest, responses((status = 200, description = "Done", body = SandboxDescription)))]
pub async fn set_time_limit(app: App, Live(sandbox): Live, body: Body) -> Reply<Json<SandboxDescription>> {
    let request: TimeLimitRequest = app.bodies.parse(Some(sandbox.execution_id()), body).await?;
    let limit = request.limit();
    let limit = limit.ok_or_else(|| ErrorKind::Invalid.error("timeLimitSeconds is required, and must be 0 or more"))?;
    sandbox.lifetime().set_time_limit(limit).await;
    Ok(Json(SandboxDescription::of(&sandbox)))
}
