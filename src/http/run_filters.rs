//! Reads the queries of the routes for the history, on a daemon and on a gateway.

use super::request::Query;
use crate::{
    error::{Error, ErrorKind, Result},
    history::{EventFilter, RunFilter, RunOutcome},
    model::ExecutionId,
};
use axum::http::HeaderMap;
use chrono::DateTime;
use std::time::SystemTime;
use strum::VariantArray;

const DEFAULT_RUNS: u32 = 50;
const MAX_RUNS: u32 = 200;
pub const MAX_EVENTS: u32 = 1000;
const MAX_LABEL_FILTERS: usize = 64;

pub fn run_filter(query: &Query) -> Result<RunFilter> {
    let parse_outcome = |text: String| {
        let names: Vec<String> = RunOutcome::VARIANTS.iter().map(ToString::to_string).collect();
        text.trim()
            .parse()
            .map_err(|_| invalid("outcome", &format!("one of {}", names.join(", "))))
    };
    let labels = query.label_filters()?;
    if labels.len() > MAX_LABEL_FILTERS {
        return Err(invalid("label", &format!("up to {MAX_LABEL_FILTERS}")));
    }
    Ok(RunFilter {
        id: query
            .get("workflowExecutionId")
            .map(|id| id.trim().parse())
            .transpose()?,
        labels,
        workspace_key: query.get("workspaceKey").or(query.get("key")),
        outcome: query.get("outcome").map(parse_outcome).transpose()?,
        since: time(query, "since")?,
        before: time(query, "before")?,
        limit: limit(query, "limit", MAX_RUNS)?.unwrap_or(DEFAULT_RUNS),
    })
}

pub fn event_filter(id: ExecutionId, query: &Query, headers: &HeaderMap) -> Result<EventFilter> {
    let last_event_id = headers.get("last-event-id").and_then(|value| value.to_str().ok());
    let after = last_event_id
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
        .or(query.get("after"));
    let after = after.map(|text| text.trim().parse().map_err(|_| invalid("after", "an event's number")));
    let last = limit(query, "last", MAX_EVENTS)?;
    Ok(EventFilter {
        id,
        created_at: time(query, "createdAt")?,
        after: after.transpose()?.unwrap_or(0),
        limit: last.unwrap_or(MAX_EVENTS),
        from_end: last.is_some(),
    })
}

fn limit(query: &Query, name: &str, max: u32) -> Result<Option<u32>> {
    let parse = |text: String| text.trim().parse().ok().filter(|count| (1..=max).contains(count));
    query
        .get(name)
        .map(|text| parse(text).ok_or_else(|| invalid(name, &format!("1 to {max}"))))
        .transpose()
}

fn time(query: &Query, name: &str) -> Result<Option<SystemTime>> {
    let expected = "a time such as 2026-05-01T12:00:00Z, a date, or an age such as 2h";
    query
        .get(name)
        .map(|text| parse_time(text.trim()).ok_or_else(|| invalid(name, expected)))
        .transpose()
}

/// A time with no zone is in UTC.
fn parse_time(text: &str) -> Option<SystemTime> {
    // A `+` that was not encoded arrives as a space.
    let with_plus = text.rsplit_once(' ').map(|(time, zone)| format!("{time}+{zone}"));
    let spellings = [text.into(), format!("{text}Z"), format!("{text}T00:00:00Z")];
    let mut spellings = spellings.into_iter().chain(with_plus);
    match spellings.find_map(|spelling| DateTime::parse_from_rfc3339(&spelling).ok()) {
        Some(time) => Some(time.into()),
        None => SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?),
    }
}

fn invalid(name: &str, expected: &str) -> Error {
    ErrorKind::Invalid.error(format!("invalid {name}: use {expected}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn a_time_is_read_as_people_write_it_or_refused() {
        let second_day = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(86_400));
        for text in [
            "1970-01-02",
            "1970-01-02T00:00:00Z",
            "1970-01-02 00:00:00",
            "1970-01-02T02:00:00.000+02:00",
            "1970-01-02T02:00:00 02:00",
        ] {
            assert_eq!(parse_time(text), second_day, "{text}");
        }
        assert!(parse_time("2h").unwrap().elapsed().unwrap() >= Duration::from_secs(7200));
        for text in ["02/01/1970", "7", "yesterday"] {
            assert_eq!(parse_time(text), None, "{text}");
        }
    }
}
