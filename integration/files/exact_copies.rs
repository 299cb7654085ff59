//! Archives that keep a project whole, and what can be left out of them.

use crate::harness::*;
use std::{fs, os::unix::fs::MetadataExt};

pub const MAKE_PROJECT: &str = "
    mkdir -p app/dist app/empty app/locked; cd app; git init -q; python3 -m venv --without-pip .venv
    printf '#!/bin/sh\\necho ran' >run; chmod 750 run; ln run same; ln -s run link; ln -s /absent dangling
    echo built >dist/a.pyc; touch locked/a; chmod 555 locked; touch -d 2001-02-03 run";
pub const DESCRIBE: &str =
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
