//! Tests of the helper by itself, with no container. `arm64/test.sh` also runs them on arm64, where the
//! black-box suite has no engine. They use only the standard library, so that no other crate is built for them.
#![allow(clippy::unwrap_used, clippy::disallowed_types, clippy::disallowed_methods)]

#[path = "../../src/protocol.rs"]
#[expect(dead_code, reason = "the other half is the helper's")]
mod protocol;

use protocol::{Cause, HEADER_LEN, Kind, Request, Status, WindowSize};
use std::{
    fs,
    io::{Read, Write},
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

fn run(request: &Request) -> (String, Status) {
    let mut runner = start_runner();
    runner.stdin.as_mut().unwrap().write_all(&request.encode()).unwrap();
    let result = read_result(runner.stdout.as_mut().unwrap());
    assert!(runner.wait().unwrap().success());
    result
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
    unpack.args(["unpack", "from", "to", "0"]).current_dir(&folder);
    assert!(unpack.status().unwrap().success());
    let seen = run_directly(&format!("cd {folder}/to; stat -c %a tool; readlink link; cat link"));
    assert_eq!(seen, "755\ntool\ntext");
    fs::remove_dir_all(folder).unwrap();
}
