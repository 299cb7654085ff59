//! Work that outlives its run.

use crate::{
    harness::{outside::GitServer, *},
    network::checkout::{checkout, make_project},
};
use std::{
    process::{Command, Stdio},
    thread::scope,
};

const LIST: &str = "/api/v1/workspaces";

fn keyed() -> Value {
    json!({"workspaceKey": "work"})
}

/// On its usual ports, so only one test may use it.
fn start_s3(home: &Home) -> Server {
    let mut weed = Command::new(engine::state().join("tools/bin/weed"));
    weed.args("server -s3 -ip=127.0.0.1 -dir=. -master.volumeSizeLimitMB=64 -volume.max=20 -volume.port=18081 -volume.preStopSeconds=0 -master.raftHashicorp -master.electionTimeout=1s -master.telemetry=false".split(' '));
    weed.envs([("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "sesame")]);
    let server = Server::start(
        weed.current_dir(&home.path).stdout(Stdio::null()).stderr(Stdio::null()),
        8333,
    )
    .killed_on_drop();
    eventually("a bucket", || {
        s3_request("PUT");
        s3_request("GET").contains("ListBucketResult")
    });
    server
}

/// The body of the reply, which is empty after a failure.
fn s3_request(method: &str) -> String {
    let options =
        "-fs --noproxy * --aws-sigv4 aws:amz:us-east-1:s3 --user test:sesame -H x-amz-content-sha256:UNSIGNED-PAYLOAD";
    let output = Command::new("curl")
        .args(options.split(' '))
        .args(["-X", method, "http://127.0.0.1:8333/bucket"])
        .output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn a_commit_travels_through_s3_and_survives_an_outage_and_a_kill() {
    let servers = Home::new();
    let (_s3, git, wire) = (start_s3(&servers), GitServer::start(&servers), Wire::to_port(8333));
    make_project(&git);
    let endpoint = format!("http://{}", wire.address);
    let settings = [
        ("SANDBOX_IMAGE", GIT_IMAGE),
        ("SANDBOX_GIT_ALLOW", "*"),
        ("SANDBOX_STORE", "s3://bucket/some/prefix"),
        ("AWS_ENDPOINT_URL", &endpoint),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "sesame"),
    ];
    let (mut first, second) = (Daemon::start(&settings), Daemon::start(&settings));
    // Some stores lack the request that deletes many objects.
    wire.refuse(Some(Refusal {
        start: "POST /bucket?delete".into(),
        reply: "HTTP/1.1 501 Not Implemented\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
    }));
    let request = with(keyed(), checkout(&git, json!({})));
    let sandbox = first.create_with(request.clone());
    let commit = sandbox
        .sh("cd repo; git -c user.name=test -c user.email=test commit -qm mine --allow-empty; git rev-parse HEAD");
    let checksum = sandbox.sh("head -c 20M /dev/urandom > large; cksum large");

    wire.set(Link::Down);
    assert_eq!(sandbox.send("POST", "/complete", "").json(200)["saved"], false);
    assert_eq!(engine::containers(&first.home.host_id()), [""; 0]);
    assert_eq!(first.try_create(&new_id(), keyed()).json(409)["code"], "SAVE_PENDING");
    assert!(
        second
            .try_create(&new_id(), keyed())
            .error(503)
            .starts_with("restore failed")
    );
    wire.set(Link::Up);
    eventually("the retry", || first.home.leftovers().is_empty());

    let sandbox = first.create_with(keyed());
    sandbox.write("later", "work");
    wire.set(Link::Frozen);
    let _waiting = first.begin("POST", &sandbox.url("/complete"), "");
    eventually("the save to begin", || {
        engine::containers(&first.home.host_id()).is_empty()
    });
    first.stop(Signal::KILL);
    wire.set(Link::Down);
    wire.set(Link::Up);
    assert_eq!(first.home.start(&settings).home.leftovers(), [""; 0]);

    let sandbox = second.create_with(request);
    assert_eq!(
        sandbox.sh("git -C repo fsck --full; git -C repo rev-parse HEAD; cksum large; cat later"),
        format!("{commit}\n{checksum}\nwork")
    );
    assert_eq!(sandbox.field("commit"), commit);
    assert_eq!(
        std::fs::read_dir(second.home.root().join(".executor/mirrors"))
            .unwrap()
            .count(),
        0
    );
    assert!(!first.home.mentions("sesame"));

    let count_saves = || s3_request("GET").matches("<Key>some/prefix/keys/work/").count();
    sandbox.complete();
    assert_eq!(count_saves(), 1);
    wire.refuse(Some(Refusal {
        start: "DELETE ".into(),
        reply: "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
    }));
    second.create_with(keyed()).complete();
    assert_eq!(count_saves(), 2);
    let metrics = String::from_utf8(second.send("GET", "/metrics", ()).bytes).unwrap();
    assert!(
        metrics.contains("sandbox_save_delete_failures_total 1") && second.log().contains("can't delete an outdated")
    );
}

#[test]
fn a_workspace_that_is_too_large_is_set_aside_until_it_fits_or_is_deleted() {
    let daemon = Daemon::start(&[("SANDBOX_SAVE_MAX_BYTES", "1m")]);
    let [kept, deleted] = ["kept", "other"].map(|key| {
        let sandbox = daemon.create_with(json!({"workspaceKey": key}));
        sandbox.sh("truncate -s 1G sparse; echo work > file");
        assert!(
            sandbox.send("POST", "/complete", "").json(200)["warning"]
                .as_str()
                .unwrap()
                .contains("SANDBOX_SAVE_MAX_BYTES")
        );
        sandbox
    });
    let listed = daemon.send("GET", LIST, ()).json(200);
    assert_eq!(
        [&listed[0]["state"], &listed[0]["path"]],
        ["setAside", kept.field("workspacePath")]
    );
    daemon.send("DELETE", &format!("{LIST}/other"), ()).json(200);
    eventually("its removal", || daemon.home.traces_of(deleted.field("id")).is_empty());

    std::fs::remove_file(format!("{}/sparse", kept.field("workspacePath"))).unwrap();
    eventually("the retry", || daemon.home.leftovers().is_empty());
    assert_eq!(daemon.create_with(json!({"workspaceKey": "kept"})).text("file"), "work");
}

#[test]
fn a_retained_workspace_is_exported_and_restored_until_it_expires() {
    let daemon = Daemon::start(&[("SANDBOX_RETAIN", "1h")]);
    let sandbox = daemon.create();
    sandbox.sh("mkdir out; echo work | tee file out/a; ln -s file link");
    let live = sandbox.get("/workspace/archive");
    sandbox.complete();
    let retained = sandbox.get("/workspace/archive");
    assert!(retained.bytes == live.bytes && retained.header("x-workspace-skipped") == "1");
    sandbox.get("/files").error(404);
    daemon.try_create(&sandbox.execution_id, json!({})).json(201);
    assert_eq!(sandbox.sh("cat link out/a"), "work\nwork");
    sandbox.complete();

    let home = daemon.home.clone();
    drop(daemon);
    let daemon = home.start(&[("SANDBOX_RETAIN", "1s")]);
    eventually("expiry", || {
        !home
            .root()
            .join(".executor/store/runs")
            .join(&sandbox.execution_id)
            .exists()
    });
    assert_eq!(
        daemon.send("GET", &sandbox.url("/workspace/archive"), ()).error(404),
        "sandbox not found"
    );
}

#[test]
fn a_checkouts_own_tmp_is_saved_and_temporary_files_stay_out_of_git() {
    let servers = Home::new();
    let git = GitServer::start(&servers);
    make_project(&git);
    let daemon = Daemon::start(&[("SANDBOX_IMAGE", GIT_IMAGE), ("SANDBOX_GIT_ALLOW", "*")]);
    let request = with(keyed(), checkout(&git, json!({"dir": "."})));
    let sandbox = daemon.create_with(request.clone());
    let commit = "git add tmp/b; git -c user.name=test -c user.email=test commit -qm mine";
    assert_eq!(
        sandbox.sh(&format!(
            "echo work > tmp/b; {commit}; test -f $(mktemp); git status --porcelain"
        )),
        ""
    );
    sandbox.complete();
    assert_eq!(
        daemon
            .create_with(request)
            .sh("git status --porcelain; cat tmp/b; ls $TMPDIR"),
        "work"
    );
}

#[test]
fn a_restore_keeps_holes_and_is_held_to_a_disk_limit_that_was_lowered() {
    let home = Home::new();
    let daemon = home.start(&[("SANDBOX_DISK_LIMIT", "60m")]);
    let sandbox = daemon.create_with(keyed());
    let sums = sandbox.sh(
        "for i in 1 2 3; do echo start > $i; truncate -s 25000001 $i; echo middle >> $i; truncate -s 50M $i; done
         head -c 20M /dev/urandom > solid; cksum 1 2 3 solid",
    );
    sandbox.complete();
    let sandbox = daemon.create_with(keyed());
    assert_eq!(sandbox.sh("cksum 1 2 3 solid"), sums);
    assert!(sandbox.get("/stats").json(200)["diskBytes"].as_u64().unwrap() < 21 << 20);
    sandbox.complete();
    drop(daemon);

    let daemon = home.start(&[("SANDBOX_DISK_LIMIT", "10m")]);
    let refused = daemon.try_create(&new_id(), keyed()).json(507);
    assert!(refused["code"] == "DISK_LIMIT" && refused["error"].as_str().unwrap().contains("SANDBOX_DISK_LIMIT, 10m"));
    assert!(home.leftovers().is_empty() && daemon.send("GET", &format!("{LIST}/work"), ()).bytes.len() > 20 << 20);
}

#[test]
fn whatever_was_saved_is_restored_under_the_same_settings() {
    let daemon = Daemon::start(&[("SANDBOX_DISK_LIMIT", "20m")]);
    let create = || daemon.create_with(with(keyed(), json!({"writable": ["/srv"]})));
    let disk_mib = |sandbox: &Sandbox| sandbox.get("/stats").json(200)["diskBytes"].as_u64().unwrap() >> 20;
    let sandbox = create();
    let folders = "/workspace/src /srv /workspace/node_modules";
    sandbox.sh(&format!(
        "for folder in {folders}; do cd $folder; head -c 2M /dev/urandom >0; echo start >holes; truncate -s 19M holes
         for i in $(seq 20); do ln 0 $i; cp --sparse=always holes holes-$i; done; done"
    ));
    let describe = format!("for folder in {folders}; do cd $folder; stat -c '%n %h %s' [0-9]*; cksum 7 holes-7; done");
    let before = sandbox.sh(&describe);
    sandbox.complete();
    let sandbox = create();
    assert_eq!(sandbox.sh(&describe), before);
    assert_eq!(disk_mib(&sandbox), 6);
    sandbox.complete();

    // A writer can get this far past its limit before it is stopped.
    let sandbox = daemon.create_with(json!({"workspaceKey": "past"}));
    std::fs::write(format!("{}/large", sandbox.field("workspacePath")), vec![1; 40 << 20]).unwrap();
    sandbox.complete();
    let sandbox = daemon.create_with(json!({"workspaceKey": "past"}));
    assert_eq!(sandbox.sh("wc -c <large; rm large"), (40 << 20).to_string());
}

#[test]
fn saved_work_is_not_passed_off_as_another_repository() {
    let servers = Home::new();
    let git = GitServer::start(&servers);
    make_project(&git);
    git.sh("git clone -q project other");
    let daemon = Daemon::start(&[("SANDBOX_IMAGE", GIT_IMAGE), ("SANDBOX_GIT_ALLOW", "*")]);
    let request = |name: &str, dir: &str| {
        with(
            keyed(),
            checkout(&git, json!({"url": format!("{}/{name}", git.url), "dir": dir})),
        )
    };
    let first = daemon.create_with(request("project", "repo"));
    first.sh(&format!(
        "git -C repo remote set-url origin {}/other; mkdir plain; echo work >plain/file",
        git.url
    ));
    first.complete();
    let refusal = |name, dir| daemon.try_create(&new_id(), request(name, dir)).error(409);
    assert!(refusal("other", "repo").contains(&format!("a checkout of {}/project", git.url)));
    for dir in ["plain", "."] {
        assert!(refusal("project", dir).contains("other files in checkout.dir"));
    }
    // A run without a checkout passes the record on, and a URL may be spelt in another way.
    daemon.create_with(keyed()).complete();
    refusal("other", "repo");
    for (name, dir) in [
        ("project.git/", "repo"),
        ("project", "second"),
        ("other", "third"),
        ("project", "second"),
    ] {
        let sandbox = daemon.create_with(request(name, dir));
        assert_eq!(sandbox.sh(&format!("cat plain/file {dir}/file")), "work\ntwo");
        sandbox.complete();
    }
}

#[test]
fn a_create_waits_for_the_save_of_a_run_that_is_expiring() {
    let daemon = Daemon::start(&[]);
    // The large file makes the save last long enough for the next create to meet it.
    let setup = script("head -c 100M /dev/urandom > large; echo work > file");
    daemon.create_with(with(keyed(), json!({"setup": setup, "timeLimitSeconds": 6})));
    eventually("the run to leave the list", || daemon.sandboxes().is_empty());
    assert_eq!(daemon.send("GET", LIST, ()).json(200)[0]["state"], "live");
    assert_eq!(daemon.create_with(keyed()).text("file"), "work");
}

#[test]
fn the_ca_bundle_of_aws_is_trusted_and_a_profile_is_refused_by_name() {
    let home = Home::new();
    let port = free_port();
    let [cert, key] = outside::certificate(&home, "IP:127.0.0.1");
    let mut server = Command::new("openssl");
    server
        .args(["s_server", "-quiet", "-WWW", "-accept", &port.to_string(), "-cert"])
        .arg(&cert)
        .arg("-key")
        .arg(key);
    let _server = Server::start(server.current_dir(&home.path).stderr(Stdio::null()), port);
    let endpoint = format!("https://127.0.0.1:{port}");
    let bucket = [
        ("SANDBOX_STORE", "s3://bucket"),
        ("AWS_ENDPOINT_URL", &endpoint),
        ("AWS_SKIP_SIGNATURE", "true"),
    ];
    let with = |name, value| [&bucket[..], &[(name, value)]].concat();

    // The server is no S3, so a listing fails either way: in the handshake, or on what the server says.
    let is_reached = |bundle| {
        let listed = home.start(&with("AWS_CA_BUNDLE", bundle)).send("GET", LIST, ());
        !String::from_utf8(listed.bytes)
            .unwrap()
            .contains("error sending request")
    };
    assert_eq!([is_reached("cert.pem"), is_reached("")], [true, false]);
    std::fs::write(home.path.join("notes.txt"), "not a certificate").unwrap();
    assert!(
        home.refusal(&with("AWS_CA_BUNDLE", "notes.txt"))
            .contains("AWS_CA_BUNDLE notes.txt: it holds no certificate")
    );
    assert!(
        home.refusal(&with("AWS_PROFILE", "work"))
            .contains("AWS_PROFILE is not supported")
    );
}

mod each_engine {
    use super::*;

    #[test]
    fn every_ending_saves_the_work_with_its_modes_and_links() {
        let mut daemon = Daemon::start(&[]);
        let sandbox = daemon.create_with(keyed());
        let outside = daemon.home.path.join("outside");
        sandbox.sh(&format!(
        "mkdir -p .agent out src/node_modules closed; touch .agent/state out/a src/node_modules/a closed/a tmp/a $TMPDIR/a node_modules/a run
         ln -s {} link; ln -s ./a//$(seq -s/ 60) long; chmod 4711 run; chmod 0 out/a; chmod 500 closed; rm package.json",
        outside.display()
    ));
        let describe = "find . -mindepth 1 \\( -path ./node_modules -o -path ./.sandbox-tmp \\) -prune -o -type l -printf '%p %l %U\\n' -o -printf '%p %m %U %Ts\\n' | sort";
        let before = sandbox.sh(describe).replace("4711", "711");
        assert_eq!(
            daemon.try_create(&new_id(), keyed()).json(409)["code"],
            "WORKSPACE_IN_USE"
        );
        daemon.send("DELETE", &format!("{LIST}/work"), ()).error(409);
        sandbox.complete();

        let sandbox = daemon.create_with(keyed());
        assert_eq!(sandbox.sh(describe), before);
        assert!(
            !sandbox.has(".sandbox-tmp/a")
                && sandbox.has("node_modules/a")
                && sandbox.has("node_modules/sample/index.js")
                && !outside.exists()
        );
        sandbox.write("killed", "");
        daemon.stop(Signal::KILL);
        daemon = daemon.home.start(&[]);
        daemon.create_with(keyed()).write("stopped", "");
        daemon.stop(Signal::TERM);
        daemon = daemon.home.start(&[]);
        daemon
            .create_with(with(keyed(), json!({"timeLimitSeconds": 2})))
            .write("expired", "");
        // The two runs that a restart has ended are listed too, by their ids.
        let listed_key = || daemon.send("GET", LIST, ()).json(200)[2].clone();
        eventually("the save", || listed_key()["state"] == "saved");
        daemon
            .try_create(&new_id(), with(keyed(), json!({"setup": script("rm killed; false")})))
            .error(500);

        let (reader, stored) = (daemon.create(), daemon.send("GET", &format!("{LIST}/work"), ()));
        reader.write("a.tgz", &stored.bytes);
        assert_eq!(
            reader.sh("tar tzf a.tgz killed stopped expired | xargs"),
            "expired killed stopped"
        );
        assert_eq!(listed_key()["size"], stored.bytes.len());
        assert_eq!(
            std::fs::read_dir(daemon.home.root().join(".executor/store/keys/work"))
                .unwrap()
                .count(),
            1
        );
        daemon.send("DELETE", &format!("{LIST}/work"), ()).json(200);
        daemon.send("GET", &format!("{LIST}/work"), ()).error(404);
        let racing = scope(|scope| {
            [(); 3]
                .map(|()| scope.spawn(|| daemon.try_create(&new_id(), keyed()).status))
                .map(|race| race.join().unwrap())
        });
        assert_eq!(racing.iter().sum::<u16>(), 201 + 409 + 409);
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-all` runs it"]
    fn a_save_gets_through_a_link_on_which_a_part_takes_over_a_minute() {
        let servers = Home::new();
        let _s3 = start_s3(&servers);
        let wire = Wire::to_port(8333);
        wire.set(Link::Slow);
        let daemon = Daemon::start(&[
            ("SANDBOX_STORE", "s3://bucket"),
            ("AWS_ENDPOINT_URL", &format!("http://{}", wire.address)),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "sesame"),
        ]);
        let sandbox = daemon.create_with(keyed());
        let checksum = sandbox.sh("head -c 9M /dev/urandom > large; cksum large");
        sandbox.complete();
        wire.set(Link::Up);
        assert_eq!(daemon.create_with(keyed()).sh("cksum large"), checksum);
    }
}
