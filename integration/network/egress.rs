//! The one way out.

use crate::harness::{outside::*, *};
use std::{process::Command, thread::scope};

/// Sends a request's head to an address from inside, and gives the answer.
fn send(sandbox: &Sandbox, address: &str, head: &str) -> String {
    let script = r#"exec 3<>"/dev/tcp/${1/://}" && printf '%s\r\nConnection: close\r\n\r\n' "$2" >&3 && cat <&3"#;
    let reply = sandbox.exec(&["bash", "-c", script, "-", address, head]);
    reply.output(reply.status)
}

fn fetch(sandbox: &Sandbox, host: &str, port: u16) -> String {
    send(
        sandbox,
        "127.0.0.1:3128",
        &format!("GET http://{host}:{port}/path?a=b HTTP/1.1\r\nHost: other.test"),
    )
}

fn reaches(sandbox: &Sandbox, host: &str, port: u16) -> bool {
    fetch(sandbox, host, port).starts_with("HTTP/1.1 200")
}

fn exit_of(sandbox: &Sandbox) -> String {
    format!("rf-exit-{}", sandbox.field("id"))
}

#[test]
fn a_tunnel_is_for_its_own_server_name_and_the_extra_ca_is_trusted() {
    let (home, port) = (Home::new(), free_port());
    let [cert, key] = certificate(&home, "DNS:a.test,DNS:b.test");
    let mut openssl = Command::new("openssl");
    openssl
        .args(["s_server", "-quiet", "-www", "-accept", &port.to_string(), "-cert"])
        .arg(&cert)
        .arg("-key")
        .arg(key);
    let _server = Server::start(openssl.stderr(std::process::Stdio::null()), port);
    let allow = format!("a.test:{port},b.test:{port}");
    let daemon = home.start(&[
        NAMES[0],
        NAMES[1],
        ("SANDBOX_EGRESS_ALLOW", &allow),
        ("SANDBOX_EXTRA_CA_FILE", cert.to_str().unwrap()),
        ("SANDBOX_EGRESS_IDLE_TIMEOUT", "3s"),
    ]);
    let sandbox = daemon.create();
    let client = r#"const [, path, servername] = process.argv;
        http.request({host: "127.0.0.1", port: 3128, method: "CONNECT", path}).end().on("connect", (_, socket) => {
            const secure = tls.connect({socket, servername}, () => secure.write("GET / HTTP/1.0\r\n\r\n"));
            secure.pipe(process.stdout);
        })"#;
    let ask = |host: &str, name: &str| sandbox.exec(&["node", "-e", client, &format!("{host}:{port}"), name]);
    assert!(ask("b.test", "b.test").output(200).contains("200 ok"));
    assert!(ask("a.test", "b.test").output(500).contains("ECONNRESET"));
    eventually("the decision", || {
        sandbox.get("/egress").json(200)[2]["reason"] == "the TLS server name is b.test"
    });

    // Past 256 at once the proxy refuses, and it closes the idle ones by itself.
    let flood = r#"let refused = 0; process.on("exit", () => console.log(refused));
        for (let i = 0; i < 270; i++) net.connect(3128, "127.0.0.1").on("data", () => refused++).on("error", () => {})"#;
    assert!(
        (14..270).contains(
            &sandbox
                .exec(&["node", "-e", flood])
                .output(200)
                .trim()
                .parse::<u32>()
                .unwrap()
        )
    );
    eventually("room again", || ask("a.test", "a.test").status == 200);
}

#[test]
fn an_upstream_proxy_gets_allowed_requests_and_its_login_stays_out_of_the_sandbox() {
    let upstream = Web::start();
    let address = format!("http://user:open%20sesame@{OUTSIDE}:{}", upstream.port);
    let daemon = Daemon::start(&[
        ("SANDBOX_EGRESS_ALLOW", "far.test,far.test:22"),
        ("SANDBOX_EGRESS_UPSTREAM", &address),
    ]);
    let sandbox = daemon.create();
    assert!(
        fetch(&sandbox, "far.test", 80).contains("get http://far.test/path?a=b")
            && !reaches(&sandbox, "other.test", 80)
    );
    assert!(send(&sandbox, "127.0.0.1:3128", "CONNECT far.test:22 HTTP/1.1").ends_with("through the upstream"));
    let heads = upstream.heads.lock().unwrap();
    assert!(
        heads.len() == 2
            && heads
                .iter()
                .all(|head| head.contains(&"Basic dXNlcjpvcGVuIHNlc2FtZQ==".to_lowercase()))
    );
    let visible = sandbox.sh("env") + &engine::inspect(&exit_of(&sandbox)).to_string() + &daemon.log();
    assert!(!visible.contains("sesame"));
}

