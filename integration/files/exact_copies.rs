//! Archives and copies that keep a project whole, and what can be left out of them.

use crate::harness::*;
use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
};

const MAKE_PROJECT: &str = "
    mkdir -p app/dist app/empty app/locked; cd app; git init -q; python3 -m venv --without-pip .venv
    printf '#!/bin/sh\\necho ran' >run; chmod 750 run; ln run same; ln -s run link; ln -s /absent dangling
    echo built >dist/a.pyc; touch locked/a; chmod 555 locked; touch -d 2001-02-03 run";
const DESCRIBE: &str =
    r"find . -mindepth 1 \( -type d -printf '%p %M\n' -o -printf '%p %M %n %s %l\n' \) | sort; date -r run +%F";

fn put_archive(sandbox: &Sandbox, query: &str, archive: &[u8]) -> Reply {
    sandbox.send("PUT", &format!("/workspace/archive?{query}"), archive)
}

#[test]
fn links_in_an_exact_archive_lead_nowhere_on_the_host() {
    let daemon = Daemon::start(&[]);
    let victim = daemon.home.path.join("victim");
    fs::write(&victim, "of the host").unwrap();
    let home = daemon.home.path.display();
    let sandbox = daemon.create();
    for (entries, cause) in [
        (
            format!("('l', SYMTYPE, '{home}'), ('l/victim', REGTYPE, '')"),
            "clashes",
        ),
        (
            format!("('l', SYMTYPE, '{home}'), ('l/victim', SYMTYPE, 'a')"),
            "clashes",
        ),
        (format!("('h', LNKTYPE, '{home}/victim')"), "outside the archive"),
        (
            "('h', LNKTYPE, '../../../../../../victim')".into(),
            "outside the archive",
        ),
        (
            format!("('l', SYMTYPE, '{home}'), ('h', LNKTYPE, 'l/victim')"),
            "no earlier file",
        ),
    ] {
        let script = format!(
            "from tarfile import open, TarInfo, LNKTYPE, REGTYPE, SYMTYPE\nwith open('a.tar', 'w') as tar:\n for name, kind, target in [{entries}]:\n  \
             entry = TarInfo(name); entry.type = kind; entry.linkname = target; tar.addfile(entry)"
        );
        sandbox.exec(&["python3", "-c", &script]).output(200);
        let error = put_archive(&sandbox, "exact=true&replace=false", &sandbox.read("a.tar")).error(400);
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(fs::read_to_string(&victim).unwrap(), "of the host");
    assert_eq!(victim.metadata().unwrap().nlink(), 1);
}

#[test]
fn cp_keeps_links_and_modes_both_ways() {
    let daemon = Daemon::start(&[]);
    let cp = |from: &str, to: &str| output_of(&mut daemon.client(&["cp", from, to]));
    let source = daemon.create();
    let target = daemon.create();
    source.sh(MAKE_PROJECT);
    cp(&format!("{}:app", source.execution_id), "local");
    cp("local", &format!("{}:other/name", target.execution_id));
    assert_eq!(
        target.sh(&format!("cd other/name; {DESCRIBE}")),
        source.sh(&format!("cd app; {DESCRIBE}"))
    );

    cp(&format!("{}:app/run", source.execution_id), "single");
    assert_eq!(
        daemon.home.path.join("single").metadata().unwrap().permissions().mode() & 0o777,
        0o750
    );
    cp("single", &format!("{}:single", target.execution_id));
    assert_eq!(target.sh("./single"), "ran");

    target.sh("mkdir assets; ln -s assets public");
    cp("local/dist", &format!("{}:public", target.execution_id));
    target.sh("test -L public; test -f assets/a.pyc");
}

#[test]
fn cp_of_more_than_an_archive_may_hold_goes_file_by_file_and_says_so() {
    let daemon = Daemon::start(&[("SANDBOX_WORKSPACE_MAX_ENTRIES", "2")]);
    let sandbox = daemon.create();
    sandbox.sh("mkdir many; cd many; touch a b c; chmod +x c");
    let remote = |path: &str| format!("{}:{path}", sandbox.execution_id);
    for arguments in [["cp", &remote("many"), "local"], ["cp", "local", &remote("again")]] {
        let output = daemon.client(&arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && said.contains("links become copies"),
            "{said}"
        );
    }
    assert_eq!(sandbox.sh("test -x again/c; ls again | xargs"), "a b c");

    // A link from an earlier copy leads neither a folder nor a single file elsewhere.
    let elsewhere = daemon.home.path.join("elsewhere");
    fs::create_dir(&elsewhere).unwrap();
    std::os::unix::fs::symlink(&elsewhere, daemon.home.path.join("local/inner")).unwrap();
    std::os::unix::fs::symlink(elsewhere.join("d"), daemon.home.path.join("local/d")).unwrap();
    sandbox.sh("mkdir many/inner; touch many/inner/file d");
    output_of(&mut daemon.client(&["cp", &remote("many"), "local"]));
    output_of(&mut daemon.client(&["cp", &remote("d"), "local/"]));
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);
}

