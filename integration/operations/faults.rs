//! An engine that fails, and a daemon that is replaced.

use crate::harness::*;

fn becomes_ready(daemon: &Daemon, status: u16) {
    eventually("readiness to change", || {
        daemon.with_token(None).send("GET", "/ready", ()).status == status
    });
}

#[test]
fn an_engine_that_is_down_or_hangs_gives_503_and_all_recovers() {
    let home = Home::new();
    let wire = Wire::to_engine(&home);
    let daemon = home.start(&[("DOCKER_HOST", &wire.address)]);
    let sandbox = daemon.create();
    for fault in [Link::Down, Link::Frozen] {
        let doomed = daemon.create();
        sandbox.sh("echo >> runs");
        wire.set(fault);
        std::thread::scope(|scope| {
            scope.spawn(|| sandbox.exec(&["sh", "-c", "echo >> runs"]).error(503));
            scope.spawn(|| doomed.send("POST", "/complete", "").error(503));
            assert_eq!(
                daemon.try_create(&new_id(), json!({})).json(503)["code"],
                "ENGINE_UNAVAILABLE"
            );
        });
        becomes_ready(&daemon, 503);
        assert!(sandbox.has("runs") && daemon.send("GET", "/health", ()).status == 200);
        wire.set(Link::Up);
        becomes_ready(&daemon, 200);
        eventually("the teardown to be retried", || {
            home.traces_of(doomed.field("id")).is_empty()
        });
    }
    assert_eq!(sandbox.sh("wc -l < runs"), "2");
}

#[test]
fn a_command_whose_stream_is_cut_fails_and_is_neither_left_running_nor_run_again() {
    let home = Home::new();
    let wire = Wire::to_engine(&home);
    let daemon = home.start(&[("DOCKER_HOST", &wire.address)]);
    let sandbox = daemon.create();
    let (sleep, mark) = marked_sleep();
    let cut = sandbox.detach(script(&format!("echo >> node_modules/runs; touch started; {sleep}")));
    eventually("the command", || sandbox.has("started") && processes_with(&mark) > 0);
    wire.set(Link::Down);
    assert_eq!(sandbox.result(&cut)["code"], "ENGINE_UNAVAILABLE");
    assert!(sandbox.has("started"));
    wire.set(Link::Up);
    assert_eq!(sandbox.sh("wc -l < node_modules/runs"), "1");
    assert_eq!(processes_with(&mark), 0);
}

const SERVER_ERROR: &str = "HTTP/1.1 500 Refused\r\nContent-Length: 7\r\n\r\nrefused";

fn refuse_removal(wire: &Wire, sandbox: &Sandbox, reply: &'static str) {
    let start = format!("DELETE /containers/{}", sandbox.field("containerName"));
    wire.refuse(Some(Refusal { start, reply }));
}

fn stop_and_start_beside_a_stuck_container(reply_to_removal: &'static str) {
    let home = Home::new();
    let wire = Wire::to_engine(&home);
    let settings = [("DOCKER_HOST", &*wire.address)];
    let mut daemon = home.start(&settings);
    let sandbox = daemon.create_with(json!({"workspaceKey": "work"}));
    sandbox.write("file", "kept");
    let stuck = sandbox.field("containerName");
    daemon.create();
    refuse_removal(&wire, &sandbox, reply_to_removal);
    assert!(daemon.stop(Signal::TERM).success());
    assert_eq!(engine::containers(&home.host_id()), [stuck]);

    daemon = home.start(&settings);
    assert!(daemon.log().contains(stuck));
    daemon.create().sh("true");
    wire.refuse(None);
    eventually("another attempt", || home.traces_of(sandbox.field("id")).is_empty());
    assert_eq!(daemon.create_with(json!({"workspaceKey": "work"})).text("file"), "kept");
}

#[test]
fn a_container_that_can_not_be_removed_stops_neither_shutdown_nor_start_up_and_is_tried_again() {
    stop_and_start_beside_a_stuck_container(SERVER_ERROR);
}

