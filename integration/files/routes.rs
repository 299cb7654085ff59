//! The file routes, with friendly and with hostile workspaces.

use crate::harness::*;
use std::{fs, io::Read, os::unix::fs::MetadataExt, thread::scope};

#[test]
fn files_are_written_read_listed_and_deleted() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let content = random_bytes(1_000_001);
    sandbox.write("a/b/é ü+&.bin", &content);
    for path in [
        "a/b/é ü+&.bin",
        "/a/b/é ü+&.bin",
        "/workspace/a/b/é ü+&.bin",
        r"a\b\é ü+&.bin",
        "./a//c/../b/é ü+&.bin",
    ] {
        assert!(sandbox.read(path) == content, "{path}");
    }
    assert_eq!(
        sandbox.get("/files/content?path=src/index.ts").json(200),
        json!({"path": "src/index.ts", "contentBase64": "ZXhwb3J0IHt9Owo="})
    );
    let raw = sandbox.file("GET", "/files/raw", "a/b/é ü+&.bin", ());
    assert_eq!(
        (raw.header("content-type"), raw.header("content-length")),
        ("application/octet-stream", "1000001")
    );
    assert!(raw.bytes == content);

    sandbox.write("a/empty", "");
    assert_eq!(sandbox.read("a/empty"), b"");
    sandbox.sh("mkdir a/Z; touch -d '2024-05-06 07:08:09.123456789 UTC' a/empty");
    let listing = sandbox.get("/files?path=a").json(200);
    assert_eq!(sandbox.names("a"), ["Z", "b", "empty"]);
    assert_eq!(listing[1]["isDir"], true);
    assert_eq!(
        listing[2],
        json!({"name": "empty", "isDir": false, "size": 0, "mode": "0644", "modTime": "2024-05-06T07:08:09.123456789Z"})
    );
    assert_eq!(sandbox.get("/files?path=a/Z").bytes, b"[]");
    assert_eq!(
        sandbox.get("/files").json(200),
        sandbox.get("/files?path=/workspace/").json(200)
    );

    sandbox.remove("a");
    sandbox.remove("a");
    sandbox.remove("a/below/nothing");
    for route in ["/files", "/files/content", "/files/raw"] {
        sandbox.file("GET", route, "a", ()).error(404);
    }
    for root in ["/", ".", "/workspace", "src/.."] {
        sandbox.file("DELETE", "/files", root, ()).error(400);
        sandbox.try_write(root, "a").error(400);
    }
    for query in ["", "?path="] {
        assert_eq!(
            sandbox.get(&format!("/files/content{query}")).error(400),
            "path is required"
        );
        assert_eq!(
            sandbox.get(&format!("/files/raw{query}")).error(400),
            "path is required"
        );
        assert_eq!(
            sandbox.send("DELETE", &format!("/files{query}"), ()).error(400),
            "path is required"
        );
        assert_eq!(
            sandbox.send("PUT", &format!("/files/content{query}"), "{}").error(400),
            "path is required"
        );
    }
}

#[test]
fn no_other_user_of_the_host_reaches_a_workspace() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.sh("chmod 777 .");
    let can_list = |path: &str| {
        use std::os::unix::process::CommandExt;
        std::process::Command::new("ls")
            .arg(path)
            .uid(65534)
            .gid(65534)
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(can_list(daemon.home.path.to_str().unwrap()));
    assert_eq!(
        fs::metadata(sandbox.field("workspacePath")).unwrap().mode() & 0o777,
        0o777
    );
    assert!(!can_list(sandbox.field("workspacePath")));
}

#[test]
fn reads_have_size_limits() {
    let daemon = Daemon::start(&[("SANDBOX_MAX_RENDER_BYTES", "100000000")]);
    let sandbox = daemon.create();
    sandbox
        .sh("truncate -s 64M fits; truncate -s 67108865 over; truncate -s 100000000 raw; truncate -s 100000001 huge");
    let before = daemon.memory_mib("VmHWM");
    assert_eq!(sandbox.read("fits").len(), 64 << 20);
    sandbox.get("/files/content?path=over").error(413);
    assert_eq!(sandbox.get("/files/raw?path=raw").bytes.len(), 100_000_000);
    sandbox.get("/files/raw?path=huge").error(413);
    assert!(
        daemon.memory_mib("VmHWM") < before + 16.0,
        "{before}, then {}",
        daemon.memory_mib("VmHWM")
    );
}

#[test]
fn a_file_that_shrinks_breaks_its_download() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.sh("truncate -s 500M file");
    let download = daemon.open("GET", &sandbox.url("/files/raw?path=file"), &[], ());
    sandbox.sh("truncate -s 1M file");
    assert!(download.into_body().into_reader().read_to_end(&mut Vec::new()).is_err());
}

/// A folder of the host that the daemon's user could read and write.
fn outside(daemon: &Daemon) -> String {
    let folder = daemon.home.path.join("outside");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("secret"), "secret").unwrap();
    for path in [folder.clone(), folder.join("secret")] {
        std::os::unix::fs::chown(path, Some(daemon.home.user.0), None).unwrap();
    }
    folder.to_str().unwrap().to_owned()
}

fn assert_untouched(outside: &str) {
    assert_eq!(fs::read_dir(outside).unwrap().count(), 1);
    assert_eq!(fs::read(format!("{outside}/secret")).unwrap(), b"secret");
}

