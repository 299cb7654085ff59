//! Gives runs their recorders, writes what those have noted, and answers queries.

use super::{
    database::{self, FORMAT},
    queries::{self, EventFilter, RunFilter},
    record::{RunOutcome, RunRecord, Timeline, micros},
    recorder::Recorder,
};
use crate::{
    error::{ErrorKind, Result},
    model::ExecutionId,
    task::{blocking, lock},
};
use rusqlite::Connection;
use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

/// While the database takes nothing, this many ended runs wait for it.
const MAX_UNWRITTEN_RUNS: usize = 1000;
/// Queries wait while old runs are deleted.
const MAX_DELETING_TIME: Duration = Duration::from_millis(200);
/// Even with no history, an ended run stays in memory for this long, so that a follower sees its end.
const MIN_KEEP: Duration = Duration::from_secs(5);
const DAMAGED_ENDING: &str = ".damaged";
/// SQLite's files have these after the database's name.
const FILE_ENDINGS: [&str; 3] = ["", "-wal", "-shm"];

#[derive(Clone, Copy, Debug)]
pub struct HistorySettings {
    /// How long an ended run is kept. With zero, nothing is written to disk.
    pub keep: Duration,
    pub max_bytes: u64,
    /// Whether the end of a failed command's output is recorded.
    pub keeps_output: bool,
}

pub struct History {
    settings: HistorySettings,
    host: String,
    /// A run with a lower key is an earlier daemon's.
    started_at: i64,
    /// There is none if the history is in memory.
    path: Option<PathBuf>,
    database: Arc<tokio::sync::Mutex<Database>>,
    unwritten: Mutex<Unwritten>,
}

#[derive(Default)]
struct Database {
    /// There is none until it could be opened.
    connection: Option<Connection>,
    /// The log has it already.
    last_problem: Option<String>,
}

#[derive(Default)]
struct Unwritten {
    last_key: i64,
    recorders: Vec<Recorder>,
    saved_late: Vec<ExecutionId>,
    has_missed_unfinished: bool,
}

/// The runs that an earlier daemon had not ended.
pub struct Unfinished(HashMap<ExecutionId, Recorder>);

impl History {
    pub fn new(settings: HistorySettings, host: String, path: PathBuf) -> Arc<Self> {
        if settings.keep.is_zero() {
            remove_database(&path);
            remove_database(&with_ending(&path, DAMAGED_ENDING));
        }
        Arc::new(Self {
            path: (!settings.keep.is_zero()).then_some(path),
            settings,
            host,
            started_at: micros(SystemTime::now()),
            database: Arc::default(),
            unwritten: Mutex::default(),
        })
    }

    /// Begins the record of a run that is being created.
    pub fn begin(&self, id: ExecutionId) -> Recorder {
        let mut unwritten = lock(&self.unwritten);
        let key = micros(SystemTime::now()).max(unwritten.last_key + 1);
        unwritten.last_key = key;
        let time = SystemTime::UNIX_EPOCH + Duration::from_micros(key as u64);
        let record = RunRecord::starting(id, self.host.clone(), time);
        let recorder = Recorder::new(key, record, self.settings.keeps_output);
        unwritten.recorders.push(recorder.clone());
        recorder
    }

    /// Call it at start-up. If the database can't be read then, the runs are ended once it can.
    pub async fn take_unfinished(self: &Arc<Self>) -> Unfinished {
        let runs = self.query(queries::unfinished_runs).await;
        lock(&self.unwritten).has_missed_unfinished = runs.is_err();
        let mut unfinished = Unfinished(HashMap::new());
        for run in runs.into_iter().flatten().filter(|run| run.key < self.started_at) {
            let id = run.record.workflow_execution_id;
            let recorder = Recorder::new(run.key, run.record, self.settings.keeps_output);
            lock(&self.unwritten).recorders.push(recorder.clone());
            if let Some(earlier) = unfinished.0.insert(id, recorder) {
                earlier.end(RunOutcome::Interrupted, "its end was not recorded", None);
            }
        }
        unfinished
    }

    /// Notes that the work of an ended run, which could not be saved at first, is saved now.
    pub fn note_saved(&self, id: ExecutionId) {
        lock(&self.unwritten).saved_late.push(id);
    }

    /// Writes all that has been noted. A failure is logged, and loses those events.
    pub async fn write(self: &Arc<Self>) {
        let _ = self.query(|_| Ok(())).await;
    }

    pub async fn delete_old_runs(self: &Arc<Self>) {
        let HistorySettings { keep, max_bytes, .. } = self.settings;
        if lock(&self.unwritten).has_missed_unfinished {
            self.take_unfinished().await.end_all(|_| false);
        }
        let keep = if keep.is_zero() { MIN_KEEP } else { keep };
        let ended_before = SystemTime::now().checked_sub(keep).map_or(0, micros);
        let damaged = self.path.as_ref().map(|path| with_ending(path, DAMAGED_ENDING));
        let delete = move |connection: &Connection| {
            if let Some(damaged) = damaged
                && let Ok(changed) = damaged.metadata().and_then(|metadata| metadata.modified())
                && micros(changed) < ended_before
            {
                remove_database(&damaged);
            }
            let started = Instant::now();
            while database::delete_some_old_runs(connection, ended_before, max_bytes)?
                && started.elapsed() < MAX_DELETING_TIME
            {}
            Ok(())
        };
        let _ = self.query(delete).await;
    }

