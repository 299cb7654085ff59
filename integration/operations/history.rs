//! The record of what runs have done.

use crate::harness::{outside::*, *};
use std::{fs, io::Read, process::Stdio};

fn runs(api: &Api, query: &str) -> Value {
    api.send("GET", &format!("/api/v1/runs?{query}"), ()).json(200)
}

fn timeline(api: &Api, sandbox: &Sandbox) -> Value {
    let path = format!("/api/v1/runs/{}/events", sandbox.execution_id);
    api.send("GET", &path, ()).json(200)
}

fn fields_of(list: &Value, name: &str) -> Vec<String> {
    let field = |item: &Value| item[name].as_str().unwrap().to_owned();
    list.as_array().unwrap().iter().map(field).collect()
}

/// A command that asks the egress proxy for that host.
pub fn fetch_of(host: &str) -> String {
    format!(
        r#"bash -c 'exec 3<>/dev/tcp/127.0.0.1/3128; printf "CONNECT {host}:443 HTTP/1.1\r\n\r\n" >&3; head -1 <&3'"#
    )
}

mod each_engine {
    use super::*;

    #[test]
    fn a_record_tells_what_a_run_did_and_outlasts_the_daemon() {
        let home = Home::new();
        let settings = [NAMES[0], NAMES[1], ("SANDBOX_EGRESS_ALLOW", "a.test")];
        let daemon = home.start(&settings);
        let sandbox = daemon.create_with(json!({"labels": {"team": "video"}, "workspaceKey": "film"}));
        sandbox.write("a.txt", "a");
        sandbox.remove("a.txt");
        sandbox.sh(&format!("{0}; {0}; {0}", fetch_of("b.test")));
        eventually("the refusals", || sandbox.get("/egress").json(200)[2].is_object());
        sandbox.try_sh("exit 7", 0).json(500);
        sandbox.complete();
        drop(daemon);

        let daemon = home.start(&settings);
        let listed = runs(&daemon, "label=team=video&key=film&outcome=completed&since=1h");
        let run = &listed["runs"][0];
        assert_eq!(run["workflowExecutionId"], sandbox.execution_id);
        assert_eq!(run["imageDigest"], sandbox.info["imageDigest"]);
        assert_eq!(run["host"], home.host_id());
        assert_eq!(run["saved"], true);
        assert_eq!(run["refusedHosts"], json!(["b.test:443"]));
        assert_eq!(run["lastFailure"]["line"], "sh -c 'exit 7'");
        assert_eq!(run["lastFailure"]["exitCode"], 7);
        assert_eq!(run["lastFailure"]["code"], "EXIT_STATUS");

        let mut events = timeline(&daemon, &sandbox)["events"].take();
        // The proxy reports by itself, so its decision has no fixed place among the other events.
        let place = fields_of(&events, "type").iter().position(|kind| kind == "egress");
        assert_eq!(events.as_array_mut().unwrap().remove(place.unwrap())["count"], 3);
        assert_eq!(
            fields_of(&events, "type").join(" "),
            "created files files command exit command exit ended"
        );
        let printed = output_of(&mut daemon.client(&["logs", &sandbox.execution_id]));
        assert!(printed.contains("refused  b.test:443 (3x)"), "{printed}");
        assert!(output_of(&mut daemon.client(&["runs", "-l", "team"])).contains(&sandbox.execution_id));
        assert!(!output_of(&mut daemon.client(&["runs", "-l", "other"])).contains(&sandbox.execution_id));
    }
}

#[test]
fn a_live_run_shows_its_command_and_can_be_followed_to_its_end() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create_with(json!({"labels": {"team": "video"}}));
    let path = format!("/api/v1/runs/{}/events", sandbox.execution_id);
    let stream = daemon.open("GET", &path, &[("accept", "text/event-stream")], ());
    let mut logs = daemon.client(&["logs", "-f", &sandbox.execution_id]);
    let logs = logs.stdout(Stdio::piped()).spawn().unwrap();

    std::thread::scope(|scope| {
        scope.spawn(|| sandbox.try_sh("echo so far; sleep 600", 0));
        let running = wait_for("the command", || {
            Some(runs(&daemon, "")["runs"][0]["running"][0].clone()).filter(Value::is_object)
        });
        assert_eq!(running["line"], "sh -c 'echo so far; sleep 600'");
        assert_eq!(sandbox.get("/execs").json(200)[0]["line"], running["line"]);
        let listed = output_of(&mut daemon.client(&["ls"]));
        assert!(
            listed.contains("team=video") && listed.contains("sleep 600"),
            "{listed}"
        );
        let output = format!("/execs/{}/output", running["id"].as_str().unwrap());
        eventually("its output", || sandbox.get(&output).output(200) == "so far\n");
        sandbox.complete();
    });

    let mut followed = String::new();
    stream.into_body().as_reader().read_to_string(&mut followed).unwrap();
    assert!(
        followed.contains("CANCELLED") && followed.contains(r#""type":"ended""#),
        "{followed}"
    );
    let printed = String::from_utf8(logs.wait_with_output().unwrap().stdout).unwrap();
    assert!(printed.lines().last().unwrap().contains("completed"), "{printed}");
}

