//! Creating, describing and ending sandboxes.

use crate::harness::*;
use rustix::process::Signal;
use std::{
    io::{Read, Write},
    thread::{scope, sleep},
};

fn time(value: &Value) -> std::time::SystemTime {
    humantime::parse_rfc3339(value.as_str().unwrap()).unwrap()
}

#[test]
fn a_sandbox_is_described_as_the_client_expects() {
    let daemon = Daemon::start(&[]);
    assert_eq!(daemon.send("GET", "/api/v1/sandboxes", ()).bytes, b"[]");
    let sandbox = daemon.create();
    let id = sandbox.field("id");
    assert!(uuid::Uuid::parse_str(id).is_ok() && id != sandbox.execution_id);
    assert_eq!(sandbox.field("workflowExecutionId"), sandbox.execution_id);
    assert_eq!(sandbox.field("containerName"), format!("rf-sbx-{id}"));
    assert_eq!(
        sandbox.field("workspacePath"),
        daemon.home.root().join(id).to_str().unwrap()
    );
    assert!(time(&sandbox.info["createdAt"]) <= time(&sandbox.info["lastActivity"]));
    assert_eq!(
        engine::containers(&daemon.home.host_id()),
        [sandbox.field("containerName")]
    );
    assert_eq!(sandbox.get("").json(200), sandbox.info);
    assert_eq!(
        daemon.send("GET", "/api/v1/sandboxes", ()).json(200),
        json!([sandbox.info])
    );

    let mut status = json!({"exists": true, "ready": true, "hasPackageJson": true, "hasNodeModules": true});
    for name in ["containerName", "workspacePath", "createdAt", "lastActivity"] {
        status[name] = sandbox.info[name].clone();
    }
    assert_eq!(sandbox.get("/status").json(200), status);
    sandbox.remove("package.json");
    let status = sandbox.get("/status").json(200);
    assert_eq!(
        [&status["ready"], &status["hasPackageJson"], &status["hasNodeModules"]],
        [false, false, true]
    );

    assert_eq!(daemon.try_create(&sandbox.execution_id, json!({})).json(200)["id"], id);
    let log = daemon.log();
    assert!(
        log.lines()
            .any(|line| line.contains("sandbox created") && line.contains(&sandbox.execution_id)),
        "{log}"
    );
}

