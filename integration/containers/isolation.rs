//! What a sandbox can see and reach. Every listener here is the suite's own, in the engines' namespace.

use crate::harness::*;
use std::{
    io::Write,
    net::TcpListener,
    thread::{scope, spawn},
};

/// A port on all of the namespace's addresses that greets its first callers.
fn host_listener() -> u16 {
    let listener = TcpListener::bind("0.0.0.0:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    spawn(move || {
        listener
            .incoming()
            .take(20)
            .for_each(|stream| drop(stream.unwrap().write_all(b"hello")))
    });
    port
}

fn dial(address: &str, port: u16) -> String {
    format!(
        "net.connect({port}, '{address}').on('data', () => process.exit(0)).on('error', () => process.exit(1)); setTimeout(() => process.exit(1), 3000)"
    )
}

fn reaches(sandbox: &Sandbox, address: &str, port: u16) -> bool {
    sandbox.exec(&["node", "-e", &dial(address, port)]).status == 200
}

fn endpoint(sandbox: &Sandbox, field: &str) -> String {
    let networks = engine::inspect(sandbox.field("containerName"))["NetworkSettings"]["Networks"].take();
    networks.as_object().unwrap().values().next().unwrap()[field]
        .as_str()
        .unwrap()
        .to_owned()
}

/// Runs `check` while the sandbox listens on port 7000, as a look from inside it confirms.
fn while_listening(sandbox: &Sandbox, check: impl FnOnce()) {
    let listen = "net.createServer(s => s.on('error', () => {}).end('hello')).listen(7000); setInterval(() => fs.existsSync('stop') && process.exit(), 50)";
    scope(|scope| {
        scope.spawn(|| {
            sandbox.post(
                "/exec",
                json!({"command": "node", "args": ["-e", listen], "timeoutSeconds": 60}),
            )
        });
        eventually("the listener", || reaches(sandbox, "127.0.0.1", 7000));
        check();
        sandbox.write("stop", "");
    });
}

#[test]
fn by_default_neither_the_host_nor_a_neighbour_is_in_reach() {
    let port = host_listener();
    let network = format!("net-{}", new_id());
    let open = Daemon::start(&[("SANDBOX_NETWORK_EGRESS", "true"), ("SANDBOX_NETWORK", &network)]);
    let networked = open.create();
    let (gateway, address) = (endpoint(&networked, "Gateway"), endpoint(&networked, "IPAddress"));
    // A rootless engine's bridge is in a namespace of its own, so there the control shares the host's.
    let host = if engine::is_rootless() { "127.0.0.1" } else { &gateway };
    if engine::is_rootless() {
        engine::cli(&[
            "run",
            "--rm",
            "--network",
            "host",
            "--entrypoint",
            "node",
            SMALL_IMAGE,
            "-e",
            &dial(host, port),
        ]);
    } else {
        assert!(reaches(&networked, host, port), "the control");
    }

    let daemon = Daemon::start(&[]);
    let (sandbox, neighbour) = (daemon.create(), daemon.create());
    assert_eq!(
        sandbox.sh("tail -n +2 /proc/net/route; node -p 'Object.keys(os.networkInterfaces()).join()'"),
        "lo"
    );
    assert!(!reaches(&sandbox, host, port) && !reaches(&sandbox, "127.0.0.1", port));
    while_listening(&neighbour, || {
        assert!(reaches(&neighbour, "localhost", 7000) && !reaches(&sandbox, "127.0.0.1", 7000))
    });
    while_listening(&networked, || {
        assert!(reaches(&networked, &address, 7000) && !reaches(&sandbox, &address, 7000))
    });
}

