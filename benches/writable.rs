//! A create whose image has a large environment that the run may change.

use crate::{
    harness::*,
    lifecycle::settle,
    report::{Samples, Target, latency},
};

const IMAGE: &str = "sandbox-executor-large-task:local";
/// Writes 50,000 files, with 2 GiB in all.
const MAKE_ENVIRONMENT: &str = r#"python3 -c '
import os
content = os.urandom(43_000)
for folder in range(500):
    os.makedirs(f"/opt/venv/{folder}")
    for name in range(100):
        open(f"/opt/venv/{folder}/{name}.py", "wb").write(content)'"#;

fn time_create(daemon: &Daemon, writable: &[&str], samples: &mut Samples) {
    settle();
    let sandbox = samples.time(|| daemon.create_with(json!({"writable": writable})));
    sandbox.sh("test -f /opt/venv/499/99.py");
    sandbox.complete();
}

pub fn run() {
    engine::derive_image(IMAGE, MAKE_ENVIRONMENT);
    let home = Home::new();
    let [mut first, mut overlaid, mut without, mut copied] = Default::default();
    let daemon = home.start(&[("SANDBOX_IMAGE", IMAGE)]);
    time_create(&daemon, &["/opt/venv"], &mut first);
    for _ in 0..10 {
        time_create(&daemon, &["/opt/venv"], &mut overlaid);
        time_create(&daemon, &[], &mut without);
    }
    drop(daemon);
    let daemon = home.start(&[("SANDBOX_IMAGE", IMAGE), ("SANDBOX_COPY_MODULES", "true")]);
    // This one fills the cache.
    time_create(&daemon, &["/opt/venv"], &mut Samples::default());
    for _ in 0..3 {
        time_create(&daemon, &["/opt/venv"], &mut copied);
    }
    drop(daemon);
    engine::cli(&["rmi", IMAGE]);
    let measure = "create with 2 GiB in 50,000 files writable";
    latency(
        measure,
        &overlaid,
        ("a cold create without", &without),
        Target::TimeAtMost(1.5),
    );
    latency("the same", &overlaid, ("copying them", &copied), Target::None);
    latency("the first such create", &first, ("copying them", &copied), Target::None);
}