mod each_kernel {
    use super::*;

    #[test]
    fn only_what_is_allowed_is_reached() {
        let (Web { port, heads }, other) = (Web::start(), Web::start());
        let allow = format!("a.test, a.test:{port}, *.c.test:{port}, unlisted.test:{port}");
        let daemon = Daemon::start(&[NAMES[0], NAMES[1], ("SANDBOX_EGRESS_ALLOW", &allow)]);
        let sandbox = daemon.create();
        assert_eq!(
            sandbox
                .sh("tail -n +3 /proc/net/dev | grep -o '[a-z0-9]*:'; echo $HTTP_PROXY $https_proxy ${no_proxy%%,.*}"),
            "lo:\nhttp://127.0.0.1:3128 http://127.0.0.1:3128 localhost,127.0.0.1,::1"
        );
        let answer = fetch(&sandbox, "A.test", port);
        assert!(
            answer.ends_with(&format!("get /path?a=b http/1.1\nhost: a.test:{port}")),
            "{answer}"
        );
        assert!(reaches(&sandbox, "x.c.test", port));

        let refused = [
            ("b.test", port),
            ("a.test", other.port),
            ("unlisted.test", port),
            (OUTSIDE, port),
        ];
        for (host, port) in refused {
            for answer in [
                fetch(&sandbox, host, port),
                send(&sandbox, "127.0.0.1:3128", &format!("CONNECT {host}:{port} HTTP/1.1")),
            ] {
                assert!(
                    answer.starts_with("HTTP/1.1 403") && answer.contains(&format!("{host}:{port}")),
                    "{answer}"
                );
            }
        }
        let direct = send(&sandbox, &format!("{OUTSIDE}:{port}"), "GET / HTTP/1.1");
        let no_route = if engine::runtime() == "runsc" {
            "No route to host"
        } else {
            "unreachable"
        };
        assert!(direct.contains(no_route), "{direct}");
        assert_eq!((heads.lock().unwrap().len(), other.heads.lock().unwrap().len()), (2, 0));
        let decisions = wait_for("all decisions", || {
            Some(sandbox.get("/egress").json(200)).filter(|all| !all[9].is_null())
        });
        assert_eq!(
            [
                &decisions[0]["allowed"],
                &decisions[2]["allowed"],
                &decisions[2]["host"]
            ],
            [&json!(true), &json!(false), &json!("b.test")]
        );
        assert!(
            decisions[6]["reason"].as_str().unwrap().contains("198.18.1.1"),
            "{decisions}"
        );

        let _usual_port = Web::on(80);
        let tunnelled = r#"http.request({host: "127.0.0.1", port: 3128, method: "CONNECT", path: process.argv[1]}).end().on("connect",
        (_, socket) => socket.pipe(process.stdout) && socket.write("GET / HTTP/1.1\r\nHost: b.test\r\nConnection: close\r\n\r\n"))"#;
        let host_seen = |port| {
            sandbox
                .exec(&["node", "-e", tunnelled, &format!("a.test:{port}")])
                .output(200)
        };
        assert!(host_seen(80).contains("host: a.test") && host_seen(port).contains("host: b.test"));

        let described = engine::inspect(&exit_of(&sandbox));
        assert_eq!(
            (&described["HostConfig"]["ReadonlyRootfs"], &described["Config"]["User"]),
            (&json!(true), &json!("1000:1000"))
        );
        assert!(
            [TOKEN, "engine.sock", sandbox.field("workspacePath")]
                .iter()
                .all(|word| !json!([described["Mounts"], described["Config"]["Env"]])
                    .to_string()
                    .contains(word))
        );
        sandbox.try_sh("rm /.sandbox/exit/socket", 0).error(500);

