//! Files that are larger than a connection's buffers.

use crate::harness::*;
use std::io::Read;

const RAW: &str = "/files/raw?path=node_modules/large";

#[test]
fn a_large_file_arrives_exactly_whole_or_in_part_on_a_connection_that_stays_usable() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let content = random_bytes((130 << 20) + 1);
    sandbox.send("PUT", RAW, &content).json(200);
    // A reply with no body must leave nothing behind for the next one on its connection.
    assert_eq!(
        sandbox.send("HEAD", RAW, ()).header("content-length"),
        content.len().to_string()
    );
    let part = daemon.open("GET", &sandbox.url(RAW), &[("range", "bytes=1001-99999999")], ());
    assert!(Reply::from(part).bytes == content[1001..100_000_000]);

    let mut body = daemon.open("GET", &sandbox.url(RAW), &[], ()).into_body().into_reader();
    // The connection's buffers fill up meanwhile.
    assert_eq!(sandbox.sh("sleep 0.5; echo alive"), "alive");
    let mut received = Vec::new();
    body.read_to_end(&mut received).unwrap();
    assert!(received == content);
}

#[test]
fn a_large_file_that_shrinks_or_whose_sandbox_ends_breaks_the_connection() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let is_broken_by = |change: &dyn Fn()| {
        sandbox.sh("truncate -s 300M node_modules/large");
        let mut body = daemon.open("GET", &sandbox.url(RAW), &[], ()).into_body().into_reader();
        change();
        std::io::copy(&mut body, &mut std::io::sink()).is_err()
    };
    assert!(!is_broken_by(&|| {}));
    for size in ["0", "150M", "-1"] {
        assert!(
            is_broken_by(&|| drop(sandbox.sh(&format!("truncate -s {size} node_modules/large")))),
            "{size}"
        );
    }
    assert!(is_broken_by(&|| sandbox.complete()));
}
