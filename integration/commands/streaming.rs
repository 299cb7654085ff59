//! Streamed and detached commands.

use crate::harness::*;
use base64::{Engine, prelude::BASE64_STANDARD};

#[test]
fn output_arrives_while_the_command_runs_as_text_or_exact_bytes() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let mut events = sandbox.stream(script(
        r"printf 'a\n\nevent: exit\n\342\202'; until [ -e go ]; do sleep 0.05; done; printf '\254\342'; echo Rendered 3/9 >&2; exit 3",
    ));
    let start = events.next().unwrap();
    assert_eq!(
        (start.name.as_str(), events.next().unwrap().data),
        ("start", json!({"text": "a\n\nevent: exit\n"}))
    );
    let state = format!("/execs/{}", start.data["id"].as_str().unwrap());
    assert_eq!(sandbox.get(&state).json(200)["state"], "running");
    sandbox.get(&format!("{state}/events")).error(409);
    assert_eq!(events.next().unwrap().name, "comment");

    sandbox.write("go", "");
    let rest: Vec<Event> = events.collect();
    assert_eq!(
        (output_in(&rest, "stdout"), output_in(&rest, "stderr")),
        ("€\u{fffd}".into(), "Rendered 3/9\n".into())
    );
    assert!(
        rest.iter()
            .any(|event| event.data == json!({"stage": "rendering", "done": 3, "total": 9}))
    );
    let Event { name, data, .. } = rest.last().unwrap();
    assert_eq!(
        (name.as_str(), &data["exitCode"], &data["code"]),
        ("exit", &json!(3), &json!("EXIT_STATUS"))
    );
    assert_eq!(data["error"], "execution failed: exit status 3");

    let bytes = random_bytes(5 << 20);
    let request = json!({"command": "cat", "encoding": "base64", "stdinBase64": BASE64_STANDARD.encode(&bytes)});
    assert!(output_in(&sandbox.stream(request).collect::<Vec<_>>(), "stdout") == bytes);
}

#[test]
fn a_request_may_set_variables_a_folder_and_input() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let run = |more| sandbox.post("/exec", with(script("echo \"$PWD|$A|$(cat)\""), more));
    let all = json!({"env": {"A": "x y=\n$z"}, "cwd": "/workspace/src", "stdinBase64": "aW4="});
    assert_eq!(run(all).output(200), "/workspace/src|x y=\n$z|in\n");
    assert_eq!(run(json!({})).output(200), "/workspace||\n");
    sandbox.sh("ln -s /etc outside");
    for cwd in ["..", "absent", "package.json", "outside"] {
        assert!(run(json!({"cwd": cwd})).error(400).starts_with("invalid cwd"), "{cwd}");
        sandbox
            .post("/execs", json!({"command": "true", "cwd": cwd}))
            .error(400);
    }
    assert!(!run(json!({"env": {"A=secret": ""}})).error(400).contains("secret"));
    assert!(run(json!({"stdinBase64": "!"})).error(400).contains("stdinBase64"));
    assert!(run(json!({"encoding": "hex"})).error(400).contains("encoding"));
    assert_eq!(sandbox.get("/execs").json(200), json!([]));
}

#[test]
fn a_stalled_reader_slows_the_command_but_not_its_deadline_and_one_who_leaves_cancels() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let flood = with(script("seq 1 100000000; touch finished"), json!({"timeoutSeconds": 4}));
    let mut events = sandbox.stream(flood);
    assert_eq!(
        sandbox.result(events.next().unwrap().data["id"].as_str().unwrap())["code"],
        "TIMEOUT"
    );
    let output = String::from_utf8(output_in(&events.collect::<Vec<_>>(), "stdout")).unwrap();
    let whole_lines = output.rsplit_once('\n').unwrap().0.lines();
    assert!(whole_lines.zip(1..).all(|(line, number)| line.parse() == Ok(number)));
    assert!(
        (1 << 16..64 << 20).contains(&output.len()) && !sandbox.has("finished"),
        "{}",
        output.len()
    );

    let (sleep, mark) = marked_sleep();
    let events = sandbox.stream(script(&format!("setsid {sleep} & wait")));
    eventually("the command to run", || processes_with(&mark) > 1);
    drop(events);
    eventually("the command to be cancelled", || processes_with(&mark) == 0);
}

