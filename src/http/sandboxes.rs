//! Routes for a sandbox's life.

use super::{
    State,
    failure::Reply,
    ok,
    request::{Id, Live},
    timestamp,
};
use crate::{ErrorKind, Sandbox};
use axum::{Json, body::Body, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CreateRequest {
    workflow_execution_id: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Described {
    id: String,
    workflow_execution_id: String,
    #[serde(flatten)]
    details: Details,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    container_name: String,
    workspace_path: String,
    created_at: String,
    last_activity: String,
}

#[derive(Serialize)]
pub struct Status {
    exists: bool,
    #[serde(flatten)]
    existing: Option<Existing>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Existing {
    ready: bool,
    has_package_json: bool,
    has_node_modules: bool,
    #[serde(flatten)]
    details: Details,
}

fn details(sandbox: &Sandbox) -> Details {
    Details {
        container_name: sandbox.container_name().into(),
        workspace_path: sandbox.workspace_path().display().to_string(),
        created_at: timestamp(sandbox.created_at()),
        last_activity: timestamp(sandbox.last_activity()),
    }
}

fn describe(sandbox: &Sandbox) -> Described {
    Described {
        id: sandbox.id().into(),
        workflow_execution_id: sandbox.execution_id().to_string(),
        details: details(sandbox),
    }
}

pub async fn create(api: State, body: Body) -> Reply<(StatusCode, Json<Described>)> {
    let request: CreateRequest = api.bodies.parse(body).await?;
    let created = api.sandboxes.create(request.workflow_execution_id.trim().parse()?).await?;
    Ok((if created.is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(describe(&created.sandbox))))
}

pub async fn list(api: State) -> Json<Vec<Described>> {
    Json(api.sandboxes.list().iter().map(describe).collect())
}

pub async fn get(Live(sandbox): Live) -> Json<Described> {
    Json(describe(&sandbox))
}

pub async fn destroy(api: State, Id(id): Id) -> Reply<Json<Value>> {
    api.sandboxes.destroy(id).await?;
    Ok(ok())
}

pub async fn status(api: State, Id(id): Id) -> Reply<Json<Status>> {
    let existing = async {
        let sandbox = api.sandboxes.get(id)?;
        let (has_package_json, has_node_modules) = sandbox.project_state().await?;
        let ready = has_package_json && has_node_modules;
        Ok::<_, crate::Error>(Existing { ready, has_package_json, has_node_modules, details: details(&sandbox) })
    };
    let existing = match existing.await {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        existing => Some(existing?),
    };
    Ok(Json(Status { exists: existing.is_some(), existing }))
}