#[test]
fn a_named_network_is_internal_unless_egress_is_on() {
    let network = format!("net-{}", new_id());
    let is_internal = || engine::cli(&["network", "inspect", "--format", "{{.Internal}}", &network]) == "true";
    let mut daemon = Daemon::start(&[("SANDBOX_NETWORK", &network)]);
    let (sandbox, neighbour) = (daemon.create(), daemon.create());
    assert!(is_internal());
    sandbox.post("/packages", json!({"packages": ["a"]})).error(409);
    let address = endpoint(&neighbour, "IPAddress");
    if engine::is_docker() {
        while_listening(&neighbour, || {
            assert!(reaches(&neighbour, &address, 7000) && !reaches(&sandbox, &address, 7000))
        });
        assert!(!reaches(
            &sandbox,
            &format!("{}.1", address.rsplit_once('.').unwrap().0),
            host_listener()
        ));
    } else {
        assert!(daemon.log().contains("can reach each other and the host"));
    }
    let refusal = Home::new().refusal(&[("SANDBOX_NETWORK", &network), ("SANDBOX_NETWORK_EGRESS", "true")]);
    assert!(
        refusal.contains(&network) && refusal.contains("Internal=true"),
        "{refusal}"
    );

    daemon.stop(rustix::process::Signal::KILL);
    let mut daemon = daemon
        .home
        .start(&[("SANDBOX_NETWORK", &network), ("SANDBOX_NETWORK_EGRESS", "true")]);
    assert!(!is_internal(), "the purge takes the network of the earlier run");
    assert!(
        Home::new()
            .refusal(&[("SANDBOX_NETWORK", &network)])
            .contains("Internal=false")
    );
    daemon.stop(rustix::process::Signal::TERM);
    assert_eq!(engine::everything(&daemon.home.host_id()), [""; 0]);
}

#[test]
fn with_egress_packages_are_installed() {
    let daemon = Daemon::start(&[("SANDBOX_NETWORK_EGRESS", "true")]);
    let sandbox = daemon.create();
    assert!(engine::everything(&daemon.home.host_id()).contains(&"sandbox-net".into()));
    // The registry is on the sandbox's own loopback, which every engine set-up can reach.
    registry::while_serving(&sandbox, || {
        sandbox
            .post("/packages", json!({"packages": ["extra@1.0.0"]}))
            .output(200);
        assert_eq!(
            sandbox.sh("node -p 'require(\"extra\") + require(\"./package.json\").dependencies.extra'"),
            "extra 1.0.0^1.0.0"
        );
        assert!(
            sandbox
                .post("/packages", json!({"packages": ["absent"]}))
                .output(500)
                .contains("404")
        );
    });
}

#[test]
fn the_helper_can_not_be_read_and_so_is_never_open_to_tracing() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    assert_eq!(
        sandbox.sh("stat -c %a /.sandbox/helper; cat /.sandbox/helper 2>&1 | grep -c denied"),
        "111\n1"
    );
    // `sleep` never protects itself, so this shows what the mode alone does, and what happens without it.
    let is_open = |mode: &str| {
        sandbox.sh(&format!(
            "install -m {mode} /bin/sleep /tmp/{mode}; /tmp/{mode} 60 &
             until grep -q ^{mode} /proc/$!/comm; do sleep 0.01; done; cat /proc/$!/maps >/dev/null 2>&1 && echo yes || echo no"
        ))
    };
    assert_eq!([is_open("555"), is_open("111")], ["yes", "no"]);
}

#[test]
fn an_image_that_links_the_helpers_folder_into_the_workspace_runs_no_command() {
    let image = format!("linked:{}", new_id());
    engine::derive_image(&image, "ln -s /workspace/a/b /.sandbox");
    // The control: in such a container, the sandbox's user can replace a file that is mounted there.
    let options = "run --rm --network none --read-only --user 1000 --tmpfs /workspace:mode=777 --entrypoint sh \
        --volume /etc/passwd:/.sandbox/helper:ro";
    let swap = "cd /workspace; mv a old; mkdir -p a/b; echo planted > a/b/helper; cat /.sandbox/helper";
    let mut control: Vec<&str> = options.split_whitespace().collect();
    control.extend([image.as_str(), "-c", swap]);
    assert_eq!(engine::cli(&control), "planted");

    let daemon = Daemon::start(&[("SANDBOX_IMAGE_ALLOW", &image)]);
    daemon.try_create(&new_id(), json!({"image": image})).error(500);
    drop(daemon);
    engine::cli(&["rmi", &image]);
}

mod each_kernel {
    use super::*;

