//! No process outlives its command, and a container that was lost comes back.

use crate::harness::*;
use std::{io::Write, thread::scope};

/// Each way to get away from a parent that a shell offers.
fn detaching(sleep: &str) -> String {
    format!(
        "trap '' TERM HUP INT; setsid {sleep} & (nohup {sleep} >/dev/null 2>&1 &); (setsid sh -c '{sleep} & exit' &); env -i {sleep} <&- >&- 2>&- &"
    )
}

#[test]
fn no_process_outlives_its_command_however_it_detached() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.sh("touch /tmp/same-container");
    for (ending, status) in [("until rm go 2>/dev/null; do sleep 0.05; done", 200), ("sleep 60", 500)] {
        let (sleep, mark) = marked_sleep();
        scope(|scope| {
            let command = scope.spawn(|| sandbox.try_sh(&format!("{} {ending}", detaching(&sleep)), 5));
            eventually("the control: all of them running", || {
                processes_with(&format!("sleep\0{mark}")) == 4
            });
            sandbox.write("go", "");
            command.join().unwrap().json(status);
        });
        assert_eq!(processes_with(&mark), 0);
    }
    let zombies = sandbox.sh("test -e /tmp/same-container; grep -l 'State:.Z' /proc/[0-9]*/status || true");
    assert_eq!(zombies, "");
}

#[test]
fn a_caller_who_hangs_up_cancels_the_command() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let (sleep, mark) = marked_sleep();
    let body = json!({"command": "sh", "args": ["-c", format!("{} {sleep}", detaching(&sleep))]}).to_string();
    let mut stream = daemon.begin(
        "POST",
        &sandbox.url("/exec"),
        &format!("Content-Length: {}\r\n", body.len()),
    );
    stream.write_all(body.as_bytes()).unwrap();
    eventually("the command to start", || processes_with(&mark) >= 5);
    drop(stream);
    eventually("the command to end", || processes_with(&mark) == 0);
}

#[test]
fn a_failure_after_a_refused_fork_names_the_process_limit() {
    let daemon = Daemon::start(&[("SANDBOX_PIDS_LIMIT", "48")]);
    let sandbox = daemon.create();
    let forking = |count: u32, status: u8| {
        let script =
            format!("for (1..{count}) {{ my $pid = fork // last; if (!$pid) {{ sleep 60; exit }} }} exit {status}");
        sandbox.exec(&["perl", "-e", &script])
    };
    let refused = forking(100, 3).json(500);
    if engine::enforces_limits() {
        let message =
            "execution failed: exit status 3 (too many processes and threads, limit 48: see SANDBOX_PIDS_LIMIT)";
        assert_eq!([&refused["code"], &refused["error"]], ["PROCESS_LIMIT", message]);
    } else {
        assert_eq!(refused["code"], "EXIT_STATUS");
    }
    // A command that copes with the refusal succeeds, and a later failure is not blamed on it.
    forking(100, 0).output(200);
    assert_eq!(forking(10, 3).json(500)["code"], "EXIT_STATUS");
}

#[test]
fn a_command_that_kills_or_stops_its_runner_is_ended_all_the_same() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.sh("echo mine > node_modules/sample/index.js");
    for (attack, code) in [
        ("kill -KILL $PPID", "INTERRUPTED"),
        ("kill -STOP $PPID", "TIMEOUT"),
        ("kill -STOP -1", "TIMEOUT"),
    ] {
        let (sleep, mark) = marked_sleep();
        let reply = sandbox
            .try_sh(
                &format!("echo ran >> count; {} {attack}; {sleep}", detaching(&sleep)),
                1,
            )
            .json(500);
        assert_eq!((&reply["code"], processes_with(&mark)), (&json!(code), 0), "{attack}");
        assert_eq!(
            sandbox.sh("cat count node_modules/sample/index.js; rm count"),
            "ran\nmine"
        );
        assert_eq!(sandbox.text("node_modules/sample/index.js"), "mine");
    }
}

