//! `cp`, and what it must not do to this machine.

use crate::{
    files::exact_copies::{DESCRIBE, MAKE_PROJECT},
    harness::*,
};
use std::{
    fs,
    os::unix::{
        fs::{PermissionsExt, symlink},
        process::CommandExt,
    },
    process::Command,
};

/// Whether it succeeded, and what it said.
fn cp(daemon: &Daemon, arguments: &[&str]) -> (bool, String) {
    let output = daemon.client(&[&["cp"], arguments].concat()).output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn copy(daemon: &Daemon, arguments: &[&str]) -> String {
    let (has_succeeded, said) = cp(daemon, arguments);
    assert!(has_succeeded, "{said}");
    said
}

#[track_caller]
fn assert_refused(daemon: &Daemon, arguments: &[&str], cause: &str) {
    let (has_succeeded, said) = cp(daemon, arguments);
    assert!(!has_succeeded && said.contains(cause), "{arguments:?}: {said}");
}

/// Runs a script on this machine, in the folder and as the user of the command line.
fn locally(daemon: &Daemon, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(&daemon.home.path);
    output_of(
        command
            .env("HOME", &daemon.home.path)
            .uid(daemon.home.user.0)
            .gid(daemon.home.user.1),
    )
}

#[test]
fn links_and_modes_are_kept_both_ways() {
    let daemon = Daemon::start(&[]);
    let source = daemon.create();
    let target = daemon.create();
    let in_target = |path: &str| format!("{}:{path}", target.execution_id);
    source.sh(MAKE_PROJECT);
    copy(
        &daemon,
        &["--with-git", &format!("{}:app", source.execution_id), "local"],
    );
    copy(&daemon, &["local", &in_target("other/name")]);
    assert_eq!(
        target.sh(&format!("cd other/name; {DESCRIBE}")),
        source.sh(&format!("cd app; {DESCRIBE}"))
    );

    copy(&daemon, &[&format!("{}:app/run", source.execution_id), "single"]);
    let mode = daemon.home.path.join("single").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o750);
    copy(&daemon, &["single", &in_target("single")]);
    assert_eq!(target.sh("./single"), "ran");
}

#[test]
fn a_sandbox_neither_changes_a_local_repository_nor_brings_one_that_runs_code() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let remote = |path: &str| format!("{}:{path}", sandbox.execution_id);
    let commit = "git -c user.name=test -c user.email=test commit -q --allow-empty -m";
    sandbox.sh(&format!(
        "git init -q repo; cd repo; {commit} theirs; git config core.fsmonitor 'touch ran; false'; echo work >file
         mkdir -p linked mirror.git/hooks; echo 'gitdir: ../bare' >linked/.git; git init -q --bare bare; touch mirror.git/hooks/update
         ln -s .git/hooks hooks"
    ));
    locally(
        &daemon,
        &format!("git init -q own; cd own; {commit} unpushed; git init -q --bare mirror.git; mkdir -p ../half/objects"),
    );
    let describe = "cd own; find .git mirror.git -type f -exec cksum {} + | sort";
    let before = locally(&daemon, describe);

    let said = copy(&daemon, &[&remote("repo"), "own"]);
    for name in ["own/.git,", "own/linked/.git,", "own/bare,", "own/mirror.git,"] {
        assert!(said.contains(&format!("leaving out {name}")), "{name}: {said}");
    }
    for [from, to] in [
        ["repo/file", "own/.git/config"],
        ["repo/file", "own/hooks/"],
        ["repo/linked", "own/hooks"],
        ["repo/linked/.git", "own/linked"],
        ["repo/file", "new/.git/hooks/update"],
        ["repo/.git", "backup"],
        ["repo/bare/HEAD", "half/"],
    ] {
        assert_refused(&daemon, &[&remote(from), to], "--with-git");
    }
    assert_eq!(locally(&daemon, describe), before);
    let use_git = "cd own; git status >/dev/null; git log --format=%s; cat file; test ! -e ran; test ! -e bare";
    assert_eq!(locally(&daemon, use_git), "unpushed\nwork");

    // The control: with the flag, the sandbox's repository arrives, and git runs its command.
    copy(&daemon, &["--with-git", &remote("repo"), "whole"]);
    assert_eq!(
        locally(&daemon, "cd whole; git status >/dev/null; git log --format=%s; ls ran"),
        "theirs\nran"
    );
}

#[test]
fn a_folder_replaces_no_local_file_and_follows_no_local_link() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let remote = |path: &str| format!("{}:{path}", sandbox.execution_id);
    sandbox.sh("mkdir -p first/notes second/inner; touch first/a first/notes/a second/inner/file d");
    locally(
        &daemon,
        "mkdir local elsewhere; echo mine >local/notes; ln -s ../elsewhere local/inner; ln -s ../elsewhere/d local/d",
    );
    assert_refused(
        &daemon,
        &[&remote("first"), "local"],
        "local/notes is a folder in the sandbox",
    );
    assert_refused(&daemon, &[&remote("first"), "local/notes"], "local/notes");
    assert_refused(
        &daemon,
        &[&remote("second"), "local"],
        "local/inner is a folder in the sandbox",
    );
    copy(&daemon, &[&remote("d"), "local/"]);
    assert_eq!(
        locally(&daemon, "cat local/notes; ls -A local | xargs; ls elsewhere"),
        "mine\nd inner notes"
    );
}

#[test]
fn a_folder_is_sent_without_what_its_links_lead_to_wherever_it_goes() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let remote = |path: &str| format!("{}:{path}", sandbox.execution_id);
    locally(
        &daemon,
        "mkdir local; echo private-3c9d >private; echo sent >local/file",
    );
    symlink(daemon.home.path.join("private"), daemon.home.path.join("local/link")).unwrap();
    assert_eq!(
        fs::read_to_string(daemon.home.path.join("local/link")).unwrap(),
        "private-3c9d\n"
    );
    sandbox.sh("mkdir assets; ln -s assets public; ln -s /workspace/public/../public src/media; ln -s /tmp outside; ln -s node_modules packages");
    copy(&daemon, &["local", &remote("public")]);
    copy(&daemon, &["local", &remote("src/media/deeper")]);
    assert_refused(&daemon, &["local", &remote("outside")], "outside the workspace");
    assert_refused(&daemon, &["local", &remote("packages/a")], "node_modules");
    sandbox.sh("test -L public; test -L assets/link; test -f assets/deeper/file; ! grep -rq private-3c9d .");
}

#[test]
fn a_folder_past_a_limit_is_refused_by_that_limits_name() {
    let daemon = Daemon::start(&[("SANDBOX_WORKSPACE_MAX_ENTRIES", "2")]);
    let sandbox = daemon.create();
    let remote = format!("{}:many", sandbox.execution_id);
    let make = "mkdir many; touch many/a many/b many/c";
    sandbox.sh(make);
    locally(&daemon, make);
    assert_refused(&daemon, &[&remote, "other"], "SANDBOX_WORKSPACE_MAX_ENTRIES");
    assert_refused(&daemon, &["many", &remote], "SANDBOX_WORKSPACE_MAX_ENTRIES");
}
