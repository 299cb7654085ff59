//! A create and a first command through E2B's Python SDK. The baseline is the same through our own.

use crate::{
    harness::{clients::*, e2b::*, *},
    lifecycle::settle,
    report::{Samples, Target, ceiling, latency},
};

/// The pause lets the pool fill again. The first round, which opens the connections, is not printed.
const PYTHON: &str = r#"
import e2b, sandbox_executor, time
client = sandbox_executor.Client()
def theirs():
    sandbox = e2b.Sandbox.create()
    assert sandbox.commands.run("echo 1").stdout == "1\n"
    return sandbox.kill
def ours():
    sandbox = sandbox_executor.Sandbox.create(client=client)
    assert sandbox.exec(["bash", "-l", "-c", "echo 1"]).stdout == "1\n"
    return sandbox.close
for number, run in enumerate([theirs, ours] * 21):
    started = time.perf_counter()
    end = run()
    if number > 1:
        print(time.perf_counter() - started)
    end()
    time.sleep(0.7)
"#;

pub fn run() {
    let daemon = Daemon::start(&[E2B[0], ("SANDBOX_IMAGE", E2B_IMAGE), ("SANDBOX_POOL_SIZE", "2")]);
    settle();
    let output = succeeds(daemon.with_e2b(python(&daemon), "newest").args(["-c", PYTHON]));
    let [theirs, ours] = Samples::from_alternating_lines(&output);
    latency(
        "a create and a command through E2B's SDK",
        &theirs,
        ("our own SDK", &ours),
        Target::None,
    );
    ceiling("the same", theirs.median() * 1e3, 50.0, "ms");
}
