//! Checkouts.

use crate::harness::{outside::GitServer, *};

/// `project`, with two commits on `trunk`, a tag on the first, and a branch.
pub fn make_project(git: &GitServer) {
    git.sh(
        "git init -q -b trunk project; cd project; echo one > file; git add .; git commit -qm one; git tag -am v1 v1
         echo two > file; git commit -qam two; git checkout -qb side; echo side > file; git commit -qam side
         git checkout -q --detach; echo pull > file; git commit -qam pull; git update-ref refs/pull/1/head HEAD; git checkout -q trunk",
    );
}

pub fn checkout(git: &GitServer, more: Value) -> Value {
    json!({"checkout": with(json!({"url": format!("{}/project", git.url), "credential": "user:sesame"}), more)})
}

#[test]
fn any_ref_is_checked_out_whole_and_the_mirror_grants_nothing() {
    let (home, servers) = (Home::new(), Home::new());
    let git = GitServer::start(&servers);
    make_project(&git);
    let daemon = home.start(&[
        ("SANDBOX_IMAGE", GIT_IMAGE),
        ("SANDBOX_GIT_ALLOW", &format!("{}/pro*", git.url)),
        ("RUST_LOG", "trace"),
    ]);
    let id_of = |name: &str| git.sh(&format!("git -C project rev-parse '{name}^{{commit}}'"));
    for (name, content, branch) in [
        ("refs/pull/1/head", "pull", ""),
        ("side", "side", "side"),
        ("v1", "one", ""),
    ] {
        let sandbox = daemon.create_with(checkout(&git, json!({"ref": name, "dir": "a/b"})));
        assert_eq!(
            (sandbox.text("a/b/file"), sandbox.field("commit")),
            (content.into(), &*id_of(name))
        );
        assert_eq!(sandbox.sh("git -C a/b branch --show-current"), branch);
    }
    let gone = id_of("side");
    let control = daemon.create_with(checkout(&git, json!({})));
    control.sh(&format!("git -C repo cat-file -e {gone}"));
    git.sh(
        "cd project; git branch -qD side; echo three > file; git commit -qam three
        git update-ref -d refs/pull/1/head; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    let sandbox = daemon.create_with(checkout(
        &git,
        json!({"credential": {"username": "user", "password": "sesame"}}),
    ));
    assert_eq!(
        sandbox.sh("cd repo; git fsck --full; cat file; git status -sb; git remote get-url origin"),
        format!("three\n## trunk...origin/trunk\n{}/project", git.url)
    );
    sandbox
        .try_sh(
            &format!(
                "git -C repo cat-file -e {gone} || ls repo/.git/objects/info/alternates || grep mirror /proc/mounts"
            ),
            0,
        )
        .error(500);
    assert!(!home.mentions("sesame") && !home.mentions("dXNlcjpzZXNhbWU"));
    daemon.end_all();

    for (more, status, cause) in [
        (json!({"credential": "user:wrong"}), 500, "403"),
        (json!({"ref": gone}), 500, "no branch, tag or commit"),
        (json!({"ref": "absent"}), 500, "no branch, tag or commit absent"),
        (
            json!({"url": format!("{}/pro/../other", git.url)}),
            403,
            "SANDBOX_GIT_ALLOW",
        ),
        (json!({"url": "file:///etc"}), 400, "checkout.url"),
        (json!({"ref": "--upload-pack=x"}), 400, "checkout.ref"),
        (json!({"dir": "../x"}), 400, "checkout.dir"),
    ] {
        let error = daemon.try_create(&new_id(), checkout(&git, more)).error(status);
        assert!(
            error.contains(cause) && (status != 500 || error.starts_with("checkout failed")),
            "{error}"
        );
    }
    assert_eq!(home.leftovers(), [""; 0]);

    let mirrors = || {
        std::fs::read_dir(home.root().join(".executor/mirrors"))
            .unwrap()
            .count()
    };
    drop(daemon);
    assert_eq!(mirrors(), 1);
    let _daemon = home.start(&[("SANDBOX_GIT_MIRROR_TTL", "1s")]);
    eventually("the mirror to expire", || mirrors() == 0);
}

#[test]
fn a_checkout_in_the_template_is_fetched_and_switched() {
    let (home, image, container) = (
        Home::new(),
        format!("baked:{}", new_id()),
        format!("derive-{}", new_id()),
    );
    let git = GitServer::start(&home);
    make_project(&git);
    let url = format!("{}/project", git.url);
    let bake = format!(
        "git -c 'http.extraHeader=Authorization: Basic dXNlcjpzZXNhbWU=' clone -q {url} /opt/remotion-template; touch /opt/remotion-template/built"
    );
    engine::cli(&[
        "run",
        "--name",
        &container,
        "--network",
        "host",
        GIT_IMAGE,
        "sh",
        "-ec",
        &bake,
    ]);
    engine::cli(&["commit", &container, &image]);
    engine::cli(&["rm", &container]);
    let commit =
        git.sh("cd project; git checkout -q side; echo later > file; git commit -qam later; git rev-parse HEAD");

    let daemon = home.start(&[("SANDBOX_IMAGE", &image), ("SANDBOX_GIT_ALLOW", &url)]);
    let sandbox = daemon.create_with(checkout(&git, json!({"ref": commit, "dir": "."})));
    assert_eq!(
        (sandbox.sh("cat file; git status -s"), sandbox.field("commit")),
        ("later\n?? built".into(), &*commit)
    );
    drop(daemon);
    engine::cli(&["rmi", &image]);
}

mod each_kernel {
    use super::*;

    #[test]
    fn an_empty_repository_gives_a_clone_that_takes_commits() {
        let home = Home::new();
        let git = GitServer::start(&home);
        git.sh("git init -q project");
        let daemon = home.start(&[
            ("SANDBOX_IMAGE", GIT_IMAGE),
            ("SANDBOX_GIT_ALLOW", &format!("{}/project", git.url)),
        ]);
        let sandbox = daemon.create_with(checkout(&git, json!({})));
        let commit = "git -c user.name=run -c user.email=run@example.test commit -q --allow-empty -m first";
        assert_eq!(
            sandbox.sh(&format!("cd repo; {commit}; git fsck --full; git log --format=%s")),
            "first"
        );
    }
}
