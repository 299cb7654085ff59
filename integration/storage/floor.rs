//! The daemon's own writes must not fill the host.

use crate::harness::*;
use std::{
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{scope, sleep},
};

const FLOOR: (&str, &str) = ("SANDBOX_MIN_FREE_DISK", "128m");
const FLOOR_MIB: u64 = 128;

fn on_small_disk(name: &str) -> Arc<Home> {
    let home = Home::within(name);
    resize_disk(&home, 256);
    home
}

fn resize_disk(home: &Home, mib: u64) {
    let options = format!("remount,size={mib}m");
    output_of(
        Command::new("mount")
            .args(["-o", &options])
            .arg(home.path.parent().unwrap()),
    );
}

fn free_mib(folder: &Path) -> u64 {
    let stats = rustix::fs::statvfs(folder).unwrap();
    (stats.f_bavail * stats.f_frsize) >> 20
}

/// Sets its flag when it is dropped, so that a failed assertion ends the watching too.
struct Done<'a>(&'a AtomicBool);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// The least free space that the disk had during the work.
fn least_free_mib_during(home: &Home, work: impl FnOnce()) -> u64 {
    let is_done = AtomicBool::new(false);
    scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut least = free_mib(&home.path);
            while !is_done.load(Relaxed) {
                sleep(Duration::from_millis(1));
                least = least.min(free_mib(&home.path));
            }
            least
        });
        let done = Done(&is_done);
        work();
        drop(done);
        watcher.join().unwrap()
    })
}

#[test]
fn a_save_that_does_not_fit_stops_at_the_floor_and_harms_no_other_run() {
    let home = on_small_disk("small-disk-saves");
    let daemon = home.start(&[FLOOR]);
    let bystander = daemon.create();
    let waiting = bystander.detach(script("head -c 20M /dev/urandom > some; touch written; sleep 600"));
    eventually("its write", || bystander.has("written"));
    for (key, file) in [("workspace", "/workspace/large"), ("folder", "/srv/large")] {
        let create = json!({"workspaceKey": key, "writable": ["/srv"]});
        let sandbox = daemon.create_with(create.clone());
        let sum = sandbox.sh(&format!("head -c 65M /dev/urandom >{file}; cksum {file}"));
        let free_before = free_mib(&home.path);
        let least = least_free_mib_during(&home, || {
            let ended = sandbox.send("POST", "/complete", "").json(200);
            assert!(
                ended["warning"].to_string().contains("SANDBOX_MIN_FREE_DISK"),
                "{ended}"
            );
            let failures_before = daemon.log().matches("will try again").count();
            eventually("two more attempts", || {
                daemon.log().matches("will try again").count() >= failures_before + 2
            });
        });
        assert!(
            (FLOOR_MIB..free_before - 8).contains(&least),
            "{least} of {free_before} MiB"
        );
        eventually("what it wrote to go", || free_mib(&home.path) + 1 >= free_before);
        assert_eq!(
            bystander.get(&format!("/execs/{waiting}")).json(200)["state"],
            "running"
        );

        resize_disk(&home, 1024);
        eventually("the save", || home.traces_of(sandbox.field("id")).is_empty());
        let resumed = daemon.create_with(create);
        assert_eq!(resumed.sh(&format!("cksum {file}; rm {file}")), sum);
        resumed.complete();
        resize_disk(&home, 256);
    }
    daemon.end_all();
}

#[test]
fn the_save_of_a_run_that_has_filled_the_disk_frees_it() {
    let home = on_small_disk("small-disk-filled");
    let daemon = home.start(&[FLOOR]);
    let sandbox = daemon.create_with(json!({"workspaceKey": "work"}));
    sandbox.sh("yes | head -c 90M >large");
    resize_disk(&home, 200);
    eventually("creates to be refused", || {
        daemon.send("GET", "/ready", ()).status == 503
    });
    assert!(sandbox.send("POST", "/complete", "").json(200)["warning"].is_null());
    assert!(free_mib(&home.path) > FLOOR_MIB);
}

#[test]
fn restores_forks_and_copies_of_image_folders_stop_at_the_floor_and_leave_nothing() {
    let home = on_small_disk("small-disk-creates");
    let image = format!("roomy:{}", new_id());
    engine::derive_image(&image, "yes | head -c 90M >/srv/large");
    let daemon = home.start(&[FLOOR, ("SANDBOX_IMAGE_ALLOW", "*")]);
    let saved = daemon.create_with(json!({"workspaceKey": "work"}));
    saved.sh("yes | head -c 90M >large");
    saved.complete();
    let source = daemon.create();
    source.sh("yes | head -c 90M >large");
    let creates = [
        json!({"workspaceKey": "work"}),
        json!({"from": source.execution_id}),
        json!({"image": image, "writable": ["/srv"]}),
    ];

    for create in &creates {
        let free_before = free_mib(&home.path);
        let least = least_free_mib_during(&home, || {
            let error = daemon.try_create(&new_id(), create.clone()).error(507);
            assert!(error.contains("SANDBOX_MIN_FREE_DISK"), "{error}");
        });
        assert!(least >= FLOOR_MIB, "{create}: {least} MiB");
        eventually("what it wrote to go", || free_mib(&home.path) + 1 >= free_before);
    }
    // The control: with more room, each of them works.
    resize_disk(&home, 1024);
    for create in creates {
        daemon.create_with(create).sh("test -s large || test -s /srv/large");
    }
    daemon.end_all();
    drop(daemon);
    engine::cli(&["rmi", &image]);
}
