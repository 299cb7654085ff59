//! The history of a fleet. Each host has its own, so a gateway asks them all.

use super::{
    failure::Reply,
    fleet_bridge::{ask_all_hosts, head_of, response_of},
    request::{Id, Query},
    run_filters::{event_filter, run_filter},
};
use crate::{
    api::{RunPage, paths},
    error::ErrorKind,
    fleet::{Gateway, RequestHead},
};
use axum::{Json, extract::State, http::request::Parts, response::Response};
use chrono::{DateTime, SecondsFormat, Utc};
use std::{sync::Arc, time::Duration};

pub async fn list(State(fleet): State<Arc<Gateway>>, query: Query, parts: Parts) -> Reply<Json<RunPage>> {
    let limit = run_filter(&query)?.limit;
    let mut runs = Vec::new();
    let mut has_more = false;
    let mut silent_hosts = Vec::new();
    for (host, page) in ask_all_hosts::<RunPage>(&fleet, head_of(&parts, true)).await? {
        match page {
            Some(page) => {
                has_more |= page.next.is_some();
                runs.extend(page.runs);
            }
            None => silent_hosts.push(host.info.id),
        }
    }
    silent_hosts.sort();
    Ok(Json(RunPage {
        silent_hosts,
        ..RunPage::of(runs, limit as usize, has_more)
    }))
}

/// The request goes to the host that has the latest run of that id, or the one that it names.
pub async fn timeline(State(fleet): State<Arc<Gateway>>, Id(id): Id, query: Query, parts: Parts) -> Reply<Response> {
    let mut uri = format!("{}?workflowExecutionId={id}&limit=1", paths::RUNS);
    if let Some(time) = event_filter(id, &query, &parts.headers)?.created_at {
        let just_after = DateTime::<Utc>::from(time + Duration::from_micros(1));
        uri += &format!("&before={}", just_after.to_rfc3339_opts(SecondsFormat::Micros, true));
    }
    let pages = ask_all_hosts::<RunPage>(
        &fleet,
        RequestHead {
            uri,
            ..head_of(&parts, true)
        },
    )
    .await?;
    let with_run = pages
        .iter()
        .filter_map(|(host, page)| Some((&page.as_ref()?.runs.first()?.created_at, host)));
    if let Some((_, host)) = with_run.max_by_key(|(created_at, _)| *created_at) {
        return Ok(response_of(fleet.ask_host(&host.address, head_of(&parts, true)).await?));
    }
    Err(match pages.iter().find(|(_, page)| page.is_none()) {
        Some((host, _)) => ErrorKind::Unavailable.error(format!(
            "the host {} did not answer, and no other has this run",
            host.info.id
        )),
        None => ErrorKind::NotFound.error("run not found"),
    }
    .into())
}
