//! A fleet whose NATS loses data, servers or patience.

use crate::harness::{fleet::*, *};
use std::{io::Read, process::Command, thread::scope};

fn keyed() -> Value {
    json!({"workspaceKey": "work"})
}

fn start_host(nats: &Nats, settings: &[(&str, &str)]) -> Daemon {
    let home = Home::new();
    home.launch(&mut nats.host_command(&home, settings), "taking runs")
        .unwrap()
}

/// Repeats a request for as long as the fleet says that it should be.
fn patiently(request: impl Fn() -> Reply) -> Reply {
    wait_for("the fleet", || {
        Some(request()).filter(|reply| reply.status != 503 || reply.json(503)["code"] != "FLEET_UNAVAILABLE")
    })
}

fn create_patiently(gateway: &Daemon, fields: Value) -> Sandbox {
    let id = new_id();
    let created = patiently(|| gateway.try_create(&id, fields.clone()));
    assert!(
        [200, 201].contains(&created.status),
        "{}",
        String::from_utf8_lossy(&created.bytes)
    );
    gateway.sandbox(&id)
}

fn restart_with(nats: &mut Nats, gateway: &Daemon, script: &str) {
    nats.server = None;
    eventually("the outage to show", || gateway.send("GET", "/ready", ()).status == 503);
    output_of(Command::new("sh").args(["-ec", script]).current_dir(&nats.home.path));
    nats.up();
}

#[test]
#[ignore = "no engine makes a difference, so `make test` runs it on one"]
fn runs_and_saves_outlive_a_nats_that_was_emptied_or_went_back_in_time() {
    let mut nats = Nats::start(false);
    let gateway = nats.gateway(&[]);
    let host = start_host(&nats, &[]);
    gateway
        .create_with(with(keyed(), json!({"setup": script("echo first > file")})))
        .complete();
    let sandbox = gateway.create_with(keyed());
    sandbox.write("file", "second");

    restart_with(&mut nats, &gateway, "rm -r data");
    assert_eq!(patiently(|| sandbox.exec(&["cat", "file"])).output(200), "second");
    assert_eq!(
        patiently(|| gateway.try_create(&new_id(), keyed())).json(409)["code"],
        "WORKSPACE_IN_USE"
    );
    sandbox.complete();

    restart_with(&mut nats, &gateway, "cp -a data earlier");
    let sandbox = create_patiently(&gateway, keyed());
    assert_eq!(sandbox.sh("cat file; echo third > file"), "second");
    sandbox.complete();
    let saves = host.home.root().join(".executor/store/keys/work");
    assert_eq!(
        std::fs::read_dir(&saves).unwrap().count(),
        2,
        "the last save and the one before"
    );

    restart_with(&mut nats, &gateway, "rm -r data; mv earlier data");
    assert_eq!(create_patiently(&gateway, keyed()).text("file"), "third");
}

#[test]
#[ignore = "no engine makes a difference, so `make test` runs it on one"]
fn a_retained_run_that_can_not_be_saved_gives_up_its_place() {
    let nats = Nats::start(false);
    let gateway = nats.gateway(&[("SANDBOX_CLAIM_TIMEOUT", "20s")]);
    let _host = start_host(
        &nats,
        &[
            ("MAX_SANDBOXES", "1"),
            ("SANDBOX_RETAIN", "1h"),
            ("SANDBOX_SAVE_MAX_BYTES", "1m"),
        ],
    );
    let sandbox = gateway.create();
    sandbox.sh("head -c 2M /dev/zero > large");
    assert_eq!(sandbox.send("POST", "/complete", "").json(200)["saved"], false);
    gateway.create();
    assert_eq!(
        gateway.try_create(&sandbox.execution_id, json!({})).json(409)["code"],
        "SAVE_PENDING"
    );
}

