//! Starting, and refusing to.

use crate::harness::*;

#[test]
fn two_daemons_never_share_a_root() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    assert!(daemon.home.refusal(&[]).contains("in use by another daemon"));
    sandbox.sh("test -e package.json");
}

#[test]
fn the_start_is_logged_and_health_reports_it() {
    let home = Home::new();
    let (token_file, socket) = (home.path.join("token"), engine::socket());
    std::fs::write(&token_file, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    let host_id = format!("named-{}", new_id());
    let mut daemon = home.start(&[
        ("SANDBOX_API_TOKEN", ""),
        ("SANDBOX_API_TOKEN_FILE", token_file.to_str().unwrap()),
        ("DOCKER_HOST", ""),
        ("CONTAINER_HOST", &socket),
        ("SANDBOX_HOST_ID", &host_id),
        ("RUST_LOG", "trace"),
    ]);
    let sandbox = daemon.create();
    assert_eq!(engine::containers(&host_id), [sandbox.field("containerName")]);
    let (log, version) = (
        daemon.log(),
        engine::cli(&["version", "--format", "{{.Client.Version}}"]),
    );
    let kind = if engine::is_docker() { "Docker" } else { "Podman" };
    assert!(
        log.contains(env!("CARGO_PKG_VERSION")) && log.contains(&format!("engine={kind} version=\"{version}\"")),
        "{log}"
    );

    let (default_address, port) = daemon.address.split_once(':').unwrap();
    assert_eq!(default_address, "127.0.0.1");
    let port = port.to_owned();
    let is_healthy = || {
        home.command(&[("PORT", &port)])
            .arg("health")
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(is_healthy());
    daemon.stop(rustix::process::Signal::INT);
    assert!(!is_healthy());
}

#[test]
fn a_start_outlasts_the_creates_of_a_daemon_that_was_just_killed() {
    let home = Home::new();
    let mut random = fastrand::Rng::with_seed(13);
    for _ in 0..12 {
        let mut daemon = home.start(&[]);
        let begin_create = |()| {
            let body = json!({"workflowExecutionId": new_id()}).to_string();
            daemon.begin(
                "POST",
                "/api/v1/sandboxes",
                &format!("Content-Length: {}\r\n\r\n{body}", body.len() + 2),
            )
        };
        let _creates = [(); 4].map(begin_create);
        std::thread::sleep(Duration::from_millis(random.u64(..250)));
        daemon.stop(Signal::KILL);
    }
    let _daemon = home.start(&[]);
    eventually("what the killed daemons left to go", || home.leftovers().is_empty());
}

mod each_engine {
    use super::*;

    #[test]
    fn a_refusal_to_start_says_what_to_do() {
        let home = Home::new();
        for (setting, advice) in [
            (("SANDBOX_API_TOKEN", ""), "SANDBOX_API_TOKEN is required"),
            (("SANDBOX_API_TOKEN_FILE", "/nowhere"), "not both"),
            (("DOCKER_HOST", "unix:///nowhere.sock"), "podman.socket"),
            (("SANDBOX_IMAGE", "no-such-image:local"), "image build"),
            (("SANDBOX_TTL", "soon"), "SANDBOX_TTL must be a duration"),
            (("PORT", "99999"), "PORT must be"),
            (("SANDBOX_BIND", "everywhere"), "SANDBOX_BIND must be"),
        ] {
            let refusal = home.refusal(&[setting]);
            assert!(refusal.contains(advice), "{refusal}");
        }
        match home.try_start(&[("SANDBOX_ALLOW_UNENFORCED_LIMITS", "")]) {
            Ok(_) => assert!(engine::enforces_limits()),
            Err(log) => {
                assert!(
                    !engine::enforces_limits() && log.contains("SANDBOX_ALLOW_UNENFORCED_LIMITS=true"),
                    "{log}"
                )
            }
        }
        assert_eq!(engine::everything(&home.host_id()), [""; 0]);
    }
}
