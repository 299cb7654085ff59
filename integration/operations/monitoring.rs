//! What operators and authors of clients rely on: metrics, logs, units, the OpenAPI document and the docs.

use crate::harness::*;
use std::{fs, os::unix::net::UnixDatagram, process::Command};

#[test]
fn metrics_and_stats_tell_what_happened() {
    let daemon = Daemon::start(&[("SANDBOX_EGRESS_ALLOW", "a.test"), ("SANDBOX_MEMORY_LIMIT", "100m")]);
    daemon.create().complete();
    let sandbox = daemon.create();
    sandbox.write("file", random_bytes(3 << 20));
    sandbox.read("file");
    sandbox
        .exec(&[
            "bash",
            "-c",
            r"exec 3<>/dev/tcp/127.0.0.1/3128; printf 'CONNECT b.test:443 HTTP/1.1\r\n\r\n' >&3; head -c 12 <&3",
        ])
        .json(200);
    let mut expected = vec![
        r#"sandbox_sandboxes{state="live"} 1"#,
        r#"sandbox_pool_claims_total{result="miss"} 2"#,
        r#"sandbox_create_duration_seconds_count{result="created"} 2"#,
        r#"sandbox_exec_duration_seconds_count{outcome="success"} 1"#,
        r#"sandbox_endings_total{reason="requested"} 1"#,
        r#"sandbox_moved_bytes_total{kind="upload"} 3145728"#,
        r#"sandbox_moved_bytes_total{kind="download"} 3145728"#,
        "sandbox_egress_refusals_total 1",
    ];
    let stats = sandbox.get("/stats").json(200);
    assert!(
        (3 << 20..4 << 20).contains(&stats["diskBytes"].as_u64().unwrap()) && stats["memoryLimitBytes"] == 100 << 20,
        "{stats}"
    );
    if engine::enforces_limits() {
        assert!(
            ["cpuSeconds", "memoryBytes", "pids"]
                .iter()
                .all(|name| stats[name].as_f64() > Some(0.0)),
            "{stats}"
        );
        sandbox.exec(&["node", "-e", "Buffer.alloc(300e6, 1)"]).json(500);
        expected.push("sandbox_oom_kills_total 1");
    }
    daemon.with_token(None).send("GET", "/metrics", ()).error(401);
    let metrics = String::from_utf8(daemon.send("GET", "/metrics", ()).bytes).unwrap();
    assert!(
        expected
            .iter()
            .all(|wanted| metrics.lines().any(|line| line == *wanted)),
        "{metrics}"
    );
    fs::write(daemon.home.path.join("metrics"), metrics).unwrap();
    output_of(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(fs::File::open(daemon.home.path.join("metrics")).unwrap()),
    );
}

#[test]
fn json_logs_carry_the_request_and_its_trace_and_systemd_is_told_when_it_is_ready() {
    const TRACE: &str = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";
    let home = Home::new();
    let socket = home.path.join("notify");
    let systemd = UnixDatagram::bind(&socket).unwrap();
    std::os::unix::fs::chown(&socket, Some(home.user.0), None).unwrap();
    let daemon = home.start(&[
        ("SANDBOX_LOG_FORMAT", "json"),
        ("NOTIFY_SOCKET", socket.to_str().unwrap()),
    ]);
    let mut message = [0; 7];
    systemd
        .set_read_timeout(Some(Duration::from_secs(60)))
        .and_then(|()| systemd.recv(&mut message))
        .unwrap();
    assert_eq!(&message, b"READY=1");

    let id = new_id();
    let reply = Reply::from(daemon.open(
        "POST",
        "/api/v1/sandboxes",
        &[("traceparent", TRACE)],
        json!({"workflowExecutionId": id}).to_string(),
    ));
    let lines: Vec<Value> = daemon
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let created = lines.iter().find(|line| line["message"] == "sandbox created").unwrap();
    let spans = json!([{"name": "request", "id": reply.header("x-request-id"), "traceparent": TRACE}, {"name": "run", "execution": id}]);
    assert_eq!(created["spans"], spans);

    let unit = include_str!("../../deploy/sandbox-executor.service").replace(
        "/usr/local/bin/sandbox-executor",
        env!("CARGO_BIN_EXE_sandbox-executor"),
    );
    fs::write(home.path.join("sandbox-executor.service"), unit).unwrap();
    let verified = Command::new("systemd-analyze")
        .arg("verify")
        .arg(home.path.join("sandbox-executor.service"))
        .output()
        .unwrap();
    assert!(
        verified.status.success() && !String::from_utf8_lossy(&verified.stderr).contains("sandbox-executor"),
        "{verified:?}"
    );
}