#[test]
fn a_detached_command_is_resumed_with_nothing_lost_or_repeated() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let request = with(
        script("echo >> runs; for i in $(seq 40); do seq $i 5000; sleep 0.03; done"),
        json!({"id": "job-1"}),
    );
    assert_eq!(
        [sandbox.detach(request.clone()), sandbox.detach(request.clone())],
        ["job-1", "job-1"]
    );
    assert_eq!(
        sandbox
            .post("/execs", json!({"command": "true", "id": "job-1"}))
            .json(409)["code"],
        "EXEC_ID_TAKEN"
    );
    sandbox
        .post("/execs", json!({"command": "true", "id": "a/b"}))
        .error(400);

    let mut seen: Vec<Event> = Vec::new();
    while seen.last().is_none_or(|event| event.name != "exit") {
        seen.extend(sandbox.follow("job-1", seen.last().and_then(|event| event.id)).take(3));
    }
    let expected: String = (1..=40)
        .flat_map(|from| from..=5000)
        .map(|number| format!("{number}\n"))
        .collect();
    assert!(output_in(&seen, "stdout") == expected.as_bytes() && seen.len() > 9);
    assert!(seen.iter().zip(0..).all(|(event, number)| event.id == Some(number)));

    sandbox.detach(request);
    assert_eq!(
        (sandbox.result("job-1")["exitCode"].clone(), sandbox.sh("wc -l < runs")),
        (json!(0), "1".into())
    );
    sandbox.get("/execs/other").error(404);
}

#[test]
fn cancelling_ends_one_command_alone() {
    let daemon = Daemon::start(&[]);
    let (sandbox, sleeps) = (daemon.create(), [marked_sleep(), marked_sleep()]);
    let ids = sleeps
        .each_ref()
        .map(|(sleep, _)| sandbox.detach(script(&format!("setsid {sleep} & wait"))));
    eventually("both to run", || {
        sleeps.iter().all(|(_, mark)| processes_with(mark) > 1)
    });
    assert_eq!(
        sandbox.send("DELETE", &format!("/execs/{}", ids[0]), ()).json(200)["code"],
        "CANCELLED"
    );
    assert_eq!(
        sleeps.each_ref().map(|(_, mark)| processes_with(mark) > 0),
        [false, true]
    );
    let listed = sandbox.get("/execs").json(200);
    assert_eq!([&listed[0]["state"], &listed[1]["state"]], ["exited", "running"]);

    let follower = sandbox.follow(&ids[1], None);
    sandbox.complete();
    assert_eq!(follower.last().unwrap().data["code"], "CANCELLED");
}

#[test]
fn what_is_kept_of_commands_is_bounded() {
    let daemon = Daemon::start(&[("SANDBOX_EXEC_BUFFER_BYTES", "24m")]);
    let sandbox = daemon.create();
    let run = |text: &str| {
        let id = sandbox.detach(script(text));
        sandbox.result(&id);
        id
    };
    let kept = |id: &str| output_in(&sandbox.follow(id, None).collect::<Vec<_>>(), "stdout").len();
    let flood = "head -c 40M /dev/zero | tr '\\0' a";
    let (quiet, first) = (run("echo quiet"), run(flood));
    let gap = sandbox.follow(&first, None).nth(1).unwrap();
    assert!(gap.name == "gap" && (16 << 20..17 << 20).contains(&kept(&first)));
    assert_eq!(
        (&gap.data["from"], &gap.data["droppedBytes"]),
        (&json!(1), &json!((40 << 20) - kept(&first)))
    );

    let second = run(flood);
    assert!(kept(&first) + kept(&second) < 24 << 20 && kept(&quiet) == 6);

    (0..256).for_each(|_| drop(sandbox.stream(json!({"command": "true"})).last()));
    assert_eq!(sandbox.get("/execs").json(200).as_array().unwrap().len(), 256);
    sandbox.get(&format!("/execs/{quiet}")).error(404);
}

#[test]
fn an_ended_command_with_nothing_left_to_send_gives_204() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let id = sandbox.detach(script("echo one"));
    sandbox.result(&id);
    let after = |seen| {
        daemon
            .open(
                "GET",
                &sandbox.url(&format!("/execs/{id}/events")),
                &[("Last-Event-ID", seen)],
                (),
            )
            .status()
    };
    // Event 1 is the output, and 2 the exit.
    assert_eq!([after("1"), after("2")], [200, 204]);
}
