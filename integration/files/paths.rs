//! Describing, moving and making entries, absolute links, and paths as commands see them.

use crate::harness::*;

fn stat(sandbox: &Sandbox, query: &str) -> Value {
    sandbox.get(&format!("/files/stat?{query}")).json(200)
}

fn rename(sandbox: &Sandbox, from: &str, to: &str) -> Reply {
    sandbox.post("/files/move", json!({"from": from, "to": to}))
}

#[test]
fn entries_have_modes_and_link_targets_and_writes_set_modes() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox
        .send("PUT", "/files/raw?path=run.sh&mode=755", "#!/bin/sh\necho ran")
        .json(200);
    assert_eq!(
        sandbox.sh("ln -s run.sh link; ln -s /etc/passwd outside; ./run.sh"),
        "ran"
    );
    let entry = stat(&sandbox, "path=/workspace/link");
    assert!(
        entry["path"] == "link" && entry["linkTarget"] == "run.sh" && entry["mode"] == "0755" && entry["size"] == 18,
        "{entry}"
    );
    assert_eq!(stat(&sandbox, "path=outside")["size"], "/etc/passwd".len());
    assert_eq!(stat(&sandbox, "path=/")["isDir"], true);
    assert_eq!(sandbox.get("/files/stat?path=none").error(404), "path not found");

    let write = |body: Value| sandbox.send("PUT", "/files/content?path=run.sh", body.to_string());
    write(json!({"contentBase64": "YQ==", "mode": "0600"})).json(200);
    assert!(
        write(json!({"contentBase64": "", "mode": 420}))
            .error(400)
            .contains("mode")
    );
    assert!(write(json!({"mode": "644"})).error(400).contains("contentBase64"));
    assert!(
        sandbox
            .send("PUT", "/files/raw?path=run.sh&mode=4755", "")
            .error(400)
            .contains("invalid mode")
    );
    assert_eq!(sandbox.sh("stat -c '%a %s' run.sh"), "600 1");
}

#[test]
fn a_move_makes_its_folders_crosses_the_overlay_and_loses_nothing() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    for _ in 0..2 {
        sandbox.post("/files/mkdir", json!({"path": "a/b"})).json(200);
    }
    sandbox.sh("echo one > a/b/file; ln -s /tmp outside");
    rename(&sandbox, "a/b", "c/d").json(200);
    rename(&sandbox, "c/d", "node_modules/moved").json(200);
    rename(&sandbox, "node_modules/sample", "node_modules/renamed").json(200);
    rename(&sandbox, "node_modules/moved/file", "src/index.ts").json(200);
    let left =
        "cat src/index.ts node_modules/renamed/lib/part.js; ls a c node_modules/moved -A | grep -v :; ls node_modules";
    assert_eq!(
        sandbox.sh(left).split_whitespace().collect::<Vec<_>>(),
        ["one", "part", "moved", "renamed"]
    );

    assert_eq!(rename(&sandbox, "none", "new/none").error(404), "path not found");
    assert!(rename(&sandbox, "package.json", "src").error(409).contains("folder"));
    assert!(
        rename(&sandbox, "src", "src/new/src")
            .error(400)
            .contains("into itself")
    );
    assert!(
        rename(&sandbox, "node_modules", "elsewhere")
            .error(409)
            .contains("mount")
    );
    for (from, to) in [
        ("package.json", "outside/stolen"),
        ("outside/x", "x"),
        ("package.json", "../x"),
        ("/", "x"),
    ] {
        assert_eq!(rename(&sandbox, from, to).error(400), "invalid path", "{from} {to}");
    }
    for path in ["outside/x", "package.json"] {
        assert_eq!(
            sandbox.post("/files/mkdir", json!({"path": path})).error(400),
            "invalid path"
        );
    }
    assert_eq!(
        sandbox.sh("ls . src | xargs"),
        ".: a c node_modules outside package.json src tmp src: index.ts"
    );
}

