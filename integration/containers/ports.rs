//! Reaching a sandbox's ports.

use crate::{clients::cli::interrupt, harness::*};
use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    process::Stdio,
    thread::scope,
};
use tokio_tungstenite::tungstenite::Message;

/// A container that hands over no descriptors has its connections relayed by the helper.
const BOTH_WAYS: [&str; 2] = ["false", "true"];

#[test]
fn ports_work_again_after_the_container_was_replaced() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    engine::cli(&["kill", sandbox.field("containerName")]);
    assert_eq!(sandbox.refused_socket("/ports/7002").json(409)["code"], "PORT_CLOSED");
    sandbox.start_servers();
    assert_eq!(sandbox.socket("/ports/7002").finish().0, b"over IPv6");
}

#[test]
fn a_thousand_connections_and_peers_that_never_read_leave_memory_flat() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let other = daemon.create();
    sandbox.start_servers();
    other.start_servers();
    let before = daemon.memory_mib("VmHWM");
    let mut stuffed = sandbox.socket("/ports/7004");
    stuffed
        .0
        .get_ref()
        .set_write_timeout(Some(Duration::from_secs(2)))
        .unwrap();
    let taken_messages = (0..1024)
        .take_while(|_| stuffed.0.send(Message::binary(vec![0; 256 << 10])).is_ok())
        .count();
    assert!(taken_messages < 256, "{taken_messages}");

    let mut unread = Vec::new();
    for _ in 1..1000 {
        match sandbox.try_socket("/ports/7003") {
            Ok(socket) => unread.push(socket),
            Err(refusal) => assert_eq!(refusal.json(429)["code"], "TOO_MANY_CONNECTIONS"),
        }
    }
    assert_eq!(unread.len(), 127);
    assert_eq!(other.socket("/ports/7002").finish().0, b"over IPv6");
    assert_eq!(sandbox.sh("echo alive"), "alive");
    // Each open connection holds at most half a mebibyte.
    let growth = daemon.memory_mib("VmHWM") - before;
    assert!(growth < 64.0, "{growth}");

    drop(unread);
    eventually("the places to be free", || {
        let probe = sandbox
            .api
            .open("GET", &sandbox.url("/ports/7999"), &socket::HANDSHAKE, ());
        probe.status() == 409
    });
    for _ in 0..1000 {
        assert_eq!(other.socket("/ports/7002").finish().0, b"over IPv6");
    }
    assert!(daemon.memory_mib("VmHWM") - before < 64.0);
}

#[test]
fn forward_listens_on_loopback_and_carries_both_directions_to_their_ends() {
    for copies_modules in BOTH_WAYS {
        let daemon = Daemon::start(&[("SANDBOX_COPY_MODULES", copies_modules)]);
        let sandbox = daemon.create();
        let mut command = daemon.client(&["forward", &sandbox.execution_id, "7001", "--local", "0"]);
        let mut forward = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let address = BufReader::new(forward.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        assert!(address.starts_with("127.0.0.1:"), "{address}");
        assert_eq!(TcpStream::connect(&address).unwrap().read(&mut [0]).unwrap(), 0);
        let mut warnings = BufReader::new(forward.stderr.take().unwrap()).lines();
        assert!(
            warnings
                .next()
                .unwrap()
                .unwrap()
                .contains("nothing is listening on port 7001")
        );

        sandbox.start_servers();
        let content = random_bytes(20 << 20);
        let stream = TcpStream::connect(&address).unwrap();
        let mut echoed = Vec::new();
        scope(|scope| {
            scope.spawn(|| {
                (&stream)
                    .write_all(&content)
                    .and_then(|()| stream.shutdown(Shutdown::Write))
                    .unwrap()
            });
            (&stream).read_to_end(&mut echoed).unwrap();
        });
        assert!(echoed == content, "{} bytes came back", echoed.len());
        assert_eq!(interrupt(&mut forward), Some(130));

        let output = daemon.client(&["forward", &new_id(), "7001"]).output().unwrap();
        assert_eq!(output.stderr, b"error: sandbox not found\n");
    }
}

mod each_engine {
    use super::*;

    #[test]
    fn a_port_of_this_sandboxs_loopback_is_reached_and_no_other() {
        for copies_modules in BOTH_WAYS {
            let daemon = Daemon::start(&[("SANDBOX_COPY_MODULES", copies_modules)]);
            let sandbox = daemon.create();
            let neighbour = daemon.create();
            assert_eq!(sandbox.refused_socket("/ports/7001").json(409)["code"], "PORT_CLOSED");
            sandbox.start_servers();
            let token = sandbox.post("/tokens", json!({})).json(200);
            let with_own_token = daemon.with_token(token["token"].as_str());

            let mut socket = with_own_token.sandbox(&sandbox.execution_id).socket("/ports/7001");
            socket.send("hello");
            socket.expect("hello");
            socket.send("bye");
            socket.send("");
            assert_eq!(socket.finish().0, b"bye");
            assert_eq!(sandbox.socket("/ports/7002").finish().0, b"over IPv6");

            let on_the_host = TcpListener::bind("127.0.0.1:0").unwrap();
            TcpStream::connect(on_the_host.local_addr().unwrap()).unwrap();
            let host_port = format!("/ports/{}", on_the_host.local_addr().unwrap().port());
            assert!(
                sandbox
                    .refused_socket(&host_port)
                    .error(409)
                    .contains("nothing is listening")
            );
            assert_eq!(neighbour.refused_socket("/ports/7001").status, 409);
            assert_eq!(
                with_own_token
                    .sandbox(&neighbour.execution_id)
                    .refused_socket("/ports/7001")
                    .status,
                403
            );
            // What the sandbox serves never appears as a page of the API's origin.
            assert!(sandbox.get("/ports/7002").error(400).contains("WebSocket"));
            assert!(
                sandbox
                    .refused_socket("/ports/65536")
                    .error(400)
                    .contains("invalid port")
            );

            let mut open = sandbox.socket("/ports/7004");
            sandbox.complete();
            assert!(matches!(open.0.read(), Err(_) | Ok(Message::Close(_))));
        }
    }
}
