//! What an earlier release stored. `integration/released/README.md` describes it.

use crate::harness::*;
use std::{process::Command, sync::Arc};

const RETAINED: &str = "11111111-1111-4111-8111-111111111111";
const LIVE: &str = "22222222-2222-4222-8222-222222222222";

fn home_with(archive_name: &str) -> Arc<Home> {
    let home = Home::new();
    // The run's image is built anew on each machine, so its id is the one thing that is changed.
    let unpack = r#"mkdir root; tar -C root --no-same-owner -xmzf "$1"; chown -R "$3" root; chown --reference . root
        sed -i -E "s/(imageId\":\")[^\"]*/\1$2/" root/.executor/cells/*/*/run.json"#;
    let archive = format!("{}/integration/released/{archive_name}", env!("CARGO_MANIFEST_DIR"));
    let image = engine::cli(&["image", "inspect", "--format", "{{.Id}}", SMALL_IMAGE]);
    let owner = if engine::is_rootless() {
        format!("{}:{}", home.user.0, home.user.1)
    } else {
        "1000:1000".into()
    };
    output_of(
        Command::new("sh")
            .args(["-ec", unpack, "unpack", &archive, &image, &owner])
            .current_dir(&home.path),
    );
    home
}

#[test]
fn a_root_of_the_first_release_is_adopted_and_its_store_is_restored() {
    let daemon = home_with("root.tar.gz").start(&[("SANDBOX_ON_RESTART", "adopt"), ("SANDBOX_RETAIN", "1h")]);

    let live = daemon.sandbox(LIVE);
    assert_eq!(
        live.sh("cat file node_modules/sample/index.js tmp/a"),
        "live work\nchanged\nscratch"
    );
    live.complete();
    assert_eq!(
        daemon.create_with(json!({"workspaceKey": "live"})).text("file"),
        "live work"
    );

    daemon.try_create(RETAINED, json!({})).json(201);
    for restored in [
        daemon.sandbox(RETAINED),
        daemon.create_with(json!({"workspaceKey": "saved"})),
    ] {
        assert_eq!(
            restored.sh("cat link; stat -c '%a %s' file sparse; ls -d empty"),
            "saved work\n751 11\n644 1048576\nempty"
        );
    }
    daemon.end_all();
}

#[test]
fn writable_folders_and_homes_of_an_earlier_release_are_adopted_saved_and_restored() {
    for on_restart in ["adopt", "purge"] {
        let daemon = home_with("root-with-writable.tar.gz").start(&[("SANDBOX_ON_RESTART", on_restart)]);
        let check = |sandbox: &Sandbox, word: &str| {
            let print = "cat /workspace/file ~/.profile; cd /opt/remotion-template; cat added/file link; test ! -e src/index.ts; test -x added/file";
            assert_eq!(sandbox.sh(print), [word; 4].join("\n"));
        };
        if on_restart == "adopt" {
            check(&daemon.sandbox(LIVE), "live");
            daemon.end_all();
        }
        for key in ["live", "saved"] {
            check(
                &daemon.create_with(json!({"workspaceKey": key, "writable": ["/opt/remotion-template"]})),
                key,
            );
        }
    }
}
