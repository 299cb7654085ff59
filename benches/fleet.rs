//! What a gateway costs.

use crate::{
    files::fetch,
    harness::{fleet::*, *},
    lifecycle::settle,
    report::{Samples, Target, ceiling, latency, throughput},
};
use futures::StreamExt;
use std::{
    sync::Mutex,
    thread::{scope, sleep},
    time::Instant,
};

const GIB: u64 = 1 << 30;

/// From one connection to another in messages of the gateway's size, with a window so that none is dropped.
async fn through_nats(port: u16) {
    let connect = || {
        async_nats::ConnectOptions::with_user_and_password("gateway".into(), "gatewaysesame".into())
            .connect(format!("127.0.0.1:{port}"))
    };
    let sender = connect().await.unwrap();
    let receiver = connect().await.unwrap();
    let mut messages = receiver.subscribe("bench").await.unwrap();
    receiver.request("$JS.API.INFO", "".into()).await.unwrap();
    let window = tokio::sync::Semaphore::new(32);
    let payload = bytes::Bytes::from(random_bytes(256 << 10));
    let count = GIB >> 18;
    let send = async {
        for _ in 0..count {
            window.acquire().await.unwrap().forget();
            sender.publish("bench", payload.clone()).await.unwrap();
        }
    };
    tokio::join!(
        send,
        messages
            .by_ref()
            .take(count as usize)
            .for_each(async |_| window.add_permits(1))
    );
}

pub fn run() {
    let nats = Nats::start(false);
    let machines = [Machine::new(), Machine::new()];
    let gateway = nats.gateway(&[("SANDBOX_CLAIM_TIMEOUT", "20m")]);
    let host = |at: usize, capacity| {
        nats.host(
            &machines[at],
            &Home::new(),
            &engine::name(),
            &[("MAX_SANDBOXES", capacity)],
        )
    };
    let small = host(0, "10");
    let direct = Daemon::start(&[]);
    let far = gateway.create();
    let near = direct.create();
    let (ours, theirs) = Samples::in_turn(
        1000,
        || drop(far.exec(&["true"]).json(200)),
        || drop(near.exec(&["true"]).json(200)),
    );
    latency(
        "exec of `true` through a gateway",
        &ours,
        ("a single daemon", &theirs),
        Target::None,
    );
    ceiling(
        "what the gateway adds to it",
        (ours.median() - theirs.median()) * 1e3,
        3.0,
        "ms",
    );

    far.sh("head -c 1G /dev/urandom > big");
    settle();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (ours, theirs) = Samples::in_turn(
        5,
        || fetch(&gateway, &far.url("/files/raw?path=big"), GIB),
        || runtime.block_on(through_nats(nats.port)),
    );
    throughput(
        "`/files/raw`, 1 GiB, through a gateway",
        GIB,
        &ours,
        ("NATS alone", &theirs),
        Target::SpeedAtLeast(0.5),
    );
    ceiling(
        "peak memory of gateway or host meanwhile",
        gateway.memory_mib("VmHWM").max(small.memory_mib("VmHWM")),
        64.0,
        "MiB",
    );
    far.complete();

    let _large = host(1, "30");
    let places = Mutex::new(Vec::new());
    let started = Instant::now();
    let run = || {
        let sandbox = gateway.create();
        places
            .lock()
            .unwrap()
            .push(std::path::Path::new(sandbox.field("workspacePath")).starts_with(small.home.root()));
        sleep(Duration::from_secs(5));
        sandbox.complete();
    };
    scope(|scope| (0..200).for_each(|_| drop(scope.spawn(run))));
    let on_small = places.lock().unwrap().iter().filter(|is_small| **is_small).count();
    let rest = 200 - on_small;
    let seconds = started.elapsed().as_secs();
    println!(
        "| 200 queued runs of 5 s, on hosts with 10 and 30 places | {on_small} and {rest}, in {seconds} s | | by capacity: 50 and 150 | | none |"
    );
}
