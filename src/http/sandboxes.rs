//! Routes for a sandbox's life.

use super::{
    State,
    create::CreateRequest,
    failure::Reply,
    request::{Id, Live},
    timestamp,
};
use crate::{ErrorKind, Sandbox, sandbox::SAVE_PENDING};
use axum::{Json, body::Body, http::StatusCode};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Described {
    id: String,
    workflow_execution_id: String,
    #[serde(flatten)]
    details: Details,
    image: String,
    /// The image's digest in its registry, or its id if it was built here.
    image_digest: String,
    /// The commit that the checkout began at.
    #[serde(skip_serializing_if = "Option::is_none")]
    commit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workspace_key: Option<String>,
    /// Says that the image could not be pulled, and the local copy is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

#[derive(Serialize)]
pub struct Ended {
    ok: bool,
    /// False if the workspace was to be saved and is still waiting for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    saved: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

#[derive(Serialize)]
pub struct Token {
    token: String,
}

#[derive(Serialize)]
pub struct EgressDecision {
    time: String,
    host: String,
    port: u16,
    allowed: bool,
    reason: String,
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
    let origin = sandbox.origin();
    Described {
        id: sandbox.id().into(),
        workflow_execution_id: sandbox.execution_id().to_string(),
        details: details(sandbox),
        image: origin.image,
        image_digest: origin.image_digest,
        commit: origin.commit,
        workspace_key: origin.key,
        warning: origin.warning,
    }
}

pub async fn create(api: State, body: Body) -> Reply<(StatusCode, Json<Described>)> {
    let (id, options) = api.bodies.parse::<CreateRequest>(body).await?.into_parts()?;
    let created = api.sandboxes.create_with(id, &options).await?;
    Ok((if created.is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(describe(&created.sandbox))))
}

pub async fn list(api: State) -> Json<Vec<Described>> {
    Json(api.sandboxes.list().iter().map(describe).collect())
}

pub async fn get(Live(sandbox): Live) -> Json<Described> {
    Json(describe(&sandbox))
}

pub async fn destroy(api: State, Id(id): Id) -> Reply<Json<Ended>> {
    let warning = match api.sandboxes.destroy(id).await {
        // The run has ended all the same, and asking again would not help.
        Err(error) if error.code() == Some(SAVE_PENDING) => Some(error.to_string()),
        ended => ended.map(|()| None)?,
    };
    Ok(Json(Ended { ok: true, saved: warning.is_some().then_some(false), warning }))
}

pub async fn issue_token(Live(sandbox): Live) -> Reply<Json<Token>> {
    Ok(Json(Token { token: sandbox.issue_token().await? }))
}

pub async fn egress(Live(sandbox): Live) -> Json<Vec<EgressDecision>> {
    let decisions = sandbox.egress_decisions().into_iter().map(|(time, decision)| {
        let crate::egress::Decision { host, port, allowed, reason } = decision;
        EgressDecision { time: timestamp(time), host, port, allowed, reason }
    });
    Json(decisions.collect())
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
