//! The egress proxy, against squid.

use crate::{
    harness::{outside::*, *},
    lifecycle::settle,
    report::{Samples, Target, latency, throughput},
};
use std::process::{Command, Stdio};

const GIB: u64 = 1 << 30;

/// The same client on both sides: bash opens a tunnel and dd drains it.
fn download(proxy_port: u16, port: u16) -> [String; 3] {
    let script = format!(
        r"exec 3<>/dev/tcp/127.0.0.1/{proxy_port}; printf 'CONNECT {OUTSIDE}:{port} HTTP/1.1\r\n\r\n' >&3; read -r <&3
        printf 'GET /bytes/{GIB} HTTP/1.0\r\n\r\n' >&3; dd bs=1M of=/dev/null <&3 2>&1 | grep -q '^1073741'"
    );
    ["bash".into(), "-ec".into(), script]
}

pub fn run() {
    let home = Home::new();
    let port = Web::start().port;
    let squid_port = free_port();
    let configuration = format!(
        "http_port 127.0.0.1:{squid_port}\nhttp_access allow all\ncache deny all\naccess_log none\ncache_log /dev/null\n\
         pid_filename none\npinger_enable off\nvisible_hostname bench\ndns_nameservers 127.0.0.1\n"
    );
    std::fs::write(home.path.join("squid.conf"), configuration).unwrap();
    let mut squid = Command::new("/usr/sbin/squid");
    let _squid = Server::start(
        squid.arg("-Nf").arg(home.path.join("squid.conf")).stderr(Stdio::null()),
        squid_port,
    )
    .killed_on_drop();

    let allow = format!("{OUTSIDE}:{port}");
    let daemon = home.start(&[NAMES[1], ("SANDBOX_EGRESS_ALLOW", &allow), ("SANDBOX_POOL_SIZE", "")]);
    let sandbox = daemon.create();
    settle();
    let (ours, theirs) = Samples::in_turn(
        5,
        || {
            drop(
                sandbox
                    .exec(&download(3128, port).each_ref().map(String::as_str))
                    .json(200),
            )
        },
        || drop(output_of(Command::new("env").args(download(squid_port, port)))),
    );
    throughput(
        "1 GiB through a tunnel",
        GIB,
        &ours,
        ("squid", &theirs),
        Target::SpeedAtLeast(0.5),
    );

    let without_egress = Daemon::start(&[("SANDBOX_POOL_SIZE", "")]);
    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    for _ in 0..10 {
        settle();
        theirs.time(|| without_egress.create()).complete();
        settle();
        ours.time(|| daemon.create()).complete();
    }
    latency(
        "create with egress, from the pool",
        &ours,
        ("from the pool, with none", &theirs),
        Target::None,
    );
}
