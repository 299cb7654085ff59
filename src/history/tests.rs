//! The history with a real database, and no sandbox.

use super::{database::MAX_EVENT_BYTES_PER_RUN, *};
use crate::model::ExecutionId;
use std::{fs, path::Path, sync::Arc, time::Duration};

const WEEK: Duration = Duration::from_secs(7 * 86_400);

fn open_with(folder: &Path, keep: Duration, max_bytes: u64) -> Arc<History> {
    let settings = HistorySettings {
        keep,
        max_bytes,
        keeps_output: false,
    };
    History::new(settings, "host".into(), folder.join("history.db"))
}

fn open(folder: &Path) -> Arc<History> {
    open_with(folder, WEEK, u64::MAX)
}

async fn ids(history: &Arc<History>, filter: RunFilter) -> Vec<ExecutionId> {
    let runs = history.runs(RunFilter { limit: 1000, ..filter }).await.unwrap();
    runs.iter().map(|run| run.workflow_execution_id).collect()
}

async fn events(history: &Arc<History>, id: ExecutionId) -> Vec<RunEvent> {
    let filter = EventFilter {
        id,
        created_at: None,
        after: 0,
        limit: u32::MAX,
        from_end: false,
    };
    history.timeline(filter).await.unwrap().events
}

fn ended_run(history: &History) -> ExecutionId {
    let id = ExecutionId::random();
    history.begin(id).end(RunOutcome::Completed, "ended", None);
    id
}

#[tokio::test]
async fn every_filter_gives_what_a_plain_search_gives() {
    let folder = tempfile::tempdir().unwrap();
    let history = open(folder.path());
    let mut random = fastrand::Rng::with_seed(1);
    let outcomes = [RunOutcome::Completed, RunOutcome::Expired];
    for _ in 0..200 {
        let recorder = history.begin(ExecutionId::random());
        recorder.describe(|record| {
            record.workspace_key = random.bool().then(|| random.u8(..2).to_string());
            for key in ["a", "b"] {
                record
                    .labels
                    .extend(random.bool().then(|| (key.into(), random.u8(..2).to_string())));
            }
        });
        recorder.end(outcomes[random.usize(..2)], "", None);
    }
    let all = history
        .runs(RunFilter {
            limit: 1000,
            ..RunFilter::default()
        })
        .await
        .unwrap();
    assert!(all.len() == 200 && all.is_sorted_by(|a, b| a.created_at > b.created_at));
    let time_of = |run: &RunRecord| humantime::parse_rfc3339(&run.created_at).unwrap();
    for _ in 0..300 {
        let labels = ["a", "a=0", "b", "b=1"].into_iter().filter(|_| random.u8(..4) == 0);
        let filter = RunFilter {
            labels: labels.map(|label| label.parse().unwrap()).collect(),
            workspace_key: (random.u8(..4) == 0).then(|| "0".into()),
            outcome: random.bool().then_some(outcomes[0]),
            since: random.bool().then(|| time_of(&all[150])),
            before: random.bool().then(|| time_of(&all[20])),
            ..RunFilter::default()
        };
        let matches = |run: &&RunRecord| {
            filter.labels.iter().all(|label| label.matches(&run.labels))
                && (filter.workspace_key.is_none() || filter.workspace_key == run.workspace_key)
                && filter.outcome.is_none_or(|outcome| outcome == run.outcome)
                && filter.since.is_none_or(|since| time_of(run) >= since)
                && filter.before.is_none_or(|before| time_of(run) < before)
        };
        let expected: Vec<_> = all
            .iter()
            .filter(matches)
            .map(|run| run.workflow_execution_id)
            .collect();
        assert_eq!(ids(&history, filter).await, expected);
    }
}

#[tokio::test]
async fn a_flood_costs_only_its_own_run_its_oldest_events() {
    let folder = tempfile::tempdir().unwrap();
    let history = open_with(folder.path(), WEEK, 3 * MAX_EVENT_BYTES_PER_RUN as u64);
    let quiet = ended_run(&history);
    let id = ExecutionId::random();
    let flood = history.begin(id);
    for _ in 0..20 {
        (0..1000).for_each(|_| flood.note_command("id".into(), "a".repeat(700)));
        history.delete_old_runs().await;
    }
    let kept = events(&history, id).await;
    assert!((3000..6000).contains(&kept.len()) && kept.last().unwrap().number == 20_000);
    assert_eq!(events(&history, quiet).await.len(), 1);
}

#[tokio::test]
async fn ended_runs_go_when_they_are_old_or_too_many_and_live_ones_stay() {
    for (keep, max_bytes) in [(Duration::from_nanos(1), u64::MAX), (WEEK, 1)] {
        let folder = tempfile::tempdir().unwrap();
        let history = open_with(folder.path(), keep, max_bytes);
        let live = ExecutionId::random();
        history.begin(live);
        let ended = ended_run(&history);
        assert_eq!(ids(&history, RunFilter::default()).await, [ended, live]);
        history.delete_old_runs().await;
        assert_eq!(ids(&history, RunFilter::default()).await, [live]);
    }
}

#[tokio::test]
async fn repeated_decisions_are_counted_across_writes() {
    let folder = tempfile::tempdir().unwrap();
    let history = open(folder.path());
    let id = ExecutionId::random();
    let recorder = history.begin(id);
    for _ in 0..3 {
        (0..2).for_each(|_| recorder.note_egress("a.test", 443, false, "not listed"));
        history.write().await;
    }
    let events = events(&history, id).await;
    assert!(matches!(
        events[..],
        [RunEvent {
            what: Happening::Egress { count: 6, .. },
            ..
        }]
    ));
}

#[tokio::test]
async fn a_damaged_database_is_set_aside_and_live_runs_return() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("history.db"), "not a database".repeat(100)).unwrap();
    let history = open(folder.path());
    let live = ExecutionId::random();
    history.begin(live);
    history.write().await;
    assert_eq!(ids(&history, RunFilter::default()).await, [live]);
    assert!(
        fs::read(folder.path().join("history.db.damaged"))
            .unwrap()
            .starts_with(b"not a")
    );
}

#[tokio::test]
async fn a_later_format_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.db");
    rusqlite::Connection::open(&path)
        .unwrap()
        .pragma_update(None, "user_version", 2)
        .unwrap();
    let before = fs::read(&path).unwrap();
    let history = open(folder.path());
    let id = ended_run(&history);
    assert_eq!(ids(&history, RunFilter::default()).await, [id]);
    assert_eq!(fs::read(&path).unwrap(), before);
}
