//! A Docker host and a Podman host behind gateways.

use crate::harness::{fleet::*, *};
use std::{io::Read, process::Command, sync::Arc, thread::scope};

struct Member {
    host: Daemon,
    machine: Machine,
    engine: &'static str,
}

impl Member {
    fn start(nats: &Nats, engine: &'static str, settings: &[(&str, &str)]) -> Self {
        let (machine, store) = (Machine::new(), nats.home.path.join("store"));
        let settings = [&[("SANDBOX_STORE", store.to_str().unwrap())], settings].concat();
        Self {
            host: nats.host(&machine, &Home::new(), engine, &settings),
            machine,
            engine,
        }
    }

    fn has(&self, sandbox: &Sandbox) -> bool {
        std::path::Path::new(sandbox.field("workspacePath")).starts_with(self.host.home.root())
    }

    fn containers(&self) -> usize {
        let filter = format!("label=sandbox-executor.host={}", self.host.home.host_id());
        output_of(engine::script().args(["cli", self.engine, "ps", "--all", "--quiet", "--filter", &filter]))
            .lines()
            .count()
    }
}

fn both(nats: &Nats, settings: &[(&str, &str)]) -> [Member; 2] {
    ["docker", "podman"].map(|engine| Member::start(nats, engine, settings))
}

fn hosts(gateway: &Api) -> Vec<Value> {
    serde_json::from_slice(&gateway.send("GET", "/api/v1/hosts", ()).bytes).unwrap_or_default()
}

fn via(gateway: &Api, sandbox: &Sandbox) -> Sandbox {
    Sandbox {
        api: gateway.clone(),
        ..sandbox.clone()
    }
}

fn keyed() -> Value {
    json!({"workspaceKey": "work"})
}

#[test]
#[ignore = "it uses both engines, so `make test` runs it once"]
fn a_fork_goes_to_its_sources_host_and_sockets_pass_the_gateway() {
    let nats = Nats::start(false);
    let gateway = nats.gateway(&[]);
    let members = both(&nats, &[("MAX_SANDBOXES", "4")]);
    eventually("both hosts", || hosts(&gateway).len() == 2);
    let source = gateway.create_with(json!({"labels": {"kind": "source"}}));
    source.start_servers();
    assert_eq!(source.socket("/ports/7002").finish().0, b"over IPv6");
    let id = source.detach(json!({"command": "cat", "tty": true}));
    let mut socket = source.socket(&format!("/execs/{id}/attach"));

    let member = members.iter().find(|member| member.has(&source)).unwrap();
    let from = json!({"from": source.execution_id});
    for _ in 0..3 {
        let fork = gateway.create_with(from.clone());
        assert!(member.has(&fork) && fork.has("servers.js"));
    }
    assert!(
        gateway
            .try_create(&new_id(), from)
            .error(429)
            .contains("host of the sandbox to fork")
    );
    gateway.try_create(&new_id(), json!({"from": new_id()})).json(404);
    let labelled = gateway.send("GET", "/api/v1/sandboxes?label=kind=source", ()).json(200);
    assert_eq!(labelled.as_array().unwrap().len(), 1);
    socket.send("typed\n");
    socket.expect("typed\r\ntyped");
}

