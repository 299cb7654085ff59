//! Replies that keep their released text, and say what has happened beside it.

use crate::{
    harness::{outside::GitServer, *},
    network::checkout::{checkout, make_project},
};

#[track_caller]
fn assert_says(reply: &Value, field: &str, words: &str) {
    assert!(
        reply[field].as_str().is_some_and(|text| text.contains(words)),
        "{reply}"
    );
}

#[test]
fn a_write_or_a_timeout_that_was_not_as_meant_gets_a_warning() {
    let daemon = Daemon::start(&[("SANDBOX_EXEC_MAX_TIMEOUT", "10m")]);
    let sandbox = daemon.create();
    for (path, real) in [("/testbed/a.py", "testbed/a.py"), ("~/.gitconfig", "~/.gitconfig")] {
        let reply = sandbox.try_write(path, "a").json(200);
        assert_says(
            &reply,
            "warning",
            &format!("went to /workspace/{real}: add scope=container"),
        );
        assert!(sandbox.has(real));
    }
    sandbox.write("/src/a.ts", "a");
    let reply = sandbox.send("PUT", "/files/raw?path=~/.gitconfig&scope=container", "[a]\nb=c");
    assert_eq!(reply.json(200), json!({"ok": true}));
    assert_eq!(sandbox.sh("git config a.b"), "c");
    for scope in ["workspace", "container"] {
        let reply = sandbox
            .send("PUT", &format!("/files/raw?path=src&scope={scope}"), "a")
            .json(400);
        assert_eq!(reply["error"], "invalid path");
        assert_says(&reply, "hint", "it is a folder");
    }

    let capped = "600 s, the most that SANDBOX_EXEC_MAX_TIMEOUT";
    let long = json!({"command": "true", "timeoutSeconds": 601});
    assert_says(&sandbox.post("/exec", long.clone()).json(200), "warning", capped);
    assert_says(&sandbox.post("/execs", long.clone()).json(202), "warning", capped);
    assert_says(&sandbox.stream(long).next().unwrap().data, "warning", capped);
    assert!(sandbox.try_sh("true", 600).json(200)["warning"].is_null());
}

#[test]
fn a_refused_id_or_key_is_explained() {
    let daemon = Daemon::start(&[]);
    let holder = daemon.create_with(json!({"workspaceKey": "held"}));
    let in_use = daemon.try_create(&new_id(), json!({"workspaceKey": "held"})).json(409);
    assert_says(&in_use, "hint", &holder.execution_id);
    let invalid = daemon.try_create("task-1", json!({})).json(400);
    assert_eq!(invalid["error"], "invalid workflowExecutionId");
    assert_says(&invalid, "hint", "must be a UUID");
    assert_says(
        &daemon.sandbox(holder.field("id")).get("").json(404),
        "hint",
        &holder.execution_id,
    );
    assert_eq!(
        daemon.sandbox(&new_id()).get("").json(404),
        json!({"error": "sandbox not found"})
    );
}

#[test]
fn reading_a_command_keeps_a_run_and_one_that_has_expired_says_so() {
    let daemon = Daemon::start(&[("SANDBOX_TTL", "4s")]);
    let watched = daemon.create();
    let command = format!("/execs/{}", watched.detach(script("true")));
    let look = || drop(watched.get(&command).json(200));
    let idle = std::thread::scope(|scope| {
        let create = scope.spawn(|| daemon.create_with(json!({"workspaceKey": "nap"})));
        eventually("a second run", || {
            look();
            create.is_finished()
        });
        create.join().unwrap()
    });
    eventually("the idle run's end", || {
        look();
        idle.get("").status == 404
    });
    let gone = idle.get("").json(404);
    assert_eq!(gone["error"], "sandbox not found");
    for words in ["it expired at 20", "SANDBOX_TTL", "workspaceKey nap"] {
        assert_says(&gone, "hint", words);
    }
}

#[test]
fn a_resume_says_what_it_has_not_applied_and_a_checkout_that_it_needs_a_login() {
    let servers = Home::new();
    let git = GitServer::start(&servers);
    make_project(&git);
    let daemon = Daemon::start(&[("SANDBOX_GIT_ALLOW", "*"), ("SANDBOX_IMAGE_ALLOW", "*")]);
    let resume = |reference: &str, image: &str| {
        let fields = json!({"workspaceKey": "work", "image": image});
        let sandbox = daemon.create_with(with(checkout(&git, json!({"ref": reference})), fields));
        assert_eq!(sandbox.text("repo/file"), "side");
        sandbox.complete();
        sandbox.info
    };
    resume("side", SMALL_IMAGE);
    assert_says(&resume("v1", SMALL_IMAGE), "warning", "checkout.ref was not applied");
    assert!(resume("side", SMALL_IMAGE)["warning"].is_null());
    assert_says(
        &resume("side", GIT_IMAGE),
        "warning",
        &format!("another image, {SMALL_IMAGE}"),
    );

    let anonymous = daemon.try_create(&new_id(), checkout(&git, json!({"credential": ""})));
    assert_says(&anonymous.json(500), "hint", "checkout.credential");
}
