//! Routes that create, describe and end sandboxes.

use super::{
    failure::Reply,
    request::{Id, Live, Query, SecretName},
    state::App,
};
use crate::{
    api::{
        CreateRequest, DestroyResult, Done, EgressDecision, EgressRequest, SandboxDescription, SecretValueRequest,
        Status, Token, paths,
    },
    error::{ErrorCode, ErrorKind, Result},
    manager::Sandboxes,
    model::ExecutionId,
    persist::KeyClaim,
};
use axum::{
    Json,
    body::Body,
    http::{Extensions, StatusCode},
};
use secrecy::ExposeSecret;

/// Creates a sandbox, and answers once all of it is usable.
#[utoipa::path(post, path = paths::SANDBOXES, operation_id = "createSandbox", tag = "sandboxes",
    request_body = CreateRequest,
    responses((status = 201, description = "Created", body = SandboxDescription),
        (status = 200, description = "It existed", body = SandboxDescription)))]
pub async fn create(app: App, extensions: Extensions, body: Body) -> Reply<(StatusCode, Json<SandboxDescription>)> {
    let request = app
        .bodies
        .read(None, body)
        .await?
        .parse_noting_unknown::<CreateRequest>()?;
    // If `allow` were misspelt and ignored, the secret would be open to every request.
    if let Some(field) = request.unknown.iter().find(|field| field.starts_with("secrets.")) {
        let message = format!("invalid {field}: a secret has only env, value, hosts and allow");
        return Err(ErrorKind::Invalid.error(message).into());
    }
    let (id, mut options) = request.value.parse()?;
    // On a fleet's host, `fleet_bridge.rs` attaches this to the request.
    options.claim = extensions.get::<KeyClaim>().copied();
    let created = app.sandboxes.create_with(id, &options).await?;
    let mut description = SandboxDescription::of(&created.sandbox);
    if !request.unknown.is_empty() {
        description.add_warning(format!("unknown fields were ignored: {}", request.unknown.join(", ")));
    }
    let status = if created.is_new {
        StatusCode::CREATED
    } else {
        StatusCode::OK
    };
    Ok((status, Json(description)))
}

/// Lists the sandboxes, oldest first.
#[utoipa::path(get, path = paths::SANDBOXES, operation_id = "listSandboxes", tag = "sandboxes",
    params(("label" = Option<Vec<String>>, Query, description = "`key=value` or `key`. A sandbox must match all")),
    responses((status = 200, description = "Done", body = Vec<SandboxDescription>)))]
pub async fn list(app: App, query: Query) -> Reply<Json<Vec<SandboxDescription>>> {
    let filters = query.label_filters()?;
    let mut descriptions: Vec<_> = app.sandboxes.list().iter().map(SandboxDescription::of).collect();
    descriptions.retain(|description| filters.iter().all(|filter| filter.matches(&description.info.labels)));
    Ok(Json(descriptions))
}

/// Describes a sandbox.
#[utoipa::path(get, path = paths::SANDBOX, operation_id = "getSandbox", tag = "sandboxes",
    responses((status = 200, description = "Done", body = SandboxDescription)))]
pub async fn get(Live(sandbox): Live) -> Json<SandboxDescription> {
    Json(SandboxDescription::of(&sandbox))
}

/// Ends a run, and answers once its workspace is saved and gone.
#[utoipa::path(delete, path = paths::SANDBOX, operation_id = "destroySandbox", tag = "sandboxes",
    responses((status = 200, description = "Done", body = DestroyResult)))]
pub async fn destroy(app: App, Id(id): Id) -> Reply<Json<DestroyResult>> {
    match app.sandboxes.destroy(id).await {
        Ok(()) => Ok(Json(DestroyResult::complete())),
        // The run has ended all the same, and asking again would not help.
        Err(error) if error.has_code(ErrorCode::SavePending) => {
            Ok(Json(DestroyResult::with_save_pending(error.to_string())))
        }
        Err(error) => Err(app.sandboxes.explain(id, error).await.into()),
    }
}

/// The same as deleting the sandbox.
#[utoipa::path(post, path = paths::COMPLETE, operation_id = "completeSandbox", tag = "sandboxes",
    responses((status = 200, description = "Done", body = DestroyResult)))]
pub async fn complete(app: App, id: Id) -> Reply<Json<DestroyResult>> {
    destroy(app, id).await
}

/// Makes a token for this run alone.
#[utoipa::path(post, path = paths::TOKENS, operation_id = "issueToken", tag = "sandboxes",
    responses((status = 200, description = "Done", body = Token)))]
pub async fn issue_token(Live(sandbox): Live) -> Reply<Json<Token>> {
    let token = sandbox.tokens().issue().await?;
    sandbox.recorder().mask.add([token.expose_secret()]);
    Ok(Json(Token {
        token: token.expose_secret().into(),
    }))
}

/// Replaces the value of one of the run's secrets.
#[utoipa::path(put, path = paths::SECRET, operation_id = "putSecret", tag = "sandboxes",
    request_body = SecretValueRequest, responses((status = 200, description = "Done", body = Done)))]
pub async fn put_secret(app: App, Live(sandbox): Live, SecretName(name): SecretName, body: Body) -> Reply<Json<Done>> {
    let request: SecretValueRequest = app.bodies.parse(Some(sandbox.execution_id()), body).await?;
    sandbox.put_secret(&name, &request.value).await?;
    Ok(Json(Done::OK))
}

/// Lists the egress proxy's last 1,000 decisions, oldest first.
#[utoipa::path(get, path = paths::EGRESS, operation_id = "listEgress", tag = "sandboxes",
    responses((status = 200, description = "Done", body = Vec<EgressDecision>)))]
pub async fn egress(Live(sandbox): Live) -> Json<Vec<EgressDecision>> {
    let decisions = sandbox
        .instance()
        .egress_proxy
        .iter()
        .flat_map(|proxy| proxy.decisions());
    Json(decisions.map(EgressDecision::from).collect())
}

/// Replaces the run's egress rules, which ends its connections through the proxy.
#[utoipa::path(put, path = paths::EGRESS, operation_id = "setEgress", tag = "sandboxes",
    request_body = EgressRequest, responses((status = 200, description = "Done", body = Done)))]
pub async fn set_egress(app: App, Live(sandbox): Live, body: Body) -> Reply<Json<Done>> {
    let body = app.bodies.read(Some(sandbox.execution_id()), body).await?;
    let request = body.parse_noting_unknown::<EgressRequest>()?;
    // If `allow` were misspelt and ignored, the run would get all that the operator allows.
    if let Some(field) = request.unknown.first() {
        return Err(ErrorKind::Invalid
            .error(format!("invalid {field}: the rules have only allow and deny"))
            .into());
    }
    app.sandboxes
        .set_egress(sandbox, request.value.rules()?, request.value.denied_ranges()?)
        .await?;
    Ok(Json(Done::OK))
}

/// Tells whether a sandbox exists, and whether its project is complete.
#[utoipa::path(get, path = paths::STATUS, operation_id = "getStatus", tag = "sandboxes",
    responses((status = 200, description = "Done", body = Status)))]
pub async fn status(app: App, Id(id): Id) -> Reply<Json<Status>> {
    match status_of_existing(&app.sandboxes, id).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Json(Status::default())),
        status => Ok(Json(status?)),
    }
}

async fn status_of_existing(sandboxes: &Sandboxes, id: ExecutionId) -> Result<Status> {
    let sandbox = sandboxes.get(id)?;
    let project = sandbox.files().project_status().await?;
    Ok(Status::of(&sandbox, project))
}
