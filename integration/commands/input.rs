//! Typing into commands, signalling them, and their terminals.

use crate::harness::*;
use std::{
    io::{Read, Write},
    thread::scope,
};

fn with_stdin(text: &str) -> Value {
    with(script(text), json!({"stdin": true, "encoding": "base64"}))
}

#[test]
fn stdin_takes_raw_bytes_until_it_is_closed() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let token = sandbox.post("/tokens", json!({})).json(200);
    let sandbox = daemon
        .with_token(token["token"].as_str())
        .sandbox(&sandbox.execution_id);
    let id = sandbox.detach(with(with_stdin("cat"), json!({"stdinBase64": "Zmlyc3Q="})));
    let stdin = format!("/execs/{id}/stdin");
    let mut events = sandbox.follow(&id, None).filter(|event| event.name == "stdout");
    assert_eq!(events.next().unwrap().bytes(), b"first");
    // These are the engines' keys for detaching, which must arrive like any other byte.
    for key in [b"\x10", b"\x11"] {
        sandbox.send("POST", &stdin, key).json(200);
        assert_eq!(events.next().unwrap().bytes(), key);
    }
    let content = random_bytes(5 << 20);
    sandbox.send("POST", &format!("{stdin}?close=true"), &content).json(200);
    assert!(events.flat_map(|event| event.bytes()).eq(content));
    assert_eq!(sandbox.result(&id)["exitCode"], 0);
    assert_eq!(sandbox.send("POST", &stdin, "late").json(409)["code"], "EXEC_ENDED");

    let closed = sandbox.detach(script("sleep 600"));
    let refusal = sandbox.send("POST", &format!("/execs/{closed}/stdin"), "a");
    assert_eq!(refusal.json(409)["code"], "STDIN_CLOSED");
    assert!(
        sandbox
            .post("/exec", with_stdin("cat"))
            .error(400)
            .contains("POST /execs")
    );
}

#[test]
fn a_command_that_does_not_read_holds_its_writer_back_and_still_gets_signals() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let id = sandbox.detach(with_stdin(
        "trap 'exec wc -c' USR1; touch ready; while :; do sleep 0.1; done 2>/dev/null",
    ));
    eventually("the trap", || sandbox.has("ready"));
    let before = daemon.memory_mib("VmHWM");
    let size = 256 << 20;
    let mut stream = daemon.begin(
        "POST",
        &sandbox.url(&format!("/execs/{id}/stdin?close=true")),
        &format!("Content-Length: {size}\r\n"),
    );
    stream.set_write_timeout(Some(Duration::from_secs(2))).unwrap();
    let chunk = vec![0; 1 << 20];
    let mut sent = 0;
    while sent < size
        && let Ok(count) = stream.write(&chunk)
    {
        sent += count;
    }
    assert!(sent < size / 4, "{sent} bytes were taken");

    sandbox
        .post(&format!("/execs/{id}/signal"), json!({"signal": "SIGUSR1"}))
        .json(200);
    stream.set_write_timeout(None).unwrap();
    std::io::copy(&mut std::io::repeat(0).take((size - sent) as u64), &mut stream).unwrap();
    let events: Vec<_> = sandbox.follow(&id, None).collect();
    assert_eq!(output_in(&events, "stdout"), format!("{size}\n").as_bytes());
    assert!(daemon.memory_mib("VmHWM") < before + 16.0);
}

#[test]
fn a_signal_reaches_the_commands_process_group_and_no_other() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let (bystander, bystander_mark) = marked_sleep();
    sandbox.detach(script(&bystander));
    let (sleep, mark) = marked_sleep();
    // The shell goes on, so only the signal itself can have ended its child.
    let mut events = sandbox.stream(script(&format!("trap 'echo caught' INT; {sleep}; echo after $?")));
    let id = events.next().unwrap().data["id"].as_str().unwrap().to_owned();
    eventually("the child", || processes_with(&format!("sleep\0{mark}")) == 1);
    let signal = format!("/execs/{id}/signal");
    assert!(
        sandbox
            .post(&signal, json!({"signal": "SIGNOPE"}))
            .error(400)
            .contains("SIGINT")
    );
    sandbox.post(&signal, json!({"signal": "SIGINT"})).json(200);
    assert_eq!(output_in(&events.collect::<Vec<_>>(), "stdout"), b"caught\nafter 130\n");
    assert!(processes_with(&bystander_mark) > 0);
    assert_eq!(
        sandbox.post(&signal, json!({"signal": "int"})).json(409)["code"],
        "EXEC_ENDED"
    );
}

