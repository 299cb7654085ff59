//! Creating, first use and destroying, with the real runtime image.

use crate::{
    cli_design::{Container, RUNTIME_IMAGE, make_cold_image},
    harness::*,
    report::{Samples, Target, ceiling, latency},
};
use std::{process::Command, thread::sleep};

/// Lets the pool refill, and writes out what the last step left dirty, so that the next does not pay for it.
pub fn settle() {
    sleep(Duration::from_millis(1200));
    rustix::fs::sync();
}

fn used_mb(daemon: &Daemon, id: &str) -> f64 {
    let folders = [
        daemon.home.root().join(id),
        daemon
            .home
            .root()
            .join(".executor/cells")
            .join(daemon.home.host_id())
            .join(id),
    ];
    let total = output_of(Command::new("du").args(["-scx", "--block-size=1"]).args(folders));
    total
        .lines()
        .last()
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1e6
}

pub fn create() {
    make_cold_image();
    let home = Home::new();
    let mut copied = Samples::default();
    let mut pooled = Samples::default();
    let mut pooled_exec = Samples::default();
    for _ in 0..5 {
        settle();
        copied.time(|| Container::create(&home));
    }
    let daemon = home.start(&[("SANDBOX_IMAGE", RUNTIME_IMAGE), ("SANDBOX_POOL_SIZE", "")]);
    settle();
    ceiling("daemon memory, idle", daemon.memory_mib("VmRSS"), 20.0, "MiB");
    for round in 0..20 {
        settle();
        let sandbox = pooled_exec.time(|| {
            let sandbox = pooled.time(|| daemon.create());
            sandbox.exec(&["test", "-e", "node_modules/remotion"]).json(200);
            sandbox
        });
        if round == 0 {
            ceiling(
                "disk for an unused sandbox",
                used_mb(&daemon, sandbox.field("id")),
                5.0,
                "MB",
            );
        }
        sandbox.complete();
    }
    latency(
        "create, from the pool",
        &pooled,
        ("CLI design", &copied),
        Target::SpeedAtLeast(300.0),
    );
    latency(
        "the same, and a first command",
        &pooled_exec,
        ("CLI design", &copied),
        Target::None,
    );
    drop(daemon);

    let daemon = home.start(&[("SANDBOX_IMAGE", RUNTIME_IMAGE)]);
    let mut cold = Samples::default();
    let mut bare = Samples::default();
    for _ in 0..20 {
        let sandbox = cold.time(|| daemon.create());
        sandbox.exec(&["test", "-e", "node_modules/remotion"]).json(200);
        sandbox.complete();
        bare.time(|| Container::run(&home, RUNTIME_IMAGE));
    }
    latency("create, pool off", &cold, ("`run -d`", &bare), Target::TimeAtMost(1.3));
}

pub fn render() {
    const BROWSER: &str = "--browser-executable=/workspace/node_modules/.remotion/headless-shell";
    let still = [
        "npx",
        "remotion",
        "still",
        "Main",
        "out/a.png",
        "--frame=36",
        "--scale=0.25",
        BROWSER,
    ];
    let render = [
        "npx",
        "remotion",
        "render",
        "Main",
        "out/video.mp4",
        "--frames=0-29",
        BROWSER,
    ];
    // A new scene with other imports than the template's, as an agent would write.
    let scene = include_str!("scene.tsx");
    make_cold_image();
    let daemon = Daemon::start(&[("SANDBOX_IMAGE", RUNTIME_IMAGE), ("SANDBOX_POOL_SIZE", "")]);
    let [mut our_still, mut their_still, mut our_end, mut their_end] = Default::default();
    let mut written = 0.0;
    for _ in 0..3 {
        settle();
        let sandbox = Samples::time(&mut our_still, || {
            let sandbox = daemon.create();
            sandbox.write("src/root.tsx", scene);
            sandbox.exec(&still).json(200);
            sandbox
        });
        written = used_mb(&daemon, sandbox.field("id"));
        sandbox.exec(&render).json(200);
        Samples::time(&mut our_end, || sandbox.complete());

        settle();
        let container = Samples::time(&mut their_still, || {
            let container = Container::create(&daemon.home);
            std::fs::write(container.workspace.join("src/root.tsx"), scene).unwrap();
            container.exec(&still);
            container
        });
        container.exec(&render);
        Samples::time(&mut their_end, || drop(container));
    }
    latency(
        "create, edit and first still",
        &our_still,
        ("CLI design, with no bundler cache", &their_still),
        Target::SpeedAtLeast(4.0),
    );
    ceiling("disk after that still", written, 50.0, "MB");
    latency(
        "destroy after a render",
        &our_end,
        ("CLI design", &their_end),
        Target::SpeedAtLeast(10.0),
    );
}

pub fn crowd() {
    let daemon = Daemon::start(&[]);
    let mut sandboxes = Vec::new();
    let [few, many] = [10, 100].map(|count| {
        sandboxes.resize_with(count, || daemon.create());
        sandboxes.iter().for_each(|sandbox| drop(sandbox.sh("true")));
        settle();
        let mut turns = sandboxes.iter().cycle();
        let exec = Samples::of(2000, || drop(turns.next().unwrap().exec(&["true"]).json(200)));
        (
            exec,
            Samples::of(5000, || drop(turns.next().unwrap().read("package.json"))),
        )
    });
    latency(
        "exec among 100 sandboxes",
        &many.0,
        ("among 10", &few.0),
        Target::TimeAtMost(1.5),
    );
    latency(
        "read among 100 sandboxes",
        &many.1,
        ("among 10", &few.1),
        Target::TimeAtMost(1.5),
    );
}

/// The baseline is the same burst on a daemon whose pool stays at two.
pub fn burst() {
    const CREATES: usize = 20;
    let run_burst = |daemon: &Daemon, samples: &mut Samples| {
        let start_one = || daemon.create().exec(&["true"]).json(200);
        samples.time(|| std::thread::scope(|scope| (0..CREATES).for_each(|_| drop(scope.spawn(start_one)))));
        daemon.end_all();
    };
    let measure = |pool_size: &str, pool_after_burst: usize| {
        let daemon = Daemon::start(&[("SANDBOX_IMAGE", RUNTIME_IMAGE), ("SANDBOX_POOL_SIZE", pool_size)]);
        let mut first = Samples::default();
        let mut repeated = Samples::default();
        settle();
        run_burst(&daemon, &mut first);
        for _ in 0..3 {
            let full = format!("sandbox_sandboxes{{state=\"pooled\"}} {pool_after_burst}\n");
            eventually("the pool", || {
                String::from_utf8_lossy(&daemon.send("GET", "/metrics", ()).bytes).contains(&full)
            });
            settle();
            run_burst(&daemon, &mut repeated);
        }
        [first, repeated]
    };
    let [first, repeated] = measure("", CREATES);
    let [first_fixed, repeated_fixed] = measure("2", 2);
    latency(
        "20 creates at once, each with a command",
        &first,
        ("a pool of two", &first_fixed),
        Target::None,
    );
    latency(
        "the same, repeated",
        &repeated,
        ("a pool of two", &repeated_fixed),
        Target::SpeedAtLeast(10.0),
    );
}
