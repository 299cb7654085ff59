//! Ten times the usual work against the usual, and how far a fast writer gets past the disk limit.

use crate::{
    files::fetch,
    harness::*,
    lifecycle::settle,
    report::{Samples, Target, latency},
};

/// Runs `work` on a new daemon at both sizes. Linear growth is 10, and the target leaves room for noise.
fn compare(measure: &str, usual: u64, prepare: impl Fn(&Sandbox, u64), work: impl Fn(&Sandbox, u64)) {
    let [(small, small_peak), (large, large_peak)] = [usual, usual * 10].map(|size| {
        let daemon = Daemon::start(&[("SANDBOX_WORKSPACE_MAX_ENTRIES", "100000")]);
        let sandbox = daemon.create();
        prepare(&sandbox, size);
        settle();
        (Samples::of(3, || work(&sandbox, size)), daemon.memory_mib("VmHWM"))
    });
    let measure = format!("{measure}; peak memory {large_peak:.0} MiB");
    latency(
        &measure,
        &large,
        (&format!("a tenth, {small_peak:.0} MiB"), &small),
        Target::TimeAtMost(12.0),
    );
}

fn restore_of_a_writable_folder() {
    let [small, large] = [10_000, 100_000].map(|count| {
        let daemon = Daemon::start(&[]);
        let create = || daemon.create_with(json!({"workspaceKey": "work", "writable": ["/srv"]}));
        let first = create();
        first.sh(&format!(
            "cd /srv; for d in $(seq {}); do mkdir $d; head -c 100K /dev/urandom | split -b 1K - $d/; done",
            count / 100
        ));
        first.complete();
        let mut samples = Samples::default();
        for _ in 0..3 {
            settle();
            samples.time(create).complete();
        }
        samples
    });
    let measure = "restore of a writable folder with 100,000 files";
    latency(measure, &large, ("a tenth", &small), Target::TimeAtMost(12.0));
}

pub fn run() {
    let files = |sandbox: &Sandbox, count| {
        sandbox.sh(&format!(
            "for d in $(seq {}); do mkdir d$d; head -c 100K /dev/urandom | split -b 1K - d$d/; done",
            count / 100
        ));
    };
    compare("list, export and import of 20,000 files", 2000, files, |sandbox, _| {
        sandbox.get("/files?recursive=true").json(200);
        sandbox
            .send("PUT", "/workspace/archive", &sandbox.get("/workspace/archive").bytes)
            .json(200);
    });
    let file = |sandbox: &Sandbox, size| drop(sandbox.sh(&format!("head -c {size} /dev/zero > file")));
    compare("download of 2 GB", 200_000_000, file, |sandbox, size| {
        fetch(&sandbox.api, &sandbox.url("/files/raw?path=file"), size)
    });
    compare(
        "1 GB of output",
        100_000_000,
        |_, _| (),
        |sandbox, size| drop(sandbox.sh(&format!("yes | head -c {size}"))),
    );

    restore_of_a_writable_folder();

    let daemon = Daemon::start(&[("SANDBOX_DISK_LIMIT", "1g")]);
    let overshoot = |_| {
        let sandbox = daemon.create();
        assert_eq!(
            sandbox
                .try_sh(
                    "for i in $(seq 40); do dd if=/dev/zero bs=1M count=256 status=none of=$i; done; sleep 60",
                    0
                )
                .json(500)["code"],
            "DISK_LIMIT"
        );
        let used = sandbox.get("/stats").json(200)["diskBytes"].as_u64().unwrap();
        sandbox.complete();
        (used - (1 << 30)) >> 20
    };
    let worst = (0..5).map(overshoot).max().unwrap();
    println!("| past a 1 GiB disk limit with `dd`, 256 MiB a file (worst of 5) | {worst} MiB | | | | none |");
}
