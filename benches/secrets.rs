//! What the proxy adds to a request that uses a secret. The baseline is the same server through a plain tunnel.

use crate::{
    harness::{outside::*, *},
    lifecycle::settle,
    report::{Samples, Target, ceiling, latency},
};

/// Prints the seconds of each request, for the two hosts in turn. A stream is timed up to its first part.
const CLIENT: &str = r#"
import http.client, os, sys, time
port, path, count = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
def connect(host):
    connection = http.client.HTTPSConnection("127.0.0.1", 3128)
    connection.set_tunnel(host, port)
    connection.connect()
    return connection
def get(connection, path):
    connection.request("GET", path, headers={"x-api-key": os.environ["KEY"]})
    return connection.getresponse()
connections = [connect("a.test"), connect("b.test")]
other = connect("b.test")
for _ in range(count):
    for connection in connections:
        started = time.perf_counter()
        reply = get(connection, path)
        reply.readline()
        print(time.perf_counter() - started)
        if path == "/stream":
            get(other, "/seen").read()
        reply.read()
"#;

pub fn run() {
    let api = TlsServer::start("DNS:a.test,DNS:b.test");
    let port = api.port.to_string();
    let daemon = Daemon::start(&[
        NAMES[0],
        NAMES[1],
        ("SANDBOX_EGRESS_ALLOW", &format!("a.test:{port},b.test:{port}")),
        ("SANDBOX_EXTRA_CA_FILE", api.certificate.to_str().unwrap()),
    ]);
    let secret = json!({"env": "KEY", "value": "a-key", "hosts": [format!("a.test:{port}")], "allow": ["GET /*"]});
    let sandbox = daemon.create_with(json!({"secrets": [secret]}));
    settle();
    for (measure, path, count) in [
        ("a request with a secret, on a kept connection", "/short", "2000"),
        ("the first part of a streamed reply", "/stream", "500"),
    ] {
        let output = sandbox.exec(&["python3", "-c", CLIENT, &port, path, count]).output(200);
        let [ours, tunnel] = Samples::from_alternating_lines(&output);
        latency(measure, &ours, ("a tunnel", &tunnel), Target::None);
        ceiling(
            "the time that this adds",
            (ours.median() - tunnel.median()) * 1e3,
            2.0,
            "ms",
        );
    }
}
