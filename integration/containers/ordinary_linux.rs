//! The small things that programs expect of a Linux, in an image that was not made for us.

use crate::harness::{outside::*, *};
use std::sync::LazyLock;

/// Only root may write to its `/tmp`. `a/file` and `b/file` differ in nothing but their content.
static FOREIGN_IMAGE: LazyLock<String> = LazyLock::new(|| {
    let image = "sandbox-executor-foreign:local".to_owned();
    let script = r#"
        chmod 755 /tmp; usermod --login alice node; mkdir -p /app/a/deep /app/b/deep /opt/env/bin; cd /app
        echo 1 >a/file; echo 2 >b/file; echo 1 >a/deep/file; echo 2 >b/deep/file; touch -d 2020-01-01 */file */deep/file */deep
        printf '#!/bin/sh\necho activated\n' >/opt/env/bin/tool; chmod +x /opt/env/bin/tool
        printf '[ -z "$PS1" ] && return\nPATH=/opt/env/bin:$PATH\n' >/root/.bashrc"#;
    engine::derive_image_with(&image, script, &["WORKDIR /app", "ENV USER=root"]);
    image
});

const ALLOW_IMAGES: (&str, &str) = ("SANDBOX_IMAGE_ALLOW", "*");

fn foreign(fields: Value) -> Value {
    with(fields, json!({"image": *FOREIGN_IMAGE}))
}

/// The create in `docs/tasks.md` that has this text.
fn documented_create(text: &str) -> Value {
    let mut blocks = include_str!("../../docs/tasks.md").split("```json\n").skip(1);
    let block = blocks.find(|block| block.lines().next().unwrap().contains(text));
    foreign(serde_json::from_str(block.unwrap().split("```").next().unwrap()).unwrap())
}

mod each_engine {
    use super::*;

    #[test]
    fn a_program_finds_scratch_folders_a_host_name_a_user_and_utf8() {
        let daemon = Daemon::start(&[ALLOW_IMAGES, ("SANDBOX_TMP_SIZE", "32m")]);
        let sandbox = daemon.create_with(foreign(json!({})));
        for folder in ["/tmp", "/var/tmp"] {
            let size = sandbox.sh(&format!(
                "cp /bin/true {folder}; {folder}/true; df --output=size {folder} | tail -n 1"
            ));
            assert_eq!(size, "32768");
        }
        let address = "python3 -c 'import socket; print(socket.gethostbyname(socket.gethostname()))'";
        assert_eq!(sandbox.sh(&format!("hostname -f; {address}")), "sandbox\n127.0.0.1");
        assert_eq!(sandbox.sh("echo $USER $LOGNAME; id -un"), "alice alice\nalice");

        let count_letters = "printf été | wc -m";
        assert_eq!(sandbox.sh(count_letters), "3");
        let in_c_locale = daemon.create_with(foreign(json!({"env": {"LANG": "C"}})));
        assert_eq!(in_c_locale.sh(count_letters), "5");
        let reader = sandbox.detach(with(script("head -n 1 >typed"), json!({"tty": true})));
        sandbox
            .send("POST", &format!("/execs/{reader}/stdin"), "aé\x7fb\n")
            .json(200);
        sandbox.result(&reader);
        assert_eq!(sandbox.read("typed"), b"ab\n");
    }

    #[test]
    fn folders_that_the_image_lacks_start_empty_and_are_saved_and_forked() {
        let daemon = Daemon::start(&[]);
        let keyed = || daemon.create_with(json!({"writable": ["/logs", "/srv/new/tests"], "workspaceKey": "logs"}));
        let first = keyed();
        assert_eq!(first.sh("find /logs /srv/new/tests -mindepth 1"), "");
        first.sh("echo a >/logs/a; echo b >/srv/new/tests/b");
        let fork = daemon.create_with(json!({"from": first.execution_id}));
        first.complete();
        for sandbox in [fork, keyed()] {
            assert_eq!(sandbox.sh("cat /logs/a /srv/new/tests/b"), "a\nb");
        }
    }
}

#[test]
fn an_images_own_locale_is_kept() {
    engine::derive_image_with("sandbox-executor-posix:local", "true", &["ENV LANG=POSIX"]);
    let daemon = Daemon::start(&[("SANDBOX_IMAGE", "sandbox-executor-posix:local")]);
    assert_eq!(daemon.create().sh("echo $LANG"), "POSIX");
}

