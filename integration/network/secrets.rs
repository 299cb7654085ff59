//! Secrets that a run uses and never holds.

use crate::{
    harness::{outside::*, *},
    network::checkout::make_project,
};
use std::sync::Arc;

const VALUE: &str = "value-7c1d9e";
/// Prints the status alone.
const STATUS_OF: &str = "curl -s -o /dev/null -w '%{http_code}\\n' --path-as-is";

/// A TLS server for `a.test` and `b.test`, and a daemon that trusts it. The server also answers as `x.c.test`, which
/// its certificate does not name.
struct Setting {
    api: TlsServer,
    home: Arc<Home>,
    allow: String,
}

impl Setting {
    fn new() -> Self {
        let api = TlsServer::start("DNS:a.test,DNS:b.test");
        let port = api.port;
        Self {
            api,
            home: Home::new(),
            allow: format!("a.test:{port},b.test:{port},x.c.test:{port}"),
        }
    }

    fn variables(&self) -> Vec<(&str, &str)> {
        let mut variables = NAMES.to_vec();
        variables.push(("SANDBOX_EGRESS_ALLOW", &self.allow));
        variables.push(("SANDBOX_EXTRA_CA_FILE", self.api.certificate.to_str().unwrap()));
        variables.push(("RUST_LOG", "trace"));
        variables
    }

    fn start(&self, more: &[(&str, &str)]) -> Daemon {
        self.home.start(&[&self.variables(), more].concat())
    }

    /// The body of a create with the secret `KEY` for `a.test`. `$A` and `$B` are the two hosts' URLs.
    fn create(&self, secret_fields: Value) -> Value {
        let port = self.api.port;
        let secret = json!({"env": "KEY", "value": format!("{VALUE}\n"), "hosts": [format!("a.test:{port}")]});
        json!({
            "secrets": [with(secret, secret_fields)],
            "env": {"A": format!("https://a.test:{port}"), "B": format!("https://b.test:{port}")},
        })
    }

    fn call(&self, sandbox: &Sandbox) -> String {
        sandbox.sh(&format!(
            r#"curl -s -H "x-api-key: $KEY" https://a.test:{}/"#,
            self.api.port
        ))
    }

    #[track_caller]
    fn assert_sends(&self, sandbox: &Sandbox, value: &str) {
        assert_eq!(self.call(sandbox), "ok");
        assert_eq!(self.api.take_requests(), [format!("GET a.test/ {value}")]);
    }
}

fn put(sandbox: &Sandbox, name: &str, value: &str) -> Reply {
    sandbox.send("PUT", &format!("/secrets/{name}"), json!({"value": value}).to_string())
}

fn last_decision(sandbox: &Sandbox, path: &str) -> Value {
    wait_for("a decision", || {
        let decisions = sandbox.get("/egress").json(200);
        decisions
            .as_array()
            .unwrap()
            .iter()
            .rfind(|decision| decision["path"] == path)
            .cloned()
    })
}

