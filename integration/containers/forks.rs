//! Forks of live sandboxes, and labels.

use crate::{commands::background::service, harness::*};
use std::thread::scope;

/// Every entry with its kind, mode, owner, time, link target and content.
const DESCRIBE_ALL: &str = "find . -mindepth 1 -path ./.sandbox-tmp -prune -o -printf '%p %y %m %U %T@ %l\\n' | sort
    find . -path ./.sandbox-tmp -prune -o -type f -size -1000k -exec md5sum {} + | sort";

fn fork(source: &Sandbox) -> Sandbox {
    source.api.create_with(json!({"from": source.execution_id}))
}

#[test]
fn a_fork_keeps_its_sources_image_and_limits_and_replaces_no_saved_work() {
    let image = format!("other:{}", new_id());
    engine::derive_image(&image, "touch /of-the-other-image");
    let daemon = Daemon::start(&[("SANDBOX_IMAGE_ALLOW", "other:*"), ("SANDBOX_DISK_LIMIT", "32m")]);
    let source = daemon.create_with(json!({"image": image, "limits": {"pids": 99}}));
    let from = |more: Value| daemon.try_create(&new_id(), with(json!({"from": source.execution_id}), more));
    let copy = fork(&source);
    copy.sh("test -e /of-the-other-image");
    assert!(copy.info["image"] == image && copy.get("/stats").json(200)["pidsLimit"] == 99);

    source.write("first", "");
    let keyed = daemon.create_with(json!({"from": source.execution_id, "workspaceKey": "work"}));
    keyed.complete();
    source.remove("first");
    assert!(from(json!({"workspaceKey": "work"})).error(409).contains("saved work"));
    assert!(daemon.create_with(json!({"workspaceKey": "work"})).has("first"));

    assert!(from(json!({"image": image})).error(400).contains("leave out image"));
    assert!(from(json!({"from": new_id()})).error(404).contains("from"));
    assert!(from(json!({"from": "latest"})).error(400).contains("invalid from"));
    // Hard links take no room in the source, but each becomes a file of its own.
    source.sh("head -c 1M /dev/urandom > one; for i in $(seq 99); do ln one $i; done");
    assert_eq!(from(json!({})).json(507)["code"], "DISK_LIMIT");
    assert_eq!(daemon.sandboxes().len(), 3);
    drop(daemon);
    engine::cli(&["rmi", &image]);
}

#[test]
fn labels_are_shown_and_filtered() {
    let daemon = Daemon::start(&[]);
    let labels = json!({"team": "vidéo & co", "query": "a=b\n"});
    let first = daemon.create_with(json!({"labels": labels}));
    let second = output_of(&mut daemon.client(&["create", "--label", "team=audio"]));
    assert!(first.info["labels"] == labels && daemon.create().info["labels"].is_null());
    let listed = |query: &str| {
        let found = daemon.send("GET", &format!("/api/v1/sandboxes?{query}"), ()).json(200);
        let ids = found
            .as_array()
            .unwrap()
            .iter()
            .map(|sandbox| sandbox["workflowExecutionId"].as_str().unwrap().to_owned());
        ids.collect::<Vec<_>>()
    };
    assert_eq!(listed("label=team=audio"), [&*second]);
    assert_eq!(listed("label=team"), [&*first.execution_id, &*second]);
    assert_eq!(
        listed("label=team%3Dvid%C3%A9o+%26+co&label=query=a=b%0A"),
        [&*first.execution_id]
    );
    assert_eq!(listed("label=team=audio&label=query"), [""; 0]);
    assert_eq!(
        output_of(&mut daemon.client(&["ls", "--label", "team=audio"]))
            .lines()
            .count(),
        2
    );
    assert!(
        daemon
            .send("GET", "/api/v1/sandboxes?label=", ())
            .error(400)
            .contains("invalid label")
    );
    assert!(
        daemon
            .try_create(&new_id(), json!({"labels": {"a=b": "c"}}))
            .error(400)
            .contains("invalid label")
    );
}

