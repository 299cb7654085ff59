//! What commands may run, and what comes back.

use crate::harness::*;
use std::thread::scope;

const BROWSER: &str = "/workspace/node_modules/.remotion/headless-shell";

#[test]
fn only_listed_commands_run() {
    let daemon = Daemon::start(&[("SANDBOX_EXEC_ALLOW", "echo yes, pwd")]);
    let sandbox = daemon.create();
    for (script, word) in [
        ("build", "built"),
        ("render", "rendered"),
        ("typecheck", "checked"),
        ("compositions", "listed"),
        ("lint", "linted"),
    ] {
        assert!(
            sandbox
                .exec(&["npm", "run", script, "--", "more"])
                .output(200)
                .ends_with(&format!("{word} more\n"))
        );
    }
    assert_eq!(sandbox.exec(&["pwd"]).output(200), "/workspace\n");
    assert_eq!(
        sandbox.exec(&["echo", "yes", "$HOME; *", ""]).output(200),
        "yes $HOME; * \n"
    );
    let refused: [&[&str]; 9] = [
        &["sh", "-c", "true"],
        &["npm"],
        &["npm", "install"],
        &["npm", "run", "other"],
        &["npm run build"],
        &["npx", "remotion", "studio"],
        &["npx", "tsc"],
        &["echo", "no"],
        &[""],
    ];
    let hint = "a command must start with one of: echo yes, pwd, npm run build, npm run render, npm run typecheck, \
                npm run compositions, npm run lint, npx remotion render, npx remotion still, \
                npx remotion compositions. SANDBOX_EXEC_ALLOW adds others";
    for argv in refused {
        let reply = sandbox.exec(argv).json(400);
        assert_eq!(
            reply,
            json!({"error": "command not allowed", "output": "", "hint": hint}),
            "{argv:?}"
        );
    }
    assert!(sandbox.exec(&["pwd", "a\0"]).error(400).contains("NUL"));
}

#[test]
fn output_is_in_order_and_valid_text() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let mut reply = sandbox
        .try_sh("for i in $(seq 500); do echo o$i; echo e$i >&2; done; cat", 0)
        .json(200);
    assert!(reply["durationMs"].take().is_u64());
    let expected: String = (1..=500).map(|i| format!("o{i}\ne{i}\n")).collect();
    assert_eq!(
        reply,
        json!({"output": expected, "exitCode": 0, "truncated": false, "durationMs": null})
    );
    assert_eq!(
        sandbox.sh(r"printf '\342\202'; sleep 0.3; printf '\254 \377 \0.'"),
        "€ \u{fffd} \0."
    );
}

#[test]
fn gigabytes_of_output_keep_their_ends_and_leave_memory_flat() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let flood = |size: &str| {
        sandbox
            .try_sh(
                &format!("echo first; yes 0123456789abcde | head -c {size}; echo last"),
                0,
            )
            .json(200)
    };
    assert_eq!(flood("8388597")["truncated"], false);
    flood("16M");
    let before = daemon.memory_mib("VmHWM");
    let reply = flood("2G");
    let output = reply["output"].as_str().unwrap();
    assert!(reply["truncated"] == true && output.starts_with("first\n0123") && output.ends_with("abcde\nlast\n"));
    assert!(output.contains(&format!(
        "[... {} bytes of output dropped ...]",
        (2u64 << 30) + 11 - (8 << 20)
    )));
    assert!(
        daemon.memory_mib("VmHWM") < before + 40.0,
        "{before} MiB, then {}",
        daemon.memory_mib("VmHWM")
    );
}

#[test]
fn failures_use_the_words_that_the_client_knows() {
    let daemon = Daemon::start(&[("SANDBOX_EXEC_TIMEOUT", "1s"), ("SANDBOX_EXEC_MAX_TIMEOUT", "2s")]);
    let sandbox = daemon.create();
    let failure = |reply: Reply| ["error", "code", "output", "exitCode"].map(|name| reply.json(500)[name].clone());
    assert_eq!(
        json!(failure(sandbox.try_sh("echo so far; exit 3", 2))),
        json!(["execution failed: exit status 3", "EXIT_STATUS", "so far\n", 3])
    );
    assert_eq!(
        json!(failure(sandbox.try_sh("kill -9 $$", 2))),
        json!(["execution failed: exit status 137", "EXIT_STATUS", "", 137])
    );
    let missing = sandbox.exec(&["no-such-program"]);
    assert!(missing.error(500).ends_with("exit status 127") && missing.output(500).contains("no-such-program"));

    for (asked, seconds) in [(0, 1), (-5, 1), (2, 2), (i64::MAX, 2)] {
        let error = format!("execution failed: signal: killed (timed out after {seconds}s)");
        assert_eq!(
            json!(failure(sandbox.try_sh("echo so far; sleep 60", asked))),
            json!([error, "TIMEOUT", "so far\n", 137])
        );
    }
}

#[test]
fn commands_of_one_sandbox_run_side_by_side() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.sh("mkdir met");
    scope(|scope| {
        for index in 0..6 {
            let script =
                format!("touch met/{index}; until [ $(ls met | wc -l) = 6 ]; do sleep 0.1; done; echo {index}");
            let sandbox = &sandbox;
            scope.spawn(move || assert_eq!(sandbox.try_sh(&script, 100).output(200), format!("{index}\n")));
        }
    });
}