#[test]
fn pages_lead_through_every_run_and_a_wrong_filter_is_named() {
    let daemon = Daemon::start(&[]);
    let mut wanted: Vec<String> = (0..3).map(|_| daemon.create().execution_id).collect();
    let failed = new_id();
    daemon.try_create(&failed, json!({"setup": script("exit 1")})).json(500);
    wanted.push(failed);
    wanted.reverse();

    let first = runs(&daemon, "limit=3");
    let second = runs(&daemon, &format!("limit=3&before={}", first["next"].as_str().unwrap()));
    let found = [&first, &second].map(|page| fields_of(&page["runs"], "workflowExecutionId"));
    assert_eq!(found.concat(), wanted);
    assert!(second["next"].is_null());
    assert_eq!(first["runs"][0]["outcome"], "failed");

    for (query, name) in [
        ("outcome=good", "outcome"),
        ("since=soon", "since"),
        ("limit=0", "limit"),
    ] {
        let refusal = daemon.send("GET", &format!("/api/v1/runs?{query}"), ());
        assert!(refusal.error(400).contains(name));
    }
    let token = daemon.sandbox(&wanted[1]).post("/tokens", json!({})).json(200)["token"].take();
    let with_run_token = daemon.with_token(token.as_str());
    with_run_token.send("GET", "/api/v1/runs", ()).error(403);
}

#[test]
fn values_are_masked_and_output_is_recorded_only_if_the_operator_asks() {
    for keeps_output in [false, true] {
        let daemon = Daemon::start(&[
            NAMES[0],
            NAMES[1],
            ("SANDBOX_EGRESS_ALLOW", "a.test"),
            ("SANDBOX_HISTORY_OUTPUT", &keeps_output.to_string()),
        ]);
        let secret = json!({"env": "KEY", "value": "value-of-a-secret", "hosts": ["a.test"]});
        let sandbox = daemon.create_with(json!({"env": {"RUN": "value-of-the-run"}, "secrets": [secret]}));
        let command = script("echo $RUN $OWN sum$((40 + 2)) value-of-the-run value-of-a-secret no-secret; false");
        let command = with(command, json!({"env": {"OWN": "value-of-the-command"}}));
        assert!(
            sandbox
                .post("/exec", command)
                .output(500)
                .contains("value-of-the-command")
        );
        sandbox.write("value-of-the-run.txt", "");
        sandbox.sh(": value-of-the-command");
        sandbox.complete();

        let recorded = timeline(&daemon, &sandbox).to_string();
        assert!(
            recorded.contains("*** *** no-secret") && !recorded.contains("value-of"),
            "{recorded}"
        );
        assert!(daemon.home.mentions("no-secret") && !daemon.home.mentions("value-of-"));
        assert_eq!(daemon.home.mentions("*** *** sum42"), keeps_output);
    }
}

#[test]
fn with_no_history_nothing_is_written_and_live_runs_are_still_listed() {
    let daemon = Daemon::start(&[("SANDBOX_HISTORY", "0")]);
    let sandbox = daemon.create();
    sandbox.sh(": a-word-of-the-command");
    assert!(
        timeline(&daemon, &sandbox)
            .to_string()
            .contains("a-word-of-the-command")
    );
    assert!(!daemon.home.mentions("a-word-of-the-command"));
    sandbox.complete();
    eventually("the record to go", || runs(&daemon, "")["runs"] == json!([]));
}

#[test]
fn after_a_crash_a_record_goes_on_if_its_run_is_adopted_and_ends_if_not() {
    let home = Home::new();
    let adopt = [("SANDBOX_ON_RESTART", "adopt")];
    let mut daemon = home.start(&adopt);
    let sandbox = daemon.create();
    sandbox.sh(": first");
    // A query would write the events, so the files are searched instead.
    eventually("the write", || home.mentions(": first"));
    daemon.stop(Signal::KILL);

    let mut daemon = home.start(&adopt);
    daemon.sandbox(&sandbox.execution_id).sh(": second");
    assert_eq!(fields_of(&runs(&daemon, "")["runs"], "outcome"), ["running"]);
    daemon.stop(Signal::KILL);

    let daemon = home.start(&[]);
    let recorded = timeline(&daemon, &sandbox);
    assert_eq!(recorded["run"]["outcome"], "interrupted");
    assert_eq!(recorded["run"]["commands"], 2);
}

#[test]
fn a_full_disk_loses_only_history() {
    let home = Home::within("small-disk-history");
    let daemon = home.start(&[("SANDBOX_MIN_FREE_DISK", "0")]);
    let sandbox = daemon.create();
    sandbox.sh("true");
    assert_eq!(timeline(&daemon, &sandbox)["run"]["commands"], 1);
    let filler = home.path.join("filler");
    assert!(fs::write(&filler, vec![0; 256 << 20]).is_err());
    for _ in 0..50 {
        assert_eq!(sandbox.sh(&format!("echo works # {}", "x".repeat(1000))), "works");
    }
    assert!(timeline(&daemon, &sandbox)["run"]["commands"].as_u64().unwrap() < 51);

    fs::remove_file(filler).unwrap();
    sandbox.sh(": afterwards");
    let recorded = timeline(&daemon, &sandbox);
    assert_eq!(recorded["run"]["commands"], 52);
    assert!(recorded["events"].to_string().contains("afterwards"));
    assert!(daemon.log().contains("the history is recorded again"));
}

#[test]
fn a_damaged_database_loses_only_history() {
    let home = Home::new();
    home.start(&[]).create().complete();
    fs::write(home.root().join(".executor/history.db"), random_bytes(100_000)).unwrap();
    let daemon = home.start(&[]);
    let sandbox = daemon.create();
    assert_eq!(
        fields_of(&runs(&daemon, "")["runs"], "workflowExecutionId"),
        [sandbox.execution_id]
    );
    assert!(daemon.log().contains("the history is damaged"));
}
