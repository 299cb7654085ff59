//! `SANDBOX_PROFILE=reelbolt`, each time beside a daemon without it.

use crate::harness::*;

const PROFILE: (&str, &str) = ("SANDBOX_PROFILE", "reelbolt");

#[test]
fn the_layout_check_is_allowed_and_asking_for_the_status_is_activity() {
    for has_profile in [true, false] {
        let daemon = Daemon::start(&[
            ("SANDBOX_EXEC_ALLOW", ""),
            if has_profile { PROFILE } else { (PROFILE.0, "") },
        ]);
        let sandbox = daemon.create();
        sandbox.write("tools/check-layout.mjs", "console.log('fits', process.argv[2]);");
        sandbox.write("tools/other.mjs", "");
        let checked = sandbox.exec(&["node", "/workspace/tools/check-layout.mjs", "Main"]);
        if has_profile {
            assert_eq!(checked.output(200), "fits Main\n");
        } else {
            assert_eq!(checked.error(400), "command not allowed");
        }
        assert_eq!(
            sandbox.exec(&["node", "tools/other.mjs"]).error(400),
            "command not allowed"
        );

        let before = sandbox.get("").json(200)["lastActivity"].clone();
        sandbox.get("/status").json(200);
        assert_eq!(sandbox.get("").json(200)["lastActivity"] != before, has_profile);
    }
}

#[test]
fn work_outlives_a_restart_and_the_end_of_its_run() {
    for has_profile in [true, false] {
        let settings = [if has_profile { PROFILE } else { (PROFILE.0, "") }];
        let home = Home::new();
        let mut daemon = home.start(&settings);
        let id = new_id();
        daemon.try_create(&id, json!({})).json(201);
        daemon.sandbox(&id).write("src/scene.tsx", "work");
        daemon.stop(Signal::TERM);

        let daemon = home.start(&settings);
        let sandbox = daemon.sandbox(&id);
        assert_eq!(sandbox.get("/status").json(200)["exists"], has_profile);
        daemon
            .try_create(&id, json!({}))
            .json(if has_profile { 200 } else { 201 });
        sandbox.write("src/scene.tsx", "more work");
        sandbox.complete();
        assert_eq!(daemon.home.leftovers(), [""; 0]);
        assert_eq!(
            sandbox.get("/workspace/archive").status,
            if has_profile { 200 } else { 404 }
        );
        daemon.try_create(&id, json!({})).json(201);
        assert_eq!(sandbox.has("src/scene.tsx"), has_profile);
        sandbox.complete();
    }
}