        // The controls: each of them answers a daemon that allows it.
        let all = refused.map(|(host, port)| format!("{host}:{port}")).join(",");
        let open = Daemon::start(&[
            NAMES[0],
            ("SANDBOX_EGRESS_ALLOW_CIDRS", "198.18.0.0/15"),
            ("SANDBOX_EGRESS_ALLOW", &all),
        ]);
        let control = open.create();
        assert!(refused.iter().all(|(host, port)| reaches(&control, host, *port)));
        let direct = format!("exec 3<>/dev/tcp/{OUTSIDE}/{port}");
        engine::cli(&["exec", &exit_of(&control), "bash", "-c", &direct]);
    }
}

mod each_engine {
    use super::*;

    #[test]
    fn each_run_has_its_own_exit_which_closes_when_it_dies_and_goes_with_the_run() {
        let port = Web::start().port;
        let allow = format!("a.test:{port},b.test:{port}");
        let settings = [
            NAMES[0],
            NAMES[1],
            ("SANDBOX_EGRESS_ALLOW", &allow),
            ("SANDBOX_POOL_SIZE", "1"),
            ("RUST_LOG", "debug"),
        ];
        let mut daemon = Daemon::start(&settings);
        let pooled = wait_for("the pool", || {
            Some(
                daemon
                    .log()
                    .split_once("pooled container=\"")?
                    .1
                    .split('"')
                    .next()?
                    .to_owned(),
            )
        });
        assert_eq!(engine::cli(&["exec", &pooled, "ls", "/.sandbox/exit"]), "");

        let narrowed = |hosts: &[&str]| json!({"egress": {"allow": hosts.iter().map(|host| format!("{host}:{port}")).collect::<Vec<_>>()}});
        let [a, b, none] = [&["a.test"][..], &["b.test"], &[]].map(|hosts| daemon.create_with(narrowed(hosts)));
        assert_eq!(a.field("containerName"), pooled);
        let reach = |sandbox| ["a.test", "b.test"].map(|host| reaches(sandbox, host, port));
        assert_eq!(
            [reach(&a), reach(&b), reach(&none)],
            [[true, false], [false, true], [false, false]]
        );
        assert_eq!(
            none.post("/packages", json!({"packages": ["extra"]})).json(409)["code"],
            "NO_EGRESS"
        );
        assert!(
            daemon
                .try_create(&new_id(), narrowed(&["x.c.test"]))
                .error(403)
                .contains("x.c.test")
        );
        assert!(
            daemon
                .try_create(&new_id(), narrowed(&["http://a.test"]))
                .error(400)
                .contains("egress.allow")
        );

        engine::cli(&["kill", &exit_of(&a)]);
        assert_eq!([reach(&a), reach(&b)], [[false, false], [false, true]]);
        engine::cli(&["kill", a.field("containerName")]);
        assert_eq!(reach(&a), [true, false]);

        a.complete();
        assert_eq!(daemon.home.traces_of(a.field("id")), [""; 0]);
        daemon.stop(Signal::KILL);
        assert!(daemon.home.traces_of(b.field("id")).contains(&exit_of(&b)));
        let daemon = daemon.home.start(&[]);
        assert_eq!(daemon.home.leftovers(), [""; 0]);
        assert!(
            Home::new()
                .refusal(&[("SANDBOX_EGRESS_ALLOW", "a.test"), ("SANDBOX_NETWORK", "net")])
                .contains("go around")
        );
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-all` runs it"]
    fn forty_sandboxes_with_exits_run_at_once() {
        let port = Web::start().port;
        let daemon = Daemon::start(&[NAMES[0], NAMES[1], ("SANDBOX_EGRESS_ALLOW", &format!("a.test:{port}"))]);
        let all: Vec<Sandbox> = (0..40).map(|_| daemon.create()).collect();
        scope(|scope| {
            all.iter()
                .for_each(|sandbox| drop(scope.spawn(move || assert!(reaches(sandbox, "a.test", port)))))
        });
        assert_eq!(engine::containers(&daemon.home.host_id()).len(), 80);
    }
}
