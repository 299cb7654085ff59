//! Services, and children that outlive their command.

use crate::harness::*;

pub fn service(text: &str) -> Value {
    with(script(text), json!({"service": true}))
}

fn keeping(text: &str) -> Value {
    with(script(text), json!({"keepChildren": true}))
}

#[test]
fn kept_children_live_until_their_command_is_cancelled() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let (sleep, mark) = marked_sleep();
    // The child holds the command's output, and writes far more to it than a pipe holds.
    let text = format!(
        "(until [ -e go ]; do sleep 0.05; done; head -c 9M /dev/zero && touch wrote; setsid {sleep}) & echo started"
    );
    assert_eq!(sandbox.sh(&text), "started");
    assert_eq!(processes_with(&mark), 0);

    let reply = sandbox
        .post("/exec", with(keeping(&text), json!({"timeoutSeconds": 2})))
        .json(200);
    assert!(
        reply["output"] == "started\n" && reply["childrenRunning"] == true,
        "{reply}"
    );
    sandbox.write("go", "");
    eventually("the child's output to be taken", || sandbox.has("wrote"));
    // This outlasts the first command's deadline too.
    assert_eq!(sandbox.try_sh("sleep 600", 3).json(500)["code"], "TIMEOUT");
    assert!(processes_with(&mark) > 0);
    let listed = sandbox.get("/execs").json(200);
    assert!(
        listed[0]["id"] == reply["id"] && listed[0]["childrenRunning"] == true,
        "{listed}"
    );

    let cancelled = sandbox
        .send("DELETE", &format!("/execs/{}", reply["id"].as_str().unwrap()), ())
        .json(200);
    assert_eq!(processes_with(&mark), 0);
    assert!(
        cancelled["exitCode"] == 0 && cancelled["childrenRunning"].is_null(),
        "{cancelled}"
    );
}

#[test]
fn children_are_kept_by_streamed_and_detached_commands_but_not_after_a_timeout() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let (sleep, mark) = marked_sleep();
    let timed_out = sandbox.post(
        "/exec",
        with(keeping(&format!("{sleep} & wait")), json!({"timeoutSeconds": 1})),
    );
    assert_eq!(timed_out.json(500)["code"], "TIMEOUT");
    assert_eq!(processes_with(&mark), 0);

    let exit = sandbox
        .stream(keeping(&format!("nohup {sleep} & exit 4")))
        .last()
        .unwrap()
        .data;
    assert!(exit["exitCode"] == 4 && exit["childrenRunning"] == true, "{exit}");
    let id = sandbox.detach(keeping("until [ -e stop ]; do sleep 0.05; done &"));
    assert_eq!(sandbox.result(&id)["childrenRunning"], true);
    sandbox.write("stop", "");
    eventually("the child to end by itself", || {
        sandbox.result(&id)["childrenRunning"].is_null()
    });
    assert_eq!(processes_with(&mark), 1);
    sandbox.complete();
    assert_eq!(processes_with(&mark), 0);
}

#[test]
fn a_service_has_no_deadline_and_only_an_open_connection_keeps_its_sandbox() {
    let daemon = Daemon::start(&[
        ("SANDBOX_TTL", "3s"),
        ("SANDBOX_EXEC_TIMEOUT", "1s"),
        ("SANDBOX_EXEC_MAX_TIMEOUT", "1s"),
    ]);
    let (sleep, mark) = marked_sleep();
    let attached = daemon.create();
    let id = attached.detach(service("sleep 600"));
    let socket = attached.socket(&format!("/execs/{id}/attach"));
    let ordinary = attached.detach(script("sleep 600"));
    assert!(
        attached
            .post("/exec", service("true"))
            .error(400)
            .contains("POST /execs")
    );
    let both = with(service("true"), json!({"timeoutSeconds": 5}));
    assert!(attached.post("/execs", both).error(400).contains("no deadline"));
    assert_eq!(attached.result(&ordinary)["code"], "TIMEOUT");

    let alone = daemon.create();
    alone.detach(service(&sleep));
    alone.post("/exec", keeping(&format!("{sleep} &"))).json(200);
    eventually("the idle sandbox to expire", || {
        alone.get("").status == 404 && processes_with(&mark) == 0
    });
    let state = attached.get(&format!("/execs/{id}")).json(200);
    assert!(state["state"] == "running" && state["service"] == true, "{state}");
    drop(socket);
    eventually("the other to expire", || attached.get("").status == 404);
}

#[test]
fn the_disk_limit_stops_services_and_kept_children() {
    let daemon = Daemon::start(&[("SANDBOX_DISK_LIMIT", "16m")]);
    let sandbox = daemon.create();
    let (sleep, mark) = marked_sleep();
    let id = sandbox.detach(service(&sleep));
    let fill = format!("(for i in 1 2 3 4; do head -c 8M /dev/zero > $i; done; {sleep}) &");
    let kept = sandbox.detach(keeping(&fill));
    assert_eq!(sandbox.result(&id)["code"], "DISK_LIMIT");
    eventually("the children to be stopped", || {
        sandbox.result(&kept)["childrenRunning"].is_null()
    });
    assert_eq!(processes_with(&mark), 0);
}

#[test]
fn a_flood_that_nobody_reads_leaves_memory_flat_and_others_at_work() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let other = daemon.create();
    let quiet = other.detach(script("echo kept"));
    let before = daemon.memory_mib("VmHWM");
    let id = sandbox.detach(service("while :; do head -c 1M /dev/zero; echo >> mebibytes; done"));
    let mut stalled: Vec<_> = (0..20)
        .map(|_| sandbox.socket(&format!("/execs/{id}/attach")))
        .collect();
    eventually("several times what is kept", || {
        assert_eq!(other.sh("echo alive"), "alive");
        sandbox.has("mebibytes") && sandbox.read("mebibytes").len() > 100
    });
    // The last 16 MiB of the output are kept.
    let growth = daemon.memory_mib("VmHWM") - before;
    assert!(growth < 16.0 + 24.0, "{growth}");
    assert_eq!(
        output_in(&other.follow(&quiet, None).collect::<Vec<_>>(), "stdout"),
        b"kept\n"
    );

    sandbox.send("DELETE", &format!("/execs/{id}"), ()).json(200);
    let (_, events) = stalled.remove(0).finish();
    assert!(
        events[0]["event"] == "gap" && events.last().unwrap()["code"] == "CANCELLED",
        "{events:?}"
    );
}
