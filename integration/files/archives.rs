//! Workspaces as archives.

use crate::harness::*;
use std::io::{Read, Write};

const ROUTE: &str = "/workspace/archive";

/// Runs a script in an empty folder, and gives what it wrote to `$OUT`.
fn made_by(sandbox: &Sandbox, script: &str) -> Vec<u8> {
    sandbox.sh(&format!("OUT=/workspace/tmp/made; cd $(mktemp -d); {script}"));
    sandbox.read("tmp/made")
}

fn tree(sandbox: &Sandbox) -> String {
    sandbox
        .sh("find . -mindepth 1 \\( -path ./node_modules -o -path ./tmp -o -path './.sandbox-*' \\) -prune -o -printf '%P\\n' | sort | xargs")
}

#[test]
fn export_import_and_export_give_the_same_bytes() {
    let daemon = Daemon::start(&[]);
    let (first, second) = (daemon.create(), daemon.create());
    let long = "n".repeat(150);
    first.sh(&format!(
        "mkdir -p out .git src/out src/node_modules empty; touch out/a .git/a src/node_modules/a 'src/out/é b' {long}
         head -c 3M /dev/urandom > run; chmod 700 run; ln -s /etc/passwd link; mkfifo fifo; rm src/index.ts"
    ));
    let export = first.get(ROUTE);
    let bytes = ((3 << 20) + first.read("package.json").len()).to_string();
    let headers = [
        "content-type",
        "x-workspace-entries",
        "x-workspace-bytes",
        "x-workspace-skipped",
    ];
    assert_eq!(
        headers.map(|name| export.header(name)),
        ["application/gzip", "7", &bytes, "2"]
    );

    first.write("tmp/a.tgz", &export.bytes);
    let listing =
        first.sh("tar --numeric-owner --quoting-style=literal --utc -tvzf tmp/a.tgz | awk '{print $1, $2, $4, $6}'");
    let (file, folder) = ("-rw-r--r-- 0/0 1970-01-01", "drwxr-xr-x 0/0 1970-01-01");
    assert_eq!(
        listing,
        format!(
            "{folder} empty/\n{file} {long}\n{file} package.json\n-rwxr-xr-x 0/0 1970-01-01 run\n{folder} src/\n{folder} src/out/\n{file} src/out/é"
        )
    );

    second.sh("mkdir -p old/node_modules build; touch old/file build/kept");
    let restored = second.send("PUT", ROUTE, &export.bytes).json(200);
    let expected = json!({"files": 4, "directories": 3, "bytes": bytes.parse::<u64>().unwrap(), "templateCompared": true,
        "dependenciesMatchTemplate": true, "extraDependencies": []});
    assert_eq!(restored, expected);
    assert_eq!(
        second.sh("ls old build node_modules | xargs; rm -r old; echo >> run; truncate -s 3M run"),
        "build: kept node_modules: sample old: node_modules"
    );
    assert!(second.get(ROUTE).bytes == export.bytes);
}

#[test]
fn archives_that_people_make_are_taken_and_a_merge_writes_through_no_link() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let project = r#"mkdir -p lib node_modules/.bin .git; ln -s x node_modules/.bin/y; echo new | tee lib/a file
        echo '{"dependencies":{"sample":"2"},"devDependencies":{"@a/b":"^1"}}' > package.json"#;
    let plain = made_by(&sandbox, &format!("{project}; tar czf $OUT ."));
    sandbox.sh("echo old > src/a; ln -s src lib; ln -s src/a file");
    let merged = sandbox.send("PUT", &format!("{ROUTE}?replace=false"), &plain).json(200);
    assert_eq!(
        (&merged["extraDependencies"], &merged["dependenciesMatchTemplate"]),
        (&json!(["@a/b@^1", "sample@2"]), &json!(false))
    );
    assert_eq!(sandbox.sh("cat src/a lib/a file | xargs"), "old new new");

    let repository = tempfile::tempdir().unwrap();
    let commit = "mkdir d; echo x > d/f; git init -q; git add .; git -c user.name=test -c user.email=test@example.test commit -qm x";
    for format in ["tar.gz", "tar"] {
        let script = format!("[ -d .git ] || {{ {commit}; }}; git archive --format {format} HEAD");
        let archive = std::process::Command::new("sh")
            .args(["-ec", &script])
            .current_dir(&repository)
            .output()
            .unwrap();
        assert_eq!(
            sandbox.send("PUT", ROUTE, &archive.stdout).json(200)["templateCompared"],
            false
        );
        assert_eq!(tree(&sandbox), "d d/f");
    }
}

