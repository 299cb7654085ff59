//! Reads runs and their events from the database. A row that makes no sense is left out.

use super::record::{RunOutcome, RunRecord, Timeline, micros};
use crate::model::{ExecutionId, LabelFilter};
use rusqlite::{Connection, Result, params_from_iter, types::Value};
use serde::de::DeserializeOwned;
use std::time::SystemTime;

/// A run must match all that is given.
#[derive(Debug, Default)]
pub struct RunFilter {
    pub id: Option<ExecutionId>,
    pub labels: Vec<LabelFilter>,
    pub workspace_key: Option<String>,
    pub outcome: Option<RunOutcome>,
    /// It was created at this time or later.
    pub since: Option<SystemTime>,
    /// It was created before this time.
    pub before: Option<SystemTime>,
    pub limit: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct EventFilter {
    pub id: ExecutionId,
    /// Chooses among the runs that have had this id. By default it is the latest.
    pub created_at: Option<SystemTime>,
    pub after: u64,
    pub limit: u32,
    /// Whether the last events are wanted, and not the first.
    pub from_end: bool,
}

/// A record with its key.
pub struct StoredRun {
    pub key: i64,
    pub record: RunRecord,
}

/// The conditions of a query. Callers' values are only ever its parameters.
#[derive(Default)]
struct Conditions {
    clauses: Vec<&'static str>,
    values: Vec<Value>,
}

impl Conditions {
    fn add(&mut self, clause: &'static str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.clauses.push(clause);
            self.values.push(value.into());
        }
    }
}

/// Gives the runs newest first.
pub fn runs(connection: &Connection, filter: &RunFilter) -> Result<Vec<StoredRun>> {
    let mut conditions = Conditions::default();
    let mut labels: Vec<&LabelFilter> = filter.labels.iter().collect();
    // A label with a value is likely to match fewer runs, so the search starts from such a one.
    labels.sort_by_key(|label| label.value.is_none());
    let is_narrow = filter.id.is_some() || filter.workspace_key.is_some();
    let (source, order) = match labels.first().filter(|_| !is_narrow) {
        Some(label) => {
            conditions.add("first.key = ?", Some(label.key.clone()));
            conditions.add("first.value = ?", label.value.clone());
            conditions.add("first.run < ?", filter.before.map(micros));
            conditions.add("first.run >= ?", filter.since.map(micros));
            labels.remove(0);
            ("labels AS first CROSS JOIN runs ON created = first.run", "first.run")
        }
        None => {
            conditions.add("created < ?", filter.before.map(micros));
            conditions.add("created >= ?", filter.since.map(micros));
            ("runs", "created")
        }
    };
    conditions.add("id = ?", filter.id.map(|id| id.to_string()));
    conditions.add("workspace_key = ?", filter.workspace_key.clone());
    conditions.add("outcome = ?", filter.outcome.map(|outcome| outcome.to_string()));
    for label in labels {
        let has_label = "EXISTS (SELECT 1 FROM labels WHERE run = created AND key = ? AND value = coalesce(?, value))";
        conditions.add(has_label, Some(label.key.clone()));
        conditions.values.push(label.value.clone().into());
    }
    let clauses: String = conditions
        .clauses
        .iter()
        .map(|clause| format!(" AND {clause}"))
        .collect();
    let query = format!(
        "SELECT created, (SELECT json FROM records WHERE run = created) FROM {source} WHERE true{clauses}
         ORDER BY {order} DESC LIMIT {}",
        filter.limit
    );
    let rows = read(connection, &query, &conditions.values)?;
    Ok(rows
        .into_iter()
        .map(|(key, record)| StoredRun { key, record })
        .collect())
}

/// Gives the runs that had not ended when their daemon last wrote.
pub fn unfinished_runs(connection: &Connection) -> Result<Vec<StoredRun>> {
    let query = "SELECT created, json FROM runs JOIN records ON run = created WHERE ended IS NULL ORDER BY created";
    let rows = read(connection, query, &[])?;
    Ok(rows
        .into_iter()
        .map(|(key, record)| StoredRun { key, record })
        .collect())
}

pub fn timeline(connection: &Connection, filter: EventFilter) -> Result<Option<Timeline>> {
    let Some(StoredRun { key, record }) = runs(connection, &filter.of_run())?.pop() else {
        return Ok(None);
    };
    let direction = if filter.from_end { "DESC" } else { "ASC" };
    let query =
        format!("SELECT number, json FROM events WHERE run = ? AND number > ? ORDER BY number {direction} LIMIT ?");
    let after = i64::try_from(filter.after).unwrap_or(i64::MAX);
    let mut rows = read(connection, &query, &[key.into(), after.into(), filter.limit.into()])?;
    rows.sort_by_key(|(number, _)| *number);
    Ok(Some(Timeline {
        run: record,
        events: rows.into_iter().map(|(_, event)| event).collect(),
    }))
}

impl EventFilter {
    fn of_run(&self) -> RunFilter {
        RunFilter {
            id: Some(self.id),
            since: self.created_at,
            before: self.created_at.map(|time| time + std::time::Duration::from_micros(1)),
            limit: 1,
            ..RunFilter::default()
        }
    }
}

/// Each row of the query is a number and JSON.
fn read<T: DeserializeOwned>(connection: &Connection, query: &str, values: &[Value]) -> Result<Vec<(i64, T)>> {
    let mut statement = connection.prepare(query)?;
    let mut rows = statement.query(params_from_iter(values))?;
    let mut found = Vec::new();
    while let Some(row) = rows.next()? {
        let parsed = row
            .get_ref(1)?
            .as_str()
            .ok()
            .and_then(|json| serde_json::from_str(json).ok());
        if let Some(value) = parsed {
            found.push((row.get(0)?, value));
        }
    }
    Ok(found)
}