#[test]
fn racing_creates_give_one_sandbox_and_one_201() {
    let (daemon, id) = (Daemon::start(&[]), new_id());
    let replies: Vec<Reply> = scope(|scope| {
        let racers: Vec<_> = (0..12)
            .map(|_| scope.spawn(|| daemon.try_create(&id, json!({}))))
            .collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!(replies.iter().filter(|reply| reply.status == 201).count(), 1);
    let [container] = &engine::containers(&daemon.home.host_id())[..] else {
        panic!("not one container")
    };
    assert!(
        replies
            .iter()
            .all(|reply| reply.json(reply.status)["containerName"] == **container)
    );
}

#[test]
fn only_work_that_is_carried_out_is_activity() {
    let daemon = Daemon::start(&[("SANDBOX_EXEC_ALLOW", "true")]);
    let sandbox = daemon.create();
    let last = || time(&sandbox.get("").json(200)["lastActivity"]);
    let before = last();
    sandbox.get("/status").json(200);
    daemon.send("GET", "/api/v1/sandboxes", ()).json(200);
    sandbox.exec(&["false"]).error(400);
    sandbox.get("/files/content?path=../a").error(400);
    sandbox
        .send("PUT", "/files/content?path=a", r#"{"contentBase64":"!"}"#)
        .error(400);
    sandbox.post("/packages", json!({"packages": ["a"]})).error(409);
    assert_eq!(last(), before);

    let work: [&dyn Fn() -> Reply; 7] = [
        &|| daemon.try_create(&sandbox.execution_id, json!({})),
        &|| sandbox.exec(&["true"]),
        &|| sandbox.try_write("a", "a"),
        &|| sandbox.get("/files"),
        &|| sandbox.get("/files/content?path=a"),
        &|| sandbox.get("/files/raw?path=a"),
        &|| sandbox.send("DELETE", "/files?path=a", ()),
    ];
    for (index, work) in work.iter().enumerate() {
        sleep(Duration::from_millis(50));
        let before = last();
        assert_eq!(work().status, 200);
        assert!(last() > before, "{index}");
    }
}

fn nest_folders(depth: usize, name: &str) -> String {
    format!(r#"node -e 'for (let i = 0; i < {depth}; i++) {{ fs.mkdirSync("{name}"); process.chdir("{name}") }}'"#)
}

/// Leaves what is hardest to delete, and gives the mark of a process that is still running.
fn make_a_mess<'a>(scope: &'a std::thread::Scope<'a, '_>, sandbox: &Sandbox) -> String {
    sandbox.sh("mkdir -p locked/in node_modules/locked/in; chmod 0 locked node_modules/locked; rm -r node_modules/sample; mkfifo fifo");
    // Its path is longer than PATH_MAX, but it is not so deep that the disk watchdog would stop commands.
    sandbox.sh(&nest_folders(250, &"d".repeat(20)));
    let (sleep, mark) = marked_sleep();
    let body = json!({"command": "sh", "args": ["-c", format!("setsid {sleep} & {sleep}")]}).to_string();
    let mut stream = sandbox.api.begin(
        "POST",
        &sandbox.url("/exec"),
        &format!("Connection: close\r\nContent-Length: {}\r\n", body.len()),
    );
    stream.write_all(body.as_bytes()).unwrap();
    scope.spawn(move || stream.read_to_end(&mut Vec::new()));
    eventually("the command to start", || processes_with(&mark) >= 2);
    mark
}

#[test]
fn an_idle_sandbox_expires_and_a_busy_one_does_not() {
    let daemon = Daemon::start(&[("SANDBOX_TTL", "3s")]);
    let reading = daemon.create();
    reading.sh("truncate -s 200M big");
    let download = daemon.open("GET", &reading.url("/files/raw?path=big"), &[], ());
    let (idle, running) = (daemon.create(), daemon.create());

    assert_eq!(running.sh("sleep 7; echo survived"), "survived");
    running.get("").json(200);
    reading.get("").json(200);
    assert_eq!(idle.get("").error(404), "sandbox not found");
    assert_eq!(Reply::from(download).bytes.len(), 200 << 20);
    for sandbox in [idle, running, reading] {
        eventually("expiry", || {
            sandbox.get("/status").json(200)["exists"] == false && daemon.home.traces_of(sandbox.field("id")).is_empty()
        });
    }
}

#[test]
fn a_delete_cancels_a_setup_that_is_under_way() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.sandbox(&new_id());
    let (sleep, mark) = marked_sleep();
    std::thread::scope(|scope| {
        let create = scope.spawn(|| daemon.try_create(&sandbox.execution_id, json!({"setup": script(&sleep)})));
        eventually("the setup", || processes_with(&mark) > 0);
        sandbox.send("DELETE", "", ()).json(200);
        assert_eq!(create.join().unwrap().json(409)["code"], "CREATE_CANCELLED");
    });
    assert!(processes_with(&mark) == 0 && daemon.home.leftovers().is_empty());
}

mod single_daemon {
    use super::*;

    #[test]
    fn the_limit_refuses_only_new_sandboxes() {
        let daemon = Daemon::start(&[("MAX_SANDBOXES", "1")]);
        let sandbox = daemon.create();
        assert_eq!(
            daemon.try_create(&new_id(), json!({})).error(429),
            "sandbox limit reached"
        );
        daemon.try_create(&sandbox.execution_id, json!({})).json(200);
        sandbox.write("left-over", "");
        sandbox.complete();
        assert_ne!(
            daemon.try_create(&sandbox.execution_id, json!({})).json(201)["id"],
            sandbox.info["id"]
        );
        assert!(!sandbox.has("left-over"));
    }
}

mod each_engine {
    use super::*;

    #[test]
    fn every_ending_leaves_nothing_and_spares_other_hosts() {
        let bystander = Daemon::start(&[]);
        let spared = bystander.create();
        spared.write("kept", "yes");
        let mut daemon = Daemon::start(&[]);
        let home = daemon.home.clone();
        let foreign = home.root().join(new_id());
        std::fs::create_dir(&foreign).unwrap();

        for ending in ["delete", "complete", "hang up on delete", "kill -9", "SIGTERM"] {
            let sandbox = daemon.create();
            let id = sandbox.field("id");
            scope(|scope| {
                let mark = make_a_mess(scope, &sandbox);
                assert!(home.traces_of(id).len() >= 3);
                match ending {
                    "delete" => assert_eq!(sandbox.send("DELETE", "", ()).json(200), json!({"ok": true})),
                    "complete" => sandbox.complete(),
                    "hang up on delete" => {
                        let stream = daemon.begin("DELETE", &sandbox.url(""), "");
                        eventually("the teardown to begin", || sandbox.get("").status == 404);
                        drop(stream);
                        eventually("the teardown to end", || home.traces_of(id).is_empty());
                    }
                    _ => {
                        let signal = if ending == "SIGTERM" {
                            Signal::TERM
                        } else {
                            Signal::KILL
                        };
                        assert_eq!(daemon.stop(signal).success(), signal == Signal::TERM);
                        assert!(signal == Signal::KILL || engine::everything(&home.host_id()).is_empty());
                        daemon = home.start(&[]);
                        // No save can hold this mess, so it waits where it is until it is deleted.
                        assert!(!home.traces_of(id).is_empty());
                        let kept = format!("/api/v1/workspaces/{}", sandbox.execution_id);
                        daemon.send("DELETE", &kept, ()).json(200);
                        eventually("its removal", || home.traces_of(id).is_empty());
                    }
                }
                assert_eq!((home.traces_of(id), processes_with(&mark)), (vec![], 0), "{ending}");
                assert_eq!(engine::everything(&home.host_id()), [""; 0], "{ending}");
            });
        }
        assert!(foreign.exists());
        assert_eq!(spared.sh("cat kept"), "yes");
    }

    #[test]
    fn every_folder_goes_though_the_tree_is_too_deep_to_measure() {
        let daemon = Daemon::start(&[]);
        let sandbox = daemon.create();
        // The watchdog may stop this command, but only once the tree is past the limit on depth.
        sandbox.try_sh(&nest_folders(2500, "d"), 0);
        sandbox.get("/stats").json(200);
        assert_eq!(sandbox.try_sh("true", 0).json(500)["code"], "DISK_LIMIT");
        sandbox.complete();
        assert_eq!(daemon.home.traces_of(sandbox.field("id")), [""; 0]);
    }
}