    /// Gives the runs newest first.
    pub async fn runs(self: &Arc<Self>, filter: RunFilter) -> Result<Vec<RunRecord>> {
        let runs = self.query(move |connection| queries::runs(connection, &filter)).await?;
        Ok(runs.into_iter().map(|run| run.record).collect())
    }

    pub async fn timeline(self: &Arc<Self>, filter: EventFilter) -> Result<Timeline> {
        let timeline = self
            .query(move |connection| queries::timeline(connection, filter))
            .await?;
        timeline.ok_or_else(|| ErrorKind::NotFound.error("run not found"))
    }

    /// What has been noted is written first, so a caller finds what it has just done.
    async fn query<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut database = self.database.clone().lock_owned().await;
        let history = self.clone();
        blocking(move || {
            let written = history.write_unwritten(&mut database);
            let result = match &database.connection {
                Some(connection) => query(connection),
                None => Err(rusqlite::Error::InvalidQuery),
            };
            let problem = written.as_ref().err().or(result.as_ref().err());
            if let Some(problem) = problem {
                history.deal_with(problem, &mut database);
            }
            let cause = problem.map(ToString::to_string).unwrap_or_default();
            result.map_err(|_| ErrorKind::Unavailable.error(format!("the history can't be read: {cause}")))
        })
        .await
    }

    fn write_unwritten(&self, database: &mut Database) -> rusqlite::Result<()> {
        let (recorders, saved_late) = {
            let mut unwritten = lock(&self.unwritten);
            (unwritten.recorders.clone(), std::mem::take(&mut unwritten.saved_late))
        };
        let changes: Vec<_> = recorders.iter().filter_map(Recorder::take_changes).collect();
        let has_changes = !changes.is_empty() || !saved_late.is_empty();
        let written = self.connect(database).and_then(|connection| match has_changes {
            true => database::write(connection, &changes, &saved_late),
            false => Ok(()),
        });
        if written.is_err() {
            recorders.iter().for_each(Recorder::mark_unwritten);
            let kept = saved_late.into_iter().take(MAX_UNWRITTEN_RUNS);
            lock(&self.unwritten).saved_late.extend(kept);
        } else if has_changes && database.last_problem.take().is_some() {
            tracing::info!("the history is recorded again");
        }
        let recorders = &mut lock(&self.unwritten).recorders;
        recorders.retain(|recorder| !recorder.is_finished());
        let ended = recorders.iter().filter(|recorder| recorder.has_ended()).count();
        let excess = ended.saturating_sub(MAX_UNWRITTEN_RUNS);
        recorders
            .extract_if(.., |recorder| recorder.has_ended())
            .take(excess)
            .for_each(drop);
        written
    }

    fn connect<'a>(&self, database: &'a mut Database) -> rusqlite::Result<&'a mut Connection> {
        let connection = match database.connection.take() {
            Some(connection) => connection,
            None => match database::open(self.path.as_deref())? {
                (connection, FORMAT) => connection,
                (_, format) => {
                    tracing::warn!(
                        format,
                        "a later release has written the history, so this one keeps its own in memory"
                    );
                    database::open(None)?.0
                }
            },
        };
        Ok(database.connection.insert(connection))
    }

    /// A damaged database is set aside, and the next write begins a new one with the live runs.
    fn deal_with(&self, problem: &rusqlite::Error, database: &mut Database) {
        if let Some(path) = self.path.as_ref().filter(|_| database::is_damage(problem)) {
            let kept = with_ending(path, DAMAGED_ENDING);
            tracing::error!(%problem, kept = %kept.display(), "the history is damaged, so a new one begins");
            database.connection = None;
            for ending in FILE_ENDINGS {
                let _ = fs::rename(with_ending(path, ending), with_ending(&kept, ending));
            }
            lock(&self.unwritten)
                .recorders
                .iter()
                .for_each(Recorder::mark_unwritten);
        } else if database.last_problem.replace(problem.to_string()) != database.last_problem {
            tracing::warn!(%problem, "can't record the history, so events are lost. Runs go on");
        }
    }
}

impl Unfinished {
    /// Gives the recorder with which an adopted run goes on, if the run has a record.
    pub fn take(&mut self, id: ExecutionId) -> Option<Recorder> {
        self.0.remove(&id)
    }

    /// Ends the records of those that were not adopted. `has_work` tells whether a run's workspace waits to be saved.
    pub fn end_all(self, has_work: impl Fn(ExecutionId) -> bool) {
        for (id, recorder) in self.0 {
            recorder.end(
                RunOutcome::Interrupted,
                "the daemon went away without ending it",
                has_work(id).then_some(false),
            );
        }
    }
}

fn remove_database(path: &Path) {
    for ending in FILE_ENDINGS {
        let _ = fs::remove_file(with_ending(path, ending));
    }
}

fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}