#[test]
fn an_absolute_link_is_followed_only_into_the_workspace() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.sh(&format!(
        "ln -s /workspace/src folder; ln -s folder/index.ts relative; ln -s /workspace/relative src/chain
        ln -s /workspace/new/file dangling; ln -s /workspace/loop loop; ln -s /workspace/../etc/passwd up
        ln -s /workspace-other/package.json beside; ln -s {}/package.json on-the-host; test -s up",
        sandbox.field("workspacePath")
    ));
    assert_eq!(sandbox.text("folder/chain"), "export {};");
    sandbox.write("folder/chain", "changed");
    sandbox.write("dangling", "made");
    sandbox.write("folder/deep/er", "too");
    assert_eq!(
        sandbox.sh("cat src/index.ts new/file src/deep/er; test -L src/chain"),
        "changedmadetoo"
    );
    assert_eq!(sandbox.names("folder"), ["chain", "deep", "index.ts"]);
    assert_eq!(stat(&sandbox, "path=folder")["isDir"], true);
    assert_eq!(
        sandbox
            .post("/exec", json!({"command": "pwd", "cwd": "folder"}))
            .output(200),
        "/workspace/src\n"
    );
    for path in ["loop", "up", "beside", "on-the-host"] {
        assert_eq!(
            sandbox.file("GET", "/files/raw", path, ()).error(400),
            "invalid path",
            "{path}"
        );
        assert_eq!(sandbox.try_write(path, "x").error(400), "invalid path", "{path}");
    }
}

#[test]
fn in_the_containers_scope_a_path_means_what_it_means_to_a_command() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let send = |method: &str, route: &str, rest: &str, body: &[u8]| {
        sandbox.send(method, &format!("/files{route}?scope=container&path={rest}"), body)
    };
    let get = |route: &str, path: &str| sandbox.get(&format!("/files{route}?scope=container&path={path}"));
    send("PUT", "/raw", "/tmp/bin/tool&mode=755", b"#!/bin/sh\necho $0").json(200);
    assert_eq!(
        sandbox.sh("/tmp/bin/tool; stat -c %u /tmp/bin/tool; ls -A tmp /tmp/bin | xargs"),
        "/tmp/bin/tool\n1000\n/tmp/bin: tool tmp:"
    );

    let content = random_bytes(3_000_001);
    send("PUT", "/raw", "/tmp/large", &content).json(200);
    assert!(get("/raw", "/tmp/large").bytes == content);
    let range = daemon.open(
        "GET",
        &sandbox.url("/files/raw?scope=container&path=/tmp/large"),
        &[("range", "bytes=2000000-")],
        (),
    );
    assert!(Reply::from(range).bytes == content[2_000_000..]);
    sandbox
        .post(
            "/files/move?scope=container",
            json!({"from": "/tmp/large", "to": "public/large"}),
        )
        .json(200);
    assert!(sandbox.read("public/large") == content);
    let as_base64 = |reply: Reply| reply.json(200)["contentBase64"].clone();
    assert!(as_base64(get("/content", "public/large")) == as_base64(sandbox.get("/files/content?path=public/large")));

    sandbox
        .post("/files/mkdir", json!({"path": "/tmp/bin/more", "scope": "container"}))
        .json(200);
    sandbox.sh("ln -s /tmp/bin/tool /tmp/link; mkfifo /tmp/fifo");
    send("PUT", "/content", "/tmp/link", br#"{"contentBase64":"bmV3"}"#).json(200);
    let entry = stat(&sandbox, "scope=container&path=/tmp/link");
    assert!(
        entry["linkTarget"] == "/tmp/bin/tool" && entry["mode"] == "0755" && entry["size"] == 3,
        "{entry}"
    );
    let tree = get("", "/tmp&recursive=true").json(200);
    let paths: Vec<_> = tree
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["path"].as_str().unwrap())
        .collect();
    assert_eq!(
        paths,
        ["/tmp/bin", "/tmp/bin/more", "/tmp/bin/tool", "/tmp/fifo", "/tmp/link"]
    );
    assert!(get("/raw", "/proc/version").bytes.starts_with(b"Linux"));
    for path in ["/tmp/fifo", "/tmp", "/dev/zero"] {
        assert_eq!(get("/raw", path).error(400), "invalid path", "{path}");
    }
    assert_eq!(
        send("PUT", "/raw", "/tmp/link", &vec![0; 257 << 20]).json(507)["code"],
        "DISK_LIMIT"
    );
    assert_eq!(sandbox.sh("cat /tmp/link; ls -A /tmp/bin | xargs"), "newmore tool");
    let remove = |path: &str| sandbox.send("DELETE", &format!("/files?scope=container&path={path}"), ());
    remove("/tmp/bin").json(200);
    assert_eq!(get("/stat", "/tmp/bin").status, 404);
    assert_eq!(remove("/workspace/src/..").error(400), "invalid path");
    assert!(sandbox.get("/files?scope=host").error(400).contains("invalid scope"));
}

