//! Copy-on-write `node_modules`, and the copy that stands in for it.

use crate::harness::*;
use std::fs;

fn overlay_and_copy() -> impl Iterator<Item = Daemon> {
    ["false", "true"].into_iter().map(|copy| {
        let daemon = Daemon::start(&[("SANDBOX_COPY_MODULES", copy)]);
        assert_eq!(daemon.log().contains("full copy of node_modules"), copy == "true");
        daemon
    })
}

#[test]
fn what_one_sandbox_changes_no_other_sees() {
    let tree = "cd node_modules; find . -printf '%p %y %m %l\n' | sort; find . -type f | sort | xargs cat";
    for daemon in overlay_and_copy() {
        let (changed, beside) = (daemon.create(), daemon.create());
        let original = beside.sh(tree);
        changed.sh("cd node_modules; echo spoiled >> .cache/entry; echo new > .cache/new; rm -r sample/lib; chmod 0 .bin/remotion; ln -f sample/package.json linked; echo more >> linked");
        changed.write("node_modules/sample/index.js", "spoiled");
        changed.remove("node_modules/.remotion");
        changed.sh("chmod 700 node_modules/.bin/remotion; echo spoiled >> src/index.ts");
        assert_ne!(changed.sh(tree), original);

        assert_eq!(beside.sh(tree), original);
        changed.complete();
        let later = daemon.create();
        assert_eq!(later.sh(tree), original);
        assert_eq!(
            [later.text("node_modules/.cache/entry"), later.text("src/index.ts")],
            ["baked", "export {};"]
        );
    }
}

#[test]
fn the_file_routes_and_commands_see_one_tree() {
    for daemon in overlay_and_copy() {
        let sandbox = daemon.create();
        assert_eq!(sandbox.names("node_modules"), [".bin", ".cache", ".remotion", "sample"]);
        sandbox.write("node_modules/sample/lib/new/file", "by API");
        sandbox.remove("node_modules/sample/lib/part.js");
        assert_eq!(
            sandbox.sh("cd node_modules/sample/lib; ls; cat new/file; echo; stat -c %u new new/file"),
            "new\nby API\n1000\n1000"
        );

        sandbox.sh(
            "ln -s ../src node_modules/project; ln -s node_modules/sample library; echo by command > library/index.js",
        );
        assert_eq!(
            [
                sandbox.text("library/index.js"),
                sandbox.text("node_modules/project/index.ts")
            ],
            ["by command", "export {};"]
        );
        sandbox.write("node_modules/project/across", "mounts");
        assert_eq!(sandbox.sh("cat src/across"), "mounts");

        // By another name too, deleting it must not detach it.
        sandbox.sh("ln -s . here");
        sandbox.remove("here/node_modules");
        let status = sandbox.get("/status").json(200);
        assert_eq!([&status["hasNodeModules"], &status["ready"]], [false, false]);
        assert_eq!(sandbox.sh("ls -A node_modules 2>/dev/null || true"), "");
        sandbox.write("node_modules/again", "back");
        assert_eq!(sandbox.sh("cat node_modules/again"), "back");
        assert_eq!(sandbox.get("/status").json(200)["hasNodeModules"], true);
    }
}

#[test]
fn npm_works_on_the_overlay_as_on_a_copy() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    assert_eq!(sandbox.sh("stat -f -c %T node_modules"), "overlayfs");
    assert_eq!(
        fs::read_dir(format!("{}/node_modules", sandbox.field("workspacePath")))
            .unwrap()
            .count(),
        0
    );
    registry::while_serving(&sandbox, || {
        let versions = "node -p '[require(\"sample\"), require(\"extra\")].join()'";
        assert_eq!(
            sandbox.sh(&format!("npm install -s extra; {versions}")),
            "original,extra 2.0.0"
        );
        assert_eq!(
            sandbox.sh(&format!("npm install -s sample@2.0.0; {versions}")),
            "sample 2.0.0,extra 2.0.0"
        );
        assert_eq!(sandbox.names("node_modules/sample"), ["index.js", "package.json"]);
        assert_eq!(
            sandbox.sh(&format!("touch node_modules/stray; npm ci -s; {versions}")),
            "sample 2.0.0,extra 2.0.0"
        );
        assert!(!sandbox.has("node_modules/stray"));
    });
}

#[test]
fn where_an_overlay_fails_the_daemon_copies_and_says_why() {
    // A comma can't stand in an overlay's options.
    let home = Home::new();
    let daemon = home.start(&[("SANDBOX_ROOT", &format!("{}/a,b", home.path.display()))]);
    let log = daemon.log();
    assert!(
        log.lines()
            .any(|line| line.contains("full copy of node_modules") && line.contains("can't start the container")),
        "{log}"
    );
    assert_eq!(daemon.create().sh("node -p 'require(\"sample\")'"), "original");
}
