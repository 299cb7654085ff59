//! What differs under gVisor, where the host sees none of a sandbox's processes. `make test-guest` runs these tests.

use crate::harness::*;

#[test]
#[ignore = "it needs gVisor, which `make test-guest` has"]
fn commands_meet_gvisors_kernel_and_none_outlives_its_timeout() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    assert!(sandbox.sh("dmesg").contains("gVisor"));
    assert!(!daemon.log().contains("does not enforce"));
    assert_eq!(
        sandbox.sh("id -u; grep ^CapEff /proc/self/status | cut -f2; touch /etc/a 2>/dev/null || echo refused"),
        "1000\n0000000000000000\nrefused"
    );

    let sleepers = || sandbox.sh("cat /proc/[0-9]*/comm 2>/dev/null | grep -c sleep || true");
    let mut detaching = script("trap '' TERM HUP; (setsid sleep 600 &); sleep 600");
    detaching["timeoutSeconds"] = 30.into();
    let command = sandbox.detach(detaching);
    eventually("the control: both of them running", || sleepers() == "2");
    assert_eq!(sandbox.result(&command)["code"], "TIMEOUT");
    assert_eq!(sleepers(), "0");
}

#[test]
#[ignore = "it needs gVisor, which `make test-guest` has"]
fn a_sandbox_that_passes_a_limit_is_restarted_with_its_workspace() {
    let daemon = Daemon::start(&[("SANDBOX_MEMORY_LIMIT", "200m"), ("SANDBOX_PIDS_LIMIT", "128")]);
    let sandbox = daemon.create();
    sandbox.sh("echo kept > work");
    let take_memory = |size: &str| format!("dd if=/dev/zero of=/dev/null count=1 iflag=fullblock bs={size}");
    let fork = |count: u32| format!("for i in $(seq {count}); do sleep 600 & done; sleep 5");
    for (within, past) in [(take_memory("50M"), take_memory("400M")), (fork(5), fork(200))] {
        sandbox.sh(&within);
        let failure = sandbox.try_sh(&past, 0).json(500);
        assert_eq!(failure["code"], "INTERRUPTED", "{past}: {failure}");
        assert_eq!(sandbox.sh("cat work"), "kept");
    }
}

#[test]
#[ignore = "it needs gVisor, which `make test-guest` has"]
fn runsc_with_its_default_flags_is_refused_with_the_flags_that_it_needs() {
    let refusal = Home::new().refusal(&[("SANDBOX_RUNTIME", "runsc-with-defaults")]);
    assert!(refusal.contains("--network=none"), "{refusal}");
    assert!(!refusal.contains("SANDBOX_ROOT"), "{refusal}");
}
