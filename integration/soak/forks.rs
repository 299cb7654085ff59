//! Forks that race commands, restarts, pauses and endings of their source.

use crate::{commands::background::service, harness::*};
use std::thread::{scope, sleep};

const FORKS_PER_SOURCE: usize = 4;

/// What else happens to a source while it is forked and takes commands.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Disturbance {
    None,
    Restart,
    Freeze,
    PauseOfFiles,
    Ending,
}

impl Disturbance {
    fn is_pause(self) -> bool {
        matches!(self, Self::Freeze | Self::PauseOfFiles)
    }
}

/// An exec of the engine takes some tens of milliseconds to start, and a pause must fall inside that time.
fn wait_a_moment() {
    sleep(Duration::from_millis(fastrand::u64(..120)));
}

fn check_command(source: &Sandbox, disturbance: Disturbance) {
    let reply = source.exec(&["sleep", "0.05"]);
    let body = reply.json(reply.status);
    let is_as_promised = match (reply.status, body["code"].as_str()) {
        (200, _) => true,
        (500, Some("INTERRUPTED")) => disturbance == Disturbance::Restart,
        (409, Some("PAUSED")) => disturbance.is_pause(),
        (500, Some("CANCELLED")) => matches!(disturbance, Disturbance::PauseOfFiles | Disturbance::Ending),
        (404, _) => disturbance == Disturbance::Ending,
        _ => false,
    };
    assert!(is_as_promised, "{disturbance:?}: {} {body}", reply.status);
}

/// Tells whether there was a fork, which only the source's pause or ending may prevent.
fn check_fork(source: &Sandbox, disturbance: Disturbance) -> bool {
    let id = new_id();
    let reply = source.api.try_create(&id, json!({"from": source.execution_id}));
    if disturbance == Disturbance::Ending && reply.status == 404 {
        return false;
    }
    if disturbance.is_pause() && reply.status == 409 {
        assert_eq!(reply.json(409)["code"], "PAUSED");
        return false;
    }
    reply.json(201);
    let fork = source.api.sandbox(&id);
    assert_eq!(fork.text("node_modules/mark"), source.execution_id);
    fork.complete();
    true
}

/// Returns how many forks were made.
fn race_on_one_source(daemon: &Daemon, disturbance: Disturbance) -> usize {
    let source = &daemon.create();
    source.write("node_modules/mark", &source.execution_id);
    // The service takes the only runner, so each further command starts a new one.
    let service_id = source.detach(service("exec sleep 900"));
    let forks = scope(|scope| {
        let fork = move || {
            wait_a_moment();
            check_fork(source, disturbance)
        };
        let forks = [(); FORKS_PER_SOURCE].map(|()| scope.spawn(fork));
        for _ in 0..2 {
            scope.spawn(move || check_command(source, disturbance));
        }
        wait_a_moment();
        match disturbance {
            Disturbance::None => check_command(source, disturbance),
            Disturbance::Restart => assert_eq!(
                source.try_sh("kill -9 $PPID; sleep 900", 0).json(500)["code"],
                "INTERRUPTED"
            ),
            Disturbance::Freeze | Disturbance::PauseOfFiles => {
                let keep_processes = disturbance == Disturbance::Freeze;
                source
                    .post("/pause", json!({"keepProcesses": keep_processes}))
                    .json(200);
            }
            Disturbance::Ending => source.complete(),
        }
        // No fork may wait for the resume, but a frozen command does.
        let forks = forks.map(|fork| fork.join());
        if disturbance.is_pause() {
            source.send("POST", "/resume", "").json(200);
        }
        forks.map(Result::unwrap)
    });
    if disturbance != Disturbance::Ending {
        let state = &source.get(&format!("/execs/{service_id}")).json(200)["state"];
        assert!(state == "running" || matches!(disturbance, Disturbance::Restart | Disturbance::PauseOfFiles));
        source.sh("true");
        source.complete();
    }
    forks.into_iter().filter(|&was_made| was_made).count()
}

fn race(wanted_forks: usize) {
    let mut daemon = Daemon::start(&[("SANDBOX_POOL_SIZE", "2")]);
    let all = [
        Disturbance::None,
        Disturbance::Restart,
        Disturbance::Freeze,
        Disturbance::PauseOfFiles,
        Disturbance::Ending,
    ];
    // An engine without cgroups can't freeze a container.
    let is_possible = |disturbance: &Disturbance| *disturbance != Disturbance::Freeze || engine::enforces_limits();
    let mut disturbances = all.into_iter().filter(is_possible).cycle();
    let mut forks = 0;
    while forks < wanted_forks {
        forks += race_on_one_source(&daemon, disturbances.next().unwrap());
    }
    assert!(!daemon.log().contains("can't unpause"));
    assert!(daemon.stop(Signal::TERM).success());
    assert_eq!(daemon.home.leftovers(), [""; 0]);
}

#[test]
fn a_few_racing_forks_leave_nothing_frozen_or_failed() {
    race(20);
}

#[test]
#[ignore = "very slow: `make soak` runs it"]
fn a_thousand_racing_forks_leave_nothing_frozen_or_failed() {
    race(1000);
}
