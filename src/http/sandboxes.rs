//! Routes for a sandbox's life.

use super::{
    State,
    create::CreateRequest,
    failure::Reply,
    openapi::optional,
    request::{Id, Live},
    timestamp,
};
use crate::{ErrorKind, Sandbox, error::ErrorCode};
use axum::{
    Json,
    body::Body,
    http::{Extensions, StatusCode},
};
use serde::Serialize;

#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Sandbox)]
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
    /// Says that the image could not be pulled, and the local copy is used, or names a create's unknown fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct Ended {
    ok: bool,
    /// False if the workspace was to be saved and is still waiting for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    saved: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct Token {
    token: String,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct EgressDecision {
    time: String,
    host: String,
    port: u16,
    allowed: bool,
    reason: String,
}

#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
struct Details {
    container_name: String,
    workspace_path: String,
    created_at: String,
    last_activity: String,
}

/// With no sandbox, it has `exists` alone.
#[derive(Default, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    exists: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    ready: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    has_package_json: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    has_node_modules: Option<bool>,
    #[serde(flatten)]
    #[schema(schema_with = optional::<Details>)]
    details: Option<Details>,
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

/// Creates a sandbox, and answers once all of it is usable.
#[utoipa::path(post, path = "/api/v1/sandboxes", operation_id = "createSandbox",
    request_body = CreateRequest,
    responses((status = 201, description = "Created", body = Described),
        (status = 200, description = "It existed", body = Described)))]
pub async fn create(api: State, extensions: Extensions, body: Body) -> Reply<(StatusCode, Json<Described>)> {
    let request = api.bodies.read(None, body).await?.parse_noting_unknown::<CreateRequest>()?;
    let (id, mut options) = request.value.into_parts()?;
    options.claim = extensions.get().copied();
    let created = api.sandboxes.create_with(id, &options).await?;
    let mut described = describe(&created.sandbox);
    if !request.unknown.is_empty() {
        let ignored = format!("unknown fields were ignored: {}", request.unknown.join(", "));
        described.warning = Some(described.warning.map_or(ignored.clone(), |other| format!("{other}; {ignored}")));
    }
    Ok((if created.is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(described)))
}

/// Lists the sandboxes, oldest first.
#[utoipa::path(get, path = "/api/v1/sandboxes", operation_id = "listSandboxes",
    responses((status = 200, description = "Done", body = Vec<Described>)))]
pub async fn list(api: State) -> Json<Vec<Described>> {
    Json(api.sandboxes.list().iter().map(describe).collect())
}

/// Describes a sandbox.
#[utoipa::path(get, path = "/api/v1/sandboxes/{id}", operation_id = "getSandbox",
    responses((status = 200, description = "Done", body = Described)))]
pub async fn get(Live(sandbox): Live) -> Json<Described> {
    Json(describe(&sandbox))
}

/// Ends a run, and answers once its workspace is saved and gone.
#[utoipa::path(delete, path = "/api/v1/sandboxes/{id}", operation_id = "destroySandbox",
    responses((status = 200, description = "Done", body = Ended)))]
pub async fn destroy(api: State, Id(id): Id) -> Reply<Json<Ended>> {
    let warning = match api.sandboxes.destroy(id).await {
        // The run has ended all the same, and asking again would not help.
        Err(error) if error.has_code(ErrorCode::SavePending) => Some(error.to_string()),
        ended => ended.map(|()| None)?,
    };
    Ok(Json(Ended { ok: true, saved: warning.is_some().then_some(false), warning }))
}

/// The same as deleting the sandbox.
#[utoipa::path(post, path = "/api/v1/sandboxes/{id}/complete", operation_id = "completeSandbox",
    responses((status = 200, description = "Done", body = Ended)))]
pub async fn complete(api: State, id: Id) -> Reply<Json<Ended>> {
    destroy(api, id).await
}

/// Makes a token for this run alone.
#[utoipa::path(post, path = "/api/v1/sandboxes/{id}/tokens", operation_id = "issueToken",
    responses((status = 200, description = "Done", body = Token)))]
pub async fn issue_token(Live(sandbox): Live) -> Reply<Json<Token>> {
    Ok(Json(Token { token: sandbox.issue_token().await? }))
}

/// Lists the exit's last 1,000 decisions, oldest first.
#[utoipa::path(get, path = "/api/v1/sandboxes/{id}/egress", operation_id = "listEgress",
    responses((status = 200, description = "Done", body = Vec<EgressDecision>)))]
pub async fn egress(Live(sandbox): Live) -> Json<Vec<EgressDecision>> {
    let decisions = sandbox.egress_decisions().into_iter().map(|(time, decision)| {
        let crate::egress::Decision { host, port, allowed, reason } = decision;
        EgressDecision { time: timestamp(time), host, port, allowed, reason }
    });
    Json(decisions.collect())
}

/// Tells whether a sandbox exists, and whether its project is whole.
#[utoipa::path(get, path = "/api/v1/sandboxes/{id}/status", operation_id = "getStatus",
    responses((status = 200, description = "Done", body = Status)))]
pub async fn status(api: State, Id(id): Id) -> Reply<Json<Status>> {
    let existing = async {
        let sandbox = api.sandboxes.get(id)?;
        let (has_package_json, has_node_modules) = sandbox.project_state().await?;
        let ready = has_package_json && has_node_modules;
        let (ready, has_package_json, has_node_modules) = (Some(ready), Some(has_package_json), Some(has_node_modules));
        Ok::<_, crate::Error>(Status {
            exists: true,
            ready,
            has_package_json,
            has_node_modules,
            details: Some(details(&sandbox)),
        })
    };
    match existing.await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Json(Status::default())),
        status => Ok(Json(status?)),
    }
}
