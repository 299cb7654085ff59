//! Many lifecycles, while clients hang up and containers, the engine and the daemon are killed.

use crate::harness::*;
use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::{
        RwLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::{scope, sleep},
};

const CLIENTS: usize = 16;

/// One attempt, which any fault may break off.
fn attempt(port: u16, method: &str, path: &str, body: &str, hang_up: bool) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
    let head =
        format!("Host: test\r\nConnection: close\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{method} /api/v1/sandboxes{path} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes()).ok()?;
    if hang_up {
        sleep(Duration::from_millis(fastrand::u64(..100)));
        return None;
    }
    let mut reply = String::new();
    let read = stream.read_to_string(&mut reply);
    assert!(!read.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "{method} {path} hangs");
    let (head, body) = read.ok().and(reply.split_once("\r\n\r\n"))?;
    Some((head[9..12].parse().unwrap(), body.into()))
}

/// Repeats a request until it gets one of these statuses.
fn insist(port: u16, method: &str, path: &str, body: &str, statuses: &[u16]) -> (u16, String) {
    let mut last = None;
    for _ in 0..600 {
        last = attempt(port, method, path, body, fastrand::u8(..12) == 0);
        match last {
            Some(reply) if statuses.contains(&reply.0) => return reply,
            _ => sleep(Duration::from_millis(500)),
        }
    }
    panic!("{method} {path} keeps failing: {last:?}");
}

/// `saved` is the last write under this client's key that the daemon has acknowledged.
fn lifecycle(port: u16, key: Option<&str>, saved: &mut Option<String>) {
    let id = new_id();
    let (file, runs) = (format!("/{id}/files/raw?path=file"), format!("/{id}/files/raw?path=node_modules/runs"));
    insist(port, "POST", "", &json!({"workflowExecutionId": id, "workspaceKey": key}).to_string(), &[200, 201]);
    if let Some(saved) = saved.as_ref().filter(|_| key.is_some()) {
        assert_eq!(&insist(port, "GET", &file, "", &[200, 404]).1, saved, "a saved write was lost");
    }
    insist(port, "PUT", &file, &id, &[200]);
    let command = script("echo >> node_modules/runs; sleep 0.1").to_string();
    let ran = attempt(port, "POST", &format!("/{id}/exec"), &command, fastrand::u8(..6) == 0)
        .is_some_and(|reply| reply.0 == 200);
    insist(port, "POST", &format!("/{id}/exec"), r#"{"command":"true"}"#, &[200]);
    let (status, lines) = insist(port, "GET", &runs, "", &[200, 404]);
    assert!(if status == 200 { lines == "\n" || !ran && lines.is_empty() } else { !ran }, "{ran} {status} {lines:?}");
    assert_eq!(insist(port, "GET", &file, "", &[200, 404]).1, id, "an acknowledged write was lost");
    insist(port, "POST", &format!("/{id}/complete"), "", &[200, 404]);
    *saved = key.map(|_| id).or(saved.take());
}

/// Resident memory, its anonymous part, and descriptors, once nothing but the pool is left.
fn at_rest(daemon: &Daemon) -> (f64, f64, usize) {
    eventually("all but the pool to go", || daemon.home.leftovers().len() == if engine::is_docker() { 8 } else { 6 });
    sleep(Duration::from_secs(12));
    (
        daemon.memory_mib("VmRSS"),
        daemon.memory_mib("RssAnon"),
        std::fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().count(),
    )
}

#[test]
#[ignore = "very slow: `make soak` runs it"]
fn a_soak_leaks_and_loses_nothing() {
    let total: usize = std::env::var("LIFECYCLES").map_or(1000, |count| count.parse().unwrap());
    let (port, home) = (free_port(), Home::new());
    let start =
        || home.start(&[("PORT", &port.to_string()), ("SANDBOX_ON_RESTART", "adopt"), ("SANDBOX_POOL_SIZE", "2")]);
    let (daemon, begun, mut faults) = (RwLock::new(start()), AtomicUsize::new(0), [0; 3]);
    let mut saved = vec![None; CLIENTS];
    let mut run_until = |end: usize, may_kill_the_daemon: bool| {
        scope(|scope| {
            let (begun, mut clients) = (&begun, Vec::new());
            for (index, saved) in saved.iter_mut().enumerate() {
                clients.push(scope.spawn(move || {
                    while begun.fetch_update(Relaxed, Relaxed, |count| (count < end).then_some(count + 1)).is_ok() {
                        lifecycle(port, fastrand::bool().then_some(&format!("client-{index}")), saved);
                    }
                }));
            }
            let mut last = begun.load(Relaxed);
            while clients.iter().any(|client| !client.is_finished()) {
                sleep(Duration::from_millis(fastrand::u64(..300)));
                // By lifecycles, so that a slow engine gets as many faults as a fast one.
                if begun.load(Relaxed) >= last + 10 {
                    let fault = match fastrand::u8(..10) {
                        0 => 1,
                        1 | 2 if may_kill_the_daemon => 2,
                        _ => 0,
                    };
                    match fault {
                        0 => drop(
                            fastrand::choice(engine::containers(&home.host_id()))
                                .map(|name| engine::command(&["kill", &name]).output()),
                        ),
                        1 => ["down", "up"]
                            .iter()
                            .for_each(|step| drop(output_of(engine::script().args([*step, &engine::name()])))),
                        _ => {
                            let mut daemon = daemon.write().unwrap();
                            daemon.stop(Signal::KILL);
                            *daemon = start();
                        }
                    }
                    (faults[fault], last) = (faults[fault] + 1, begun.load(Relaxed));
                }
            }
        });
        at_rest(&daemon.read().unwrap())
    };
    // The daemon is killed only at first, since a new one would hide a leak.
    let (part, rest) = (total * 4 / 10, total / 10);
    run_until(part, true);
    daemon.write().unwrap().stop(Signal::TERM);
    *daemon.write().unwrap() = start();
    let (early, late) = (run_until(part + rest, false), run_until(total, false));
    println!(
        "{total} lifecycles; containers, engines, daemons killed: {faults:?}; MiB, anonymous MiB and descriptors: {early:.1?}, then {late:.1?}"
    );

    drop(daemon);
    assert_eq!(home.leftovers(), [""; 0]);
    let root = home.root().display().to_string();
    // This finds both a mount of the host's and any process of a container.
    let mounts = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| std::fs::read_to_string(entry.ok()?.path().join("mountinfo")).ok());
    assert_eq!(mounts.filter(|mounts| mounts.contains(&root)).count(), 0);
    assert!(late.0 <= early.0 * 1.1 && late.2 <= early.2);
    // Mapped code could hide a leak. The heap's fragments take about 1 MiB more, and level off by 300 lifecycles.
    assert!(late.1 <= early.1 + 1.5);
}