#[test]
fn a_terminal_has_a_size_and_job_control_and_can_be_left_and_rejoined() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let id = sandbox
        .detach(json!({"command": "bash", "args": ["--norc"], "tty": {"cols": 91, "rows": 17}, "service": true}));
    let attach = format!("/execs/{id}/attach");
    let mut socket = sandbox.socket(&attach);
    socket.send("echo $TERM $(stty size)\n");
    socket.expect("xterm-256color 17 91");
    sandbox
        .post(&format!("/execs/{id}/resize"), json!({"cols": 120, "rows": 40}))
        .json(200);
    socket.send("stty size\n");
    socket.expect("40 120");

    let (sleep, mark) = marked_sleep();
    socket.send(format!("{sleep}\n"));
    eventually("the job", || processes_with(&mark) == 1);
    socket.send("\x1a");
    socket.expect("Stopped");
    socket.send("bg; kept=$((6 * 7)); echo moved $kept\n");
    socket.expect("moved 42");
    drop(socket);

    let mut socket = sandbox.socket(&attach);
    socket.expect("17 91");
    socket.send("jobs; echo still $kept\n");
    assert!(socket.expect("still 42").contains("Running"));
    socket.send("exit 3\n");
    let (_, events) = socket.finish();
    assert_eq!(events.len(), 1);
    assert!(events[0]["event"] == "exit" && events[0]["exitCode"] == 3, "{events:?}");
    assert_eq!(processes_with(&mark), 0);

    let unfinished_line = sandbox.detach(json!({"command": "wc", "args": ["-c"], "tty": true}));
    sandbox
        .send("POST", &format!("/execs/{unfinished_line}/stdin?close=true"), "abc")
        .json(200);
    assert_eq!(
        sandbox.socket(&format!("/execs/{unfinished_line}/attach")).finish().0,
        b"abc3\r\n"
    );

    let plain = with(script("test -t 0 && test -t 2 && stty size"), json!({"tty": true}));
    assert_eq!(sandbox.post("/exec", plain).output(200), "24 80\r\n");
    assert_eq!(sandbox.try_sh("test -t 0", 0).json(500)["exitCode"], 1);
    let too_small = with(script("true"), json!({"tty": {"cols": 0, "rows": 1}}));
    assert!(sandbox.post("/execs", too_small).error(400).contains("cols"));
}

#[test]
fn an_attached_peer_resumes_where_it_was_and_several_share_a_command() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let id = sandbox.detach(with_stdin("cat"));
    let attach = format!("/execs/{id}/attach");
    let mut first = sandbox.socket(&attach);
    first.send("one");
    first.expect("one");
    let mut second = sandbox.socket(&format!("{attach}?after=1"));
    let content = random_bytes(3 << 20);
    scope(|scope| {
        let first = scope.spawn(|| first.finish().0);
        content.chunks(256 << 10).for_each(|chunk| second.send(chunk));
        second.send("");
        assert!(second.finish().0 == content && first.join().unwrap() == content);
    });

    assert!(
        sandbox
            .refused_socket(&format!("{attach}?after=99999"))
            .error(400)
            .contains("after")
    );
    assert!(sandbox.get(&attach).error(400).contains("WebSocket"));
    let stranger = daemon.with_token(None).sandbox(&sandbox.execution_id);
    assert_eq!(stranger.refused_socket(&attach).status, 401);
    let refusal = sandbox.post(&format!("/execs/{id}/resize"), json!({"cols": 1, "rows": 1}));
    assert!(refusal.error(409).contains("no terminal"));

    let socket = sandbox.socket(&format!("/execs/{}/attach", sandbox.detach(script("sleep 600"))));
    sandbox.complete();
    assert_eq!(socket.finish().1[0]["code"], "CANCELLED");
}

#[test]
fn the_allowlist_holds_for_every_kind_of_command() {
    let daemon = Daemon::start(&[("SANDBOX_EXEC_ALLOW", "true")]);
    let sandbox = daemon.create();
    for option in ["tty", "service", "stdin", "keepChildren"] {
        sandbox.detach(json!({"command": "true", option: true}));
        assert_eq!(
            sandbox
                .post("/execs", json!({"command": "sh", option: true}))
                .error(400),
            "command not allowed"
        );
    }
    let kept = json!({"command": "sh", "keepChildren": true});
    assert_eq!(sandbox.post("/exec", kept).error(400), "command not allowed");
}
