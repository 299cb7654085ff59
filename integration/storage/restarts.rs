//! The work of runs that a stop or a crash of the daemon has ended.

use crate::harness::*;
use std::thread::scope;

const LIST: &str = "/api/v1/workspaces";

fn states(daemon: &Daemon) -> Vec<Value> {
    let listed = daemon.send("GET", LIST, ()).json(200);
    let key_and_state = |entry: &Value| json!([entry["key"], entry["state"]]);
    listed.as_array().unwrap().iter().map(key_and_state).collect()
}

#[test]
fn such_work_goes_when_its_time_is_up_or_it_is_deleted_even_if_it_could_not_be_saved() {
    let home = Home::new();
    let small_saves = ("SANDBOX_SAVE_MAX_BYTES", "1m");
    let daemon = home.start(&[small_saves]);
    let [deleted, expired, too_large] = [(); 3].map(|()| daemon.create());
    too_large.sh("truncate -s 2M large");
    drop(daemon);

    let daemon = home.start(&[small_saves]);
    assert!(states(&daemon).contains(&json!([too_large.execution_id, "setAside"])));
    let refused = daemon.try_create(&too_large.execution_id, json!({}));
    assert_eq!(refused.json(409)["code"], "SAVE_PENDING");
    let path = format!("{LIST}/{}", deleted.execution_id);
    assert!(daemon.send("GET", &path, ()).bytes.starts_with(b"\x1f\x8b"));
    daemon.send("DELETE", &path, ()).json(200);
    assert_eq!(states(&daemon).len(), 2);
    assert!(states(&daemon).contains(&json!([expired.execution_id, "interrupted"])));
    drop(daemon);

    let daemon = home.start(&[small_saves, ("SANDBOX_KEEP_INTERRUPTED", "1s")]);
    eventually("all of it to go", || {
        home.leftovers().is_empty() && !home.root().join(".executor/store/runs").exists()
    });
    assert!(states(&daemon).is_empty());
}

#[test]
fn such_work_outlasts_a_run_that_did_not_restore_it_and_goes_with_its_deleted_key() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let with_key = |key: &str| json!({"workspaceKey": key});
    daemon.create_with(with_key("other")).complete();
    let keyless = daemon.create();
    let keyed = daemon.create_with(with_key("work"));
    for sandbox in [&keyless, &keyed] {
        sandbox.write("file", "only copy");
    }
    drop(daemon);

    let daemon = home.start(&[]);
    let id = &keyless.execution_id;
    let created = daemon.try_create(id, with_key("other")).json(201);
    assert!(created["warning"].to_string().contains(&format!("{LIST}/{id}")));
    daemon.sandbox(id).complete();
    daemon.try_create(id, json!({})).json(201);
    assert_eq!(daemon.sandbox(id).text("file"), "only copy");

    let id = &keyed.execution_id;
    assert!(states(&daemon).contains(&json!([id, "interrupted"])));
    daemon.send("DELETE", &format!("{LIST}/work"), ()).json(200);
    daemon.try_create(id, with_key("work")).json(201);
    assert!(!daemon.sandbox(id).has("file"));
}

#[test]
fn a_daemon_that_retains_nothing_leaves_the_work_that_another_has_retained() {
    let home = Home::new();
    let retain = [("SANDBOX_RETAIN", "1h")];
    let ids = [&retain[..], &[]].map(|settings| {
        let daemon = home.start(settings);
        daemon.create().execution_id
    });
    let has_save = |id: &String| home.root().join(".executor/store/runs").join(id).exists();
    assert!(ids.iter().all(has_save));
    let _daemon = home.start(&[("SANDBOX_KEEP_INTERRUPTED", "1s")]);
    eventually("the other save to expire", || !has_save(&ids[1]));
    assert!(has_save(&ids[0]));
}

#[test]
fn an_adopted_runs_commands_name_its_missing_variables_until_its_create_is_repeated() {
    let adopt = [("SANDBOX_ON_RESTART", "adopt")];
    let home = Home::new();
    let daemon = home.start(&adopt);
    let create = || json!({"env": {"FIRST": "value-5e1f", "SECOND": "2"}});
    let id = daemon.create_with(create()).execution_id;
    daemon.try_create(&id, json!({"env": {"FIRST": "other"}})).json(200);
    let print = |daemon: &Daemon| daemon.sandbox(&id).try_sh("echo $FIRST $SECOND", 0).json(200);
    assert_eq!(print(&daemon)["output"], "value-5e1f 2\n");
    drop(daemon);

    let daemon = home.start(&adopt);
    let without = print(&daemon);
    assert_eq!(without["output"], "\n");
    assert!(
        without["warning"]
            .to_string()
            .contains("FIRST, SECOND: repeat its create")
    );
    let streamed = daemon.sandbox(&id).stream(script("true")).last().unwrap();
    assert_eq!(streamed.data["warning"], without["warning"]);
    daemon.try_create(&id, create()).json(200);
    daemon.try_create(&id, json!({"env": {"FIRST": "other"}})).json(200);
    let with = print(&daemon);
    assert_eq!(
        [&with["output"], &with["warning"]],
        [&json!("value-5e1f 2\n"), &Value::Null]
    );
    assert!(!home.mentions("value-5e1f"));
    daemon.end_all();
}