    #[test]
    fn the_container_is_locked_down() {
        let daemon = Daemon::start(&[]);
        let sandbox = daemon.create();
        let privileges = "id -u; grep -E '^(Cap(Eff|Bnd)|NoNewPrivs)' /proc/self/status | cut -f2; awk '$2 == \"/\" { print substr($4, 1, 2) }' /proc/mounts";
        let locked = sandbox.sh(privileges);
        assert_eq!(locked, "1000\n0000000000000000\n0000000000000000\n1\nro");
        let control = engine::cli(&[
            "run",
            "--rm",
            "--network",
            "none",
            "--entrypoint",
            "sh",
            SMALL_IMAGE,
            "-c",
            privileges,
        ]);
        assert!(
            control.lines().count() == 5 && control.lines().zip(locked.lines()).all(|(open, locked)| open != locked),
            "{control}"
        );

        let writable = sandbox.sh(
        "for d in $(cut -d' ' -f2 /proc/mounts) /home/node /etc; do touch $d/.w 2>/dev/null && echo $d; done | sort -u",
    );
        let allowed = [
            "/dev/mqueue",
            "/dev/shm",
            "/tmp",
            "/var/tmp",
            "/workspace",
            "/workspace/node_modules",
        ];
        assert!(
            writable.contains("/tmp") && writable.lines().all(|folder| allowed.contains(&folder)),
            "{writable}"
        );
        let tmp = sandbox.sh("grep ' /tmp ' /proc/mounts");
        assert!(
            ["tmpfs", "nosuid", "nodev", "size=262144k"]
                .iter()
                .all(|word| tmp.contains(word)),
            "{tmp}"
        );
        assert_eq!(sandbox.sh("df --output=size /dev/shm | tail -n 1"), "1048576");
        assert_eq!(
            sandbox
                .sh("echo $TMPDIR; touch $TMPDIR/a; npm config get update-notifier; mkdir -p $(npm config get cache)"),
            "/workspace/.sandbox-tmp\nfalse"
        );
        assert!(!sandbox.has("entrypoint-ran"));

        let described = engine::inspect(sandbox.field("containerName"));
        assert_eq!(described["HostConfig"]["LogConfig"]["Type"], "none");
        let visible = sandbox
            .sh("env; cat /proc/[0-9]*/cmdline /proc/mounts; find / -xdev -type s 2>/dev/null || true")
            + &json!([described["Mounts"], described["Config"]["Env"]]).to_string();
        assert!(visible.contains("TMPDIR") && !visible.contains(TOKEN) && !visible.contains("engine.sock"));
    }

    #[test]
    fn the_operators_limits_and_runtime_reach_the_container() {
        // Podman can be given only the runtime that it has been set up with.
        let runtime = if engine::is_docker() {
            "runc".to_owned()
        } else {
            engine::cli(&["info", "--format", "{{.Host.OCIRuntime.Name}}"])
        };
        let limits = [
            ("SANDBOX_MEMORY_LIMIT", "300m"),
            ("SANDBOX_CPU_LIMIT", "0.5"),
            ("SANDBOX_PIDS_LIMIT", "77"),
            ("SANDBOX_SHM_SIZE", "32m"),
            ("SANDBOX_RUNTIME", &runtime),
        ];
        let daemon = Daemon::start(&limits);
        let sandbox = daemon.create();
        assert_eq!(sandbox.sh("df --output=size /dev/shm | tail -n 1"), "32768");
        if engine::enforces_limits() {
            let seen = sandbox.sh("cd /sys/fs/cgroup; if [ -d pids ]; then cat pids/pids.max memory/memory.limit_in_bytes cpu*/cpu.cfs_quota_us; else cat pids.max memory.max; cut -d' ' -f1 cpu.max; fi | uniq");
            assert_eq!(seen, "77\n314572800\n50000");
            assert_eq!(
                engine::inspect(sandbox.field("containerName"))["HostConfig"]["MemorySwap"],
                300 << 20
            );
        }
        assert!(
            Home::new()
                .refusal(&[("SANDBOX_RUNTIME", "no-such-runtime")])
                .contains("no-such-runtime")
        );
    }
}
