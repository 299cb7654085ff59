//! The listener for E2B's SDKs. The tests that use those are in `integration/e2b/`.

use crate::harness::{
    clients::{self, succeeds},
    e2b::*,
    outside::{NAMES, OUTSIDE, Web},
    *,
};
use std::{
    io::{Read, Write},
    net::TcpStream,
};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/integration/e2b");
/// It echoes a request's head, and after an upgrade all that it is sent.
const SERVER: &str = r#"http.createServer((request, reply) => reply.end(JSON.stringify(request.headers)))
    .on("upgrade", (_, socket) => {
        socket.write("HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n");
        socket.pipe(socket);
    }).listen(8000, () => fs.writeFileSync("listening", ""))"#;

fn pytest(daemon: &Daemon, release: &str, file: &str, chosen: &str) {
    let mut command = daemon.with_e2b(clients::python(daemon), release);
    command.args([
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "-k",
        chosen,
        &format!("{TESTS}/{file}"),
    ]);
    succeeds(command.env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1"));
}

/// Our own handle of it has E2B's description as its `info`.
fn create(daemon: &Daemon, more: Value) -> Sandbox {
    let body = with(json!({"templateID": "base"}), more).to_string();
    let info = daemon
        .e2b("POST", "/sandboxes", &[("x-api-key", TOKEN)], &body)
        .json(201);
    Sandbox {
        info: info.clone(),
        ..daemon.sandbox(info["sandboxID"].as_str().unwrap())
    }
}

fn host_of(sandbox: &Sandbox, port: u16) -> String {
    format!("{port}-{}.{}", sandbox.execution_id, sandbox.field("domain"))
}

fn with_server(daemon: &Daemon, more: Value) -> Sandbox {
    let sandbox = create(daemon, more);
    sandbox.detach(json!({"command": "node", "args": ["-e", SERVER], "cwd": ".", "service": true}));
    eventually("the server", || sandbox.has("listening"));
    sandbox
}

#[test]
fn the_oldest_and_the_newest_python_package_work() {
    for release in RELEASES {
        pytest(&Daemon::start(&E2B), release, "test_sdk.py", "");
    }
}

mod each_engine {
    use super::*;

    #[test]
    fn the_oldest_and_the_newest_javascript_package_work() {
        let daemon = Daemon::start(&E2B);
        for release in RELEASES {
            let mut node = daemon.with_e2b(clients::node(&daemon), release);
            succeeds(node.args([
                "--input-type=module",
                "-e",
                include_str!("../e2b/sdk.mjs"),
                &format!("e2b-{release}"),
            ]));
        }
    }
}

#[test]
fn a_sandboxs_token_opens_that_sandbox_alone() {
    let daemon = Daemon::start(&E2B);
    let [own, other] = [(); 2].map(|()| create(&daemon, json!({})));
    let token = own.field("envdAccessToken");
    let status = |sandbox: &Sandbox, method: &str, path: &str, token: &str| {
        let host = host_of(sandbox, 49983);
        daemon
            .e2b(method, path, &[("host", &host), ("x-access-token", token)], "")
            .status
    };
    for (method, path) in [("GET", "/files?path=/etc/passwd"), ("POST", "/process.Process/List")] {
        assert_eq!(status(&own, method, path, token), 200);
        assert_eq!(status(&other, method, path, token), 401);
        assert_eq!(status(&own, method, path, own.field("trafficAccessToken")), 401);
    }
    assert_eq!(
        daemon.e2b("GET", "/v2/sandboxes", &[("x-api-key", token)], "").status,
        401
    );
    assert_eq!(daemon.with_token(Some(token)).send("GET", &own.url(""), ()).status, 401);

    let ours = format!("/sandboxes/{}", daemon.create().execution_id);
    assert_eq!(daemon.e2b("GET", &ours, &[("x-api-key", TOKEN)], "").status, 404);
}

#[test]
fn a_port_is_reached_by_its_name_on_this_listener_alone() {
    let daemon = Daemon::start(&E2B);
    let public = with_server(&daemon, json!({}));
    let host = host_of(&public, 8000);
    let seen_with = |headers: &[(&str, &str)]| {
        let headers = [&[("host", host.as_str())], headers].concat();
        String::from_utf8(daemon.e2b("GET", "/sandboxes", &headers, "").bytes).unwrap()
    };
    for (name, token) in [
        ("x-api-key", TOKEN),
        ("x-access-token", public.field("envdAccessToken")),
        ("e2b-traffic-access-token", public.field("trafficAccessToken")),
    ] {
        let seen = seen_with(&[(name, token)]);
        assert!(seen.contains(&host) && !seen.contains(token), "{seen}");
        assert!(seen_with(&[(name, "the-apps-own")]).contains("the-apps-own"));
    }
    Reply::from(daemon.open("GET", "/", &[("host", &host)], ())).error(404);
    for (port, status) in [(8001, 502), (3128, 403), (49999, 403)] {
        assert_eq!(
            daemon.e2b("GET", "/", &[("host", &host_of(&public, port))], "").status,
            status
        );
    }

    let mut socket = TcpStream::connect(daemon.e2b_address()).unwrap();
    write!(
        socket,
        "GET / HTTP/1.1\r\nHost: {host}\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nping"
    )
    .unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let mut heard = Vec::new();
    while !heard.ends_with(b"\r\n\r\nping") {
        let mut byte = [0];
        socket.read_exact(&mut byte).unwrap();
        heard.extend(byte);
    }
    assert!(heard.starts_with(b"HTTP/1.1 101"));

    let network = json!({"allowPublicTraffic": false, "maskRequestHost": "app:${PORT}"});
    let private = with_server(&daemon, json!({"network": network}));
    let ask_with = |sandbox: &Sandbox| {
        let token = ("e2b-traffic-access-token", sandbox.field("trafficAccessToken"));
        daemon.e2b("GET", "/", &[("host", &host_of(&private, 8000)), token], "")
    };
    assert_eq!(ask_with(&public).status, 403);
    assert!(
        String::from_utf8(ask_with(&private).bytes)
            .unwrap()
            .contains("app:8000")
    );
}

#[test]
fn network_rules_narrow_the_operators_list_and_never_widen_it() {
    let Web { port, .. } = Web::start();
    let [a, b] = ["a", "b"].map(|name| format!("{name}.test:{port}"));
    let allowed = format!("{a},{b}");
    let daemon = Daemon::start(&[&E2B[..], &NAMES, &[("SANDBOX_EGRESS_ALLOW", &allowed)]].concat());
    let sandbox = create(&daemon, json!({"allow_internet_access": false}));
    let reached = || [&a, &b].map(|host| sandbox.exec(&["curl", "-fs", host]).status == 200);
    let update = |rules: Value| {
        let path = format!("/sandboxes/{}/network", sandbox.execution_id);
        daemon
            .e2b("PUT", &path, &[("x-api-key", TOKEN)], &rules.to_string())
            .status
    };
    assert_eq!(reached(), [false, false]);
    for (rules, status, expected) in [
        (json!({}), 204, [true, true]),
        (json!({"denyOut": ["0.0.0.0/0"], "allowOut": [a]}), 204, [true, false]),
        (
            json!({"denyOut": ["0.0.0.0/0"], "allowOut": ["unlisted.test"]}),
            403,
            [true, false],
        ),
        (json!({"denyOut": [OUTSIDE]}), 204, [false, false]),
    ] {
        assert_eq!(update(rules.clone()), status);
        assert_eq!(reached(), expected, "{rules}");
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-clients` runs it"]
    fn the_oldest_and_the_newest_code_interpreter_work() {
        let daemon = Daemon::start(&[
            E2B[0],
            ("SANDBOX_IMAGE", E2B_IMAGE),
            ("SANDBOX_EXEC_ALLOW", "/bin/bash"),
        ]);
        // A rootless engine on cgroup v1 can't pause.
        let chosen = if engine::enforces_limits() { "" } else { "not pause" };
        for release in RELEASES {
            pytest(&daemon, release, "test_interpreter.py", chosen);
        }
    }
}