#[test]
fn planted_links_and_special_files_lead_nowhere() {
    let daemon = Daemon::start(&[]);
    let (sandbox, outside) = (daemon.create(), outside(&daemon));
    sandbox.sh(&format!(
        "ln -s {outside} absolute; ln -s ../../outside relative; ln -s {outside}/secret to-file; ln -s {outside}/new dangling
         ln -s /proc/self/root magic; ln -s loop loop; ln -s src inside; ln -s inside/index.ts chain; mkfifo fifo
         ln -s ../../../outside node_modules/out; touch \"$(printf 'odd\\377\\nname')\"; touch -d '1901-12-14' ancient
         node -e 'net.createServer().listen(\"socket\", () => process.kill(process.pid, 9))' || true"
    ));
    for link in ["absolute/secret", "relative/secret", "to-file"] {
        assert_eq!(
            fs::read(format!("{}/{link}", sandbox.field("workspacePath"))).unwrap(),
            b"secret",
            "the control"
        );
    }

    let escapes = [
        "../../outside/secret",
        "/workspace/../x",
        r"..\x",
        "absolute/secret",
        "relative/secret",
        "node_modules/out/secret",
        "magic/etc/hostname",
    ];
    for path in escapes
        .into_iter()
        .chain(["to-file", "dangling", "loop", "fifo", "socket", "src", "a\0b"])
    {
        for route in ["/files/content", "/files/raw"] {
            assert_eq!(
                sandbox.file("GET", route, path, ()).error(400),
                "invalid path",
                "{route} {path}"
            );
        }
        assert_eq!(sandbox.try_write(path, "spoiled").error(400), "invalid path", "{path}");
    }
    for path in escapes {
        assert_eq!(
            sandbox.file("DELETE", "/files", path, ()).error(400),
            "invalid path",
            "{path}"
        );
    }
    for path in ["..", "absolute", "relative", "fifo", "package.json"] {
        assert_eq!(
            sandbox.file("GET", "/files", path, ()).error(400),
            "invalid path",
            "{path}"
        );
    }
    sandbox.try_write("absolute/new/file", "spoiled").error(400);

    assert!(
        ["ancient", "dangling", "fifo", "odd\u{fffd}\nname"]
            .iter()
            .all(|name| sandbox.names("").contains(&name.to_string()))
    );
    assert_eq!(sandbox.names("inside"), ["index.ts"]);
    sandbox.write("chain", "through links");
    assert_eq!(
        [sandbox.text("src/index.ts"), sandbox.text("chain")],
        ["through links"; 2]
    );
    for link in ["absolute", "to-file", "inside"] {
        sandbox.remove(link);
        assert!(!sandbox.names("").contains(&link.into()));
    }
    assert!(sandbox.has("src/index.ts"));
    sandbox.complete();
    assert_untouched(&outside);
}

#[test]
fn a_path_swapped_mid_request_never_leads_outside() {
    let daemon = Daemon::start(&[]);
    let (sandbox, outside) = (daemon.create(), outside(&daemon));
    // Each step may fail, since the API's writes make folders too. A write takes far longer than a round, so the folder
    // is left in place now and then. Otherwise hardly any write would succeed on a busy machine.
    let swap = format!(
        r#"const attempt = (step) => {{ try {{ step() }} catch {{}} }};
        for (let round = 0; !fs.existsSync("stop"); round++) {{
            attempt(() => fs.renameSync("swapped", `/workspace/tmp/${{round}}`));
            attempt(() => round % 2 ? fs.symlinkSync("{outside}", "swapped") : fs.mkdirSync("swapped"));
            attempt(() => fs.rmSync(`/workspace/tmp/${{round}}`, {{recursive: true}}));
            if (round % 1000 === 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
        }}"#
    );
    scope(|scope| {
        scope.spawn(|| {
            sandbox.post(
                "/exec",
                json!({"command": "node", "args": ["-e", swap], "timeoutSeconds": 100}),
            )
        });
        let (mut escapes_by_path, mut refused, mut written) = (0, 0, 0);
        eventually("both sides of the race to be seen", || {
            for _ in 0..50 {
                let by_path = fs::read(format!("{}/swapped/secret", sandbox.field("workspacePath")));
                escapes_by_path += usize::from(by_path.is_ok_and(|content| content == b"secret"));
                let read = sandbox.get("/files/raw?path=swapped/secret");
                assert_ne!(read.bytes, b"secret");
                refused += usize::from(read.status == 400);
                written += usize::from(sandbox.try_write("swapped/secret", "mine").status == 200);
                sandbox.file("DELETE", "/files", "swapped/secret", ());
            }
            escapes_by_path > 20 && refused > 20 && written > 20
        });
        sandbox.write("stop", "");
    });
    assert_untouched(&outside);
}

mod each_kernel {
    use super::*;

    #[test]
    fn a_write_is_whole_keeps_the_mode_and_belongs_to_the_sandbox() {
        let daemon = Daemon::start(&[]);
        let sandbox = daemon.create();
        sandbox
            .send(
                "PUT",
                "/files/content?path=made/file",
                r#"{"ContentBase64":"b2xk\r\nPz8\u002B\n"}"#,
            )
            .json(200);
        assert_eq!(sandbox.text("made/file"), "old??>");
        assert_eq!(
            sandbox.sh("stat -c '%u:%g %a' made made/file package.json"),
            "1000:1000 755\n1000:1000 644\n1000:1000 644"
        );

        let late_fault = format!(r#"{{"contentBase64":"{}!!!!"}}"#, "A".repeat(1 << 20));
        for path in ["made/file", "never/made"] {
            assert!(
                sandbox
                    .file("PUT", "/files/content", path, &late_fault)
                    .error(400)
                    .contains("base64")
            );
        }
        assert_eq!(
            (sandbox.text("made/file"), sandbox.names("made")),
            ("old??>".into(), vec!["file".into()])
        );
        sandbox.get("/files?path=never").error(404);

        sandbox.sh("chmod 6751 made/file");
        sandbox.write("made/file", "new");
        assert_eq!(
            sandbox.sh("stat -c '%u %a' made/file; echo more >> made/file"),
            "1000 751"
        );
    }
}
