//! What holds on every route.

use crate::harness::*;
use std::io::{BufRead, BufReader, Read, Write};

const ROUTES: [(&str, &str); 11] = [
    ("GET", ""),
    ("DELETE", ""),
    ("POST", "/complete"),
    ("GET", "/status"),
    ("POST", "/exec"),
    ("POST", "/packages"),
    ("GET", "/files"),
    ("DELETE", "/files?path=a"),
    ("GET", "/files/content?path=a"),
    ("PUT", "/files/content?path=a"),
    ("GET", "/files/raw?path=a"),
];

fn call(api: &Api, method: &str, path: &str) -> Reply {
    if matches!(method, "POST" | "PUT") {
        api.send(method, path, "{}")
    } else {
        api.send(method, path, ())
    }
}

#[test]
fn only_health_answers_without_the_token() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    assert_eq!(
        daemon.with_token(None).send("GET", "/health", ()).bytes,
        br#"{"status":"ok"}"#
    );

    let others = [
        ("GET", "/api/v1/sandboxes"),
        ("POST", "/api/v1/sandboxes"),
        ("GET", "/api/v1/unknown"),
        ("GET", "/api/v2/sandboxes"),
        ("GET", "/elsewhere"),
        ("PUT", "/api/v1/sandboxes"),
    ];
    let routes = ROUTES
        .map(|(method, rest)| (method, sandbox.url(rest)))
        .into_iter()
        .chain(others.map(|(method, path)| (method, path.into())));
    for (method, path) in routes {
        for token in [None, Some("wrong"), Some(&TOKEN[1..]), Some(&format!("{TOKEN}x"))] {
            assert_eq!(
                call(&daemon.with_token(token), method, &path).json(401),
                json!({"error": "unauthorized"}),
                "{method} {path}"
            );
        }
    }
    sandbox.get("").json(200);

    // The body never comes, so an answer shows that it was not waited for.
    let stream = daemon
        .with_token(Some("wrong"))
        .begin("POST", "/api/v1/sandboxes", "Content-Length: 1000\r\n");
    assert_eq!(
        BufReader::new(stream).lines().next().unwrap().unwrap(),
        "HTTP/1.1 401 Unauthorized"
    );
}

#[test]
fn every_failure_is_json() {
    let daemon = Daemon::start(&[]);
    assert_eq!(daemon.send("GET", "/elsewhere", ()).error(404), "route not found");
    assert_eq!(daemon.send("GET", "/api/v1/unknown", ()).error(404), "route not found");
    assert_eq!(
        daemon.send("PUT", "/api/v1/sandboxes", "").error(405),
        "method not allowed"
    );
    assert_eq!(daemon.send("POST", "/health", "").error(405), "method not allowed");

    for (method, rest) in ROUTES {
        for id in ["nonsense", "%FF", &new_id().replace('-', ""), &format!("{}0", new_id())] {
            assert_eq!(
                call(&daemon, method, &format!("/api/v1/sandboxes/{id}{rest}")).error(400),
                "invalid workflowExecutionId"
            );
        }
        let absent = call(&daemon, method, &format!("/api/v1/sandboxes/{}{rest}", new_id()));
        match rest {
            "/status" => assert_eq!((absent.status, &absent.bytes[..]), (200, &br#"{"exists":false}"#[..])),
            _ => assert_eq!(absent.error(404), "sandbox not found"),
        }
    }
    for body in [
        "{}",
        "null",
        r#"{"workflowExecutionId":null}"#,
        r#"{"workflowExecutionId":"../a"}"#,
    ] {
        assert_eq!(
            daemon.send("POST", "/api/v1/sandboxes", body).error(400),
            "invalid workflowExecutionId"
        );
    }
    for (body, cause) in [
        ("", "empty"),
        ("{", "EOF"),
        ("[]", "an object"),
        (r#"{"workflowExecutionId":7}"#, "workflowExecutionId"),
    ] {
        let error = daemon.send("POST", "/api/v1/sandboxes", body).error(400);
        assert!(
            error.starts_with("invalid json body") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_refusal_before_the_body_keeps_the_connection_or_says_that_it_closes() {
    let daemon = Daemon::start(&[]);
    let replies = |headers: &str, rest: &str| {
        let mut stream = daemon.begin("POST", "/health", &format!("{headers}\r\n"));
        std::thread::sleep(Duration::from_millis(100));
        stream.write_all(rest.as_bytes()).unwrap();
        std::io::read_to_string(stream).unwrap()
    };
    let next = "GET /health HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
    for (headers, body) in [
        ("content-length: 2", "{}"),
        ("transfer-encoding: chunked", "2\r\n{}\r\n0\r\n\r\n"),
    ] {
        let text = replies(headers, &format!("{body}{next}"));
        assert!(
            text.starts_with("HTTP/1.1 405") && text.contains("HTTP/1.1 200"),
            "{text}"
        );
    }
    for headers in [
        "content-length: 1000000",
        "content-length: 2",
        "content-length: 2\r\nexpect: 100-continue",
    ] {
        let text = replies(headers, "");
        assert!(
            text.starts_with("HTTP/1.1 405") && text.contains("connection: close"),
            "{text}"
        );
    }
}

#[test]
fn requests_are_read_as_leniently_as_go_reads_them() {
    let daemon = Daemon::start(&[]);
    let id = "0190A1B2-C3D4-7E5F-8A6B-7C8D9E0F1A2B";
    let created = daemon
        .send(
            "POST",
            "/api/v1/sandboxes",
            format!(r#"{{"WorkflowExecutionId":"{id}","extra":[1]}}"#),
        )
        .json(201);
    assert_eq!(
        daemon
            .send("GET", &format!("/api/v1/sandboxes/{}", id.to_lowercase()), ())
            .json(200)["id"],
        created["id"]
    );

    let exec = format!("/api/v1/sandboxes/{id}/exec");
    for content_type in [
        "text/plain",
        "application/json; charset=utf-8",
        "application/x-www-form-urlencoded",
    ] {
        let body = r#"{"Command":"echo","Args":["hi"],"TimeoutSeconds":null,"unknown":{}}"#;
        assert_eq!(
            Reply::from(daemon.open("POST", &exec, &[("content-type", content_type)], body)).output(200),
            "hi\n"
        );
    }
    assert_eq!(
        daemon
            .send("POST", &exec, r#"{"command":"echo","args":null}"#)
            .output(200),
        "\n"
    );
}

#[test]
fn a_json_body_may_have_96_mib_and_is_held_once() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let before = daemon.memory_mib("VmHWM");
    let body = |length: usize| format!(r#"{{"command":"true","unknown":"{}"}}"#, "A".repeat(length - 31));
    sandbox.send("POST", "/exec", body(96 << 20)).json(200);
    assert!(
        daemon.memory_mib("VmHWM") < before + 96.0 + 16.0,
        "{before}, then {}",
        daemon.memory_mib("VmHWM")
    );

    let over = body((96 << 20) + 1);
    for (method, route) in [("POST", "/exec"), ("PUT", "/files/content?path=a")] {
        assert!(sandbox.send(method, route, &over).error(413).contains("96 MiB"));
        let chunked = &mut over.as_bytes() as &mut dyn Read;
        sandbox
            .send(method, route, ureq::SendBody::from_reader(chunked))
            .error(413);
    }
}
