//! File routes against nginx on the same files.

use crate::{
    harness::*,
    lifecycle::settle,
    peers::Nginx,
    report::{Samples, Target, ceiling, latency, row, throughput},
};
use std::{
    io::{Read, Write},
    process::Command,
    thread::scope,
};

const GIB: u64 = 1 << 30;

/// Reads to the end with large reads and no parsing, so that the client is not what is measured.
pub fn drain(mut stream: impl Read) -> u64 {
    let mut buffer = vec![0; 1 << 20];
    let mut total = 0;
    while let count @ 1.. = stream.read(&mut buffer).unwrap() {
        total += count as u64;
    }
    total
}

pub fn fetch(api: &Api, path: &str, at_least: u64) {
    assert!(drain(api.begin("GET", path, "Connection: close\r\n")) > at_least);
}

fn put(api: &Api, path: &str) {
    let mut stream = api.begin("PUT", path, &format!("Connection: close\r\nContent-Length: {GIB}\r\n"));
    let block = random_bytes(1 << 20);
    (0..1024).for_each(|_| stream.write_all(&block).unwrap());
    assert!(std::io::read_to_string(stream).unwrap().starts_with("HTTP/1.1 20"));
}

/// Seconds for each request, from 16 keep-alive connections for two seconds.
fn seconds_per_request(api: &Api, path: &str) -> f64 {
    let header = format!("Authorization: Bearer {TOKEN}");
    let report = output_of(Command::new("wrk").args([
        "-t1",
        "-c16",
        "-d2s",
        "-H",
        &header,
        &format!("http://{}{path}", api.address),
    ]));
    assert!(
        !report.contains("Non-2xx") && !report.contains("Socket errors"),
        "{report}"
    );
    1.0 / report
        .split_once("Requests/sec:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<f64>()
        .unwrap()
}

pub fn run() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.sh("head -c 1G /dev/urandom > big; mkdir small; for i in $(seq 10); do head -c 1024 big > small/$i; done");
    let nginx = Nginx::start(&daemon.home, sandbox.field("workspacePath"));
    settle();

    let big = sandbox.url("/files/raw?path=big");
    let (ours, theirs) = Samples::in_turn(9, || fetch(&daemon, &big, GIB), || fetch(&nginx.api, "/big", GIB));
    throughput(
        "`/files/raw`, 1 GiB",
        GIB,
        &ours,
        ("nginx", &theirs),
        Target::SpeedAtLeast(0.9),
    );
    scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| fetch(&daemon, &big, GIB)))));
    ceiling(
        "daemon memory, peak with 8 such downloads at once",
        daemon.memory_mib("VmHWM"),
        64.0,
        "MiB",
    );

    for (measure, route, same) in [
        ("read of 1 KiB", "/files/content?path=small/1", "/small/1"),
        ("list of 10", "/files?path=small", "/small/"),
    ] {
        let mut ours = Samples::default();
        let mut theirs = Samples::default();
        for _ in 0..3 {
            ours.0.push(seconds_per_request(&daemon, &sandbox.url(route)));
            theirs.0.push(seconds_per_request(&nginx.api, same));
        }
        let per_second = |seconds: f64| format!("{:.0}/s", 1.0 / seconds);
        row(
            &format!("{measure}, 16 clients"),
            &ours,
            ("nginx", &theirs),
            Target::SpeedAtLeast(0.3),
            per_second,
        );
    }

    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    for _ in 0..5 {
        for (samples, api, path) in [(&mut ours, &*daemon, big.as_str()), (&mut theirs, &nginx.api, "/big")] {
            sandbox.remove("big");
            settle();
            samples.time(|| put(api, path));
        }
    }
    throughput(
        "raw upload, 1 GiB",
        GIB,
        &ours,
        ("nginx", &theirs),
        Target::SpeedAtLeast(0.8),
    );
}

/// Fills `project/` with real sources and some media: about 5,000 files and 100 MB.
pub fn make_project(sandbox: &Sandbox) {
    sandbox.sh(
        "mkdir project; cd node_modules; tar c --exclude node_modules three remotion @types d3* framer-motion |
         tar x -C ../project; head -c 50M /dev/urandom > ../project/footage",
    );
}

pub fn archives() {
    let daemon = Daemon::start(&[("SANDBOX_IMAGE", "")]);
    let sandbox = daemon.create();
    make_project(&sandbox);
    let mut tar = Command::new("sh");
    tar.args(["-ec", "tar czf - --exclude node_modules . | cat > /dev/null"])
        .current_dir(sandbox.field("workspacePath"));
    let export = || fetch(&daemon, &sandbox.url("/workspace/archive"), 50 << 20);
    let (ours, theirs) = Samples::in_turn(5, export, || drop(output_of(&mut tar)));
    latency(
        "export of a project",
        &ours,
        ("`tar czf`", &theirs),
        Target::SpeedAtLeast(1.0),
    );
}