#[test]
#[ignore = "it uses both engines, so `make test` runs it once"]
fn racing_gateways_give_one_sandbox_and_a_full_fleet_queues() {
    let nats = Nats::start(true);
    let gateways = [nats.gateway(&[]), nats.gateway(&[("SANDBOX_CLAIM_TIMEOUT", "8s")])];
    let members = both(&nats, &[("MAX_SANDBOXES", "2")]);
    eventually("both hosts", || {
        gateways.iter().all(|gateway| hosts(gateway).len() == 2)
    });
    assert!(
        members
            .iter()
            .all(|member| member.machine.listening_sockets().is_empty())
    );
    assert!(output_of(&mut gateways[0].client(&["hosts"])).contains("podman  0/2"));

    let race = |id: Option<&str>, fields: Value| {
        let create = |at: usize| {
            gateways[at % 2]
                .try_create(&id.map_or_else(new_id, Into::into), fields.clone())
                .status
        };
        let mut statuses = scope(|scope| {
            [0, 1, 2, 3]
                .map(|at| scope.spawn(move || create(at)))
                .map(|race| race.join().unwrap())
        });
        statuses.sort();
        statuses
    };
    assert_eq!(
        race(Some(&new_id()), json!({"env": {"KEY": "open sesame"}})),
        [200, 200, 200, 201]
    );
    assert_eq!(race(None, keyed()), [201, 409, 409, 409]);
    let [first, _] = [(); 2].map(|()| gateways[0].create());
    assert_eq!(
        (
            gateways[1].sandboxes().len(),
            members.each_ref().map(Member::containers)
        ),
        (4, [2, 2])
    );
    assert_eq!(gateways[1].sandboxes()[0].sh("echo $KEY"), "open sesame");
    let on_disk = |text: &str| {
        Command::new("grep")
            .args(["-rqF", text])
            .arg(nats.home.path.join("data"))
            .status()
            .unwrap()
            .success()
    };
    assert!(on_disk(&first.execution_id) && !on_disk("sesame") && !on_disk(TOKEN));

    let (abandoned, refused) = (new_id(), gateways[1].try_create(&new_id(), json!({})));
    assert!(refused.json(503)["code"] == "NO_HOST" && refused.header("retry-after") == "2");
    let body = json!({"workflowExecutionId": abandoned}).to_string();
    let hung_up = gateways[0].begin(
        "POST",
        "/api/v1/sandboxes",
        &format!("Content-Length: {}\r\n\r\n{body}", body.len() + 2),
    );
    let waiting = |count| {
        eventually("the queue", || {
            gateways[0]
                .send("GET", "/metrics", ())
                .bytes
                .ends_with(format!("waiting {count}\n").as_bytes())
        })
    };
    waiting(1);
    drop(hung_up);
    waiting(0);
    scope(|scope| {
        scope.spawn(|| gateways[0].create());
        waiting(1);
        first.complete();
    });
    assert!(members.iter().all(|member| !member.host.log().contains(&abandoned)));
    let metrics = gateways[0].send("GET", &format!("/metrics?host={}", members[0].host.home.host_id()), ());
    assert!(
        String::from_utf8(metrics.bytes)
            .unwrap()
            .contains(r#"sandbox_sandboxes{state="live"} 2"#)
    );

    // Its login is the default pool's, so NATS keeps it out of another.
    let home = Home::new();
    let stranger = home
        .launch(
            &mut nats.host_command(&home, &[("SANDBOX_FLEET_POOL", "other")]),
            "Permissions Violation",
        )
        .unwrap();
    assert_eq!(hosts(&gateways[0]).len(), 2);
    drop(stranger);
    gateways[0].end_all();
}

#[test]
#[ignore = "it uses both engines, so `make test` runs it once"]
fn a_lost_hosts_runs_move_and_it_overwrites_nothing_when_it_returns() {
    let nats = Nats::start(false);
    let gateway = nats.gateway(&[]);
    let members = both(&nats, &[]);
    gateway
        .create_with(with(keyed(), json!({"setup": script("echo first > file")})))
        .complete();
    let sandbox = gateway.create_with(keyed());
    sandbox.write("file", "stale");
    let [mut cut, mut other] = members;
    if !cut.has(&sandbox) {
        (cut, other) = (other, cut);
    }

    cut.machine.set_connected(false);
    assert_eq!(sandbox.exec(&["touch", "late"]).json(503)["code"], "HOST_LOST");
    assert_eq!(hosts(&gateway).len(), 1);
    let moved = gateway.create_with(keyed());
    assert!(other.has(&moved) && moved.text("file") == "first");
    moved.write("file", "newer");
    moved.complete();

    cut.machine.set_connected(true);
    eventually("the stale run to go", || {
        cut.host.log().contains("sandbox destroyed reason=\"requested\"")
            && cut.host.log().contains("setting a save aside")
    });
    eventually("both hosts", || hosts(&gateway).len() == 2 && cut.containers() == 0);
    assert!(!cut.host.log().contains("/exec\""), "the held-up command ran");
    let listed = gateway.send("GET", "/api/v1/workspaces", ()).json(200);
    assert!(
        listed[1]["key"].as_str().unwrap().starts_with("work.displaced-"),
        "{listed}"
    );
    let recovered = gateway.create_with(json!({"workspaceKey": listed[1]["key"]}));
    assert_eq!(recovered.text("file"), "stale");
    recovered.complete();

    // One that is killed saves its work at its next start, if nobody has taken the key.
    let sandbox = gateway.create_with(keyed());
    assert_eq!(sandbox.sh("cat file; echo last > file"), "newer");
    let killed = if cut.has(&sandbox) { &mut cut } else { &mut other };
    killed.host.stop(Signal::KILL);
    eventually("the loss", || sandbox.get("").json(503)["code"] == "HOST_LOST");
    let (home, store) = (Arc::clone(&killed.host.home), nats.home.path.join("store"));
    killed.host = nats.host(
        &killed.machine,
        &home,
        killed.engine,
        &[("SANDBOX_STORE", store.to_str().unwrap())],
    );
    assert_eq!(killed.containers(), 0);
    gateway.try_create(&sandbox.execution_id, keyed()).json(201);
    assert_eq!(sandbox.text("file"), "last");
    gateway.send("DELETE", "/api/v1/workspaces/work", ()).error(409);
    sandbox.complete();
    gateway.send("DELETE", "/api/v1/workspaces/work", ()).json(200);
    assert!(!gateway.create_with(keyed()).has("file"));
}

#[test]
#[ignore = "it uses both engines, so `make test` runs it once"]
fn runs_outlive_a_gateway_and_nats_and_a_stopping_host_lets_them_end() {
    let mut nats = Nats::start(false);
    let [mut doomed, gateway] = [(); 2].map(|()| nats.gateway(&[]));
    let mut member = Member::start(&nats, "podman", &[("SANDBOX_DRAIN_TIMEOUT", "10m")]);
    let sandbox = doomed.create();
    let detached = sandbox.detach(script("echo >> runs; until [ -e go ]; do sleep 0.1; done"));
    let (sleep, mark) = marked_sleep();
    let body = script(&format!("echo >> runs; {sleep}")).to_string();
    let mut attached = doomed.begin(
        "POST",
        &sandbox.url("/exec"),
        &format!("Content-Length: {}\r\n\r\n{body}", body.len() + 2),
    );
    eventually("the command", || processes_with(&mark) > 1);
    doomed.stop(Signal::KILL);
    assert_eq!(attached.read(&mut [0]).unwrap_or(0), 0);
    eventually("its cancellation", || processes_with(&mark) == 0);

    let sandbox = via(&gateway, &sandbox);
    nats.server = None;
    eventually("the outage to show", || gateway.send("GET", "/ready", ()).status == 503);
    assert_eq!(sandbox.get("").json(503)["code"], "FLEET_UNAVAILABLE");
    // Longer than a lease.
    std::thread::sleep(Duration::from_secs(9));
    nats.up();
    eventually("recovery", || {
        let reply = sandbox.get("");
        assert!(reply.status == 200 || reply.json(503)["code"] == "FLEET_UNAVAILABLE");
        reply.status == 200
    });
    gateway.create().complete();

    member.host.signal(Signal::TERM);
    eventually("the drain", || member.host.log().contains("stopping"));
    let spare = Member::start(&nats, "docker", &[]);
    assert!(spare.has(&gateway.create()));
    sandbox.write("go", "");
    assert_eq!(
        (&sandbox.result(&detached)["exitCode"], &*sandbox.sh("wc -l < runs")),
        (&json!(0), "2")
    );
    sandbox.complete();
    assert!(member.host.stop(Signal::TERM).success() && member.containers() == 0);
    eventually("it to leave the list", || hosts(&gateway).len() == 1);
    sandbox.get("").error(404);
}

#[test]
#[ignore = "no engine makes a difference, so `make test` runs it on one"]
fn a_token_file_is_read_again_at_each_connection() {
    let (home, port) = (Home::new(), free_port());
    let serve = |token: &str| {
        std::fs::write(home.path.join("token"), format!("{token}\n")).unwrap();
        let mut command = Command::new("/usr/sbin/nats-server");
        command
            .args(["-js", "-sd", "data", "--auth", token, "-p", &port.to_string()])
            .current_dir(&home.path);
        Server::start(command.stderr(std::process::Stdio::null()), port)
    };
    let server = serve("first");
    let mut command = home.command(&[("SANDBOX_NATS_URL", &format!("127.0.0.1:{port}"))]);
    assert!(
        home.launch(command.arg("gateway"), "listening")
            .err()
            .unwrap()
            .contains("authorization")
    );
    let gateway = home
        .launch(command.env("SANDBOX_NATS_TOKEN_FILE", "token"), "listening")
        .unwrap();
    drop(server);
    let _server = serve("second");
    eventually("a new connection", || {
        gateway.log().matches("connected to NATS").count() == 2
    });
}