#[test]
fn changes_after_an_adoption_are_saved_though_an_earlier_save_had_begun() {
    let home = Home::new();
    let keyed = || json!({"workspaceKey": "work", "writable": ["/srv"]});
    let daemon = home.start(&[("SANDBOX_SAVE_MAX_BYTES", "1")]);
    let sandbox = daemon.create_with(keyed());
    sandbox.sh("echo first >/srv/file");
    drop(daemon);
    assert!(!home.traces_of(sandbox.field("id")).is_empty());

    let daemon = home.start(&[("SANDBOX_ON_RESTART", "adopt")]);
    let adopted = daemon.sandbox(&sandbox.execution_id);
    adopted.sh("echo second >>/srv/file");
    adopted.complete();
    assert_eq!(daemon.create_with(keyed()).sh("cat /srv/file"), "first\nsecond");
    daemon.end_all();
}

#[test]
fn a_full_cache_keeps_the_image_folders_of_unsaved_runs() {
    let home = Home::new();
    let image = format!("unsaved:{}", new_id());
    engine::derive_image(&image, "head -c 3M /dev/urandom >/srv/large; echo old >/srv/file");
    let allow = ("SANDBOX_IMAGE_ALLOW", "*");
    let keyed = || json!({"image": image, "workspaceKey": "work", "writable": ["/srv"]});
    let mut daemon = home.start(&[allow]);
    daemon.create_with(keyed()).sh("echo new >/srv/file");
    daemon.stop(Signal::KILL);

    // The folder is larger than this cache, and the save fails before it has looked at any change.
    let full = [
        allow,
        ("SANDBOX_IMAGE_CACHE_BYTES", "1m"),
        ("SANDBOX_MIN_FREE_DISK", "1000000g"),
    ];
    daemon = home.start(&full);
    eventually("several attempts", || {
        daemon.log().matches("will try again").count() >= 3
    });
    assert!(!daemon.log().contains("copying a writable folder"));
    daemon.stop(Signal::KILL);
    daemon = home.start(&[allow]);
    assert!(!daemon.log().contains("copying a writable folder"));
    assert_eq!(daemon.create_with(keyed()).sh("cat /srv/file"), "new");
    daemon.end_all();
    drop(daemon);
    engine::cli(&["rmi", &image]);
}

mod each_engine {
    use super::*;

    #[test]
    fn a_create_with_the_same_id_goes_on_after_a_stop_or_a_crash() {
        let mut daemon = Daemon::start(&[]);
        let create = || json!({"writable": ["/srv"], "workdir": "/workspace"});
        let id = daemon.create_with(create()).execution_id;
        let ended = daemon.create();
        ended.complete();
        let mut expected = String::new();
        for signal in [Signal::TERM, Signal::KILL] {
            let sandbox = daemon.sandbox(&id);
            sandbox.sh("echo line | tee -a file node_modules/file /srv/file");
            expected += "line\n";
            if signal == Signal::TERM {
                scope(|scope| {
                    let cut_off = scope.spawn(|| sandbox.try_sh("touch started; sleep 100", 0).json(500));
                    eventually("the command", || sandbox.has("started"));
                    assert!(daemon.stop(signal).success());
                    assert_eq!(cut_off.join().unwrap()["code"], "INTERRUPTED");
                });
            }
            daemon.stop(signal);
            daemon = daemon.home.start(&[]);
            assert_eq!(daemon.home.leftovers(), [""; 0]);

            let sandbox = daemon.sandbox(&id);
            let refusal = sandbox.exec(&["true"]).json(404);
            assert_eq!(refusal["error"], "sandbox not found");
            assert!(
                refusal["hint"]
                    .to_string()
                    .contains("a create with the same id goes on")
            );
            assert!(daemon.sandbox(&ended.execution_id).get("").json(404)["hint"].is_null());
            assert_eq!(states(&daemon), [json!([id, "interrupted"])]);
            daemon.try_create(&id, create()).json(201);
            let all = sandbox.exec(&["cat", "file", "node_modules/file", "/srv/file"]);
            assert_eq!(all.output(200), expected.repeat(3));
        }

        let sandbox = daemon.sandbox(&id);
        sandbox.complete();
        assert!(states(&daemon).is_empty() && sandbox.get("").json(404)["hint"].is_null());
        daemon.try_create(&id, json!({})).json(201);
        assert!(!sandbox.has("file"));
    }
}
