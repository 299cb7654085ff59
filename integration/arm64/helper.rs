//! Tests of the helper by itself, with no container. `test.sh` beside this file also runs them on arm64, where the
//! black-box suite has no engine. They use only the standard library, so that no other crate is built for them.
#![allow(clippy::unwrap_used, clippy::disallowed_types, clippy::disallowed_methods)]

#[path = "../../src/protocol.rs"]
#[expect(dead_code, reason = "the other half is the helper's")]
mod protocol;

#[path = "../../src/helper"]
#[expect(dead_code, reason = "only `direct::connect` is called without the helper's program")]
mod helper {
    pub mod direct;
    pub mod sys;
    pub mod tree;
}

use helper::{direct, sys, tree};
use protocol::{Cause, HEADER_LEN, Kind, Request, Status, WindowSize};
use std::{
    fs,
    io::{Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    path::Path,
    process::{Child, Command, Stdio},
};

const HELPER: &str = concat!(env!("OUT_DIR"), "/helper");

fn shell(script: &str) -> Request {
    Request {
        argv: vec!["sh".into(), "-c".into(), script.into()],
        cwd: "/".into(),
        timeout_ms: 60_000,
        merge_output: true,
        ..Request::default()
    }
}

fn start_runner() -> Child {
    let mut command = Command::new(HELPER);
    command.arg("runner").stdin(Stdio::piped()).stdout(Stdio::piped());
    command.spawn().unwrap()
}

fn next_frame(replies: &mut impl Read) -> (Kind, Vec<u8>) {
    let mut header = [0; HEADER_LEN];
    replies.read_exact(&mut header).unwrap();
    let (kind, length) = protocol::parse_header(header).unwrap();
    let mut payload = vec![0; length];
    replies.read_exact(&mut payload).unwrap();
    (kind, payload)
}

/// Returns the command's output and how it ended.
fn read_result(replies: &mut impl Read) -> (String, Status) {
    let mut output = Vec::new();
    let status = loop {
        match next_frame(replies) {
            (Kind::Exit, payload) => break Status::decode(&payload).unwrap(),
            (_, payload) => output.extend(payload),
        }
    };
    (String::from_utf8(output).unwrap().trim().to_owned(), status)
}

fn run_on(mut runner: Child, request: &Request) -> (String, Status) {
    runner.stdin.as_mut().unwrap().write_all(&request.encode()).unwrap();
    let result = read_result(runner.stdout.as_mut().unwrap());
    assert!(runner.wait().unwrap().success());
    result
}

fn run(request: &Request) -> (String, Status) {
    run_on(start_runner(), request)
}

fn send_and_await_pong(runner: &mut Child, kind: Kind, payload: &str) {
    let frame = protocol::frame(kind, payload.as_bytes());
    runner.stdin.as_mut().unwrap().write_all(&frame).unwrap();
    assert_eq!(next_frame(runner.stdout.as_mut().unwrap()).0, Kind::Pong);
}

/// Returns the runner, and the address on which it listens.
fn start_listening_runner() -> (Child, SocketAddr) {
    let mut runner = start_runner();
    let name = format!("sandbox-executor-test-{}", runner.id());
    send_and_await_pong(&mut runner, Kind::Listen, &name);
    (runner, SocketAddr::from_abstract_name(name).unwrap())
}

/// Runs the script with no runner, as a control.
fn run_directly(script: &str) -> String {
    let output = Command::new("sh").args(["-c", script]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[test]
fn a_command_gets_its_input_and_gives_its_output_status_and_peak_memory() {
    let request = Request {
        stdin: vec![b'a'; 300_000],
        ..shell("wc -c; dd if=/dev/zero of=/dev/null bs=40M count=1 status=none; exit 3")
    };
    let (output, status) = run(&request);
    assert_eq!(output, "300000");
    assert_eq!((status.cause, status.code), (Cause::Exited, 3));
    assert!((40..60).contains(&status.peak_mib), "{status:?}");
}

#[test]
fn a_command_gets_a_controlling_terminal_of_its_size() {
    let request = Request {
        terminal: Some(WindowSize { cols: 91, rows: 17 }),
        ..shell("stty size </dev/tty")
    };
    assert_eq!(run(&request).0, "17 91");
}

#[test]
fn a_timeout_ends_a_process_that_has_detached() {
    let request = Request {
        timeout_ms: 5000,
        ..shell("(setsid sleep 60 & test -e /proc/$! && echo $!); sleep 60")
    };
    let (pid, status) = run(&request);
    assert_eq!(status.cause, Cause::TimedOut);
    assert!(!Path::new(&format!("/proc/{}", pid.parse::<u32>().unwrap())).exists());
}

#[test]
fn a_command_can_not_reserve_space_or_gain_privileges() {
    let script = "file=$(mktemp); fallocate -l 1M $file 2>/dev/null; stat -c %s $file; rm $file";
    assert_eq!(run_directly(script), "1048576");
    assert_eq!(run(&shell(script)).0, "0");
    assert!(run(&shell("cat /proc/self/status")).0.contains("NoNewPrivs:\t1"));
}

#[test]
fn a_file_is_held_to_its_limit() {
    let request = Request {
        max_file_bytes: 4096,
        ..shell("file=$(mktemp); { head -c 1M /dev/zero > $file; } 2>/dev/null; stat -c %s $file; rm $file")
    };
    assert!(run(&request).0.ends_with("4096"));
}

#[test]
fn a_template_is_unpacked_with_its_modes_and_links() {
    let folder = run_directly(
        "cd $(mktemp -d); mkdir from to; echo text > from/tool; chmod 755 from/tool; ln -s tool from/link; pwd",
    );
    let mut unpack = Command::new(HELPER);
    unpack.args(["unpack", "from", "to"]).current_dir(&folder);
    assert!(unpack.status().unwrap().success());
    let seen = run_directly(&format!("cd {folder}/to; stat -c %a tool; readlink link; cat link"));
    assert_eq!(seen, "755\ntool\ntext");
    fs::remove_dir_all(folder).unwrap();
}

#[test]
fn a_runner_moves_only_to_the_connection_that_has_sent_the_password() {
    let (mut runner, address) = start_listening_runner();
    let connect_and_send = |text: &str| {
        let mut connection = UnixStream::connect_addr(&address).unwrap();
        connection.write_all(text.as_bytes()).unwrap();
        connection
    };
    let intruders = ["", "ses", "sesami"].map(connect_and_send);
    let mut daemon = connect_and_send("sesame");
    send_and_await_pong(&mut runner, Kind::Accept, "sesame");

    // The input is more than the socket holds, so the runner has to wait for the rest.
    let request = Request {
        stdin: vec![b'a'; 3_000_000],
        ..shell("wc -c; ls -l /proc/self/fd/")
    };
    daemon.write_all(&request.encode()).unwrap();
    let output = read_result(&mut daemon).0;
    assert!(output.starts_with("3000000\n"), "{output}");
    assert!(output.contains("pipe:") && !output.contains("socket:"), "{output}");
    for mut intruder in intruders {
        assert_eq!(intruder.read(&mut [0]).unwrap(), 0);
    }
    assert!(UnixStream::connect_addr(&address).is_err());
    drop(daemon);
    assert!(runner.wait().unwrap().success());
}

#[test]
fn a_runner_that_the_daemon_can_not_connect_to_stays_on_its_stdin() {
    let (mut runner, address) = start_listening_runner();
    assert!(UnixStream::connect_addr(&address).is_ok(), "the control");
    send_and_await_pong(&mut runner, Kind::Ping, "");
    assert_eq!(run_on(runner, &shell("echo ran")).0, "ran");
    assert!(UnixStream::connect_addr(&address).is_err());
}

#[test]
fn the_daemon_gets_no_connection_to_a_listener_that_the_engine_did_not_start() {
    let name = format!("impostor-{}", std::process::id());
    let listener = direct::listen(name.as_bytes()).unwrap();
    let refusal = direct::connect(name.as_bytes(), b"password").unwrap_err();
    assert_eq!(refusal.kind(), std::io::ErrorKind::PermissionDenied);

    // The listener was reached, so it is the check that has kept the password from it.
    let mut received = Vec::new();
    listener.accept().unwrap().0.read_to_end(&mut received).unwrap();
    assert_eq!(received, b"");
}
