//! The database's schema, and all that changes it.

use super::recorder::Changes;
use crate::model::ExecutionId;
use rusqlite::{Connection, ErrorCode, Result, params};
use std::path::Path;

/// It is kept as SQLite's `user_version`. A change of the schema needs a new one, and a migration.
pub const FORMAT: i64 = 1;
/// Past this, a run loses its oldest events.
pub const MAX_EVENT_BYTES_PER_RUN: i64 = 4 << 20;
const RUNS_DELETED_AT_ONCE: i64 = 50;

/// A run's `created` is its key, and its place in the list. `runs` has only what filters read, so that a scan is quick.
const SCHEMA: &str = "
    CREATE TABLE runs (
        created INTEGER PRIMARY KEY,
        id TEXT NOT NULL,
        workspace_key TEXT,
        outcome TEXT NOT NULL,
        ended INTEGER,
        event_bytes INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX runs_by_id ON runs (id);
    CREATE INDEX runs_by_key ON runs (workspace_key) WHERE workspace_key IS NOT NULL;
    CREATE INDEX runs_by_outcome ON runs (outcome);
    CREATE INDEX runs_by_end ON runs (ended);
    CREATE TABLE records (run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE, json TEXT NOT NULL);
    CREATE TABLE labels (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        key TEXT NOT NULL,
        value TEXT NOT NULL,
        PRIMARY KEY (run, key)
    ) WITHOUT ROWID;
    CREATE INDEX labels_by_value ON labels (key, value, run);
    CREATE INDEX labels_by_key ON labels (key, run);
    CREATE TABLE events (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        number INTEGER NOT NULL,
        json TEXT NOT NULL,
        PRIMARY KEY (run, number)
    ) WITHOUT ROWID;";

/// Also gives the database's format. One that is not [`FORMAT`] is left as it is. With no path, it is in memory.
pub fn open(path: Option<&Path>) -> Result<(Connection, i64)> {
    let connection = path.map_or_else(Connection::open_in_memory, Connection::open)?;
    let format: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format != 0 && format != FORMAT {
        return Ok((connection, format));
    }
    // With these, a deleted record leaves the file, and gives its space back.
    connection.execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA secure_delete = ON;")?;
    // With these, a commit survives a crash of the daemon without waiting for the disk.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608;
         PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -512;",
    )?;
    if format == 0 {
        connection.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
    }
    Ok((connection, FORMAT))
}

pub fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
    )
}

/// Writes all or nothing. `saved_late` are ended runs whose work has been saved since.
pub fn write(connection: &mut Connection, changes: &[Changes], saved_late: &[ExecutionId]) -> Result<()> {
    let transaction = connection.transaction()?;
    for run in changes {
        write_record(&transaction, run)?;
        write_events(&transaction, run)?;
    }
    for id in saved_late {
        let update = "UPDATE records SET json = json_set(json, '$.saved', json('true'))
            WHERE run = (SELECT max(run) FROM runs JOIN records ON run = created WHERE id = ? AND json ->> 'saved' = 0)";
        transaction.execute(update, [id.to_string()])?;
    }
    transaction.commit()
}

fn write_record(
    connection: &Connection,
    Changes {
        key, record, ended_at, ..
    }: &Changes,
) -> Result<()> {
    let upsert = "INSERT INTO runs (created, id, workspace_key, outcome, ended) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET outcome = excluded.outcome, ended = excluded.ended";
    let id = record.workflow_execution_id.to_string();
    let outcome = record.outcome.to_string();
    connection
        .prepare_cached(upsert)?
        .execute(params![key, id, record.workspace_key, outcome, ended_at])?;
    let mut replace = connection.prepare_cached("INSERT OR REPLACE INTO records VALUES (?, ?)")?;
    replace.execute(params![key, to_json(record)?])?;
    let mut add_label = connection.prepare_cached("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)")?;
    for (name, value) in &record.labels {
        add_label.execute(params![key, name, value])?;
    }
    Ok(())
}

fn write_events(connection: &Connection, Changes { key, events, .. }: &Changes) -> Result<()> {
    let mut insert = connection.prepare_cached("INSERT OR REPLACE INTO events VALUES (?, ?, ?)")?;
    let mut added_bytes = 0;
    for event in events {
        let json = to_json(event)?;
        added_bytes += json.len() as i64;
        insert.execute(params![key, event.number as i64, json])?;
    }
    // This counts a replaced event twice, so it only tells when the events must be measured.
    let count = "UPDATE runs SET event_bytes = event_bytes + ? WHERE created = ? RETURNING event_bytes";
    let bytes: i64 = connection
        .prepare_cached(count)?
        .query_row([added_bytes, *key], |row| row.get(0))?;
    if bytes > MAX_EVENT_BYTES_PER_RUN {
        drop_oldest_events(connection, *key)?;
    }
    Ok(())
}

/// It keeps three quarters of the limit, so that this is not needed again at the next write.
fn drop_oldest_events(connection: &Connection, key: i64) -> Result<()> {
    let delete = "DELETE FROM events WHERE run = ?1 AND number <= (
        SELECT max(number) FROM (
            SELECT number, sum(octet_length(json)) OVER (ORDER BY number DESC) AS bytes FROM events WHERE run = ?1
        ) WHERE bytes > ?2)";
    connection.execute(delete, [key, MAX_EVENT_BYTES_PER_RUN / 4 * 3])?;
    let count = "UPDATE runs SET event_bytes = (SELECT total(octet_length(json)) FROM events WHERE run = ?1) WHERE created = ?1";
    connection.execute(count, [key]).map(drop)
}

/// Deletes a few of the runs that ended first, if they ended before that time or the database is too large.
/// It tells whether it has deleted any.
pub fn delete_some_old_runs(connection: &Connection, ended_before: i64, max_bytes: u64) -> Result<bool> {
    let size = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let bytes: i64 = connection.prepare_cached(size)?.query_row([], |row| row.get(0))?;
    let (ended_before, count) = match bytes as u64 > max_bytes {
        true => (i64::MAX, 1),
        false => (ended_before, RUNS_DELETED_AT_ONCE),
    };
    let delete = "DELETE FROM runs WHERE created IN (SELECT created FROM runs WHERE ended < ? ORDER BY ended LIMIT ?)";
    Ok(connection.prepare_cached(delete)?.execute([ended_before, count])? > 0)
}

fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
