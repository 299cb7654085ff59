//! Lists the sandboxes that were created through this listener.

use super::{
    description::{TEMPLATE, describe, state_of},
    edge::{Shared, parameter, query_of},
    failure::{Failure, Reply},
};
use crate::api::SandboxInfo;
use axum::{
    Json,
    http::Uri,
    response::{AppendHeaders, IntoResponse, Response},
};
use chrono::DateTime;
use percent_encoding::percent_decode_str;

const MAX_PAGE: usize = 100;

pub async fn list(edge: Shared, uri: Uri) -> Reply<Response> {
    let query = query_of(&uri);
    let get = |name| parameter(&query, name);
    let limit = match get("limit").map(str::parse) {
        None => MAX_PAGE,
        Some(Ok(limit @ 1..)) => MAX_PAGE.min(limit),
        Some(_) => return Err(Failure::invalid("invalid limit: use 1 or more")),
    };
    let started_after = get("startedAfter").map(DateTime::parse_from_rfc3339).transpose();
    let started_after = started_after.map_err(|_| Failure::invalid("invalid startedAfter: use RFC 3339"))?;
    let states = query.iter().filter(|(name, _)| name == "state");
    let states: Vec<&str> = states.flat_map(|(_, names)| names.split(',')).collect();
    // The SDKs encode each key and value, and then the pairs as a query.
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = form_urlencoded::parse(get("metadata").unwrap_or_default().as_bytes());
    let mut labels: Vec<_> = pairs.map(|(key, value)| (decode(&key), decode(&value))).collect();
    labels.extend(get("template").map(|name| (TEMPLATE.into(), name.into())));

    let mut sandboxes = edge.client.list_with_labels(&[TEMPLATE]).await?;
    sandboxes.retain(|info| {
        let started = DateTime::parse_from_rfc3339(&info.created_at).ok();
        (states.is_empty() || states.contains(&state_of(info)))
            && labels.iter().all(|(key, value)| info.labels.get(key) == Some(value))
            && started >= started_after
    });
    sandboxes.sort_by_cached_key(place_of);
    let is_ascending = get("order") == Some("asc");
    if !is_ascending {
        sandboxes.reverse();
    }
    if let Some(last) = get("nextToken") {
        sandboxes.retain(|info| place_of(info) != last && (place_of(info).as_str() > last) == is_ascending);
    }
    let next = (sandboxes.len() > limit).then(|| ("x-next-token", place_of(&sandboxes[limit - 1])));
    let page: Vec<_> = sandboxes.iter().take(limit).map(describe).collect();
    Ok((AppendHeaders(next), Json(page)).into_response())
}

fn place_of(info: &SandboxInfo) -> String {
    format!("{}_{}", info.created_at, info.workflow_execution_id)
}
