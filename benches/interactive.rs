//! Typing, ports and forks.

use crate::{
    cli_design::{Container, RUNTIME_IMAGE},
    harness::*,
    lifecycle::settle,
    report::{Samples, Target, latency, throughput},
};
use std::{
    io::{BufRead, BufReader},
    net::TcpStream,
    process::{Command, Stdio},
};

const GIB: u64 = 1 << 30;

/// From a key on this machine's terminal until the program in the container has sent it back.
pub fn keystroke() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let container = Container::run(&daemon.home, SMALL_IMAGE);
    let echo = ["sh", "-c", "stty raw -echo; echo ready; exec cat"];
    let mut through_daemon = daemon.client(&["exec", "-it", &sandbox.execution_id]);
    through_daemon.args(echo);
    let mut through_engine = Command::new("/usr/bin/docker");
    through_engine
        .args(["--host", &engine::socket(), "exec", "-it", &container.name])
        .args(echo);

    let [mut our_terminal, mut their_terminal] = [through_daemon, through_engine].map(Terminal::start);
    our_terminal.expect("ready");
    their_terminal.expect("ready");
    let press = |terminal: &mut Terminal| {
        terminal.type_keys("x");
        terminal.expect("x");
    };
    let (ours, theirs) = Samples::in_turn(2000, || press(&mut our_terminal), || press(&mut their_terminal));
    latency("a keystroke's echo", &ours, ("`exec -it`", &theirs), Target::None);
}

pub fn port() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.start_servers();
    let mut command = daemon.client(&["forward", &sandbox.execution_id, "7003", "--local", "0"]);
    let mut forward = command.stdout(Stdio::piped()).spawn().unwrap();
    let forwarded = BufReader::new(forward.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();

    let published = format!("127.0.0.1:{}", free_port());
    let publish = format!("{published}:7003");
    let run = [
        "run",
        "-d",
        "--stop-timeout",
        "0",
        "-w",
        "/tmp",
        "-p",
        &publish,
        "--entrypoint",
        "node",
        SMALL_IMAGE,
    ];
    let container = engine::cli(&[&run[..], &["-e", socket::SERVERS, "servers.js", "0.0.0.0"]].concat());
    eventually("the baseline", || {
        engine::command(&["exec", &container, "test", "-e", "listening"])
            .status()
            .unwrap()
            .success()
    });

    let download = |address: &str| assert_eq!(crate::files::drain(TcpStream::connect(address).unwrap()), GIB);
    let (ours, theirs) = Samples::in_turn(5, || download(&forwarded), || download(&published));
    throughput(
        "1 GiB through `forward`",
        GIB,
        &ours,
        ("a published port", &theirs),
        Target::SpeedAtLeast(0.3),
    );
    engine::cli(&["rm", "--force", &container]);
    forward.kill().and_then(|()| forward.wait()).unwrap();
}

/// The pool is off for both. The source has rendered a still, and the second time it also runs a service.
pub fn fork() {
    let daemon = Daemon::start(&[("SANDBOX_IMAGE", RUNTIME_IMAGE)]);
    let source = daemon.create();
    source
        .exec(&["npx", "remotion", "still", "Main", "out/a.png", "--scale=0.25"])
        .json(200);
    for measure in ["fork of the template project", "the same, with a service to pause"] {
        let mut forks = Samples::default();
        let mut creates = Samples::default();
        settle();
        for _ in 0..15 {
            forks
                .time(|| daemon.create_with(json!({"from": source.execution_id})))
                .complete();
            creates.time(|| daemon.create()).complete();
        }
        latency(
            measure,
            &forks,
            ("a create with the pool off", &creates),
            Target::TimeAtMost(2.0),
        );
        source.detach(json!({"command": "sleep", "args": ["infinity"], "service": true}));
    }
}
