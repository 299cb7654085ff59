//! A gateway's routes. A few are about the whole fleet, and all others go to a host unchanged.

use super::{
    auth,
    body::Budget,
    failure::{self, Failure, Reply},
    fleet_bridge::{ask_all_hosts, forward_to_host, head_of, response_of},
    gateway_runs,
    observe::{self, METRICS_TYPE},
    request::{Key, Query},
    request_limit::{self, RequestLimiter},
    routes::serve_openapi,
    trace,
};
use crate::{
    api::{CreateRequest, DEFAULT_POOL, Health, HostInfo, optional_text, paths},
    error::{Doing, ErrorKind, Result},
    fleet::{Gateway, NewRun, is_pool_name},
    metrics,
    sandbox::{ConnectionLimit, run_of_token},
};
use axum::{
    Json, Router,
    body::Body,
    extract::{Request, State},
    http::{Method, StatusCode, header, request::Parts},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::{StreamExt, stream};
use secrecy::SecretString;
use serde_json::Value;
use std::{collections::HashSet, sync::Arc};

struct GatewayState {
    fleet: Arc<Gateway>,
    token: SecretString,
    bodies: Budget,
    /// Anyone can make up a run token, so such requests are counted apart from those with the API token.
    unchecked_requests: RequestLimiter,
    websockets: ConnectionLimit,
}

type App = State<Arc<GatewayState>>;

pub fn router(fleet: Arc<Gateway>, token: SecretString) -> Router {
    let state = Arc::new(GatewayState {
        fleet: fleet.clone(),
        token,
        bodies: Budget::new(),
        unchecked_requests: RequestLimiter::default(),
        websockets: ConnectionLimit::of_server(),
    });
    Router::new()
        .route(paths::HEALTH, get(observe::health))
        .route(paths::READY, get(ready))
        .route(paths::METRICS, get(metrics))
        .route(paths::OPENAPI, get(serve_openapi))
        .route(paths::HOSTS, get(hosts))
        .route(paths::SANDBOXES, get(list_sandboxes).post(create))
        .route(paths::SANDBOXES_WITH_SLASH, get(list_sandboxes).post(create))
        .route(paths::RUNS, get(gateway_runs::list).with_state(fleet.clone()))
        .route(paths::RUN_EVENTS, get(gateway_runs::timeline).with_state(fleet))
        .route(paths::WORKSPACES, get(list_workspaces))
        .route(
            paths::WORKSPACE,
            get(download_or_delete_workspace).delete(download_or_delete_workspace),
        )
        .fallback(forward)
        .method_not_allowed_fallback(failure::method_not_allowed)
        .layer(middleware::from_fn_with_state(
            RequestLimiter::default(),
            request_limit::admit,
        ))
        .layer(middleware::from_fn_with_state(state.clone(), check_token))
        .layer(middleware::from_fn(trace::trace))
        .with_state(state)
}

/// A request with a run token goes to that run's host whatever its route, because only that host can check the token.
async fn check_token(app: App, request: Request, next: Next) -> Response {
    if auth::is_open(&request) || auth::has_api_token(&request, &app.token) {
        return next.run(request).await;
    }
    let Some(run) = auth::bearer(&request).and_then(run_of_token) else {
        return auth::unauthorized();
    };
    let fleet = &app.fleet;
    let websockets = &app.websockets;
    let forward = |request: Request| async move {
        let (parts, body) = request.into_parts();
        let reply = forward_to_host(fleet, websockets, Some(run), head_of(&parts, false), &parts, body).await;
        reply.map_err(Failure).into_response()
    };
    app.unchecked_requests.answer(request, forward).await
}

async fn forward(app: App, parts: Parts, body: Body) -> Reply<Response> {
    let path = parts.uri.path();
    if !path.starts_with(paths::SANDBOXES_WITH_SLASH) {
        return Ok(failure::route_not_found().await);
    }
    Ok(forward_to_host(
        &app.fleet,
        &app.websockets,
        paths::run_of(path),
        head_of(&parts, true),
        &parts,
        body,
    )
    .await?)
}

/// The gateway reads the body only to learn the run's id, key, pool and source. The host gets it unchanged.
async fn create(app: App, parts: Parts, body: Body) -> Reply<Response> {
    let body = app.bodies.read(None, body).await?;
    let request: CreateRequest = body.parse()?;
    let pool = optional_text(&request.pool).unwrap_or_else(|| DEFAULT_POOL.to_owned());
    let (id, options) = request.parse()?;
    if !is_pool_name(&pool) {
        let message = "invalid pool: use up to 63 letters, digits, dashes and underscores";
        return Err(ErrorKind::Invalid.error(message).into());
    }
    let body = body.into_bytes();
    let mut head = head_of(&parts, true);
    head.headers.retain(|(name, _)| name != "content-length");
    head.headers.push(("content-length".into(), body.len().to_string()));
    let run = NewRun {
        id,
        key: options.key.as_deref(),
        pool: &pool,
        source: options.from,
    };
    let reply = app.fleet.create(run, head, stream::iter([Ok(body)]).boxed()).await?;
    Ok(response_of(reply))
}

async fn ready(app: App) -> Reply<Json<Health>> {
    observe::readiness_reply(app.fleet.check_contact().is_ok() && !app.fleet.hosts().is_empty())
}

async fn hosts(app: App) -> Reply<Json<Vec<HostInfo>>> {
    app.fleet.check_contact()?;
    Ok(Json(app.fleet.hosts().into_iter().map(|host| host.info).collect()))
}

/// Hosts listen on no port, so their metrics are fetched through here too.
async fn metrics(app: App, query: Query, parts: Parts) -> Reply<Response> {
    let hosts = app.fleet.hosts();
    if let Some(id) = query.get("host") {
        let host = hosts.iter().find(|host| host.info.id == id);
        let host = host.ok_or_else(|| ErrorKind::NotFound.error("host not found"))?;
        let reply = app.fleet.ask_host(&host.address, head_of(&parts, true)).await?;
        return Ok(response_of(reply));
    }
    let sum = |count: fn(&HostInfo) -> usize| {
        hosts
            .iter()
            .map(|host| count(&host.info))
            .fold(0, usize::saturating_add)
    };
    let text = metrics::gauges(&[
        ("sandbox_fleet_hosts", "Hosts that are reporting in.", hosts.len()),
        (
            "sandbox_fleet_capacity",
            "Sandboxes that they can hold.",
            sum(|info| info.capacity),
        ),
        (
            "sandbox_fleet_running",
            "Sandboxes that they hold.",
            sum(|info| info.running),
        ),
        (
            "sandbox_fleet_waiting",
            "Creates that wait at this gateway.",
            app.fleet.waiting_creates(),
        ),
    ]);
    Ok(([(header::CONTENT_TYPE, METRICS_TYPE)], text).into_response())
}

async fn list_sandboxes(app: App, query: Query, parts: Parts) -> Reply<Json<Vec<Value>>> {
    // The hosts apply the filters. A mistake in them must not look like a fleet that does not answer.
    query.label_filters()?;
    let mut sandboxes = merge_lists_of_hosts(&app.fleet, &parts).await?;
    sort_by_field(&mut sandboxes, "createdAt");
    // A host that was cut off may still have an older sandbox of a run, so only the newest of each is kept.
    let mut seen = HashSet::new();
    sandboxes.reverse();
    sandboxes.retain(|sandbox| seen.insert(sandbox["workflowExecutionId"].to_string()));
    sandboxes.reverse();
    Ok(Json(sandboxes))
}

async fn list_workspaces(app: App, parts: Parts) -> Reply<Json<Vec<Value>>> {
    let mut workspaces = merge_lists_of_hosts(&app.fleet, &parts).await?;
    // Every host sees the store, but only one knows that a key is in use, and that host's entry is kept.
    workspaces.sort_by_key(|workspace| workspace["state"] == "saved" || workspace["state"] == "interrupted");
    sort_by_field(&mut workspaces, "key");
    workspaces.dedup_by(|a, b| a["key"] == b["key"]);
    Ok(Json(workspaces))
}

fn sort_by_field(items: &mut [Value], field: &str) {
    items.sort_by(|a, b| a[field].as_str().cmp(&b[field].as_str()));
}

/// Merges the lists of all hosts that answer, and fails only if none of them does.
///
/// The items stay plain JSON, so that the fields of a newer host pass through an older gateway.
async fn merge_lists_of_hosts(fleet: &Arc<Gateway>, parts: &Parts) -> Result<Vec<Value>> {
    let lists: Vec<_> = ask_all_hosts::<Vec<Value>>(fleet, head_of(parts, true))?
        .collect()
        .await;
    if !lists.is_empty() && lists.iter().all(|(_, list)| list.is_none()) {
        return Err(ErrorKind::Unavailable.error("no host gave its list"));
    }
    let items: HashSet<Value> = lists.into_iter().filter_map(|(_, list)| list).flatten().collect();
    Ok(items.into_iter().collect())
}

/// A download comes from the first host that has the workspace. A deletion goes to all hosts.
async fn download_or_delete_workspace(app: App, Key(key): Key, parts: Parts) -> Reply<Response> {
    // It gets a task of its own, so that a caller who hangs up can't leave a deletion half done.
    tokio::spawn(ask_hosts_for_workspace(app, key, parts))
        .await
        .doing("finish a background task")?
}

async fn ask_hosts_for_workspace(app: App, key: String, parts: Parts) -> Reply<Response> {
    let is_deletion = parts.method == Method::DELETE;
    if is_deletion {
        app.fleet.remove_key_claim(&key).await?;
    }
    let is_found = |reply: &Result<Response>| {
        reply
            .as_ref()
            .is_ok_and(|reply| reply.status() != StatusCode::NOT_FOUND)
    };
    // Finding the workspace is better than a 404, and a 404 is better than no answer.
    let mut best = Err(ErrorKind::Unavailable.error("no host is reporting in"));
    for host in app.fleet.hosts() {
        let reply = app.fleet.ask_host(&host.address, head_of(&parts, true)).await;
        let reply = reply.map(response_of);
        if !is_found(&best) && (reply.is_ok() || best.is_err()) {
            best = reply;
        }
        if is_found(&best) && !is_deletion {
            break;
        }
    }
    Ok(best?)
}
