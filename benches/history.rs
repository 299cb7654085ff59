//! What the history costs a command, and how fast a long one is searched.

use crate::{
    harness::*,
    lifecycle::settle,
    report::{Samples, Target, ceiling, latency},
};

const RUNS: u32 = 100_000;

/// Copies the one recorded run, with a team out of 100 and a key out of 1,000. One run in 50 has expired.
const COPY_THE_RUN: &str = "
    CREATE TEMP TABLE copies AS
        WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $RUNS)
        SELECT n, (SELECT created FROM runs) - n * 1000000 AS created FROM numbers;
    INSERT INTO runs SELECT created, printf('%08d-0000-4000-8000-000000000000', n), 'key-' || (n % 1000),
        iif(n % 50, 'completed', 'expired'), created + 1, 0 FROM copies;
    INSERT INTO records SELECT created, (SELECT json FROM records) FROM copies;
    INSERT INTO labels SELECT created, 'team', n % 100 FROM copies;
    INSERT INTO labels SELECT created, 'kind', 'video' FROM copies;";

pub fn run() {
    let daemons = ["7d", "0"].map(|keep| Daemon::start(&[("SANDBOX_HISTORY", keep)]));
    let [recorded, unrecorded] = [0, 1].map(|side| daemons[side].create());
    let exec_true = |sandbox: &Sandbox| drop(sandbox.exec(&["true"]).json(200));
    settle();
    let (ours, theirs) = Samples::in_turn(4000, || exec_true(&recorded), || exec_true(&unrecorded));
    let baseline = ("`SANDBOX_HISTORY=0`", &theirs);
    latency("`true` with a history", &ours, baseline, Target::TimeAtMost(1.05));

    let home = Home::new();
    home.start(&[]).create().complete();
    let database = rusqlite::Connection::open(home.root().join(".executor/history.db")).unwrap();
    database
        .execute_batch(&COPY_THE_RUN.replace("$RUNS", &RUNS.to_string()))
        .unwrap();
    drop(database);
    let daemon = home.start(&[]);
    settle();
    for (filter, count) in [
        ("label=team=7", 50),
        ("key=key-7", 50),
        ("outcome=expired&before=12h", 50),
        ("label=kind=video&label=team=7&outcome=completed", 50),
        ("label=kind=video&label=team=none", 0),
        ("label=kind&outcome=failed", 0),
    ] {
        let samples = Samples::of(20, || {
            let page = daemon.send("GET", &format!("/api/v1/runs?{filter}"), ()).json(200);
            assert_eq!(page["runs"].as_array().unwrap().len(), count);
        });
        ceiling(
            &format!("`{filter}` among {RUNS} runs"),
            samples.median() * 1e3,
            50.0,
            "ms",
        );
    }
}
