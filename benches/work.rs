//! A run's start from a checkout and from saved work.

use crate::{
    files::make_project,
    harness::{outside::GitServer, *},
    lifecycle::settle,
    report::{Samples, Target, latency},
};
use std::{
    io::{BufWriter, Write},
    process::{Command, Stdio},
};

const COMMITS: usize = 30_000;

/// Each commit changes a few lines in three of 500 files.
fn make_history(git: &GitServer) {
    git.sh("git init -q --bare -b main long");
    let mut import = Command::new("git")
        .args(["fast-import", "--quiet"])
        .current_dir(git.folder.join("long"))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut out = BufWriter::new(import.stdin.take().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    let line =
        |random: &mut fastrand::Rng| format!("export const value{} = compute({});\n", random.u32(..), random.u64(..));
    let mut files: Vec<Vec<String>> = (0..500)
        .map(|_| (0..100).map(|_| line(&mut random)).collect())
        .collect();
    for commit in 0..COMMITS {
        writeln!(
            out,
            "commit refs/heads/main\ncommitter bench <bench> {commit} +0000\ndata 1\nm"
        )
        .unwrap();
        for index in [(); 3].map(|()| random.usize(..500)) {
            (0..3).for_each(|_| files[index][random.usize(..100)] = line(&mut random));
            let text = files[index].concat();
            writeln!(
                out,
                "M 644 inline src/{}/{index}.ts\ndata {}\n{text}",
                index % 20,
                text.len()
            )
            .unwrap();
        }
    }
    drop(out);
    assert!(import.wait().unwrap().success());
    git.sh("git -C long repack -qadf");
}

pub fn checkout() {
    let home = Home::new();
    let git = GitServer::start(&home);
    make_history(&git);
    let daemon = home.start(&[("SANDBOX_GIT_ALLOW", "*"), ("SANDBOX_POOL_SIZE", "")]);
    let request = json!({"checkout": {"url": format!("{}/long", git.url), "credential": "user:sesame"}});
    let mut first = Samples::default();
    first.time(|| daemon.create_with(request.clone())).complete();
    let plain = format!(
        "no_proxy='*' git -c 'http.extraHeader=Authorization: Basic dXNlcjpzZXNhbWU=' clone -q {}/long plain",
        git.url
    );
    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    for _ in 0..3 {
        settle();
        ours.time(|| daemon.create_with(request.clone())).complete();
        settle();
        theirs.time(|| git.sh(&plain));
        git.sh("rm -rf plain");
    }
    let measure = "create with a checkout of 30,000 commits, from the pool and a warm mirror";
    latency(
        measure,
        &ours,
        ("`git clone`, with no mirror", &theirs),
        Target::SpeedAtLeast(2.0),
    );
    latency(
        "the first such create, which fills the mirror",
        &first,
        ("`git clone`", &theirs),
        Target::None,
    );
}

pub fn restore() {
    let daemon = Daemon::start(&[("SANDBOX_IMAGE", ""), ("SANDBOX_POOL_SIZE", "")]);
    let create = || daemon.create_with(json!({"workspaceKey": "work"}));
    let first = create();
    make_project(&first);
    first.complete();
    std::fs::write(
        daemon.home.path.join("work.tgz"),
        daemon.send("GET", "/api/v1/workspaces/work", ()).bytes,
    )
    .unwrap();
    let sh = |script: &str| output_of(Command::new("sh").args(["-ec", script]).current_dir(&daemon.home.path));
    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    for _ in 0..5 {
        settle();
        ours.time(create).complete();
        settle();
        theirs.time(|| sh("mkdir out; tar xzf work.tgz -C out"));
        sh("rm -r out");
    }
    latency(
        "create with a restore of that project",
        &ours,
        ("`tar xzf`", &theirs),
        Target::SpeedAtLeast(1.0),
    );
}