mod once {
    use super::*;

    #[test]
    #[ignore = "no engine makes a difference, so `make test` runs it on one"]
    fn schemathesis_finds_no_mismatch() {
        let daemon = Daemon::start(&[("SANDBOX_EXEC_ALLOW", ""), ("SANDBOX_RETAIN", "1h")]);
        let printed: Value = serde_json::from_str(&output_of(&mut daemon.client(&["openapi"]))).unwrap();
        assert!(printed == daemon.send("GET", "/api/v1/openapi.json", ()).json(200) && printed["openapi"] == "3.1.0");
        daemon.create_with(json!({"workspaceKey": "work"})).complete();
        let sandbox = daemon.create();
        sandbox.detach(json!({"command": "npm", "args": ["run", "lint"], "id": "lint"}));
        // A watch that sees no change holds its reply for as long as it is asked to, so it is asked not to wait.
        let values = format!(
            "[parameters]\n'path.id' = '{}'\n'path.execId' = 'lint'\n'path.key' = 'work'\n'query.waitSeconds' = 0\n",
            sandbox.execution_id
        );
        fs::write(daemon.home.path.join("schemathesis.toml"), values).unwrap();

        // The API forgives much on purpose, so the checks that expect refusals are off. Endings come last.
        let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,response_schema_conformance";
        for part in ["--exclude-operation-id-regex", "--include-operation-id-regex"] {
            let mut command = Command::new(engine::state().join("schemathesis/bin/schemathesis"));
            command.args([
                "run",
                &format!("http://{}/api/v1/openapi.json", daemon.address),
                "--header",
                &format!("Authorization: Bearer {TOKEN}"),
            ]);
            command.args([
                "--checks",
                checks,
                "--phases",
                "examples,coverage,fuzzing",
                "--max-examples",
                "20",
                "--seed",
                "1",
                part,
                "destroy|complete|pause|setTimeLimit",
            ]);
            let output = command
                .env_clear()
                .env("LANG", "C.UTF-8")
                .current_dir(&daemon.home.path)
                .output()
                .unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        }
        assert!(daemon.log().contains("/execs\" execution") && sandbox.get("").status == 404);
    }

    #[test]
    #[ignore = "no engine makes a difference, so `make test` runs it on one"]
    fn the_api_page_has_a_working_example_for_each_route() {
        let (_registry, port) = outside::npm_registry();
        let registry = ("SANDBOX_NPM_REGISTRY", &*format!("http://a.test:{port}"));
        let daemon = Daemon::start(&[
            outside::NAMES[0],
            outside::NAMES[1],
            registry,
            ("RUST_LOG", "debug"),
            ("SANDBOX_EXEC_ALLOW", "sh"),
            ("SANDBOX_EGRESS_ALLOW", "api.example"),
        ]);
        let blocks = include_str!("../../docs/api.md")
            .split("```sh\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap());
        let mut shell = Command::new("bash");
        shell
            .args(["-ec", &blocks.collect::<String>()])
            .current_dir(&daemon.home.path)
            .env("no_proxy", "*");
        let program = std::path::Path::new(env!("CARGO_BIN_EXE_sandbox-executor"));
        shell.env("PATH", format!("{}:/usr/bin:/bin", program.parent().unwrap().display()));
        output_of(
            shell
                .env("SANDBOX_API_TOKEN", TOKEN)
                .env("SANDBOX_URL", format!("http://{}", daemon.address)),
        );

        let log = daemon.log();
        for (path, item) in daemon.send("GET", "/api/v1/openapi.json", ()).json(200)["paths"]
            .as_object()
            .unwrap()
        {
            for method in item.as_object().unwrap().keys().filter(|key| *key != "parameters") {
                assert!(
                    log.contains(&format!("method={} route=\"{path}\"", method.to_uppercase())),
                    "no example of {method} {path}"
                );
            }
        }
    }
}
