//! The warm pool, and templates of images that change.

use crate::harness::*;
use std::{collections::HashSet, fs};

/// The pool's containers, once it has this many with a runner each.
pub fn pooled(daemon: &Daemon, count: usize) -> Vec<String> {
    wait_for("the pool to fill", || {
        let taken = String::from_utf8(daemon.send("GET", "/api/v1/sandboxes", ()).bytes).unwrap();
        let mut names = engine::containers(&daemon.home.host_id());
        names.retain(|name| {
            name.starts_with("rf-sbx-")
                && !taken.contains(name)
                && daemon.log().contains(&format!("pooled container=\"{name}\""))
        });
        (names.len() == count).then_some(names)
    })
}

#[test]
fn each_pooled_container_is_handed_out_once_and_a_dead_one_never() {
    let mut daemon = Daemon::start(&[("SANDBOX_POOL_SIZE", "2"), ("RUST_LOG", "debug")]);
    let warm = pooled(&daemon, 2);
    assert_eq!(daemon.send("GET", "/api/v1/sandboxes", ()).bytes, b"[]");
    let sandboxes: Vec<Sandbox> = (0..5).map(|_| daemon.create()).collect();
    assert!(
        sandboxes[..2]
            .iter()
            .all(|sandbox| warm.contains(&sandbox.field("containerName").into()))
    );
    assert_eq!(
        sandboxes
            .iter()
            .map(|sandbox| sandbox.field("containerName"))
            .collect::<HashSet<_>>()
            .len(),
        5
    );
    for sandbox in &sandboxes {
        assert_eq!(sandbox.sh("ls /tmp; ls used 2>/dev/null || touch used /tmp/used"), "");
        sandbox.complete();
    }

    let dead = pooled(&daemon, 2);
    for name in &dead {
        engine::cli(&["kill", name]);
    }
    let sandbox = daemon.create();
    assert!(!dead.contains(&sandbox.field("containerName").into()));
    sandbox.sh("true");
    daemon.stop(rustix::process::Signal::TERM);
    assert_eq!(engine::everything(&daemon.home.host_id()), [""; 0]);
}

#[test]
fn the_pool_grows_to_a_burst_and_shrinks_when_idle() {
    let burst = |daemon: &Daemon| {
        std::thread::scope(|scope| {
            [(); 6]
                .map(|()| scope.spawn(|| daemon.create()))
                .map(|create| create.join().unwrap())
        })
    };
    let settings = [
        ("SANDBOX_POOL_SIZE", ""),
        ("SANDBOX_POOL_MAX", "4"),
        ("RUST_LOG", "debug"),
    ];
    let daemon = Daemon::start(&settings);
    pooled(&daemon, 2);
    burst(&daemon);
    let warm = pooled(&daemon, 4);
    assert_eq!(
        burst(&daemon)
            .iter()
            .filter(|sandbox| warm.contains(&sandbox.field("containerName").into()))
            .count(),
        4
    );
    drop(daemon);

    let daemon = Daemon::start(&[&settings[..], &[("SANDBOX_POOL_SHRINK_PERIOD", "10s")]].concat());
    pooled(&daemon, 2);
    burst(&daemon);
    pooled(&daemon, 4);
    pooled(&daemon, 2);
}

mod image_store {
    use super::*;

    #[test]
    fn a_rebuilt_image_takes_effect_at_once_and_its_old_template_goes_when_unused() {
        let image = format!("changing:{}", new_id());
        let build = |version: &str| engine::derive_image(&image, &format!("echo {version} > node_modules/version"));
        build("one");
        let daemon = Daemon::start(&[
            ("SANDBOX_IMAGE", &image),
            ("SANDBOX_POOL_SIZE", "1"),
            ("RUST_LOG", "debug"),
        ]);
        let old = daemon.create();
        pooled(&daemon, 1);
        build("two");
        let new = daemon.create();
        assert_eq!(new.sh("cat node_modules/version"), "two");

        // Each image has a folder there, and a passwd file.
        let entries = || {
            fs::read_dir(daemon.home.root().join(".executor/templates"))
                .unwrap()
                .count()
        };
        std::thread::sleep(Duration::from_secs(3));
        assert_eq!((entries(), old.sh("cat node_modules/version")), (4, "one".into()));
        // A restart needs the old image, which has lost its name.
        engine::cli(&["rm", "--force", old.field("containerName")]);
        assert_eq!(old.sh("cat /opt/remotion-template/node_modules/version"), "one");
        old.complete();
        eventually("the old template to go", || entries() == 2);
        assert_eq!(new.sh("cat node_modules/version"), "two");
        assert!(
            !daemon.log().contains("pull"),
            "an image that was built here is not pulled"
        );
        drop(daemon);
        let names = engine::cli(&["image", "inspect", "--format", "{{len .RepoTags}}", &image]);
        assert_eq!(names, "1", "the daemon leaves no name of its own on the image");
        engine::cli(&["rmi", &image]);
    }
}
