//! `sandbox-executor mcp`, through the official Python client. The scenarios are in `harness/mcp_client.py`.

use crate::harness::{clients, *};
use std::{fs, process::Command};

fn run_scenario(name: &str, home: &Home, server: &Command) {
    let variables = server.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let mut client = Command::new(clients::folder().join("python/bin/python"));
    client
        .args(["-c", include_str!("../harness/mcp_client.py"), name])
        .arg(&home.path)
        .args(["/usr/bin/setpriv", "--clear-groups"])
        .args([format!("--reuid={}", home.user.0), format!("--regid={}", home.user.1)])
        .arg(server.get_program())
        .env_clear()
        .envs(variables)
        .env("PYTHONPYCACHEPREFIX", clients::folder().join("bytecode"))
        .current_dir(&home.path);
    clients::succeeds(&mut client);
}

#[test]
fn with_no_daemon_it_starts_its_own_and_a_key_keeps_the_work() {
    let home = Home::new();
    let unset = [("SANDBOX_API_TOKEN", ""), ("SANDBOX_EXEC_ALLOW", "")];
    run_scenario("tools", &home, &home.command(&unset));
    assert_eq!(home.leftovers(), Vec::<String>::new());
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn a_model_writes_a_scene_looks_at_it_and_renders_it() {
        let daemon = remotion_daemon(&[]);
        run_scenario("video", &daemon.home, &daemon.client(&[]));
        let read = |name: &str| fs::read(daemon.home.path.join(name)).unwrap();
        assert!(read("0.png").starts_with(b"\x89PNG") && read("0.png") != read("1.png"));
        assert_eq!(&read("video.mp4")[4..8], b"ftyp");
        eventually("the sandbox to go", || daemon.home.leftovers().is_empty());
    }
}