#[test]
#[ignore = "no engine makes a difference, so `make test` runs it on one"]
fn a_cluster_gives_one_winner_to_each_race_and_outlives_its_leader() {
    let (nats, mut servers) = Nats::cluster();
    let start_gateway = |()| {
        wait_for("the cluster", || {
            nats.try_gateway(&[("SANDBOX_NATS_REPLICAS", "3")]).ok()
        })
    };
    let gateways = [(); 2].map(start_gateway);
    let _host = start_host(&nats, &[]);
    let race = |id: Option<&str>, fields: Value| {
        let create = |index: usize| {
            let id = id.map_or_else(new_id, Into::into);
            gateways[index % 2].try_create(&id, fields.clone()).status
        };
        let mut statuses = scope(|scope| {
            [0, 1, 2, 3]
                .map(|index| scope.spawn(move || create(index)))
                .map(|racer| racer.join().unwrap())
        });
        statuses.sort();
        statuses
    };
    for round in 0..4 {
        assert_eq!(race(Some(&new_id()), json!({})), [200, 200, 200, 201]);
        assert_eq!(
            race(None, json!({"workspaceKey": format!("race-{round}")})),
            [201, 409, 409, 409]
        );
        gateways[0].end_all();
    }

    let sandbox = gateways[0].create_with(keyed());
    sandbox.write("file", "work");
    drop(servers.remove(nats.leader().unwrap()));
    assert_eq!(patiently(|| sandbox.exec(&["cat", "file"])).output(200), "work");
    assert_eq!(
        patiently(|| gateways[1].try_create(&new_id(), keyed())).json(409)["code"],
        "WORKSPACE_IN_USE"
    );
    sandbox.complete();
    assert_eq!(create_patiently(&gateways[1], keyed()).text("file"), "work");
}

#[test]
#[ignore = "no engine makes a difference, so `make test` runs it on one"]
fn a_gateway_that_pauses_during_many_downloads_is_not_cut_off() {
    const SIZE: usize = 8 << 20;
    let nats = Nats::start(false);
    let gateway = nats.gateway(&[]);
    let host = start_host(&nats, &[]);
    let sandboxes = [(); 2].map(|()| gateway.create());
    sandboxes
        .iter()
        .for_each(|sandbox| drop(sandbox.sh(&format!("truncate -s {SIZE} large"))));
    // The host finds all requests waiting, and sends 2 MiB of each reply while the gateway reads nothing.
    host.signal(Signal::STOP);
    let begin = |index: usize| {
        gateway.begin(
            "GET",
            &sandboxes[index % 2].url("/files/raw?path=large"),
            "Connection: close\r\n",
        )
    };
    let downloads: Vec<_> = (0..60).map(begin).collect();
    std::thread::sleep(Duration::from_secs(1));
    gateway.signal(Signal::STOP);
    host.signal(Signal::CONT);
    std::thread::sleep(Duration::from_secs(2));
    gateway.signal(Signal::CONT);
    for mut download in downloads {
        assert!(download.read_to_end(&mut Vec::new()).unwrap() > SIZE);
    }
}

#[test]
#[ignore = "no engine makes a difference, so `make test` runs it on one"]
fn a_host_may_acknowledge_in_both_forms_and_only_for_its_pool() {
    let nats = Nats::start(false);
    let may_publish = |subject: &str| {
        !Nats::converse(
            nats.port,
            ["default", "hostsesame"],
            &format!("PUB {subject} 0\r\n\r\n"),
            "PONG",
        )
        .contains("Violation")
    };
    for (pool, is_allowed) in [("default", true), ("other", false)] {
        assert_eq!(
            may_publish(&format!("$JS.ACK.sandbox-runs.{pool}.1.2.3.4.0")),
            is_allowed
        );
        assert_eq!(
            may_publish(&format!("$JS.ACK._.account.sandbox-runs.{pool}.1.2.3.4.0")),
            is_allowed
        );
    }
}

#[test]
#[ignore = "no engine makes a difference, so `make test` runs it on one"]
fn a_full_gateway_checks_the_token_before_it_looks_for_room() {
    let nats = Nats::start(false);
    let gateway = nats.gateway(&[]);
    let _host = start_host(&nats, &[]);
    let sandbox = gateway.create();
    crate::api::overload::allow_many_connections();
    let begin = || gateway.begin("POST", &sandbox.url("/exec"), "Content-Length: 10\r\n");
    let mut unfinished: Vec<_> = (0..512).map(|_| begin()).collect();
    eventually("the sandbox to be full", || {
        // The question below may itself have had the place of one of them.
        unfinished.push(begin());
        sandbox.get("").status == 429
    });
    for path in [&sandbox.url(""), "/elsewhere"] {
        gateway.with_token(None).send("GET", path, ()).error(401);
    }
}
