//! A gateway's routes: the few that are about the whole fleet. All else goes to a host as it is.

use super::{
    admission::{self, Admission},
    auth,
    body::Budget,
    failure::{self, Reply},
    fleet_bridge::{chunks_of, head_of, response_of},
    observe::{self, METRICS_TYPE},
    request::{Key, Query},
    routes::serve_openapi,
    trace,
};
use crate::{
    ErrorKind, HostInfo, Result,
    api::{CreateRequest, DEFAULT_POOL, Health, paths},
    error::Doing,
    fleet::{Ask, Gateway, is_pool_name},
    sandbox::run_of_token,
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
use std::sync::{Arc, atomic::Ordering};

const HOSTS_AT_ONCE: usize = 32;
const MAX_LIST_BYTES: usize = 32 << 20;

struct Front {
    fleet: Arc<Gateway>,
    token: SecretString,
    bodies: Budget,
    /// Anyone can make up a run's token, so these requests take no place from those with the API token.
    unchecked_requests: Admission,
}

type Shared = State<Arc<Front>>;

pub fn router(fleet: Arc<Gateway>, token: SecretString) -> Router {
    let front = Arc::new(Front { fleet, token, bodies: Budget::new(), unchecked_requests: Admission::default() });
    let all = get(list_sandboxes).post(create);
    Router::new()
        .route(paths::HEALTH, get(observe::health))
        .route(paths::READY, get(ready))
        .route(paths::METRICS, get(metrics))
        .route(paths::OPENAPI, get(serve_openapi))
        .route(paths::HOSTS, get(hosts))
        .route(paths::SANDBOXES, all.clone())
        .route(paths::SANDBOXES_WITH_SLASH, all)
        .route(paths::WORKSPACES, get(list_workspaces))
        .route(paths::WORKSPACE, get(workspace).delete(workspace))
        .fallback(forward)
        .method_not_allowed_fallback(failure::method_not_allowed)
        .layer(middleware::from_fn_with_state(Admission::default(), admission::admit))
        .layer(middleware::from_fn_with_state(front.clone(), guard))
        .layer(middleware::from_fn(trace::trace))
        .with_state(front)
}

/// A run's token goes to that run's host whatever the route, since only that host can judge it.
async fn guard(front: Shared, request: Request, next: Next) -> Response {
    if auth::is_open(&request) || auth::has_api_token(&request, &front.token) {
        return next.run(request).await;
    }
    let Some(run) = auth::bearer(&request).and_then(run_of_token) else { return auth::unauthorized() };
    let fleet = &front.fleet;
    let forward = |request: Request| async move {
        let (parts, body) = request.into_parts();
        let reply = fleet.forward(Some(run), head_of(&parts, false), chunks_of(body)).await;
        reply.map(response_of).map_err(failure::Failure).into_response()
    };
    front.unchecked_requests.answer(request, forward).await
}

async fn forward(front: Shared, parts: Parts, body: Body) -> Reply<Response> {
    if !parts.uri.path().starts_with(paths::SANDBOXES_WITH_SLASH) {
        return Ok(failure::route_not_found().await);
    }
    let run = paths::run_of(parts.uri.path());
    Ok(response_of(front.fleet.forward(run, head_of(&parts, true), chunks_of(body)).await?))
}

async fn create(front: Shared, parts: Parts, body: Body) -> Reply<Response> {
    let body = front.bodies.read(None, body).await?;
    let request: CreateRequest = body.parse()?;
    let pool = Some(request.pool.trim()).filter(|pool| !pool.is_empty()).unwrap_or(DEFAULT_POOL).to_owned();
    let (run, options) = request.parse()?;
    if !is_pool_name(&pool) {
        return Err(ErrorKind::Invalid
            .error("invalid pool: use up to 63 letters, digits, dashes and underscores")
            .into());
    }
    let (mut head, body) = (head_of(&parts, true), body.into_bytes());
    head.headers.retain(|(name, _)| name != "content-length");
    head.headers.push(("content-length".into(), body.len().to_string()));
    Ok(response_of(
        front.fleet.create(run, options.key.as_deref(), &pool, head, stream::iter([Ok(body)]).boxed()).await?,
    ))
}

async fn ready(front: Shared) -> Reply<Json<Health>> {
    observe::readiness_reply(front.fleet.check_contact().is_ok() && !front.fleet.hosts().is_empty())
}

async fn hosts(front: Shared) -> Reply<Json<Vec<HostInfo>>> {
    front.fleet.check_contact()?;
    Ok(Json(front.fleet.hosts().into_iter().map(|(_, info)| info).collect()))
}

/// Hosts listen on no port, so theirs are fetched through here.
async fn metrics(front: Shared, query: Query, parts: Parts) -> Reply<Response> {
    let hosts = front.fleet.hosts();
    if let Some(id) = query.get("host") {
        let (place, _) =
            hosts.iter().find(|(_, info)| info.id == id).ok_or_else(|| ErrorKind::NotFound.error("host not found"))?;
        return Ok(response_of(front.fleet.call(place, head_of(&parts, true), stream::empty().boxed()).await?));
    }
    let sum =
        |count: fn(&HostInfo) -> usize| hosts.iter().fold(0usize, |sum, (_, info)| sum.saturating_add(count(info)));
    let text = crate::metrics::gauges(&[
        ("sandbox_fleet_hosts", "Hosts that are reporting in.", hosts.len()),
        ("sandbox_fleet_capacity", "Sandboxes that they can hold.", sum(|info| info.capacity)),
        ("sandbox_fleet_running", "Sandboxes that they hold.", sum(|info| info.running)),
        ("sandbox_fleet_waiting", "Creates that wait at this gateway.", front.fleet.waiting.load(Ordering::Relaxed)),
    ]);
    Ok(([(header::CONTENT_TYPE, METRICS_TYPE)], text).into_response())
}

async fn list_sandboxes(front: Shared, parts: Parts) -> Reply<Json<Vec<Value>>> {
    let mut all = gather(&front, &parts).await?;
    // A host that was cut off may still have an older sandbox of a run.
    sort_by(&mut all, "createdAt");
    let mut seen = std::collections::HashSet::new();
    let mut latest: Vec<Value> =
        all.into_iter().rev().filter(|sandbox| seen.insert(sandbox["workflowExecutionId"].to_string())).collect();
    latest.reverse();
    Ok(Json(latest))
}

async fn list_workspaces(front: Shared, parts: Parts) -> Reply<Json<Vec<Value>>> {
    let mut all = gather(&front, &parts).await?;
    // Each host sees the store, and only one that a key is in use.
    all.sort_by_key(|workspace| workspace["state"] == "saved");
    sort_by(&mut all, "key");
    all.dedup_by(|a, b| a["key"] == b["key"]);
    Ok(Json(all))
}

fn sort_by(items: &mut [Value], field: &str) {
    items.sort_by(|a, b| a[field].as_str().cmp(&b[field].as_str()));
}

/// The lists of all hosts that answer. It fails only if none does.
async fn gather(front: &Front, parts: &Parts) -> Result<Vec<Value>> {
    front.fleet.check_contact()?;
    let head = Ask { method: "GET".into(), ..head_of(parts, true) };
    let list = |(place, _)| {
        let (fleet, head) = (front.fleet.clone(), head.clone());
        async move {
            let fetch = async {
                let reply = response_of(fleet.call(&place, head, stream::empty().boxed()).await.ok()?);
                serde_json::from_slice::<Vec<Value>>(
                    &axum::body::to_bytes(reply.into_body(), MAX_LIST_BYTES).await.ok()?,
                )
                .ok()
            };
            tokio::time::timeout(std::time::Duration::from_secs(10), fetch).await.ok().flatten()
        }
    };
    let lists = stream::iter(front.fleet.hosts()).map(list).buffer_unordered(HOSTS_AT_ONCE);
    let (mut lists, mut all, mut answered) = (std::pin::pin!(lists), std::collections::HashSet::new(), None);
    while let Some(list) = lists.next().await {
        answered = Some(answered == Some(true) || list.is_some());
        all.extend(list.into_iter().flatten());
    }
    if answered == Some(false) {
        Err(ErrorKind::Unavailable.error("no host gave its list"))
    } else {
        Ok(all.into_iter().collect())
    }
}

/// A download comes from the first host that has it. A deletion goes to all.
async fn workspace(front: Shared, Key(key): Key, parts: Parts) -> Reply<Response> {
    // A task of its own, so that a caller who hangs up can't leave a deletion half done.
    tokio::spawn(ask_hosts_for_workspace(front, key, parts)).await.doing("finish a background task")?
}

async fn ask_hosts_for_workspace(front: Shared, key: String, parts: Parts) -> Reply<Response> {
    let is_deletion = parts.method == Method::DELETE;
    if is_deletion {
        front.fleet.forget_key(&key).await?;
    }
    let mut best = Err(ErrorKind::Unavailable.error("no host is reporting in"));
    for (place, _) in front.fleet.hosts() {
        let reply = front.fleet.call(&place, head_of(&parts, true), stream::empty().boxed()).await.map(response_of);
        let is_found =
            |reply: &Result<Response>| reply.as_ref().is_ok_and(|reply| reply.status() != StatusCode::NOT_FOUND);
        if !is_found(&best) && (reply.is_ok() || best.is_err()) {
            best = reply;
        }
        if is_found(&best) && !is_deletion {
            break;
        }
    }
    Ok(best?)
}
