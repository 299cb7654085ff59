//! Too much at once.

use crate::harness::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::{
    io::{Read, Write},
    net::TcpStream,
};

pub fn allow_many_connections() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most,
            maximum: most,
        },
    )
    .unwrap();
}

fn count(daemon: &Daemon, what: &str) -> usize {
    std::fs::read_dir(format!("/proc/{}/{what}", daemon.pid()))
        .unwrap()
        .count()
}

fn status(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

fn has_been_refused(stream: &TcpStream) -> bool {
    let mut start = [0; 12];
    stream.set_nonblocking(true).unwrap();
    let has_reply = stream.peek(&mut start).is_ok();
    stream.set_nonblocking(false).unwrap();
    has_reply && start.ends_with(b"429")
}

#[test]
fn idle_and_slow_connections_make_way_for_real_ones() {
    allow_many_connections();
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let busy = sandbox.stream(script("until [ -e go ]; do sleep 0.1; done"));
    let connect = |_| {
        TcpStream::connect(&daemon.address)
            .and_then(|mut slow| slow.write_all(b"GET /hea").map(|()| slow))
            .unwrap()
    };
    let _slow: Vec<TcpStream> = (0..3400).map(connect).collect();
    Api::new(&daemon.address)
        .send("PUT", &sandbox.url("/files/raw?path=go"), "")
        .json(200);
    assert_eq!(busy.last().unwrap().data["exitCode"], 0);
    assert!((3000..3150).contains(&count(&daemon, "fd")) && daemon.memory_mib("VmHWM") < 200.0);
}

#[test]
fn one_sandboxs_stalled_readers_and_large_bodies_starve_no_other() {
    allow_many_connections();
    let daemon = Daemon::start(&[]);
    let (crowded, other) = (daemon.create(), daemon.create());
    crowded.sh("truncate -s 1G large");
    other.sh("truncate -s 2M large");
    let begin_body = |_| {
        let mut stream = daemon.begin(
            "PUT",
            &other.url("/files/content?path=a"),
            "Content-Length: 90000000\r\n",
        );
        stream.write_all(&[b' '; 100_000]).map(|()| stream).unwrap()
    };
    let bodies: Vec<TcpStream> = (0..8).map(begin_body).collect();
    let mut stalled: Vec<TcpStream> = (0..530)
        .map(|_| daemon.begin("GET", &crowded.url("/files/raw?path=large"), ""))
        .collect();
    // A request sent any earlier could hold the last of the 512 places while the readers arrive, and then leave it free.
    eventually("the readers past the limit to be refused", || {
        stalled.iter().filter(|stream| has_been_refused(stream)).count() >= 530 - 512
    });
    let refused = crowded.get("/files");
    refused.error(429);
    assert_eq!(refused.header("retry-after"), "2");

    other.write("small", "fine");
    assert_eq!(
        (other.sh("cat small"), other.read("large").len()),
        ("fine".into(), 2 << 20)
    );
    daemon.send("GET", "/health", ()).json(200);
    let statuses: Vec<String> = stalled.iter_mut().map(status).collect();
    assert_eq!(
        ["200", "429"].map(|wanted| statuses.iter().filter(|status| *status == wanted).count()),
        [32, 498]
    );
    eventually("bodies past the budget to be refused", || {
        bodies
            .iter()
            .filter(|body| body.set_nonblocking(true).and_then(|()| body.peek(&mut [0])).is_ok())
            .count()
            == 6
    });
    assert!(
        count(&daemon, "task") < 60 && daemon.memory_mib("VmHWM") < 128.0,
        "{}",
        daemon.memory_mib("VmHWM")
    );
}

#[test]
fn with_every_place_taken_an_operator_can_still_see_and_end_a_run() {
    allow_many_connections();
    let daemon = Daemon::start(&[]);
    let sandboxes = [(); 4].map(|()| daemon.create());
    let mut waiting = Vec::new();
    for sandbox in &sandboxes {
        let url = sandbox.url(&format!("/execs/{}/events", sandbox.detach(script("sleep 600"))));
        for _ in 0..512 {
            let mut follower = daemon.begin("GET", &url, "");
            assert_eq!(status(&mut follower), "200");
            waiting.push(follower);
        }
    }
    sandboxes[0].get("/files").error(503);
    assert_eq!(daemon.send("GET", "/metrics", ()).status, 200);
    assert_eq!(daemon.sandboxes().len(), 4);
    sandboxes[0].send("DELETE", "", ()).json(200);
    eventually("its places to be free", || {
        daemon.send("GET", "/api/v1/hosts", ()).status == 200
    });
    sandboxes[1].get("/files").error(429);
    sandboxes[1].complete();
}

#[test]
fn a_websocket_message_past_the_limit_gets_the_close_code_for_that() {
    use tokio_tungstenite::tungstenite::Message;
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.start_servers();
    let cat = sandbox.detach(json!({"command": "cat", "stdin": true}));
    for route in [format!("/execs/{cat}/attach"), "/ports/7001".into()] {
        let mut socket = sandbox.socket(&route);
        socket.send([&vec![b'a'; (256 << 10) - 1][..], b"z"].concat());
        socket.expect("z");
        socket.send(vec![b'a'; 1 << 20]);
        match socket.0.read().unwrap() {
            Message::Close(Some(frame)) => assert_eq!(u16::from(frame.code), 1009),
            other => panic!("{route}: {other:?}"),
        }
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-all` runs it"]
    fn a_folder_of_a_million_entries_is_refused_and_removed_in_bounded_memory() {
        let daemon = Daemon::start(&[("SANDBOX_DISK_FILE_LIMIT", "2000000")]);
        let sandbox = daemon.create();
        sandbox.sh("mkdir many; cd many; seq 1000000 | xargs touch");
        for route in ["/files?path=many", "/files?recursive=true", "/workspace/archive"] {
            sandbox.get(route).error(413);
        }
        sandbox.remove("many");
        let peak_mib = daemon.memory_mib("VmHWM");
        assert!(peak_mib < 100.0, "{peak_mib}");
        assert_eq!(
            sandbox.names(""),
            [
                ".sandbox-home",
                ".sandbox-tmp",
                "node_modules",
                "package.json",
                "src",
                "tmp"
            ]
        );
    }
}