#[test]
fn an_import_that_is_refused_or_breaks_off_changes_nothing() {
    let daemon = Daemon::start(&[
        ("SANDBOX_WORKSPACE_MAX_ENTRIES", "20"),
        ("SANDBOX_WORKSPACE_MAX_BYTES", "5m"),
        ("SANDBOX_WORKSPACE_MAX_FILE_BYTES", "3m"),
        ("SANDBOX_MAX_WORKSPACE_ARCHIVE_BYTES", "1m"),
    ]);
    let sandbox = daemon.create();
    let before = tree(&sandbox);
    let too_large = [
        ("touch $(seq 21)", "MAX_ENTRIES"),
        ("truncate -s 3M b c", "MAX_BYTES"),
        ("truncate -s 4M b", "MAX_FILE_BYTES"),
        ("head -c 2M /dev/urandom > b", "ARCHIVE_BYTES"),
    ];
    for (script, setting) in too_large {
        let refusal = sandbox
            .send("PUT", ROUTE, &made_by(&sandbox, &format!("{script}; tar czf $OUT .")))
            .json(413);
        assert!(
            refusal["code"] == "ARCHIVE_TOO_LARGE" && refusal["error"].as_str().unwrap().contains(setting),
            "{refusal}"
        );
        sandbox.sh(&format!("mkdir more; cd more; {script}"));
        assert!(sandbox.get(ROUTE).error(413).contains(setting));
        sandbox.remove("more");
    }
    for (script, named) in [
        ("ln -s a bad; tar czf $OUT a bad", "\"bad\" is a link"),
        ("ln a bad; tar czf $OUT a bad", "\"bad\" is a link"),
        ("tar czf $OUT a -C /dev null", "\"null\" is a device"),
        ("tar czPf $OUT a /etc/passwd", "\"/etc/passwd\" is absolute"),
        ("mkdir d; cd d; tar czPf $OUT ../a", "\"../a\" is absolute or leads out"),
        ("tar cz a | head -c 20000 > $OUT", "corrupt"),
        ("echo text > $OUT", "not a tar"),
    ] {
        let refusal = sandbox
            .send("PUT", ROUTE, &made_by(&sandbox, &format!("seq 50000 > a; {script}")))
            .json(400);
        assert!(
            refusal["code"] == "ARCHIVE_INVALID" && refusal["error"].as_str().unwrap().contains(named),
            "{refusal}"
        );
    }
    let clash = made_by(&sandbox, "touch a src; tar czf $OUT .");
    sandbox
        .send("PUT", &format!("{ROUTE}?replace=false"), &clash)
        .error(409);
    let mut upload = daemon.begin(
        "PUT",
        &sandbox.url(ROUTE),
        &format!("Content-Length: {}\r\n", clash.len() + 1),
    );
    upload
        .write_all(&clash)
        .and_then(|()| upload.shutdown(std::net::Shutdown::Write))
        .unwrap();
    assert!(
        !std::io::read_to_string(upload)
            .unwrap_or_default()
            .starts_with("HTTP/1.1 200")
    );

    assert_eq!(tree(&sandbox), before);
    sandbox.send("PUT", ROUTE, &clash).json(200);
    assert_eq!(tree(&sandbox), "a src");
}

#[test]
fn an_export_that_fails_midway_is_broken_off() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.sh("head -c 64M /dev/urandom > a; echo content > z");
    let mut body = daemon
        .open("GET", &sandbox.url(ROUTE), &[], ())
        .into_body()
        .into_reader();
    sandbox.remove("z");
    assert!(body.read_to_end(&mut Vec::new()).is_err());
    assert!(sandbox.get(ROUTE).bytes.len() > 64 << 20);
}
