//! Watching a folder.

use crate::harness::*;

fn watch(sandbox: &Sandbox, request: Value) -> String {
    let started = sandbox.post("/files/watches", request).json(201);
    format!("/files/watches/{}", started["id"].as_str().unwrap())
}

fn changes(sandbox: &Sandbox, watch: &str) -> Vec<String> {
    let text = |change: &Value| {
        format!(
            "{} {}",
            change["type"].as_str().unwrap(),
            change["path"].as_str().unwrap()
        )
    };
    sandbox
        .get(watch)
        .json(200)
        .as_array()
        .unwrap()
        .iter()
        .map(text)
        .collect()
}

#[test]
fn a_watch_tells_what_commands_and_the_api_change() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let flat = watch(&sandbox, json!({"path": "src"}));
    let deep = watch(&sandbox, json!({"path": "/workspace/src", "recursive": true}));
    sandbox.sh("cd src; echo >>index.ts; mkdir -p a/b");
    assert_eq!(changes(&sandbox, &flat), ["written index.ts", "created a"]);
    assert_eq!(
        changes(&sandbox, &deep),
        ["written index.ts", "created a", "created a/b"]
    );

    sandbox.sh("mv src/a src/c");
    changes(&sandbox, &deep);
    sandbox.write("src/c/b/new", "text");
    sandbox.sh("mv src/c outside; touch outside/b/unseen; rm src/index.ts");
    let expected = [
        "created c/b/new",
        "written c/b/new",
        "attributes c/b/new",
        "moved c",
        "deleted index.ts",
    ];
    assert_eq!(changes(&sandbox, &deep), expected);

    sandbox.detach(script("sleep 0.5; mkdir src/late"));
    assert_eq!(changes(&sandbox, &format!("{deep}?waitSeconds=30")), ["created late"]);
    sandbox.sh("rm -r src; mkdir src");
    assert!(changes(&sandbox, &flat).contains(&"deleted late".into()));
    sandbox.get(&flat).error(404);
    sandbox.send("DELETE", &deep, ()).json(200);
    sandbox.get(&deep).error(404);
}

#[test]
fn watches_are_limited_and_one_that_is_not_read_ends_with_the_reason() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.post("/files/watches", json!({"path": "absent"})).error(404);
    sandbox
        .post("/files/watches", json!({"path": "package.json"}))
        .error(400);
    let flooded = watch(&sandbox, json!({"path": "/tmp"}));
    sandbox.sh("exec 3>/tmp/a 4>/tmp/b; for n in $(seq 70000); do echo >&3; echo >&4; done");
    assert!(sandbox.get(&flooded).error(409).contains("too many changes"));

    for _ in 0..16 {
        watch(&sandbox, json!({}));
    }
    assert!(
        sandbox
            .post("/files/watches", json!({}))
            .error(429)
            .contains("16 watches")
    );
}
