//! The latency of commands and the throughput of their output.

use crate::{
    cli_design::Container,
    harness::*,
    peers::SweRex,
    report::{Samples, Target, latency, throughput},
};
use std::{
    io::{Read, Write},
    process::Stdio,
    thread::scope,
};

const GIB: u64 = 1 << 30;
const FLOOD: [&str; 5] = ["dd", "if=/dev/zero", "bs=64K", "count=16K", "status=none"];

pub fn run() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let container = Container::run(&daemon.home, SMALL_IMAGE);
    let exec_true = || drop(sandbox.exec(&["true"]).json(200));
    exec_true();
    let ours = Samples::of(2000, exec_true);
    let theirs = Samples::of(50, || container.exec(&["true"]));
    latency("exec of `true`", &ours, ("`exec`", &theirs), Target::SpeedAtLeast(20.0));
    match SweRex::start() {
        Some(peer) => latency(
            "the same",
            &ours,
            ("SWE-ReX", &Samples::of(500, || peer.exec_true())),
            Target::SpeedAtLeast(1.0),
        ),
        None => println!("| the same | | | SWE-ReX is not installed | | |"),
    }

    let mut fresh = Samples::default();
    let mut theirs = Samples::default();
    let busy = daemon.create();
    scope(|scope| {
        for index in 0..25 {
            // Takes the idle runner, so that the next command needs a new one.
            let busy = &busy;
            scope.spawn(move || busy.try_sh(&format!("touch {index}; exec sleep 600"), 0));
            eventually("a runner to be taken", || busy.has(&index.to_string()));
            fresh.time(|| busy.exec(&["true"]).json(200));
            theirs.time(|| container.exec(&["true"]));
        }
        busy.complete();
    });
    latency(
        "exec that needs a new runner",
        &fresh,
        ("`exec`", &theirs),
        Target::SpeedAtLeast(1.0),
    );

    let engine_stream = || {
        assert!(
            container
                .stream(&FLOOD)
                .stdout(Stdio::null())
                .status()
                .unwrap()
                .success()
        )
    };
    let drained = || {
        let reply = daemon.open(
            "POST",
            &sandbox.url("/exec"),
            &[],
            json!({"command": FLOOD[0], "args": FLOOD[1..]}).to_string(),
        );
        assert_eq!(Reply::from(reply).status, 200);
    };
    let (ours, theirs) = Samples::in_turn(5, drained, engine_stream);
    throughput(
        "1 GiB of output, drained",
        GIB,
        &ours,
        ("the engine's stream", &theirs),
        Target::SpeedAtLeast(0.85),
    );

    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    for _ in 0..50 {
        let mut events = ours.time(|| {
            let mut events = sandbox.stream(json!({"command": "echo"}));
            events.find(|event| event.name == "stdout").map(|_| events).unwrap()
        });
        assert!(events.any(|event| event.name == "exit"));
        let mut child = theirs.time(|| {
            let mut child = container.stream(&["echo"]).stdout(Stdio::piped()).spawn().unwrap();
            child
                .stdout
                .as_mut()
                .unwrap()
                .read_exact(&mut [0])
                .map(|()| child)
                .unwrap()
        });
        child.wait().unwrap();
    }
    latency(
        "first byte of streamed output",
        &ours,
        ("`exec`", &theirs),
        Target::None,
    );

    sandbox.sh("head -c 48M /dev/urandom | base64 -w 127 | head -c 64M > text");
    let print = ["sh", "-c", "for i in $(seq 16); do cat /workspace/text; done"];
    container.exec(&[
        "sh",
        "-c",
        "head -c 48M /dev/urandom | base64 -w 127 | head -c 64M > /workspace/text",
    ]);
    for encoding in ["text", "base64"] {
        let body = json!({"command": print[0], "args": print[1..], "encoding": encoding}).to_string();
        let head = format!(
            "Connection: close\r\nAccept: text/event-stream\r\nContent-Length: {}\r\n",
            body.len()
        );
        let streamed = || {
            let mut stream = daemon.begin("POST", &sandbox.url("/exec"), &head);
            stream.write_all(body.as_bytes()).unwrap();
            assert!(crate::files::drain(stream) > GIB);
        };
        let engine_stream = || {
            assert!(
                container
                    .stream(&print)
                    .stdout(Stdio::null())
                    .status()
                    .unwrap()
                    .success()
            )
        };
        let (ours, theirs) = Samples::in_turn(3, streamed, engine_stream);
        let measure = format!("1 GiB of output, streamed as {encoding}");
        throughput(
            &measure,
            GIB,
            &ours,
            ("the engine's stream", &theirs),
            Target::SpeedAtLeast(0.85),
        );
    }
}