#[test]
fn the_helper_can_not_be_read_or_signalled_into_obedience() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let can_reach = |pid: &str| {
        sandbox
            .try_sh(&format!("sleep 5 & ls /proc/{pid}/fd/1 && cat /proc/{pid}/environ"), 0)
            .status
            == 200
    };
    assert!(can_reach("$!"), "the control");
    assert!(!can_reach("$PPID") && !can_reach("1"));
    assert_eq!(
        sandbox.sh(
            "touch /tmp/mark; kill -KILL 1; kill -TERM 1; kill -STOP 1; sleep 0.2; grep -c 'State:.[SR]' /proc/1/status"
        ),
        "1"
    );
    sandbox.sh("test -e /tmp/mark");
}

#[test]
fn a_container_that_can_not_be_restarted_is_reported() {
    let image = format!("doomed:{}", new_id());
    engine::derive_image(&image, "touch /doomed");
    let daemon = Daemon::start(&[("SANDBOX_IMAGE", &image)]);
    let sandbox = daemon.create();
    sandbox.write("work", "kept");
    engine::cli(&["rm", "--force", sandbox.field("containerName")]);
    engine::cli(&["rmi", &image]);
    for _ in 0..2 {
        let reply = sandbox.exec(&["true"]).json(500);
        assert!(
            reply["error"]
                .as_str()
                .unwrap()
                .starts_with("sandbox container is not running"),
            "{reply}"
        );
        assert_eq!([&reply["code"], &reply["output"]], ["SANDBOX_NOT_RUNNING", ""]);
    }
    assert_eq!(sandbox.text("work"), "kept");
    sandbox.complete();
    assert_eq!(daemon.home.traces_of(sandbox.field("id")), [""; 0]);
}

mod each_kernel {
    use super::*;

    #[test]
    fn a_timeout_holds_with_a_full_process_table_and_against_a_process_that_keeps_moving() {
        let daemon = Daemon::start(&[("SANDBOX_PIDS_LIMIT", "48")]);
        let sandbox = daemon.create();
        let (_, mark) = marked_sleep();
        // Both are bounded, for the engine that enforces no limit.
        let fill = "for (1..100) { my $pid = fork; if (!defined $pid) { print qq(full\\n); last } if (!$pid) { POSIX::setsid(); sleep 60; exit } } sleep 60";
        let hop = "my $end = time + 20; while (time < $end) { exit if fork; POSIX::setsid(); select undef, undef, undef, 0.002 }";
        let output = sandbox
            .try_sh(&format!("exec perl -MPOSIX -e '$| = 1; {fill}' {mark}"), 2)
            .json(500);
        assert_eq!(output["code"], "TIMEOUT");
        assert_eq!(output["output"] == "full\n", engine::enforces_limits());
        assert_eq!(processes_with(&mark), 0);

        let moving = format!("perl -MPOSIX -e '{hop}' {mark}; sleep 60");
        assert_eq!(sandbox.try_sh(&moving, 2).json(500)["code"], "TIMEOUT");
        assert_eq!(
            sandbox.sh("a=$(sh -c 'echo $$'); sleep 0.3; b=$(sh -c 'echo $$'); echo $((b - a))"),
            "2",
            "something still forks"
        );
    }

    #[test]
    fn a_container_that_died_is_restarted_with_its_workspace() {
        let daemon = Daemon::start(&[]);
        let sandbox = daemon.create();
        sandbox.sh("echo before > node_modules/before");
        for loss in [&["kill"][..], &["rm", "--force"], &["restart", "--time", "0"]] {
            // Podman gets no further than stopping it, since a folder that it mounts is gone.
            let lost = engine::command(&[loss, &[sandbox.field("containerName")]].concat())
                .output()
                .unwrap();
            assert!(lost.status.success() || loss[0] == "restart");
            assert_eq!(sandbox.text("node_modules/before"), "before");
            sandbox.write("node_modules/meanwhile", loss[0]);
            assert_eq!(
                sandbox.sh("cat node_modules/before node_modules/meanwhile"),
                format!("before\n{}", loss[0])
            );
        }
    }
}