#[test]
fn a_secret_goes_only_to_its_own_verified_host_and_its_allowed_requests() {
    let mut setting = Setting::new();
    let plain = Web::start();
    setting.allow += &format!(",a.test:{}", plain.port);
    let daemon = setting.start(&[]);
    let port = setting.api.port;
    let hosts = [("a", port), ("x.c", port), ("a", plain.port)].map(|(name, port)| format!("{name}.test:{port}"));
    let allow = ["POST /v1/messages", "GET /v1/models/*", "GET /redirect"];
    let sandbox = daemon.create_with(setting.create(json!({"hosts": hosts, "allow": allow})));
    let status_of = |arguments: &str| sandbox.sh(&format!(r#"{STATUS_OF} -H "x-api-key: $KEY" {arguments} || true"#));
    let placeholder = sandbox.sh("echo $KEY");

    for refused in [
        "$A/v1/messages",
        "-X DELETE $A/v1/models/a",
        "$A/v1/models/../../admin",
        "$A/v1/models/%2e%2e/%2e%2e/admin",
        "$A/v1/models/..%2f..%2fadmin",
        "'-HX-HTTP-Method-Override: DELETE' $A/v1/models/a",
        "'-HHost: b.test' $A/v1/models/a",
        "--request-target $B/v1/models/a $A",
    ] {
        assert_eq!(status_of(refused), "403", "{refused}");
    }
    assert_eq!(last_decision(&sandbox, "/v1/messages")["allowed"], false);
    let unverified = sandbox.sh(&format!(
        r#"curl -s -H "x-api-key: $KEY" https://x.c.test:{port}/v1/models/a"#
    ));
    assert!(
        unverified.contains("TLS with the server failed: invalid peer certificate"),
        "{unverified}"
    );
    assert_eq!(setting.api.take_requests(), [""; 0]);

    assert_eq!(status_of("-X POST $A/v1/messages"), "200");
    assert_eq!(status_of("-L $A/redirect?$B/after"), "200");
    let expected = [
        format!("POST a.test/v1/messages {VALUE}"),
        format!("GET a.test/redirect?https://b.test:{port}/after {VALUE}"),
        format!("GET b.test/after {placeholder}"),
    ];
    assert_eq!(setting.api.take_requests(), expected);
    let issuer_of = |url: &str| sandbox.sh(&format!("curl -sv {url} 2>&1 | grep issuer:"));
    assert!(issuer_of("$A").contains("sandbox-executor run") && issuer_of("$B").ends_with("CN=test"));

    let plain_url = format!("http://a.test:{}/v1/models/a", plain.port);
    assert_eq!(status_of(&plain_url), "200");
    assert_eq!(status_of(&format!("--proxytunnel {plain_url}")), "000");
    let heads = plain.heads.lock().unwrap().concat();
    assert!(heads.contains(&placeholder) && !heads.contains(VALUE));

    let other_run = daemon.create_with(setting.create(json!({})));
    setting.api.take_requests();
    other_run.sh(&format!("curl -fs -H 'x-api-key: {placeholder}' $A/stolen"));
    assert_eq!(
        setting.api.take_requests(),
        [format!("GET a.test/stolen {placeholder}")]
    );
    let fork = daemon.create_with(json!({"from": sandbox.execution_id}));
    assert_eq!(fork.sh("echo ${KEY:-none}"), "none");
}

#[test]
fn streams_uploads_kept_connections_and_websockets_pass() {
    let setting = Setting::new();
    let daemon = setting.start(&[]);
    let sandbox = daemon.create_with(setting.create(json!({})));
    let streamed = sandbox.sh("curl -fsN $A/stream | { read -r line; echo $line; curl -fso /dev/null $A/seen; cat; }");
    assert_eq!(streamed, "first\nsecond");

    // It is more than the proxy's container has memory.
    sandbox.sh("head -c 300M /dev/urandom >large");
    assert_eq!(
        sandbox.sh("curl -fs -T large $A/upload"),
        sandbox.sh("sha256sum <large | cut -c1-64")
    );

    assert_eq!(
        sandbox.sh("echo chunks | curl -fs -T - $A/upload"),
        sandbox.sh("echo chunks | sha256sum | cut -c1-64")
    );
    assert!(sandbox.sh("curl -fsI $A/head $A/head").contains("Content-Length: 2"));

    sandbox.sh(r#"curl -s --max-time 1 -H "x-api-key: $KEY" $A/silent || true"#);
    let abandoned = last_decision(&sandbox, "/silent");
    assert!(
        abandoned["secret"] == "KEY" && abandoned["status"].is_null(),
        "{abandoned}"
    );

    // This server does not read the body of a GET.
    setting.api.take_requests();
    sandbox.sh(
        r#"curl -s -X GET -d "$(printf 'DELETE /smuggled HTTP/1.1\r\nX: ')" $A/a --next -H "x-api-key: $KEY" $A/b"#,
    );
    assert!(setting.api.take_requests().contains(&format!("GET a.test/b {VALUE}")));

    let connections = |query: &str| sandbox.sh(&format!("curl -fs $A/port?{query} $A/port $A/port | sort -u | wc -l"));
    assert_eq!([connections(""), connections("close")], ["1", "2"]);

    setting.api.take_requests();
    let script = r#"
        const url = process.env.A.replace("https", "wss") + "/socket";
        const socket = new WebSocket(url, {headers: {"x-api-key": process.env.KEY}});
        socket.onopen = () => socket.send("there and back");
        socket.onmessage = (event) => { console.log(event.data); process.exit(); };"#;
    assert_eq!(
        sandbox.sh(&format!("NODE_USE_ENV_PROXY=1 node --no-warnings -e '{script}'")),
        "there and back"
    );
    assert_eq!(setting.api.take_requests(), [format!("GET a.test/socket {VALUE}")]);
}

#[test]
fn a_value_is_replaced_by_the_caller_alone() {
    let setting = Setting::new();
    let daemon = setting.start(&[]);
    let sandbox = daemon.create_with(setting.create(json!({})));
    put(&sandbox, "KEY", "second-91fe").json(200);
    setting.assert_sends(&sandbox, "second-91fe");
    let token = sandbox.post("/tokens", json!({})).json(200);
    let as_run = daemon
        .with_token(token["token"].as_str())
        .sandbox(&sandbox.execution_id);
    put(&as_run, "KEY", "from-the-run").error(403);
    assert!(put(&sandbox, "OTHER", "a").error(404).starts_with("secret not found"));
    assert!(
        put(&sandbox, "KEY", "a\r\nInjected: b")
            .error(400)
            .contains("line break")
    );
    setting.assert_sends(&sandbox, "second-91fe");
}

#[test]
fn a_create_with_a_wrong_secret_is_refused_without_quoting_it() {
    let setting = Setting::new();
    let daemon = setting.start(&[("SANDBOX_GIT_ALLOW", "*")]);
    let secret = |fields| setting.create(fields);
    let push = |url: &str, credential: &str| json!({"checkout": {"url": url, "credential": credential, "push": true}});
    let only_b = json!({"egress": {"allow": [format!("b.test:{}", setting.api.port)]}});
    for (request, status, cause) in [
        (secret(json!({"hosts": ["other.test"]})), 403, "other.test:443"),
        (with(secret(json!({})), only_b), 403, "the run's egress list"),
        (secret(json!({"hosts": []})), 400, "secrets[0].hosts"),
        (secret(json!({"hosts": ["a.test:80"]})), 400, "plain HTTP"),
        (
            secret(json!({"hosts": [format!("https://a.test/{VALUE}")]})),
            400,
            "no scheme",
        ),
        (secret(json!({"env": format!("KEY={VALUE}")})), 400, "secrets[0].env"),
        (secret(json!({"env": "A"})), 400, "also in env"),
        (secret(json!({"value": " "})), 400, "it is empty"),
        (secret(json!({"allowed": ["GET /"]})), 400, "secrets.0.allowed"),
        (secret(json!({"allow": []})), 400, "leave it out"),
        (
            secret(json!({"allow": [format!("GET /v1?key={VALUE}")]})),
            400,
            "no host or query",
        ),
        (push("http://a.test/repo", VALUE), 400, "https://"),
        (push("https://a.test/repo", ""), 400, "needs checkout.credential"),
        (push("https://other.test/repo", VALUE), 403, "other.test:443"),
    ] {
        let error = daemon.try_create(&new_id(), request).error(status);
        assert!(error.contains(cause) && !error.contains(VALUE), "{error}");
    }
    assert!(daemon.sandboxes().is_empty());
}

#[test]
fn a_checkout_commits_fetches_and_pushes_to_its_own_repository_alone() {
    let (home, servers) = (Home::new(), Home::new());
    let [certificate, _] = certificate(&servers, "DNS:a.test");
    let git = GitServer::start_with_tls(&servers, "a.test");
    make_project(&git);
    git.sh("git clone -q --bare project other");
    let daemon = home.start(&[
        NAMES[0],
        NAMES[1],
        ("SANDBOX_EGRESS_ALLOW", git.url.trim_start_matches("https://")),
        ("SANDBOX_EXTRA_CA_FILE", certificate.to_str().unwrap()),
        ("SANDBOX_GIT_ALLOW", "*"),
        ("RUST_LOG", "trace"),
    ]);
    let checkout = |push: bool| crate::network::checkout::checkout(&git, json!({"push": push}));
    let without_push = daemon.create_with(checkout(false));
    assert!(without_push.try_sh("git -C repo fetch", 0).output(500).contains("403"));

    let sandbox = daemon.create_with(checkout(true));
    git.sh("cd project; echo three >file; git commit -qam three");
    let work = "cd repo; git pull -q; echo four >>file; git commit -qam four; git push -q origin HEAD:refs/heads/work";
    sandbox.sh(work);
    assert_eq!(git.sh("git -C project show work:file"), "three\nfour");
    assert_eq!(git.sh("git -C project log -1 --format=%cn work"), "Sandbox");
    assert_eq!(
        last_decision(&sandbox, "/project/git-receive-pack")["secret"],
        "checkout"
    );
    for path in ["other", "project/../other"] {
        let output = sandbox
            .try_sh(&format!("git ls-remote {}/{path}", git.url), 0)
            .output(500);
        assert!(output.contains("403"), "{output}");
    }
    assert!(!home.mentions("sesame") && !home.mentions("dXNlcjpzZXNhbWU"));
    assert_eq!(sandbox.sh("env | grep -c -e sesame -e dXNlcjpzZXNhbWU || true"), "0");

    let named = daemon.create_with(with(
        checkout(false),
        json!({"env": {"GIT_COMMITTER_NAME": "From env"}}),
    ));
    let commit =
        "git config --global user.name 'From config'; git commit -q --allow-empty -m a; git log -1 --format=%an,%cn";
    assert_eq!(named.sh(&format!("cd repo; {commit}")), "From config,From env");
}

mod each_engine {
    use super::*;

    #[test]
    fn curl_node_and_python_authenticate_and_nothing_holds_the_value() {
        let setting = Setting::new();
        // A daemon that adopts writes the most about a run to disk. A fleet's host never adopts.
        let is_host = std::env::var_os("TEST_THROUGH_GATEWAY").is_some();
        let daemon = setting.start(&[("SANDBOX_ON_RESTART", if is_host { "purge" } else { "adopt" })]);
        let mut request = with(setting.create(json!({})), json!({"workspaceKey": "work"}));
        request["env"]["PLAIN"] = "control-52ab".into();
        let sandbox = daemon.create_with(request);
        sandbox.sh(r#"
        curl -fsS -H "x-api-key: $KEY" "$A/curl?query=hidden"
        curl -fsS -u "user:$KEY" $A/basic
        NODE_USE_ENV_PROXY=1 node -e 'fetch(process.env.A + "/node", {headers: {authorization: `Bearer ${process.env.KEY}`}})'
        python3 -c 'import os, urllib.request as r; r.urlopen(r.Request(os.environ["A"] + "/python", headers={"x-api-key": os.environ["KEY"]}))'
        npm ping --registry $A/npm/ --//${A#https://}/npm/:_authToken=$KEY || true"#);
        let requests = setting.api.take_requests();
        let expected =
            ["curl?query=hidden ", "basic user:", "node ", "python "].map(|end| format!("GET a.test/{end}{VALUE}"));
        assert_eq!(requests[..4], expected);
        assert!(
            requests[4].starts_with("GET a.test/npm/") && requests[4].ends_with(VALUE),
            "{requests:?}"
        );
        let decision = last_decision(&sandbox, "/curl");
        assert_eq!(
            [&decision["method"], &decision["status"], &decision["secret"]],
            [&json!("GET"), &json!(200), &json!("KEY")]
        );

        let everything = sandbox.sh(
        "{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true; find /.sandbox /tmp /workspace -type f ! -name found -size -1000k -exec cat {} +; } \
         2>/dev/null | tr -cd '[:print:]' | tee found",
    );
        assert!(everything.contains("control-52ab") && everything.contains("BEGIN CERTIFICATE"));
        assert!(!everything.contains(VALUE));
        // The base64 of every key begins with M. npm's compile cache holds a sample from its help, which does not.
        assert!(!everything.contains("PRIVATE KEY-----M"));
        let egress_container = format!("rf-exit-{}", sandbox.field("id"));
        let configuration = engine::cli(&["inspect", sandbox.field("containerName"), &egress_container]);
        let replies = [sandbox.get("").bytes, sandbox.get("/egress").bytes].concat();
        for text in [configuration, String::from_utf8(replies).unwrap()] {
            assert!(!text.contains(VALUE) && !text.contains("hidden"));
        }
        assert_eq!(processes_with(VALUE), 0);
        assert!(setting.home.mentions("control-52ab") && !setting.home.mentions(VALUE));

        sandbox.complete();
        let resumed = daemon.create_with(json!({"workspaceKey": "work"}));
        // The history keeps command lines, so the text goes in with its first letter in brackets.
        let search = |text: &str| {
            let (first, rest) = text.split_at(1);
            resumed.sh(&format!("grep -rl '[{first}]{rest}' . || true"))
        };
        assert_eq!([search("control-52ab"), search(VALUE)], ["./found", ""]);
        assert!(!setting.home.mentions(VALUE));
    }
}

mod single_daemon {
    use super::*;

    #[test]
    fn a_value_is_missing_after_an_adoption_until_it_is_put_or_its_create_is_repeated() {
        let setting = Setting::new();
        let adopt = [("SANDBOX_ON_RESTART", "adopt")];
        let daemon = setting.start(&adopt);
        let sandbox = daemon.create_with(setting.create(json!({})));
        put(&sandbox, "KEY", "second-91fe").json(200);
        drop(daemon);
        let daemon = setting.start(&adopt);
        let adopted = daemon.sandbox(&sandbox.execution_id);
        let refusal = setting.call(&adopted);
        assert!(
            refusal.contains("SECRET_MISSING") && refusal.contains("KEY"),
            "{refusal}"
        );
        put(&adopted, "KEY", "third-3b7a").json(200);
        setting.assert_sends(&adopted, "third-3b7a");
        assert!(!setting.home.mentions("second-91fe") && !setting.home.mentions("third-3b7a"));

        // A repeated create supplies it too, unless that means it for other requests.
        drop(daemon);
        let daemon = setting.start(&adopt);
        let adopted = daemon.sandbox(&sandbox.execution_id);
        let narrower = setting.create(json!({"allow": ["GET /only"]}));
        daemon.try_create(&sandbox.execution_id, narrower).json(200);
        assert!(setting.call(&adopted).contains("SECRET_MISSING"));
        assert!(
            adopted.exec(&["true"]).json(200)["warning"]
                .to_string()
                .contains("for KEY:")
        );
        daemon
            .try_create(&sandbox.execution_id, setting.create(json!({})))
            .json(200);
        setting.assert_sends(&adopted, VALUE);
        assert!(adopted.exec(&["true"]).json(200)["warning"].is_null());
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn the_browser_trusts_the_runs_ca() {
        let setting = Setting::new();
        let daemon = setting.home.start_with_remotion(&setting.variables());
        let mut request = setting.create(json!({}));
        request["secrets"][0]["env"] = "REMOTION_KEY".into();
        let sandbox = daemon.create_with(request);
        let scene = format!(
            "import {{continueRender, delayRender}} from 'remotion';
         const handle = delayRender();
         const headers = {{'x-api-key': process.env.REMOTION_KEY}};
         fetch('https://a.test:{}/browser', {{headers}}).then(() => continueRender(handle));
         const Main = () => null;",
            setting.api.port
        );
        sandbox.write_scene(64, 64, &scene);
        sandbox.still();
        assert!(
            setting
                .api
                .take_requests()
                .contains(&format!("GET a.test/browser {VALUE}"))
        );
    }
}
