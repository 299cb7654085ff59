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
use futures::StreamExt;
use std::{sync::Arc, time::Duration};

pub async fn list(State(fleet): State<Arc<Gateway>>, query: Query, parts: Parts) -> Reply<Json<RunPage>> {
    let limit = run_filter(&query)?.limit;
    let mut runs = Vec::new();
    let mut has_more = false;
    let mut silent_hosts = Vec::new();
    let mut answers = ask_all_hosts::<RunPage>(&fleet, head_of(&parts, true))?;
    while let Some((host, page)) = answers.next().await {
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
    let wanted_time = event_filter(id, &query, &parts.headers)?.created_at;
    if let Some(time) = wanted_time {
        let in_utc = |time| DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::Micros, true);
        uri += &format!(
            "&since={}&before={}",
            in_utc(time),
            in_utc(time + Duration::from_micros(1))
        );
    }
    let head = head_of(&parts, true);
    let mut answers = ask_all_hosts::<RunPage>(&fleet, RequestHead { uri, ..head.clone() })?;
    let mut found = Vec::new();
    let mut silent_host = None;
    while let Some((host, page)) = answers.next().await {
        let Some(mut page) = page else {
            silent_host = Some(host.info.id);
            continue;
        };
        let Some(run) = page.runs.pop() else { continue };
        found.push((run.created_at, host));
        // No other host can have a better answer, so a silent one is not waited for.
        if wanted_time.is_some() || run.ended_at.is_none() {
            break;
        }
    }
    match (found.iter().max_by_key(|(created_at, _)| created_at), silent_host) {
        (Some((_, host)), _) => Ok(response_of(fleet.ask_host(&host.address, head).await?)),
        (None, Some(host)) => {
            let message = format!("the host {host} did not answer, and no other has this run");
            Err(ErrorKind::Unavailable.error(message).into())
        }
        (None, None) => Err(ErrorKind::NotFound.error("run not found").into()),
    }
}