#[test]
fn listings_and_archives_leave_out_what_is_excluded() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.sh(MAKE_PROJECT);
    let exclude = "exclude=.venv,.git&exclude=*.pyc&exclude=l*";
    let kept = ["dangling", "dist", "empty", "run", "same"];
    for query in ["recursive=true", "recursive=true&scope=container", "recursive=false"] {
        let listing = sandbox.get(&format!("/files?path=app&{query}&{exclude}")).json(200);
        let names: Vec<&Value> = listing.as_array().unwrap().iter().map(|entry| &entry["name"]).collect();
        assert_eq!(names, kept, "{query}");
    }
    let archive = sandbox
        .get(&format!("/workspace/archive?exact=true&path=app&{exclude}"))
        .bytes;
    sandbox.write("a.tgz", &archive);
    assert_eq!(
        sandbox.sh("tar tf a.tgz | xargs -n1 basename | sort | xargs"),
        format!("app {}", kept.join(" "))
    );

    put_archive(&sandbox, "exact=true&exclude=.venv", &archive).json(200);
    sandbox.sh("test -e app/.venv/pyvenv.cfg; test ! -e app/.git");
    assert!(
        sandbox
            .get("/files?exclude=%5Bz-a%5D")
            .error(400)
            .starts_with("invalid exclude")
    );
}

mod each_engine {
    use super::*;

    #[test]
    fn an_exact_archive_and_a_save_come_back_whole() {
        let daemon = Daemon::start(&[]);
        let source = daemon.create_with(json!({"workspaceKey": "app"}));
        source.sh(MAKE_PROJECT);
        source.sh("git init -q; mkdir build; touch build/a ~/private");
        let describe =
            |sandbox: &Sandbox| sandbox.sh(&format!("ls -d .git build/a; cd app; .venv/bin/python -V; {DESCRIBE}"));
        let expected = describe(&source);
        let archive = source.get("/workspace/archive?exact=true").bytes;

        let target = daemon.create();
        assert!(
            put_archive(&target, "", &archive).json(400)["hint"]
                .to_string()
                .contains("exact=true")
        );
        target.sh("touch replaced ~/own");
        put_archive(&target, "exact=true", &archive).json(200);
        assert_eq!(describe(&target), expected);
        target.sh("test ! -e replaced; test ! -e ~/private; test -e ~/own; test -e node_modules/sample");

        source.complete();
        let save = daemon.send("GET", "/api/v1/workspaces/app", ()).bytes;
        let from_save = daemon.create();
        put_archive(&from_save, "exact=true", &save).json(200);
        assert_eq!(
            from_save.sh("app/.venv/bin/python -c 'print(1)'; app/link; test -e ~/private"),
            "1\nran"
        );
    }
}
