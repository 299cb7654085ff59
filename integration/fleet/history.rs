//! The history of a fleet, of which each host has a part.

use crate::harness::{fleet::*, *};

#[test]
#[ignore = "it uses both engines, so `make test` runs it once"]
fn a_gateway_lists_the_runs_of_all_hosts_and_names_one_that_is_silent() {
    let nats = Nats::start(false);
    let gateway = nats.gateway(&[]);
    let machines = [Machine::new(), Machine::new()];
    let one_place = [("MAX_SANDBOXES", "1")];
    let _staying = nats.host(&machines[0], &Home::new(), "docker", &one_place);
    eventually("the host", || gateway.send("GET", "/ready", ()).status == 200);
    let first = gateway.create();
    let leaving = nats.host(&machines[1], &Home::new(), "podman", &one_place);
    let second = gateway.create();
    second.try_sh("exit 3", 0).json(500);
    second.complete();

    let list = |query: &str| gateway.send("GET", &format!("/api/v1/runs?{query}"), ()).json(200);
    let page = list("limit=1");
    assert_eq!(page["runs"][0]["workflowExecutionId"], second.execution_id);
    assert!(page["silentHosts"].is_null());
    let next = list(&format!("before={}", page["next"].as_str().unwrap()));
    assert_eq!(next["runs"][0]["workflowExecutionId"], first.execution_id);
    let printed = output_of(&mut gateway.client(&["logs", &second.execution_id]));
    assert!(printed.contains("exit status 3"), "{printed}");

    leaving.signal(Signal::STOP);
    let page = list("");
    leaving.signal(Signal::CONT);
    assert_eq!(page["silentHosts"], json!([leaving.home.host_id()]));
    assert_eq!(page["runs"].as_array().unwrap().len(), 1);
}
