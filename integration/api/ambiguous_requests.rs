//! Requests and settings that could be taken for something else.

use crate::harness::*;

#[test]
fn snake_case_names_work_and_a_create_names_its_unknown_fields() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create_with(json!({"workspace_key": "work", "time_limit_seconds": 600}));
    assert!(sandbox.field("workspaceKey") == "work" && sandbox.info["warning"].is_null());
    sandbox
        .send("PUT", "/files/content?PATH=a", r#"{"content_base64":"aGk="}"#)
        .json(200);
    assert_eq!(sandbox.text("a"), "hi");
    let timed = sandbox.post(
        "/exec",
        json!({"command": "sleep", "args": ["100"], "timeout_seconds": 1}),
    );
    assert_eq!(timed.json(500)["code"], "TIMEOUT");

    let misspelt =
        json!({"key": "sesame", "none": null, "setup": {"command": "true", "dir": "src"}, "env": {"A": "b"}});
    assert_eq!(
        daemon.create_with(misspelt).field("warning"),
        "unknown fields were ignored: key, setup.dir"
    );
}

#[test]
fn content_under_another_name_leaves_the_file_alone() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.write("a", "work");
    let write = |body: &str| sandbox.send("PUT", "/files/content?path=a", body);
    assert_eq!(
        write(r#"{"content":"hello"}"#).error(400),
        "contentBase64 is required, but the body has only: content"
    );
    assert_eq!(sandbox.text("a"), "work");
    for empty in ["{}", r#"{"contentBase64":null}"#, r#"{"path":"a","contentBase64":""}"#] {
        sandbox.write("a", "work");
        write(empty).json(200);
        assert_eq!(sandbox.text("a"), "");
    }
}

#[test]
fn a_query_name_in_capitals_still_merges() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let archive = sandbox.get("/workspace/archive").bytes;
    sandbox.write("mine", "work");
    sandbox
        .send("PUT", "/workspace/archive?Replace=false", &archive)
        .json(200);
    assert!(sandbox.has("mine"));
    sandbox.send("PUT", "/workspace/archive", &archive).json(200);
    assert!(!sandbox.has("mine"));
}

#[test]
fn a_part_an_encoded_body_and_a_folders_path_write_nothing() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.write("a", "work");
    let put = |header| Reply::from(daemon.open("PUT", &sandbox.url("/files/raw?path=a"), &[header], "new"));
    for header in [("Content-Range", "bytes 4-6/7"), ("Content-Encoding", "gzip")] {
        assert!(put(header).error(400).starts_with(header.0));
    }
    assert_eq!(sandbox.text("a"), "work");
    put(("Content-Encoding", "identity")).json(200);
    assert_eq!(sandbox.text("a"), "new");

    for path in ["b/dir/", "b/dir/.", r"b\dir\", "b/dir/c/.."] {
        for refused in [
            sandbox.try_write(path, "x"),
            sandbox.file("PUT", "/files/raw", path, "x"),
        ] {
            assert_eq!(
                refused.json(400),
                json!({"error": "invalid path", "hint": "it names a folder: add the file's name"})
            );
        }
    }
    assert!(!sandbox.names("").contains(&"b".into()));
}
