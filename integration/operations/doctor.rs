//! `doctor`.

use crate::harness::*;
use std::{os::unix::process::CommandExt, process::Command};

/// The checks that failed, each with what was said of it.
fn failures(command: &mut Command) -> String {
    let output = command.args(["doctor", "--json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let failed: Vec<&Value> = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|line| line["status"] == "failed")
        .collect();
    assert!(
        output.status.success() == failed.is_empty() && failed.iter().all(|line| line["cure"].is_string()),
        "{report}"
    );
    failed
        .iter()
        .map(|line| {
            format!(
                "{}: {}",
                line["check"].as_str().unwrap(),
                line["detail"].as_str().unwrap()
            )
        })
        .collect()
}

#[test]
fn it_passes_beside_a_running_daemon_and_names_each_cause() {
    let daemon = Daemon::start(&[]);
    let home = &daemon.home;
    let healthy = output_of(home.command(&[]).arg("doctor"));
    assert_eq!(
        healthy.lines().filter(|line| line.starts_with("ok ")).count(),
        12 + usize::from(engine::enforces_limits()) + usize::from(engine::renames_image_folders()),
        "{healthy}"
    );
    assert_eq!(home.leftovers(), [""; 0]);

    let assert_says = |command: &mut Command, start: &str| {
        let said = failures(command);
        assert!(said.starts_with(start), "{said}");
    };
    assert_says(
        &mut home.command(&[("DOCKER_HOST", "unix:///nowhere.sock")]),
        "socket: nothing listens at /nowhere.sock",
    );
    assert_says(home.command(&[]).uid(65534).gid(65534), "socket: no permission");
    assert_says(
        &mut home.command(&[("SANDBOX_IMAGE", "absent:local")]),
        "image: the engine has no image absent:local",
    );
    assert_says(
        &mut home.command(&[("SANDBOX_IMAGE", GIT_IMAGE)]),
        "browser: can't start",
    );
    if !engine::enforces_limits() {
        assert_says(
            &mut home.command(&[("SANDBOX_ALLOW_UNENFORCED_LIMITS", "")]),
            "limits: the engine does not enforce",
        );
    }

    // As in a container: the root is a folder that the engine does not see at that path.
    let (other, mut hidden) = (Home::new(), Command::new("unshare"));
    let (usual, (user, group)) = (other.command(&[]), other.user);
    let script = format!(
        r#"mount -t tmpfs -o uid={user},mode=755 none {} && exec setpriv --reuid {user} --regid {group} --clear-groups "$@""#,
        other.path.display()
    );
    hidden
        .args(["--mount", "sh", "-c", &script, "-"])
        .arg(usual.get_program());
    assert_says(
        hidden.envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?)))),
        "root: a trial container failed",
    );
}

mod guest {
    use super::*;

    #[test]
    #[ignore = "it restarts a rootless engine under systemd, which `make test-guest` has"]
    fn it_checks_lingering_and_the_delegation_of_the_cpu_controller() {
        let home = Home::new();
        let examine = |settings: &[(&str, &str)]| -> Value {
            let output = home.command(settings).args(["doctor", "--json"]).output().unwrap();
            serde_json::from_slice(&output.stdout).unwrap()
        };
        let line_of = |check: &str, report: &Value| {
            let mut lines = report["checks"].as_array().unwrap().iter();
            lines.find(|line| line["check"] == check).unwrap().clone()
        };
        let delegate = |controllers: &str| output_of(engine::script().args(["delegate", &engine::name(), controllers]));
        let healthy = examine(&[]);
        for check in ["lingering", "limits"] {
            assert_eq!(line_of(check, &healthy)["status"], "ok", "{healthy}");
        }

        delegate("memory pids");
        let flawed = examine(&[("USER", "nobody")]);
        delegate("cpu io memory pids");
        for (check, cure) in [("lingering", "enable-linger"), ("limits", "Delegate=cpu")] {
            assert!(line_of(check, &flawed)["cure"].to_string().contains(cure), "{flawed}");
        }
    }
}