#[test]
fn a_run_is_adopted_though_its_old_container_is_slow_to_go() {
    let home = Home::new();
    let wire = Wire::to_engine(&home);
    let settings = [("DOCKER_HOST", &*wire.address), ("SANDBOX_ON_RESTART", "adopt")];
    let sandbox = home.start(&settings).create();
    refuse_removal(&wire, &sandbox, SERVER_ERROR);
    let daemon = std::thread::scope(|scope| {
        let starting = scope.spawn(|| home.start(&settings));
        eventually("the purge to give up", || home.mentions("going on without removing"));
        // The start-up's trial container comes and goes before the adoption begins.
        std::thread::sleep(Duration::from_secs(8));
        wire.refuse(None);
        starting.join().unwrap()
    });
    daemon.sandbox(&sandbox.execution_id).sh("test -e package.json");
    daemon.end_all();
}

#[test]
fn the_next_daemon_adopts_sandboxes_under_its_own_settings() {
    let adopt = ("SANDBOX_ON_RESTART", "adopt");
    let mut daemon = Daemon::start(&[adopt]);
    let mut sandbox =
        daemon.create_with(json!({"env": {"KEY": "secret"}, "injectToken": true, "workspaceKey": "work"}));
    let token = sandbox.send("POST", "/tokens", "").json(200)["token"]
        .as_str()
        .unwrap()
        .to_owned();
    daemon.create().complete();
    for (round, signal) in [Signal::TERM, Signal::KILL].into_iter().enumerate() {
        let (sleep, mark) = marked_sleep();
        sandbox.detach(script(&format!(
            "echo >> node_modules/rounds; touch /tmp/old started-{round}; {sleep}"
        )));
        eventually("the command", || sandbox.has(&format!("started-{round}")));
        daemon.stop(signal);
        daemon = daemon.home.start(&[adopt, ("SANDBOX_SHM_SIZE", "8m")]);
        sandbox.api = daemon.with_token(Some(&token));
        let listed = daemon.sandboxes();
        assert!(
            listed.len() == 1
                && ["id", "createdAt", "image"]
                    .iter()
                    .all(|name| listed[0].field(name) == sandbox.field(name))
        );
        let seen = sandbox.sh("wc -l < node_modules/rounds; ls /tmp; df --output=size /dev/shm | tail -n 1; echo $KEY ${SANDBOX_RUN_TOKEN%%_*}");
        assert_eq!(
            seen.split_whitespace().collect::<Vec<_>>(),
            [&(round + 1).to_string(), "8192", "run"]
        );
        assert_eq!(processes_with(&mark), 0);
    }
    daemon.try_create(&new_id(), json!({"workspaceKey": "work"})).error(409);

    // Its idle time goes on counting, and its ending is a save like any other.
    let last = daemon.sandboxes()[0].info["lastActivity"].clone();
    daemon.stop(Signal::TERM);
    daemon = daemon.home.start(&[adopt]);
    assert_eq!(daemon.sandboxes()[0].info["lastActivity"], last);
    daemon.stop(Signal::TERM);
    daemon = daemon.home.start(&[adopt, ("SANDBOX_TTL", "2s")]);
    eventually("expiry", || daemon.home.leftovers().is_empty());
    assert_eq!(
        daemon.send("GET", "/api/v1/workspaces", ()).json(200)[0]["state"],
        "saved"
    );
}

mod alone {
    use super::*;

    #[test]
    #[ignore = "it restarts the engine, so `make test-all` runs it by itself"]
    fn a_real_restart_of_the_engine_is_survived() {
        let daemon = Daemon::start(&[("SANDBOX_POOL_SIZE", "1")]);
        let sandbox = daemon.create();
        sandbox.sh("echo kept > node_modules/file");
        output_of(engine::script().args(["down", &engine::name()]));
        let refused = daemon.try_create(&new_id(), json!({})).status;
        output_of(engine::script().args(["up", &engine::name()]));
        assert_eq!((refused, sandbox.sh("cat node_modules/file")), (503, "kept".into()));
        daemon.create().sh("test -e package.json");
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-all` runs it"]
    fn a_removal_that_hangs_stops_neither_shutdown_nor_start_up() {
        stop_and_start_beside_a_stuck_container("");
    }
}