#[test]
fn labels_survive_a_restart_of_the_daemon() {
    let home = Home::new();
    let launch = || {
        home.launch(&mut home.command(&[("SANDBOX_ON_RESTART", "adopt")]), "listening")
            .unwrap()
    };
    let source = launch().create_with(json!({"labels": {"a": "b"}}));
    let daemon = launch();
    let adopted = daemon.sandboxes().remove(0);
    assert_eq!(adopted.info["labels"], json!({"a": "b"}));
    assert_eq!(fork(&adopted).info["image"], source.info["image"]);
    daemon.end_all();
}

mod each_engine {
    use super::*;

    #[test]
    fn a_fork_has_the_workspace_and_its_packages_and_shares_nothing() {
        for copies_modules in ["false", "true"] {
            let daemon = Daemon::start(&[("SANDBOX_COPY_MODULES", copies_modules), ("SANDBOX_POOL_SIZE", "1")]);
            let source =
                daemon.create_with(json!({"env": {"SECRET": "sesame"}, "injectToken": true, "labels": {"a": "b"}}));
            source.sh("rm src/index.ts; mkdir -p .git/x out node_modules/added; echo work > out/file; chmod 751 out/file
            ln -s /etc/passwd link; echo added > node_modules/added/index.js; echo changed > node_modules/sample/index.js
            rm -r node_modules/sample/lib node_modules/.cache; mkdir node_modules/.cache; chmod 500 .git/x
            printf a | dd of=sparse bs=1 seek=1G status=none; truncate -s 2G sparse");
            let before = source.sh(DESCRIBE_ALL);
            let copy = fork(&source);
            assert_eq!(copy.sh(DESCRIBE_ALL), before);
            assert_ne!(daemon.create().sh(DESCRIBE_ALL), before);
            assert_eq!(
            copy.sh(
                "stat -c %s sparse; dd if=sparse bs=1 skip=1G count=1 status=none; test $(stat -c %b sparse) -lt 999"
            ),
            "2147483648\na"
        );
            assert!(copy.info["imageDigest"] == source.info["imageDigest"] && copy.info["labels"].is_null());

            copy.sh(
                "echo other | tee -a out/file node_modules/added/index.js node_modules/.bin/remotion; rm package.json",
            );
            assert_eq!(source.sh(DESCRIBE_ALL), before);
            let token = source.sh("test $SECRET = sesame; echo $SANDBOX_RUN_TOKEN");
            assert_eq!(copy.sh("echo \"$SECRET$SANDBOX_RUN_TOKEN\""), "");
            let with_sources_token = daemon.with_token(Some(&token));
            with_sources_token.sandbox(&copy.execution_id).get("").json(403);
            with_sources_token
                .try_create(&new_id(), json!({"from": source.execution_id}))
                .json(403);
            source.complete();
            assert_eq!(fork(&copy).text("node_modules/added/index.js"), "added\nother");
        }
    }

    #[test]
    fn a_fork_is_of_one_instant_and_its_source_goes_on() {
        let daemon = Daemon::start(&[]);
        let source = daemon.create();
        // At each instant, the file is in exactly one of the two folders, between which a copy takes long.
        source
            .sh("mkdir a z; touch a/file; for folder in a z; do for i in $(seq 500); do echo > $folder/$i; done; done");
        let mover = source.detach(service(
            r#"exec perl -e 'until (-e "stop") { rename "a/file", "z/file"; rename "z/file", "a/file" } sleep'"#,
        ));
        let count_files = "ls a/file z/file 2>/dev/null | wc -l";
        let can_pause = engine::enforces_limits();
        scope(|scope| {
            // Commands that start or reach their deadline during a pause must not take the container for dead.
            scope.spawn(|| (0..20).for_each(|_| assert_eq!(source.sh("sleep 0.05; echo alive"), "alive")));
            for _ in 0..6 {
                let id = new_id();
                let reply = daemon.try_create(&id, json!({"from": source.execution_id}));
                if can_pause || reply.status == 201 {
                    reply.json(201);
                    assert_eq!(daemon.sandbox(&id).sh(count_files), "1");
                } else {
                    assert!(reply.error(409).contains("can't pause"));
                }
            }
        });
        source.write("stop", "");
        assert_eq!(fork(&source).sh(count_files), "1");
        assert_eq!(source.get(&format!("/execs/{mover}")).json(200)["state"], "running");
    }
}
