//! Pausing and resuming a run, and its time limit.

use crate::harness::*;
use std::{
    fs,
    path::Path,
    thread::{scope, sleep},
};

const COUNTER: &str = "while sleep 0.02; do echo >>count; done";

fn pause(sandbox: &Sandbox, keep_processes: bool) -> Reply {
    sandbox.post("/pause", json!({"keepProcesses": keep_processes}))
}

fn is_paused(sandbox: &Sandbox) -> bool {
    sandbox.get("").json(200)["pausedAt"].is_string()
}

/// It is read on the host, since the API refuses a paused run.
fn count_of(sandbox: &Sandbox) -> u64 {
    let file = Path::new(sandbox.field("workspacePath")).join("count");
    fs::metadata(file).map_or(0, |metadata| metadata.len())
}

mod each_engine {
    use super::*;

    #[test]
    fn a_pause_freezes_the_processes_and_a_paused_run_can_be_ended() {
        let daemon = Daemon::start(&[]);
        let sandbox = daemon.create();
        let counter = sandbox.detach(with(script(COUNTER), json!({"service": true})));
        eventually("the counter", || count_of(&sandbox) > 0);
        if !engine::enforces_limits() {
            assert!(pause(&sandbox, true).error(409).contains("can't pause"));
            return assert_eq!(sandbox.sh("echo goes on"), "goes on");
        }
        sandbox.send("POST", "/pause", "").json(200);
        let count = count_of(&sandbox);
        for refused in [
            sandbox.exec(&["true"]),
            sandbox.try_write("a", ""),
            sandbox.send("DELETE", &format!("/execs/{counter}"), ()),
            daemon.try_create(&new_id(), json!({"from": sandbox.execution_id})),
            pause(&sandbox, true),
        ] {
            assert_eq!(refused.json(409)["code"], "PAUSED");
        }
        sleep(Duration::from_millis(300));
        assert_eq!(count_of(&sandbox), count);

        sandbox.send("POST", "/resume", "").json(200);
        eventually("the counter to go on", || count_of(&sandbox) > count);
        pause(&sandbox, true).json(200);
        sandbox.complete();
        assert_eq!(daemon.home.leftovers(), Vec::<String>::new());
    }

    #[test]
    fn a_pause_of_the_files_alone_frees_the_container() {
        let daemon = Daemon::start(&[]);
        let sandbox =
            daemon.create_with(json!({"writable": ["/srv"], "workdir": "/workspace", "workspaceKey": "work"}));
        let counter = sandbox.detach(with(script(COUNTER), json!({"service": true})));
        sandbox.sh("echo kept | tee note /srv/note node_modules/note");
        pause(&sandbox, false).json(200);
        assert!(engine::containers(&daemon.home.host_id()).is_empty());
        assert_eq!(sandbox.result(&counter)["code"], "CANCELLED");

        sandbox.send("POST", "/resume", "").json(200);
        assert_eq!(sandbox.sh("cat note /srv/note node_modules/note"), "kept\nkept\nkept");
        pause(&sandbox, false).json(200);
        sandbox.complete();
        let next = daemon.create_with(json!({"writable": ["/srv"], "workspaceKey": "work"}));
        assert_eq!(next.sh("cat /srv/note"), "kept");
    }

    #[test]
    fn a_run_that_its_time_limit_has_paused_is_adopted_paused_after_a_crash() {
        let home = Home::new();
        let adopt = [("SANDBOX_ON_RESTART", "adopt")];
        let mut daemon = home.start(&adopt);
        let sandbox = daemon.create_with(json!({"timeLimitSeconds": 600, "atTimeLimit": "pause"}));
        sandbox.write("note", "kept");
        sandbox
            .send("PUT", "/time-limit", r#"{"timeLimitSeconds": 0}"#)
            .json(200);
        eventually("the pause to be on disk", || home.mentions("\"pause\":{"));
        daemon.stop(Signal::KILL);

        let daemon = home.start(&adopt);
        let sandbox = daemon.sandbox(&sandbox.execution_id);
        assert!(is_paused(&sandbox));
        sandbox.send("POST", "/resume", "").json(200);
        sleep(Duration::from_secs(1));
        assert_eq!(sandbox.sh("cat note"), "kept");
    }
}

#[test]
fn idleness_spares_a_paused_run_and_one_that_ignores_it_and_a_pause_has_its_own_limit() {
    let daemon = Daemon::start(&[("SANDBOX_TTL", "2s"), ("SANDBOX_KEEP_PAUSED", "12s")]);
    let ignoring = daemon.create_with(json!({"ignoreIdleness": true, "timeLimitSeconds": 600}));
    let paused = daemon.create();
    pause(&paused, false).json(200);
    let idle = daemon.create();
    eventually("the idle run to expire", || idle.get("").status == 404);
    assert!(is_paused(&paused) && !is_paused(&ignoring));
    eventually("the paused run to expire", || paused.get("").status == 404);
    assert!(
        paused.get("").json(404)["hint"]
            .to_string()
            .contains("SANDBOX_KEEP_PAUSED")
    );

    ignoring.send("PUT", "/time-limit", "{}").error(400);
    ignoring
        .send("PUT", "/time-limit", r#"{"timeLimitSeconds": 1}"#)
        .json(200);
    eventually("the new limit", || ignoring.get("").status == 404);
    daemon.try_create(&new_id(), json!({"ignoreIdleness": true})).error(400);
}

#[test]
fn a_pause_of_the_files_alone_ends_a_poll_of_a_watch_without_waiting_for_the_resume() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let watch = sandbox.post("/files/watches", json!({})).json(201);
    let poll_path = format!("/files/watches/{}?waitSeconds=30", watch["id"].as_str().unwrap());
    let reply = scope(|scope| {
        let poll = scope.spawn(|| sandbox.get(&poll_path));
        // Nothing shows that the poll has arrived.
        sleep(Duration::from_secs(2));
        assert!(!poll.is_finished());
        pause(&sandbox, false).json(200);
        poll.join().unwrap()
    });
    assert_eq!(reply.json(409)["code"], "INTERRUPTED");
    assert!(is_paused(&sandbox));
}
