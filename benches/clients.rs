//! What the Python and TypeScript clients add to a command. The baseline is one request with the language's HTTP client.

use crate::{
    harness::{clients::*, *},
    lifecycle::settle,
    report::{Samples, Target, ceiling, latency},
};

const PYTHON: &str = r#"
import httpx, os, time
from sandbox_executor import Sandbox
http = httpx.Client(headers={"Authorization": "Bearer " + os.environ["SANDBOX_API_TOKEN"]})
with Sandbox.create() as sandbox:
    url = f"http://{os.environ['SANDBOX_URL']}/api/v1/sandboxes/{sandbox.id}/exec"
    ours = lambda: sandbox.exec(["true"]).exit_code
    bare = lambda: http.post(url, json={"command": "true"}).json()["exitCode"]
    for run in [ours, bare] * 2000:
        started = time.perf_counter()
        assert run() == 0
        print(time.perf_counter() - started)
"#;

const TYPESCRIPT: &str = r#"
import {Sandbox} from 'sandbox-executor';
await using sandbox = await Sandbox.create();
const url = `http://${process.env.SANDBOX_URL}/api/v1/sandboxes/${sandbox.id}/exec`;
const request = {method: 'POST', headers: {authorization: `Bearer ${process.env.SANDBOX_API_TOKEN}`}, body: '{"command":"true"}'};
const ours = () => sandbox.exec(['true']);
const bare = async () => (await fetch(url, request)).json();
const seconds = [];
for (const run of Array(2000).fill([ours, bare]).flat()) {
  const started = performance.now();
  if ((await run()).exitCode !== 0) throw new Error('it failed');
  seconds.push((performance.now() - started) / 1000);
}
console.log(seconds.join('\n'));
"#;

pub fn run() {
    let daemon = Daemon::start(&[]);
    settle();
    let python = succeeds(python(&daemon).args(["-c", PYTHON]));
    let typescript = succeeds(node(&daemon).args(["--input-type=module", "-e", TYPESCRIPT]));
    for (client, baseline, output) in [("Python", "httpx", python), ("TypeScript", "fetch", typescript)] {
        let [ours, bare] = Samples::from_alternating_lines(&output);
        let measure = format!("`true` through the {client} client");
        latency(&measure, &ours, (baseline, &bare), Target::None);
        ceiling(
            "the time that this adds",
            (ours.median() - bare.median()) * 1e3,
            1.5,
            "ms",
        );
    }
}