#[test]
fn remotion_is_told_where_the_browser_is() {
    let daemon = Daemon::start(&[("SANDBOX_EXEC_ALLOW", "sh")]);
    let sandbox = daemon.create();
    let given = |arguments: &[&str]| {
        sandbox
            .exec(&[&["npx", "remotion"], arguments].concat())
            .output(200)
            .trim()
            .to_owned()
    };
    for command in ["render", "still", "compositions"] {
        assert_eq!(given(&[command]), format!("{command} --browser-executable={BROWSER}"));
    }
    assert_eq!(
        given(&["still", "--chromium-executable=/bin/sh"]),
        "still --browser-executable=/bin/sh --chromium-executable=/bin/sh"
    );
    assert_eq!(
        given(&["still", "--browser-executable=/bin/sh"]),
        "still --browser-executable=/bin/sh"
    );

    // This target exists on the host, so only a check inside the container can miss it.
    sandbox.sh(&format!("ln -sf {} {BROWSER}", daemon.home.path.display()));
    let output = sandbox.exec(&["npx", "remotion", "render"]).output(500);
    assert!(
        output.contains(BROWSER) && !output.contains("--browser-executable"),
        "{output}"
    );
}

#[test]
fn packages_are_checked_and_then_need_a_way_out() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    for packages in [
        json!([]),
        json!(null),
        json!(["--global"]),
        json!(["ok", "Upper"]),
        json!(["a b"]),
        json!(["a\n"]),
        json!(["a@^1"]),
        json!(["../a"]),
    ] {
        sandbox.post("/packages", json!({"packages": packages})).error(400);
    }
    let error = sandbox
        .post("/packages", json!({"packages": ["left-pad", "@scope/name@1.2.3-rc.1"]}))
        .error(409);
    assert!(
        error.contains("template/package.json") && error.contains("SANDBOX_NETWORK_EGRESS"),
        "{error}"
    );
}

#[test]
fn a_still_waits_for_its_turn_but_no_longer_than_its_timeout() {
    let daemon = Daemon::start(&[("SANDBOX_MEMORY_LIMIT", "1g")]);
    let sandbox = daemon.create();
    sandbox.sh("rm node_modules/.bin/remotion; printf '#!/bin/sh\\ntouch $3; until [ -e go ]; do sleep 0.05; done' > node_modules/.bin/remotion; chmod +x node_modules/.bin/remotion");
    let still = |name: &str, seconds: u32| json!({"command": "npx", "args": ["remotion", "still", name], "timeoutSeconds": seconds});
    let first = sandbox.detach(still("first", 600));
    eventually("the first still", || sandbox.has("first"));
    let third = sandbox.detach(still("third", 600));
    assert_eq!(sandbox.post("/exec", still("second", 1)).json(500)["code"], "TIMEOUT");
    assert!(!sandbox.has("second") && !sandbox.has("third"));
    sandbox.write("go", "");
    assert!([first, third].iter().all(|id| sandbox.result(id)["exitCode"] == 0) && sandbox.has("third"));
}

mod each_kernel {
    use super::*;

    #[test]
    fn the_memory_limit_is_named_only_when_it_struck() {
        let daemon = Daemon::start(&[("SANDBOX_MEMORY_LIMIT", "128m")]);
        let sandbox = daemon.create();
        let greedy = "dd if=/dev/zero of=/dev/null bs=400M count=1";
        assert_eq!(
            daemon.log().contains("does not enforce the CPU limit"),
            !engine::enforces_limits()
        );
        if !engine::enforces_limits() {
            sandbox.sh(greedy);
            return assert!(daemon.log().contains("does not enforce the memory and the pids limit"));
        }
        let reply = sandbox.try_sh(&format!("{greedy} || exit 1"), 0).json(500);
        assert_eq!(
            [&reply["error"], &reply["code"]],
            [
                "execution failed: exit status 1 (killed: out of memory, limit 128m)",
                "OUT_OF_MEMORY"
            ]
        );
        sandbox.try_sh(&format!("{greedy}; true"), 0).json(200);
        for own_status in ["exit 137", "exit 153"] {
            assert_eq!(sandbox.try_sh(own_status, 0).json(500)["code"], "EXIT_STATUS");
        }

        let bystander = sandbox.detach(script("touch waiting; until [ -e go ]; do sleep 0.05; done; exit 1"));
        eventually("the bystander", || sandbox.has("waiting"));
        assert_eq!(
            sandbox.try_sh(&format!("{greedy} || exit 1"), 0).json(500)["code"],
            "OUT_OF_MEMORY"
        );
        sandbox.write("go", "");
        assert_eq!(sandbox.result(&bystander)["code"], "EXIT_STATUS");
        let metrics = String::from_utf8(daemon.send("GET", "/metrics", ()).bytes).unwrap();
        // A gateway has the fleet's metrics, and not its host's.
        assert!(
            daemon.fleet.is_some() || metrics.contains("oom_kills_total 2\n"),
            "{metrics}"
        );
    }
}
