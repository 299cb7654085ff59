//! One sandbox must not fill the host.

use crate::harness::*;

/// Opens descriptor 3 on a file that has no name.
const HIDE: &str = "exec 3> hidden; rm hidden;";

#[test]
fn below_the_floor_the_heaviest_writer_goes_first_and_hidden_files_are_freed() {
    let daemon = Home::within("small-disk").start(&[("SANDBOX_MIN_FREE_DISK", "128m")]);
    let (writer, bystander) = (daemon.create(), daemon.create());
    let waiting = bystander.detach(script("head -c 5M /dev/zero > some; sleep 600"));
    assert_eq!(
        writer.try_sh("head -c 150M /dev/zero > large; sleep 100", 0).json(500)["code"],
        "DISK_LIMIT"
    );
    assert_eq!(
        bystander.get(&format!("/execs/{waiting}")).json(200)["state"],
        "running"
    );
    let refused = daemon.try_create(&new_id(), json!({}));
    assert!(refused.json(503)["code"] == "DISK_FULL" && refused.header("retry-after") == "2");
    bystander.try_write("file", "x").error(507);
    daemon.send("GET", "/ready", ()).error(503);
    writer.remove("large");
    daemon.create();

    // The bystander has more to show than this writer, whose file no walk finds.
    assert_eq!(
        writer
            .try_sh(&format!("{HIDE} head -c 150M /dev/zero >&3; sleep 100"), 0)
            .json(500)["code"],
        "DISK_LIMIT"
    );
    eventually("readiness", || daemon.send("GET", "/ready", ()).status == 200);

    // Nor is the bystander stopped for a shortage that no sandbox causes.
    let mut foreign = std::fs::File::create(daemon.home.path.join("foreign")).unwrap();
    for _ in 0..40 {
        std::io::Write::write_all(&mut foreign, &vec![0; 5 << 20]).unwrap();
        std::thread::sleep(Duration::from_millis(200));
    }
    daemon.send("GET", "/ready", ()).error(503);
    assert_eq!(
        bystander.get(&format!("/execs/{waiting}")).json(200)["state"],
        "running"
    );
}

#[test]
fn deleted_files_that_are_still_open_count_toward_their_own_sandboxs_limit() {
    let daemon = Daemon::start(&[("SANDBOX_DISK_LIMIT", "40m")]);
    let sandbox = daemon.create();
    let neighbour = daemon.create();
    let waiting = neighbour.detach(script(&format!("{HIDE} head -c 20M /dev/zero >&3; sleep 600")));
    // Each file is within the limit on one file's size. The writing goes on, as other tests free space.
    let hide_more =
        format!("for i in $(seq 12); do ({HIDE} head -c 20M /dev/zero >&3; sleep 100 &); sleep 0.5; done; sleep 60");
    assert_eq!(sandbox.try_sh(&hide_more, 0).json(500)["code"], "DISK_LIMIT");
    sandbox.sh("touch fine");
    assert_eq!(
        neighbour.get(&format!("/execs/{waiting}")).json(200)["state"],
        "running"
    );
}

#[test]
fn commands_past_the_limit_can_not_take_more_in_small_steps() {
    let daemon = Daemon::start(&[("SANDBOX_DISK_LIMIT", "20m")]);
    let sandbox = daemon.create();
    let fill = "for name in a b; do head -c 11M /dev/zero > $name; done; sleep 100";
    assert_eq!(sandbox.try_sh(fill, 0).json(500)["code"], "DISK_LIMIT");
    assert_eq!(sandbox.try_sh("sleep 2; ls absent", 0).json(500)["code"], "EXIT_STATUS");
    let grow = "touch ran; for name in 1 2 3; do head -c 700K /dev/zero > $(mktemp); done; sleep 100";
    let mut rounds = 0;
    while rounds < 10 {
        sandbox.remove("ran");
        assert_eq!(sandbox.try_sh(grow, 0).json(500)["code"], "DISK_LIMIT");
        if !sandbox.has("ran") {
            break;
        }
        rounds += 1;
    }
    // Each round takes between 1 and 2.1 MiB, and a quarter of the limit is 5.
    assert!((3..=6).contains(&rounds), "{rounds}");
}