#[test]
fn the_containers_scope_has_the_rights_of_the_sandboxs_user_and_never_reaches_the_host() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let url = |path: &str| format!("/files/raw?scope=container&path={path}");
    let on_the_host = daemon.home.path.join("secret");
    std::fs::write(&on_the_host, "of the host").unwrap();
    sandbox.sh(&format!("ln -s {} link", on_the_host.display()));
    let through_the_hosts_view = std::path::Path::new(sandbox.field("workspacePath")).join("link");
    assert_eq!(std::fs::read_to_string(through_the_hosts_view).unwrap(), "of the host");
    for path in ["link", on_the_host.to_str().unwrap(), "../../../secret"] {
        assert_eq!(sandbox.get(&url(path)).error(404), "path not found");
        sandbox.send("PUT", &url(path), "changed").json(403);
    }
    assert_eq!(std::fs::read_to_string(&on_the_host).unwrap(), "of the host");

    assert!(String::from_utf8_lossy(&sandbox.get(&url("/etc/passwd")).bytes).contains("root:x:0:"));
    for path in ["/etc/shadow", "/proc/1/environ", "/.sandbox/helper", "/proc/self/exe"] {
        assert!(
            sandbox.get(&url(path)).error(403).contains("permission denied"),
            "{path}"
        );
    }
}

#[test]
fn a_move_that_copies_is_held_to_the_disk_limit() {
    let daemon = Daemon::start(&[("SANDBOX_DISK_LIMIT", "32m")]);
    let sandbox = daemon.create();
    // Hard links take no room, but a copy writes each of them out.
    sandbox.sh("mkdir links; head -c 16M /dev/zero > links/0; for i in $(seq 399); do ln links/0 links/$i; done");
    let before = sandbox.names("node_modules");
    assert_eq!(
        rename(&sandbox, "links", "node_modules/links").json(507)["code"],
        "DISK_LIMIT"
    );
    assert_eq!(sandbox.names("links").len(), 400);
    assert_eq!(sandbox.names("node_modules"), before);
}

/// Holds an upload through the container halfway, until `cut_off` has ended it.
fn cut_off_an_upload(sandbox: &Sandbox, cut_off: impl FnOnce()) {
    // This stops the helper as soon as it has begun to write.
    let stop_the_writer = r"until [ -e src/.sandbox-upload-* ]; do :; done
        for process in /proc/[0-9]*; do grep -qa 'files.writ[e]' $process/cmdline && kill -STOP ${process#/proc/}; done; touch stopped";
    sandbox.detach(script(stop_the_writer));
    std::thread::scope(|scope| {
        let upload =
            scope.spawn(|| sandbox.send("PUT", "/files/raw?path=src/large&scope=container", &vec![1; 200 << 20]));
        eventually("the upload to begin", || sandbox.has("stopped"));
        assert!(sandbox.names("src")[0].starts_with(".sandbox-upload-"));
        cut_off();
        assert_eq!(upload.join().unwrap().json(409)["code"], "INTERRUPTED");
    });
}

#[test]
fn an_upload_that_a_pause_cuts_off_leaves_nothing_after_the_resume() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    cut_off_an_upload(&sandbox, || {
        sandbox.post("/pause", json!({"keepProcesses": false})).json(200);
    });
    sandbox.send("POST", "/resume", "").json(200);
    eventually("the upload's removal", || sandbox.names("src") == ["index.ts"]);
}

#[test]
fn an_upload_through_the_container_reaches_no_archive_and_leaves_nothing_if_it_is_cut_off() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create_with(json!({"workspaceKey": "work"}));
    cut_off_an_upload(&sandbox, || {
        let fork = daemon.create_with(json!({"from": sandbox.execution_id}));
        assert_eq!(fork.names("src"), ["index.ts"]);
        fork.write("a.tgz", sandbox.get("/workspace/archive?path=src").bytes);
        assert_eq!(fork.sh("tar tf a.tgz"), "src/\nsrc/index.ts");
        engine::cli(&["kill", sandbox.field("containerName")]);
    });
    assert_eq!(sandbox.names("src"), ["index.ts"]);

    // A crash of the daemon could leave such files.
    let staged = format!(".sandbox-upload-{}", new_id());
    sandbox.sh(&format!(
        "touch src/{staged} node_modules/{staged} .sandbox-upload-notes"
    ));
    sandbox.complete();
    assert_eq!(
        daemon
            .create_with(json!({"workspaceKey": "work"}))
            .sh("find -name '*upload*'"),
        "./.sandbox-upload-notes"
    );
}
