//! Images that bring a task: folders of the image that a run may change.

use crate::harness::{outside::*, *};
use std::{fs, process::Command, sync::LazyLock};

/// All of it is root's, it has no template and no user 1000, and the test in `/testbed` fails.
static TASK_IMAGE: LazyLock<String> = LazyLock::new(|| {
    let image = "sandbox-executor-task:local".to_owned();
    let script = r"
        userdel -r node; rm -r /opt/remotion-template; python3 -m venv /opt/venv
        mkdir -p /testbed/docs/old /testbed/data /private/inner; chmod 700 /private; ln -s /testbed /alias; cd /testbed
        echo 'def add(a, b): return a - b' >calc.py
        printf 'import calc, extra\nassert calc.add(1, extra.TWO) == 3\n' >test_calc.py
        echo old >docs/old/page; echo one >data/one; echo stale >stale; echo 111 >same-size; echo only-root >notes; chmod 600 notes
        git init -q; git add .; git -c user.name=a -c user.email=a commit -qm first";
    let changes = [
        "WORKDIR /testbed",
        "ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin",
    ];
    engine::derive_image_with(&image, script, &changes);
    image
});

const ALLOW_IMAGES: (&str, &str) = ("SANDBOX_IMAGE_ALLOW", "*");

const CHANGE_ALL_KINDS: &str = "
    rm stale; rm -r docs; mkdir docs; echo new >docs/new; mv data moved; ln -s calc.py link
    cp -p same-size /tmp/before; echo 222 >same-size; touch -r /tmp/before same-size
    mkdir locked; echo kept >locked/file; chmod 0 locked/file; chmod 500 locked; chmod +x calc.py
    git config --global alias.st status";

/// Prints the name, mode and content of all that a run can see of the task.
const DESCRIBE: &str = r"
    find . -path ./.git -prune -o -printf '%p %M %u %l\n' | sort
    find . -path ./.git -prune -o -type f -readable -exec md5sum {} + | sort
    git config --global --list 2>/dev/null || true";

fn task(fields: Value) -> Value {
    with(
        json!({"image": *TASK_IMAGE, "writable": ["/testbed", "/opt/venv/"]}),
        fields,
    )
}

