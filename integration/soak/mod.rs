//! Many lifecycles, while clients hang up, the disk fills, and containers and servers are killed.

mod client;
mod faults;
mod forks;

use crate::harness::{fleet::Nats, outside::*, *};
use client::Client;
use faults::{Fault, History};
use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread::{scope, sleep},
};

const CLIENTS: usize = 16;
/// Faults come by lifecycles and not by time, so that a slow engine gets as many as a fast one.
const LIFECYCLES_PER_FAULT: usize = 10;
/// The allocator's caches and the metrics' new labels take up to this much. A leak grows with each lifecycle.
const HEAP_SLACK: f64 = 256.0 * 1024.0;

fn lifecycles() -> usize {
    std::env::var("LIFECYCLES").map_or(1000, |count| count.parse().unwrap())
}

fn clients(port: u16, history: &History, outside_port: Option<u16>) -> Vec<Client<'_>> {
    let client = |index| Client {
        port,
        history,
        key: format!("client-{index}"),
        outside_port,
        saved: None,
        uses_writable_folder: index % 4 == 0,
        create: Value::Null,
        container: None,
    };
    (0..CLIENTS).map(client).collect()
}

fn run(clients: &mut [Client<'_>], count: usize, mut cause_a_fault: impl FnMut()) {
    let begun = &AtomicUsize::new(0);
    scope(|scope| {
        let mut threads = Vec::new();
        for client in clients {
            threads.push(scope.spawn(move || {
                while begun.fetch_add(1, Relaxed) < count {
                    client.lifecycle();
                }
            }));
        }
        let mut at_last_fault = 0;
        while threads.iter().all(|thread| !thread.is_finished()) {
            sleep(Duration::from_millis(fastrand::u64(..300)));
            if begun.load(Relaxed) >= at_last_fault + LIFECYCLES_PER_FAULT {
                cause_a_fault();
                at_last_fault = begun.load(Relaxed);
            }
        }
        // If a client has failed, the others stop too.
        begun.fetch_add(count, Relaxed);
    });
}

fn kill_a_container(history: &History, home: &Home) {
    if let Some(name) = fastrand::choice(engine::containers(&home.host_id())) {
        history.during(Fault::Container(name.clone()), || {
            drop(engine::command(&["kill", &name]).output())
        });
    }
}

/// The writer hides its file, so that only the kernel's counts can tell it from the clients.
fn fill_the_disk(history: &History, daemon: &Daemon) {
    history.during(Fault::Disk, || {
        let writer = daemon.create();
        let stopped = writer.try_sh("exec 3> hidden; rm hidden; head -c 150M /dev/zero >&3; sleep 200", 0);
        assert_eq!(stopped.json(500)["code"], "DISK_LIMIT");
        writer.complete();
    });
}

/// Saves don't fit meanwhile, and no client is to blame.
fn fill_the_disk_from_outside(history: &History, home: &Home) {
    history.during(Fault::Disk, || {
        let foreign = home.path.join("foreign");
        std::fs::write(&foreign, vec![0; 150 << 20]).unwrap();
        sleep(Duration::from_secs(4));
        std::fs::remove_file(foreign).unwrap();
    });
}

#[derive(Debug)]
struct Footprint {
    heap_bytes: f64,
    descriptors: usize,
}

/// Once nothing but the pool is left. `metrics` is the path of that process's own metrics.
fn at_rest(daemon: &Daemon, api: &Api, metrics: &str, leftovers: usize) -> Footprint {
    eventually("all but the pool to go", || daemon.home.leftovers().len() == leftovers);
    // Idle threads end after 10 s.
    sleep(Duration::from_secs(12));
    let heap_bytes = |_| {
        sleep(Duration::from_millis(100));
        let text = String::from_utf8(api.send("GET", metrics, ()).bytes).unwrap();
        text.lines()
            .find_map(|line| line.strip_prefix("sandbox_heap_bytes ")?.parse().ok())
            .unwrap()
    };
    let descriptors = |_| {
        sleep(Duration::from_millis(100));
        std::fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().count()
    };
    // Housekeeping has buffers and files open now and then, so the least of a few looks counts.
    Footprint {
        heap_bytes: (0..5).map(heap_bytes).fold(f64::MAX, f64::min),
        descriptors: (0..5).map(descriptors).min().unwrap(),
    }
}

fn check_nothing_is_left(home: &Home, early: &Footprint, late: &Footprint) {
    assert_eq!(home.leftovers(), [""; 0]);
    let root = home.root().display().to_string();
    // This finds both a mount of the host's and any process of a container.
    let processes = std::fs::read_dir("/proc").unwrap();
    let mounts = processes.filter_map(|entry| std::fs::read_to_string(entry.ok()?.path().join("mountinfo")).ok());
    assert_eq!(mounts.filter(|mounts| mounts.contains(&root)).count(), 0);
    assert!(late.heap_bytes <= early.heap_bytes + HEAP_SLACK && late.descriptors <= early.descriptors);
}

#[test]
#[ignore = "very slow: `make soak` runs it"]
fn a_daemon_leaks_and_loses_nothing() {
    let total = lifecycles();
    let port = free_port().to_string();
    let home = Home::within("small-disk");
    let settings = [
        ("PORT", &*port),
        ("SANDBOX_POOL_SIZE", "2"),
        ("SANDBOX_MIN_FREE_DISK", "128m"),
    ];
    let start = |on_restart| home.start(&[&settings[..], &[("SANDBOX_ON_RESTART", on_restart)]].concat());
    let mut daemon = start("");
    let history = History::default();
    let mut clients = clients(port.parse().unwrap(), &history, None);
    // The kinds of fault take turns, so that a short soak has each of them too.
    let mut turns = (0..20).cycle();
    let mut phase = |count: usize, may_kill_the_daemon: bool| {
        run(&mut clients, count, || match turns.next().unwrap() {
            4 => history.during(Fault::Engine, || {
                for step in ["down", "up"] {
                    output_of(engine::script().args([step, &engine::name()]));
                }
            }),
            6 => fill_the_disk(&history, &daemon),
            0 | 16 => fill_the_disk_from_outside(&history, &home),
            turn @ (2 | 12) if may_kill_the_daemon => history.during(Fault::Daemon, || {
                daemon.stop(Signal::KILL);
                daemon = start(if turn == 2 { "" } else { "adopt" });
            }),
            _ => kill_a_container(&history, &home),
        });
        // Two pooled sandboxes have two folders and a container each, and on Docker a volume.
        at_rest(&daemon, &daemon, "/metrics", if engine::is_docker() { 8 } else { 6 })
    };
    // The daemon is killed only at first, since a new one would hide a leak.
    phase(total * 4 / 10, true);
    let early = phase(total / 10, false);
    let late = phase(total / 2, false);
    println!(
        "{total} lifecycles; faults: {}; halfway {early:?}; at the end {late:?}",
        history.summary()
    );
    assert!(
        home.mentions("less free disk than"),
        "no save or create has met the full disk"
    );
    drop(daemon);
    check_nothing_is_left(&home, &early, &late);
}

#[test]
#[ignore = "very slow: `make soak` runs it"]
fn a_fleet_with_egress_leaks_and_loses_nothing() {
    let total = (lifecycles() / 10).max(100);
    let web = Web::start();
    let mut nats = Nats::start(false);
    let port = free_port();
    let gateway = nats.gateway(&[("PORT", &port.to_string())]);
    let home = Home::new();
    let allow = format!("a.test:{}", web.port);
    let mut command = nats.host_command(&home, &[NAMES[0], NAMES[1], ("SANDBOX_EGRESS_ALLOW", &allow)]);
    let host = home.launch(&mut command, "taking runs").unwrap();
    let history = History::default();
    let mut clients = clients(port, &history, Some(web.port));
    let mut turns = (0..4).cycle();
    let mut phase = || {
        run(&mut clients, total / 2, || match turns.next().unwrap() {
            0 => history.during(Fault::Nats, || {
                nats.server = None;
                nats.up();
            }),
            _ => kill_a_container(&history, &home),
        });
        at_rest(&host, &gateway, &format!("/metrics?host={}", home.host_id()), 0)
    };
    let early = phase();
    let late = phase();
    let reached = web.heads.lock().unwrap().len();
    println!(
        "{total} lifecycles in a fleet; faults: {}; {reached} requests got out; halfway {early:?}; at the end {late:?}",
        history.summary()
    );
    assert!(reached > total / 2);
    drop(host);
    check_nothing_is_left(&home, &early, &late);
}
