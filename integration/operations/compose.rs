//! The daemon in its own container, from `compose.yaml`.

use crate::harness::*;
use std::process::Command;

struct Project {
    home: std::sync::Arc<Home>,
    port: u16,
}

impl Project {
    fn compose(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("/usr/bin/docker-compose");
        command
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .args(["--project-name", "suite", "-f", "compose.yaml"]);
        command
            .args(
                ["-f", "deploy/compose.podman.yaml"]
                    .iter()
                    .filter(|_| !engine::is_docker()),
            )
            .args(arguments);
        command
            .env("DOCKER_HOST", engine::socket())
            .env("SANDBOX_ENGINE_SOCKET", &engine::socket()["unix://".len()..]);
        command
            .env("SANDBOX_ROOT", self.home.root())
            .env("SANDBOX_PORT", self.port.to_string())
            .env("SANDBOX_API_TOKEN", TOKEN);
        command
            .env("SANDBOX_IMAGE", SMALL_IMAGE)
            .env("SANDBOX_EXEC_ALLOW", "sh")
            .env(
                "SANDBOX_ALLOW_UNENFORCED_LIMITS",
                (!engine::enforces_limits()).to_string(),
            );
        command
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.compose(&["logs"]).status();
        }
        let _ = self.compose(&["down"]).output();
    }
}

#[test]
fn the_daemon_serves_from_compose() {
    let port = free_port();
    let project = Project {
        home: Home::new(),
        port,
    };
    output_of(&mut project.compose(&["up", "--detach", "--no-build", "--force-recreate"]));
    let container = output_of(&mut project.compose(&["ps", "--quiet", "sandbox-executor"]));
    eventually("health", || {
        engine::command(&["exec", &container, "sandbox-executor", "health"])
            .output()
            .unwrap()
            .status
            .success()
    });
    assert_eq!(
        engine::cli(&["port", &container]),
        format!("8080/tcp -> 127.0.0.1:{port}")
    );

    let sandbox = Api::new(&format!("127.0.0.1:{port}")).create();
    sandbox.write("node_modules/sample/index.js", "from the API");
    assert_eq!(
        sandbox.sh("cat node_modules/sample/index.js; echo by command > node_modules/new"),
        "from the API"
    );
    assert_eq!(sandbox.text("node_modules/new"), "by command");
    assert_eq!(sandbox.sh("stat -f -c %T node_modules"), "overlayfs");

    let ask = "fetch('http://sandbox-executor:8080/health').then(reply => reply.text()).then(console.log)";
    assert_eq!(
        engine::cli(&[
            "run",
            "--rm",
            "--network",
            "reelbolt",
            "--entrypoint",
            "node",
            SMALL_IMAGE,
            "-e",
            ask
        ]),
        r#"{"status":"ok"}"#
    );
    output_of(&mut project.compose(&["stop"]));
    assert_eq!(engine::everything(&project.home.host_id()), [""; 0]);
}