/// Serves a wheel of the module `extra`.
fn serve_wheel(home: &Home) -> (Server, u16) {
    let make_and_serve = r#"
import http.server, sys, zipfile
with zipfile.ZipFile("extra-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("extra.py", "TWO = 2")
    wheel.writestr("extra-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1.0\n")
    wheel.writestr("extra-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("extra-1.0.dist-info/RECORD", "")
http.server.HTTPServer(("", int(sys.argv[1])), http.server.SimpleHTTPRequestHandler).serve_forever()"#;
    let port = free_port();
    let mut command = Command::new("python3");
    command
        .args(["-c", make_and_serve, &port.to_string()])
        .current_dir(&home.path);
    (Server::start(command.stderr(std::process::Stdio::null()), port), port)
}

fn a_task_is_solved_and_resumed(settings: &[(&str, &str)]) {
    let outside = Home::new();
    let (_server, port) = serve_wheel(&outside);
    let egress = ("SANDBOX_EGRESS_ALLOW", &*format!("a.test:{port}"));
    let daemon = Daemon::start(&[&[ALLOW_IMAGES, NAMES[0], NAMES[1], egress], settings].concat());
    let keyed = || daemon.create_with(task(json!({"workspaceKey": "task"})));
    let first = keyed();
    let untouched = first.sh(DESCRIBE);
    assert_eq!(first.sh("pwd; cat notes; git status --short"), "/testbed\nonly-root");
    first.exec(&["python", "test_calc.py"]).output(500);

    let fixed = "def add(a, b): return a + b";
    first
        .send("PUT", "/files/raw?path=/testbed/calc.py&scope=container", fixed)
        .json(200);
    first.sh(&format!(
        "pip install -q --no-index --trusted-host a.test --find-links http://a.test:{port} extra"
    ));
    first.exec(&["python", "test_calc.py"]).output(200);
    first.sh(CHANGE_ALL_KINDS);
    let changed = first.sh(DESCRIBE);
    assert!(changed.contains("alias.st") && changed.contains("./moved/one") && !changed.contains("./docs/old"));
    assert!(first.try_sh("touch /opt/other", 0).output(500).contains("Read-only"));

    // A daemon that is not root can't read that file in a live run.
    first.sh(if engine::is_rootless() {
        "chmod 400 locked/file"
    } else {
        "true"
    });
    let fork = daemon.create_with(json!({"from": first.execution_id}));
    for sandbox in [&first, &fork].into_iter().filter(|_| engine::is_rootless()) {
        sandbox.sh("chmod 0 locked/file");
    }
    assert_eq!(fork.sh(DESCRIBE), changed);
    fork.sh("python test_calc.py; echo fork >>calc.py");
    first.complete();
    let save = daemon.send("GET", "/api/v1/workspaces/task", ()).bytes;
    assert!(save.len() < 100_000, "only the changes are saved: {}", save.len());

    // A run that can't apply the changes passes them on.
    let without = daemon.create_with(task(json!({"workspaceKey": "task", "writable": []})));
    assert!(
        without
            .field("warning")
            .contains("/opt/venv, /testbed are kept but not applied")
    );
    without.complete();
    for _ in 0..2 {
        let resumed = keyed();
        assert!(resumed.info["warning"].is_null(), "{}", resumed.info);
        assert_eq!(resumed.sh(DESCRIBE), changed);
        resumed.sh("python test_calc.py; test ! -e /workspace/.sandbox-changes");
        resumed.complete();
    }

    let fresh = daemon.create_with(task(json!({})));
    assert_eq!(fresh.sh(DESCRIBE), untouched);
    assert!(
        fresh
            .exec(&["python", "-c", "import extra"])
            .output(500)
            .contains("No module")
    );
    assert_eq!(daemon.log().matches("copying a writable folder").count(), 2);
    daemon.end_all();
    eventually("nothing to be left", || daemon.home.leftovers().is_empty());
}

#[test]
fn the_same_holds_with_copies_in_the_place_of_overlays() {
    a_task_is_solved_and_resumed(&[("SANDBOX_COPY_MODULES", "true")]);
}

#[test]
fn planted_links_reach_nothing_on_the_host() {
    let daemon = Daemon::start(&[ALLOW_IMAGES]);
    let on_the_host = daemon.home.path.join("host-only");
    fs::create_dir(&on_the_host).unwrap();
    fs::write(on_the_host.join("file"), "of the host").unwrap();
    let host = on_the_host.display();
    let sandbox = daemon.create_with(task(json!({"workspaceKey": "links"})));
    sandbox.sh(&format!(
        "rm -r docs stale; ln -s {host} docs; ln -s {host}/file stale; ln -s ../../../../../../../../..{host}/file up
         cd /workspace; ln -s {host} .sandbox-changes; ln -s {host}/file link; mkfifo /testbed/pipe"
    ));
    let link_on_the_host = std::path::Path::new(sandbox.field("workspacePath")).join("link");
    assert_eq!(fs::read_to_string(link_on_the_host).unwrap(), "of the host");

    let fork = daemon.create_with(json!({"from": sandbox.execution_id}));
    let archive = sandbox.get("/workspace/archive?exact=true").bytes;
    sandbox.complete();
    let save = daemon.send("GET", "/api/v1/workspaces/links", ()).bytes;
    let resumed = daemon.create_with(task(json!({"workspaceKey": "links"})));
    for later in [&fork, &resumed] {
        assert_eq!(
            later.sh("readlink docs; cat stale up docs/file 2>/dev/null || true"),
            host.to_string()
        );
    }
    for packed in [archive, save] {
        fork.write("packed.tgz", packed);
        let content = fork.sh("gunzip </workspace/packed.tgz | tr -cd '[:print:]'");
        assert!(content.contains("host-only/file") && !content.contains("of the host"));
    }
    assert_eq!(fs::read_dir(&on_the_host).unwrap().count(), 1);
}

#[test]
fn changes_outlive_a_killed_or_stopped_daemon_and_count_toward_the_disk_limit() {
    let home = Home::new();
    let start = |on_restart| {
        home.start(&[
            ALLOW_IMAGES,
            ("SANDBOX_DISK_LIMIT", "20m"),
            ("SANDBOX_ON_RESTART", on_restart),
        ])
    };
    let mut daemon = start("adopt");
    let sandbox = daemon.create_with(task(json!({"workspaceKey": "task"})));
    sandbox.sh("rm stale; echo first >calc.py");
    daemon.stop(Signal::KILL);
    daemon = start("adopt");
    assert_eq!(
        daemon
            .sandbox(&sandbox.execution_id)
            .sh("echo second >>calc.py; cat calc.py"),
        "first\nsecond"
    );
    daemon.stop(Signal::KILL);
    daemon = start("");
    daemon
        .create_with(task(json!({"workspaceKey": "task"})))
        .sh("touch before-shutdown");
    daemon.stop(Signal::TERM);
    assert_eq!(home.leftovers(), [""; 0]);
    daemon = start("");
    let resumed = daemon.create_with(task(json!({"workspaceKey": "task"})));
    assert_eq!(
        resumed.sh("test -e before-shutdown; test ! -e stale; cat calc.py"),
        "first\nsecond"
    );

    let fill = "for name in a b c; do head -c 9M /dev/urandom >$name; done; sleep 100";
    assert_eq!(resumed.try_sh(fill, 0).json(500)["code"], "DISK_LIMIT");
    resumed.send("DELETE", "/files?path=a&scope=container", ()).json(200);
    resumed.sh("rm b c");
    let hide = "exec 3>a 4>b 5>c; rm a b c; for file in 3 4 5; do head -c 15M /dev/urandom >&$file; done; sleep 100";
    assert_eq!(resumed.try_sh(hide, 0).json(500)["code"], "DISK_LIMIT");
}

#[test]
fn an_image_declares_its_folders_and_a_wrong_one_is_refused_by_name() {
    let labelled = format!("labelled:{}", new_id());
    let label = r#"LABEL sandbox-executor.writable="/srv,/mnt""#;
    engine::derive_image_with(
        &labelled,
        "head -c 3M /dev/urandom | tee /srv/a /media/a >/mnt/a",
        &[label, "WORKDIR /srv"],
    );
    let daemon = Daemon::start(&[ALLOW_IMAGES, ("SANDBOX_IMAGE_CACHE_BYTES", "7m")]);
    assert_eq!(
        daemon.create_with(json!({"image": labelled})).sh("touch /mnt/b b; pwd"),
        "/srv"
    );
    daemon.end_all();
    let cached = || {
        output_of(
            Command::new("find")
                .arg(daemon.home.root())
                .args(["-name", "a", "-size", "3M"]),
        )
    };
    let other = daemon.create_with(json!({"image": labelled, "writable": ["/media"], "workdir": "src"}));
    assert_eq!(other.sh("touch /media/b; test ! -w /srv; pwd"), "/workspace/src");
    assert_eq!(cached().lines().count(), 2);

    let in_folder = |cwd: &str, scope: &str| other.post("/exec", json!({"command": "pwd", "cwd": cwd, "scope": scope}));
    assert_eq!(in_folder("/usr/lib", "container").output(200), "/usr/lib\n");
    assert_eq!(in_folder("/src", "").output(200), "/workspace/src\n");
    assert!(
        in_folder("/usr/lib", "").json(400)["hint"]
            .to_string()
            .contains("container")
    );

    for (fields, status, cause) in [
        (json!({"writable": ["/"]}), 400, "/ must stay read-only"),
        (json!({"writable": ["/proc"]}), 400, "/proc is not"),
        (json!({"writable": ["/.sandbox"]}), 400, "/.sandbox is not"),
        (
            json!({"writable": ["/alias/absent"]}),
            400,
            "name /testbed/absent instead",
        ),
        (
            json!({"writable": ["/testbed/calc.py"]}),
            400,
            "calc.py is not a folder",
        ),
        (json!({"writable": ["/alias/docs"]}), 400, "name /testbed/docs instead"),
        (json!({"writable": ["/private/inner"]}), 400, "only root may enter"),
        (json!({"writable": ["/opt/venv"]}), 413, "SANDBOX_IMAGE_CACHE_BYTES"),
        (
            json!({"image": labelled, "writable": ["/media", "/mnt", "/srv"]}),
            413,
            "together",
        ),
        (json!({"writable": [], "workdir": "/absent"}), 400, "invalid workdir"),
    ] {
        let error = daemon.try_create(&new_id(), task(fields)).error(status);
        assert!(error.contains(cause), "{error}");
    }
    daemon.end_all();
    eventually("nothing to be left", || daemon.home.leftovers().is_empty());
}

#[test]
fn the_user_has_a_name_and_a_roomy_home_and_pythons_output_is_not_held_back() {
    let daemon = Daemon::start(&[ALLOW_IMAGES]);
    let who = "python3 -c 'import getpass, pwd; print(getpass.getuser(), pwd.getpwuid(1000).pw_dir)'; id -un 0";
    assert_eq!(daemon.create().sh(who), "node /workspace/.sandbox-home\nroot");
    let sandbox = daemon.create_with(task(json!({"writable": []})));
    assert_eq!(sandbox.sh(who), "sandbox /workspace/.sandbox-home\nroot");
    sandbox.sh("head -c 400M /dev/zero >~/large; rm ~/large");
    let slow = "python3 -c 'import time; print(\"hi\"); time.sleep(99)'";
    assert_eq!(sandbox.try_sh(slow, 5).output(500), "hi\n");
}

mod each_engine {
    use super::*;

    #[test]
    fn a_task_is_solved_forked_and_resumed_and_no_other_run_sees_it() {
        a_task_is_solved_and_resumed(&[]);
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-all` runs it"]
    fn the_general_image_installs_with_pip_and_npm() {
        let outside = Home::new();
        let (_wheels, wheel_port) = serve_wheel(&outside);
        let (_registry, npm_port) = npm_registry();
        let daemon = Daemon::start(&[
            NAMES[0],
            NAMES[1],
            ("SANDBOX_IMAGE", GENERAL_IMAGE),
            ("SANDBOX_EGRESS_ALLOW", &format!("a.test:{wheel_port}")),
            ("SANDBOX_NPM_REGISTRY", &format!("http://a.test:{npm_port}")),
        ]);
        let keyed = || daemon.create_with(json!({"workspaceKey": "tools"}));
        let first = keyed();
        first.sh(&format!(
        "pip install -q --no-index --trusted-host a.test --find-links http://a.test:{wheel_port} extra
         npm install -g extra; python -m venv .venv; echo 'int main() {{}}' | cc -x c -; ./a.out; rg -q node /etc/passwd"
    ));
        first.complete();
        keyed().sh("python -c 'import extra'; npm ls -g extra; .venv/bin/pip --version");
    }
}