#[test]
fn a_folder_of_the_image_is_renamed_and_so_saved_and_forked() {
    let cure = if engine::renames_image_folders() { "" } else { "true" };
    let daemon = Daemon::start(&[ALLOW_IMAGES, ("SANDBOX_COPY_MODULES", cure)]);
    let keyed = || daemon.create_with(foreign(json!({"writable": ["/app"], "workspaceKey": "renamed"})));
    let first = keyed();
    // Unlike `mv`, this does not copy what it can't rename.
    let rename = |from: &str, to: &str| first.sh(&format!("python3 -c 'import os; os.rename(\"{from}\", \"{to}\")'"));
    rename("a", "was-a");
    rename("b", "a");
    rename("was-a", "b");
    rename("/workspace/node_modules/sample", "/workspace/node_modules/renamed");
    let fork = daemon.create_with(json!({"from": first.execution_id}));
    first.complete();
    for sandbox in [fork, keyed()] {
        assert_eq!(sandbox.sh("cat a/file a/deep/file b/file b/deep/file"), "2\n2\n1\n1");
        assert_eq!(
            sandbox.sh("cd /workspace/node_modules; ls; cat renamed/lib/part.js"),
            "renamed\npart"
        );
    }
}

#[test]
fn the_documented_creates_give_an_images_workdir_and_its_activated_environment() {
    let daemon = Daemon::start(&[ALLOW_IMAGES]);
    let in_workdir = daemon.create_with(documented_create(r#"["/app"]"#));
    assert_eq!(in_workdir.sh("touch new; pwd"), "/app");
    in_workdir.exec(&["bash", "-c", "tool"]).output(500);
    let activated = daemon.create_with(documented_create("BASH_ENV"));
    assert_eq!(activated.exec(&["bash", "-c", "tool"]).output(200), "activated\n");
}

#[test]
fn with_egress_a_sandbox_reaches_its_own_addresses() {
    let daemon = Daemon::start(&[NAMES[0], NAMES[1], ("SANDBOX_EGRESS_ALLOW", "a.test")]);
    let sandbox = daemon.create();
    sandbox.detach(with(script("python3 -m http.server 8000"), json!({"service": true})));
    eventually("the server", || {
        sandbox.try_sh("curl -sf localhost:8000", 0).status == 200
    });
    for host in ["0.0.0.0", "127.0.0.2", "$(hostname)"] {
        let url = format!("http://{host}:8000/");
        sandbox.sh(&format!(
            "curl -sf {url}; python3 -c \"import urllib.request; urllib.request.urlopen('{url}')\""
        ));
    }
    let status_of = |options: &str| sandbox.sh(&format!("curl -so /dev/null -w '%{{http_code}}' {options}"));
    assert_eq!(status_of("127.200.3.4:8000"), "200");
    assert_eq!(status_of("--noproxy '' 0.0.0.0:8000"), "403");
}

#[test]
fn an_install_without_egress_is_not_retried_and_gets_a_hint() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.sh("python3 -m venv .venv");
    // With its retries npm would pass this timeout, and pip would say that it retries.
    for install in ["npm install absent-package", ".venv/bin/pip install absent-package"] {
        let failure = sandbox.try_sh(install, 60).json(500);
        assert_eq!(failure["code"], "EXIT_STATUS", "{failure}");
        assert!(failure["hint"].as_str().unwrap().contains("SANDBOX_EGRESS_ALLOW"));
        assert!(!failure["output"].as_str().unwrap().contains("Retrying"), "{failure}");
    }
    assert_eq!(sandbox.try_sh("false", 0).json(500)["hint"], Value::Null);
}

fn check_time_zones_and_services(sandbox: &Sandbox) {
    assert_eq!(
        sandbox.sh("TZ=Asia/Tokyo date -d @0 +%H; getent services https | grep -o 443"),
        "09\n443"
    );
}

#[test]
fn the_runtime_image_knows_time_zones_and_services() {
    check_time_zones_and_services(&remotion_daemon(&[]).create());
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-all` runs it"]
    fn the_general_image_knows_them_too_and_runs_what_it_compiles_in_var_tmp() {
        let daemon = Daemon::start(&[("SANDBOX_IMAGE", GENERAL_IMAGE)]);
        let sandbox = daemon.create();
        check_time_zones_and_services(&sandbox);
        sandbox.sh(
            "python -c 'import socket, zoneinfo; zoneinfo.ZoneInfo(\"Asia/Tokyo\"); socket.getservbyname(\"ssh\")'",
        );
        sandbox.sh("echo 'int main() {}' >a.c; gcc a.c -o /var/tmp/a; /var/tmp/a");
    }
}
