//! A run's set-up, limits, variables and tokens.

use crate::harness::*;

#[test]
fn setup_runs_last_and_a_failed_create_leaves_nothing() {
    let daemon = Daemon::start(&[("SANDBOX_EXEC_ALLOW", "sh")]);
    let id = new_id();
    let failed = daemon
        .try_create(&id, json!({"setup": script("echo why; exit 4"), "workspaceKey": "key"}))
        .json(500);
    assert_eq!(
        failed,
        json!({"error": "setup failed: execution failed: exit status 4", "code": "SETUP_FAILED", "output": "why\n"})
    );
    assert_eq!(
        daemon.try_create(&id, json!({"setup": {"command": "bash"}})).error(400),
        "command not allowed"
    );
    assert_eq!(
        (
            daemon.home.leftovers(),
            daemon.send("GET", "/api/v1/workspaces", ()).json(200)
        ),
        (vec![], json!([]))
    );

    let sandbox =
        daemon.create_with(json!({"setup": script("echo $A > made"), "env": {"A": "1"}, "timeLimitSeconds": 3}));
    assert_eq!(sandbox.text("made"), "1");
    assert_eq!(sandbox.try_sh("sleep 100", 0).json(500)["code"], "CANCELLED");
    eventually("its end", || daemon.home.leftovers().is_empty());
}

#[test]
fn limits_can_only_be_lowered() {
    let daemon = Daemon::start(&[]);
    for (limits, status) in [
        (json!({"memory": "3g"}), 403),
        (json!({"cpus": 2.5}), 403),
        (json!({"pids": 1}), 400),
        (json!({"memory": "lots"}), 400),
    ] {
        assert!(
            daemon
                .try_create(&new_id(), json!({"limits": limits}))
                .error(status)
                .contains("limits.")
        );
    }
    let sandbox = daemon.create_with(json!({"limits": {"memory": "100m", "cpus": 1, "pids": 50}}));
    let allocate = ["node", "-e", "Buffer.alloc(300e6, 1)"];
    daemon.create().exec(&allocate).json(200);
    if engine::enforces_limits() {
        assert!(sandbox.exec(&allocate).error(500).contains("out of memory, limit 100m"));
        assert_eq!(
            engine::inspect(sandbox.field("containerName"))["HostConfig"]["PidsLimit"],
            50
        );
    }
}

#[test]
fn a_runs_token_opens_that_run_alone_and_dies_with_it() {
    let daemon = Daemon::start(&[]);
    let (sandbox, other) = (daemon.create_with(json!({"injectToken": true})), daemon.create());
    let issued = sandbox.send("POST", "/tokens", "").json(200)["token"]
        .as_str()
        .unwrap()
        .to_owned();
    let with_token = |sandbox: &Sandbox, token: &str| Sandbox {
        api: daemon.with_token(Some(token)),
        ..sandbox.clone()
    };
    let own = with_token(&sandbox, &issued);
    own.write("a", "1");
    assert_eq!(with_token(&sandbox, &own.sh("echo $SANDBOX_RUN_TOKEN")).text("a"), "1");
    assert_eq!(own.get("/status").json(200)["exists"], true);

    let elsewhere = [
        ("POST", sandbox.url("/tokens")),
        ("GET", sandbox.url("/egress")),
        ("GET", other.url("/files")),
        ("GET", "/api/v1/sandboxes".into()),
        ("GET", "/api/v1/workspaces".into()),
    ];
    for (method, path) in elsewhere {
        own.api.send(method, &path, "").error(403);
        daemon.send(method, &path, "").json(200);
    }
    with_token(&other, &issued.replace(&sandbox.execution_id, &other.execution_id))
        .get("/files")
        .error(401);
    own.complete();
    own.get("/status").error(401);
    daemon.try_create(&sandbox.execution_id, json!({})).json(201);
    own.get("/status").error(401);
}

mod single_daemon {
    use super::*;

    #[test]
    fn variables_reach_the_runs_commands_and_nothing_else() {
        let daemon = Daemon::start(&[
            ("SANDBOX_POOL_SIZE", "1"),
            ("RUST_LOG", "trace"),
            ("SANDBOX_ON_RESTART", "adopt"),
        ]);
        eventually("the pool", || daemon.log().contains("pooled container="));
        let sandbox = daemon.create_with(json!({"env": {"KEY": "open sesame", "B": "run"}, "injectToken": true}));
        assert!(
            daemon
                .log()
                .contains(&format!("pooled container=\"{}", sandbox.field("containerName")))
        );
        assert_eq!(
            sandbox
                .post("/exec", with(script("echo $KEY $B"), json!({"env": {"B": "command"}})))
                .output(200),
            "open sesame command\n"
        );
        let token = sandbox.sh("echo $SANDBOX_RUN_TOKEN");
        let shown = engine::inspect(sandbox.field("containerName")).to_string()
            + &sandbox.info.to_string()
            + &daemon.create().sh("env");
        assert!(
            ["open sesame", &token]
                .iter()
                .all(|secret| !shown.contains(secret) && !daemon.home.mentions(secret))
        );
        sandbox.sh("echo $KEY > control");
        assert!(daemon.home.mentions("open sesame"));
        daemon.end_all();
    }
}