#[test]
fn what_a_killed_render_left_is_removed_once_no_other_command_runs() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let other = sandbox.detach(script(
        "mkdir -p $TMPDIR/remotion-v4-assets; touch $TMPDIR/notes; until [ -e go ]; do sleep 0.05; done",
    ));
    sandbox
        .try_sh("mkdir -p $TMPDIR/react-motion-render1/a; sleep 100", 1)
        .error(500);
    assert_eq!(
        sandbox.names(".sandbox-tmp"),
        [".gitignore", "notes", "react-motion-render1", "remotion-v4-assets"]
    );
    sandbox.write("go", "");
    sandbox.result(&other);
    assert_eq!(sandbox.names(".sandbox-tmp"), [".gitignore", "notes"]);
}

#[test]
fn space_can_not_be_reserved_without_writing_it() {
    // The first is `fallocate`, and the second the ioctl that does the same.
    let reserve = r#"fallocate -l 8M a 2>/dev/null; perl -e 'open F, ">b"; ioctl F, 0x4030582a, $range = pack "ssx4qqx24", 0, 0, 0, 8 << 20'
        du -m a b | cut -f1 | xargs"#;
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    assert_eq!(sandbox.try_sh(reserve, 0).output(200), "0 0\n");
    assert!(
        sandbox
            .exec(&["fallocate", "-l", "8M", "a"])
            .output(500)
            .contains("not supported")
    );
    // The C library falls back to writing, and a hole can still be punched.
    assert_eq!(
        sandbox.sh("fallocate --posix -l 8M a; du -m a; fallocate --punch-hole -l 4M a; du -m a"),
        "8\ta\n4\ta"
    );
    // The control: a process that no runner has started can reserve in both ways.
    let outside = [
        "exec",
        "--workdir",
        "/workspace/src",
        sandbox.field("containerName"),
        "sh",
        "-c",
        reserve,
    ];
    assert_eq!(engine::cli(&outside), "8 8");
}

mod each_kernel {
    use super::*;

    #[test]
    fn past_its_limit_a_sandbox_can_read_and_delete_but_take_no_more() {
        let daemon = Daemon::start(&[("SANDBOX_DISK_LIMIT", "40m"), ("SANDBOX_DISK_FILE_LIMIT", "2000")]);
        let (sandbox, neighbour) = (daemon.create(), daemon.create());
        sandbox.sh("head -c 25M /dev/zero > a; ln a b; ln a c; truncate -s 30M sparse; sleep 1.2; rm a b c sparse");
        sandbox.file("PUT", "/files/raw", "a", &vec![0; 41 << 20]).error(507);
        for (folder, filler) in [
            ("plain", "for i in $(seq 6); do head -c 10M /dev/zero > $i; done"),
            (
                "node_modules/overlay",
                "for i in $(seq 6); do head -c 10M /dev/zero > $i; done",
            ),
            (
                "closed",
                "mkdir d; exec 3> d/a 4> d/b; chmod 0 d; head -c 30M /dev/zero >&3; head -c 30M /dev/zero >&4",
            ),
            ("many", "seq 2500 | xargs touch"),
            ("deep", "mkdir -p $(yes d | head -n 300 | tr '\\n' /)"),
            ("single", "head -c 1G /dev/zero > a || exit"),
        ] {
            let killed = sandbox
                .try_sh(&format!("mkdir {folder}; cd {folder}; {filler}; sleep 100"), 0)
                .json(500);
            assert_eq!(killed["code"], "DISK_LIMIT", "{folder}: {killed}");
            let grow = sandbox.try_sh("head -c 2M /dev/zero > tmp/more && touch ran", 0);
            assert_eq!(grow.json(500)["code"], "DISK_LIMIT", "{folder}");
            assert_eq!(sandbox.try_write("file", "x").json(507)["code"], "DISK_LIMIT");
            assert!(sandbox.has("package.json") && !sandbox.has("ran"));
            neighbour.sh("touch fine");
            // What is too deep to measure can be deleted only through the API.
            if folder == "deep" {
                sandbox.remove(folder);
            } else {
                let removed = sandbox.try_sh(&format!("chmod -R u+rwx {folder}; rm -rf {folder} tmp/more"), 0);
                assert!(removed.json(200)["warning"].to_string().contains("past its disk limit"));
            }
            sandbox.write("file", "x");
        }
        assert_eq!(sandbox.sh("ulimit -Hf; ulimit -Hc"), "81920\n0");
    }
}
