//! A run's own image, and pulls.

use crate::harness::*;
use base64::{Engine, prelude::BASE64_STANDARD};
use std::{
    fs,
    process::{Command, Stdio},
    thread::scope,
};

/// The one that the private Podmans may reach without TLS.
const REGISTRY: &str = "127.0.0.1:5000";

fn start_registry(home: &Home) -> Server {
    let setup = format!(
        r#"perl -e 'print "user:", crypt("sesame", q($2b$04$) . "." x 22)' > logins
        echo '{{version: 0.1, storage: {{filesystem: {{rootdirectory: registry}}}}, http: {{addr: "{REGISTRY}"}},
            auth: {{htpasswd: {{realm: test, path: logins}}}}}}' > registry.yml
        exec docker-registry serve registry.yml"#
    );
    Server::start(
        Command::new("sh")
            .args(["-ec", &setup])
            .current_dir(&home.path)
            .stdout(Stdio::null())
            .stderr(Stdio::null()),
        5000,
    )
}

/// Pushes an image with no program in it and one file in its template, behind the engine's back.
fn push(home: &Home, name: &str, content: &str) {
    let script = r#"mkdir -p tree/opt/remotion-template tree/etc; echo "$2" > tree/opt/remotion-template/version
        echo 'root:x:0:0::/:/' > tree/etc/passwd; tar -C tree -czf image.tgz .
        skopeo --insecure-policy copy --quiet --dest-tls-verify=false --dest-creds user:sesame tarball:image.tgz "docker://$1""#;
    output_of(
        Command::new("sh")
            .args(["-ec", script, "-", name, content])
            .current_dir(&home.path),
    );
}

#[test]
fn a_tag_that_is_pushed_again_takes_effect_with_a_warm_pool() {
    let home = Home::new();
    let registry = start_registry(&home);
    let [default, other] = ["default", "team/other"].map(|name| format!("{REGISTRY}/{name}:{}", new_id()));
    push(&home, &default, &format!("one {default}"));
    push(&home, &other, &other);
    let (logins, allow) = (home.path.join("auth.json"), format!("{REGISTRY}/team/*"));
    let settings = [
        ("SANDBOX_IMAGE", &*default),
        ("SANDBOX_IMAGE_ALLOW", &allow),
        ("SANDBOX_POOL_SIZE", "1"),
        ("RUST_LOG", "debug"),
        ("REGISTRY_AUTH_FILE", logins.to_str().unwrap()),
    ];
    assert!(home.refusal(&settings).contains("can't be pulled"), "with no login");
    fs::write(
        &logins,
        json!({"auths": {REGISTRY: {"auth": BASE64_STANDARD.encode("user:sesame")}}}).to_string(),
    )
    .unwrap();
    let daemon = home.start(&settings);
    let wait_for_pool = |count| {
        eventually("the pool", || {
            daemon.log().matches("pooled container=").count() >= count
        })
    };

    wait_for_pool(1);
    let first = daemon.create();
    assert!(
        daemon
            .log()
            .contains(&format!("pooled container=\"{}", first.field("containerName")))
    );
    wait_for_pool(2);
    push(&home, &default, &format!("two {default}"));
    let second = daemon.create();
    assert_eq!(
        [
            &first.text("version")[..3],
            &second.text("version")[..3],
            second.field("image")
        ],
        ["one", "two", &default]
    );
    assert!(
        first.field("imageDigest") != second.field("imageDigest") && second.field("imageDigest").starts_with("sha256:")
    );

    let pulls = || {
        daemon
            .log()
            .matches(&format!("pull ended image=\"{REGISTRY}/team"))
            .count()
    };
    let together = scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| daemon.create_with(json!({"image": other}))))
            .map(|run| run.join().unwrap())
    });
    let pinned = format!("{REGISTRY}/team/other@{}", together[0].field("imageDigest"));
    let before = pulls();
    assert!(daemon.create_with(json!({"image": pinned})).text("version") == other && pulls() == before && before < 4);
    assert!(
        daemon
            .try_create(&new_id(), json!({"image": SMALL_IMAGE}))
            .error(403)
            .contains("SANDBOX_IMAGE_ALLOW")
    );
    assert_eq!(
        daemon
            .try_create(&new_id(), json!({"image": format!("{REGISTRY}/team/absent")}))
            .json(500)["code"],
        "PULL_FAILED"
    );

    let (lock, named) = (
        json!({"version": "1.2.3", "digest": first.field("imageDigest")}),
        format!("pinned-{}:local", new_id()),
    );
    fs::write(home.path.join("lock"), lock.to_string()).unwrap();
    let mut pull = home.command(&[settings[4], ("SANDBOX_IMAGE", &named)]);
    output_of(pull.args(["image", "pull", &format!("{REGISTRY}/default"), "--lock", "lock"]));
    assert!(
        Daemon::start(&[("SANDBOX_IMAGE", &named)])
            .create()
            .text("version")
            .starts_with("one")
    );

    drop(registry);
    let offline = daemon.create();
    assert!(offline.text("version").starts_with("two") && offline.field("warning").contains("local copy"));
    assert!(second.info.get("warning").is_none() && !daemon.log().contains("sesame"));
    drop(daemon);
    engine::cli(&["rmi", &default, &other, &named]);
}

#[test]
fn an_image_needs_no_template_or_user_and_its_volumes_take_no_disk() {
    let (image, container) = (format!("plain:{}", new_id()), format!("derive-{}", new_id()));
    engine::cli(&[
        "run",
        "--name",
        &container,
        "--network",
        "none",
        GIT_IMAGE,
        "userdel",
        "node",
    ]);
    engine::cli(&["commit", "--change", "VOLUME /data", &container, &image]);
    engine::cli(&["rm", &container]);
    let daemon = Daemon::start(&[("SANDBOX_IMAGE_ALLOW", "plain")]);
    let sandbox = daemon.create_with(json!({"image": image}));
    assert_eq!(sandbox.names(""), [""; 0]);
    assert_eq!(sandbox.sh("id -u; touch a /data/a; stat -f -c %T /data"), "1000\ntmpfs");
    assert!(!daemon.log().contains("pull"));
    sandbox.complete();
    engine::cli(&["rmi", &image]);
}
