//! Project quotas. `make test-guest` runs these tests on XFS and on ext4.

use crate::harness::{outside::GitServer, *};
use std::process::Command;

const LIMIT: (&str, &str) = ("SANDBOX_DISK_LIMIT", "40m");
/// Its daemon is stopped meanwhile, so that only the kernel can hold it to the limit. It prints the MiB that it wrote.
const FILL: &str = "for i in 1 2 3 4; do head -c 20M /dev/zero > $1/$i; done 2>/dev/null; cat $1/? | wc -c | awk '{ print int($1 / 2^20) }'";

fn mib_written_behind_the_daemons_back(daemon: &Daemon, sandbox: &Sandbox, folder: &str) -> u64 {
    daemon.signal(Signal::STOP);
    let exec = ["exec", "--workdir", "/workspace", sandbox.field("containerName")];
    let output = engine::command(&exec).args(["sh", "-c", FILL, "-", folder]).output();
    daemon.signal(Signal::CONT);
    String::from_utf8(output.unwrap().stdout)
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

#[test]
#[ignore = "it needs a file system with project quotas, which `make test-guest` has"]
fn the_kernel_holds_each_sandbox_to_its_limit() {
    let without_quotas = Home::within("tests").start(&[LIMIT]);
    let control = without_quotas.create();
    assert_eq!(
        mib_written_behind_the_daemons_back(&without_quotas, &control, "src"),
        80
    );

    let daemon = Daemon::start(&[LIMIT]);
    for folder in ["src", "node_modules/sample"] {
        let sandbox = daemon.create();
        let written = mib_written_behind_the_daemons_back(&daemon, &sandbox, folder);
        assert!((39..=41).contains(&written), "{folder}: {written} MiB");
    }

    let sandbox = daemon.create();
    let stopped = sandbox.try_sh("head -c 30M /dev/zero > a; head -c 30M /dev/zero > b", 0);
    assert_eq!(stopped.json(500)["code"], "DISK_LIMIT");
    sandbox.remove("b");
    sandbox.sh("head -c 5M /dev/zero > b");
    assert!(output_of(daemon.home.command(&[]).arg("doctor")).contains("a project quota"));
}

#[test]
#[ignore = "it needs a file system with project quotas, which `make test-guest` has"]
fn a_sandbox_can_not_move_a_file_out_of_its_quota() {
    let leave = r#"perl -e 'open F, ">a"; print ioctl(F, 0x401c5820, $none = "\0" x 28) ? "left" : "refused"'"#;
    let daemon = Daemon::start(&[LIMIT]);
    let sandbox = daemon.create();
    assert_eq!(sandbox.sh(leave), "refused");
    // The control: a process that no runner has started can do it.
    let container = sandbox.field("containerName");
    assert_eq!(
        engine::cli(&["exec", "--workdir", "/workspace", container, "sh", "-c", leave]),
        "left"
    );
}

#[test]
#[ignore = "it needs a file system with project quotas, which `make test-guest` has"]
fn imports_and_checkouts_get_into_a_workspace_that_has_a_quota() {
    let home = Home::new();
    let git = GitServer::start(&home);
    git.sh("git init -q work; echo committed > work/file; git -C work add .; git -C work commit -qm a; git clone -q --bare work a.git");
    let daemon = home.start(&[LIMIT, ("SANDBOX_GIT_ALLOW", &format!("{}/*", git.url))]);
    let checkout = json!({"url": format!("{}/a.git", git.url), "dir": "repo", "credential": {"username": "user", "password": "sesame"}});
    let sandbox = daemon.create_with(json!({"checkout": checkout}));

    let archive = Command::new("tar")
        .arg("-C")
        .arg(&git.folder)
        .args(["-cz", "work/file"])
        .output();
    sandbox
        .send("PUT", "/workspace/archive?replace=false", archive.unwrap().stdout)
        .json(200);
    assert_eq!(sandbox.sh("cat repo/file work/file"), "committed\ncommitted");
    assert!(mib_written_behind_the_daemons_back(&daemon, &sandbox, "work") <= 41);
}

#[test]
#[ignore = "it needs a file system with project quotas, which `make test-guest` has"]
fn a_sandbox_that_has_filled_its_quota_can_be_adopted_emptied_and_removed() {
    let settings = [LIMIT, ("SANDBOX_ON_RESTART", "adopt")];
    let mut earlier = Daemon::start(&settings);
    let filled = earlier.create();
    filled.sh("mkdir -p $(seq -s/ 60)");
    mib_written_behind_the_daemons_back(&earlier, &filled, "node_modules/sample");
    earlier.stop(Signal::TERM);

    let daemon = earlier.home.start(&settings);
    let sandbox = daemon.sandboxes().remove(0);
    sandbox.remove("node_modules/sample/1");
    sandbox.sh("echo written > node_modules/sample/index.js");
    assert!(mib_written_behind_the_daemons_back(&daemon, &sandbox, "src") <= 21);
    sandbox.complete();
    eventually("its folders to go", || daemon.home.leftovers().is_empty());
}

#[test]
#[ignore = "it needs a file system with project quotas, which `make test-guest` has"]
fn a_fork_has_a_quota_of_its_own_and_shares_blocks_on_xfs() {
    let daemon = Daemon::start(&[LIMIT]);
    let source = daemon.create();
    source.sh("for folder in src node_modules; do head -c 10M /dev/urandom > $folder/data; done");
    let fork = daemon.create_with(json!({"from": source.execution_id}));
    let private = daemon.home.root().join(".executor/cells").join(daemon.home.host_id());
    let copies = [
        daemon.home.root().join(fork.field("id")).join("src"),
        private.join(fork.field("id")).join("upper"),
    ];
    for folder in copies {
        let extents = output_of(Command::new("/usr/sbin/filefrag").arg("-v").arg(folder.join("data")));
        assert_eq!(
            extents.contains("shared"),
            std::env::var("TEST_FOLDER").unwrap() == "xfs",
            "{extents}"
        );
    }
    let written = mib_written_behind_the_daemons_back(&daemon, &fork, "src");
    assert!((19..=21).contains(&written), "{written} MiB");
}
