//! `sandbox-executor console`.

use crate::{
    harness::{outside::NAMES, *},
    operations::history::fetch_of,
};
use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

const MARKUP: &str = "<img src=x onerror=\"document.title='owned'\">";

struct Console {
    process: Child,
    url: String,
    /// It has no token.
    api: Api,
    secret_path: String,
}

impl Console {
    fn start(daemon: &Daemon) -> Self {
        let mut process = daemon.client(&["console"]).stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let url = url.unwrap().unwrap();
        let (address, secret) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
        Self {
            api: Api::new(address).with_token(None),
            secret_path: format!("/{secret}"),
            process,
            url,
        }
    }

    fn send(&self, method: &str, page: &str) -> Reply {
        self.api.send(method, &format!("{}{page}", self.secret_path), ())
    }

    #[track_caller]
    fn text(&self, page: &str) -> String {
        let reply = self.send("GET", page);
        let text = String::from_utf8(reply.bytes).unwrap();
        assert_eq!(reply.status, 200, "{text}");
        text
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn only_its_whole_address_opens_it_and_it_gives_away_neither_that_nor_the_token() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let console = Console::start(&daemon);
    assert!(console.api.address.starts_with("127.0.0.1:"));
    let id = &sandbox.execution_id;
    let guess = format!("/{}/", "0".repeat(32));
    for (method, page) in [("GET", String::new()), ("POST", format!("end?id={id}"))] {
        for start in ["/", &guess] {
            assert_eq!(console.api.send(method, &format!("{start}{page}"), ()).status, 403);
        }
    }

    for page in ["", "hosts", "saved", &format!("run?id={id}"), &format!("end?id={id}")] {
        let reply = console.send("GET", page);
        let policy = reply.header("content-security-policy");
        assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
        assert_eq!(reply.header("referrer-policy"), "no-referrer");
        // A browser would send a cookie to a sandbox's page on another port too.
        assert!(!reply.headers.contains_key("set-cookie"));
        assert!(!console.text(page).contains(TOKEN));
    }
    assert_eq!(daemon.sandboxes().len(), 1);
    console.send("POST", &format!("end?id={id}"));
    assert!(daemon.sandboxes().is_empty());
}

#[test]
fn what_comes_from_a_sandbox_stays_text_or_a_download() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create_with(json!({"labels": {"name": MARKUP}}));
    let console = Console::start(&daemon);
    let id = &sandbox.execution_id;
    for name in ["page.html", "drawing.svg", "false.png", MARKUP] {
        sandbox.write(name, MARKUP);
    }
    sandbox.exec(&["sh", "-c", r#"echo "$0"; false"#, MARKUP]).json(500);

    for page in ["", &format!("run?id={id}"), &format!("file?id={id}&path=page.html")] {
        let text = console.text(page);
        assert!(
            text.contains("&#60;img src=x") && !text.contains("<img src=x"),
            "{text}"
        );
    }
    for (name, media_type) in [
        ("page.html", "application/octet-stream"),
        ("drawing.svg", "application/octet-stream"),
        ("false.png", "image/png"),
    ] {
        let reply = console.send("GET", &format!("raw?id={id}&path={name}"));
        assert_eq!(reply.bytes, MARKUP.as_bytes());
        assert_eq!(reply.header("content-type"), media_type);
        assert_eq!(reply.header("x-content-type-options"), "nosniff");
        assert!(reply.header("content-security-policy").starts_with("sandbox;"));
    }
}

#[test]
fn a_page_that_is_left_open_keeps_no_run_alive() {
    let daemon = Daemon::start(&[("SANDBOX_TTL", "2s")]);
    let console = Console::start(&daemon);
    let sandbox = daemon.create();
    sandbox.try_sh("echo why; false", 0).json(500);
    let page = format!("run?id={}", sandbox.execution_id);
    let first = console.text(&page);
    let version = first
        .split_once("data-version=\"")
        .unwrap()
        .1
        .split('"')
        .next()
        .unwrap();
    eventually("the run to expire", || {
        console
            .text(&format!("{page}&known={version}"))
            .contains("state expired")
    });
}

mod slow {
    use super::*;

    /// With `TEST_SCREENSHOTS`, pictures of the page go into that folder.
    fn check_widths(browser: &mut Browser, name: &str) {
        for (width, scheme) in [(390, "light"), (1280, "dark"), (1280, "light")] {
            let picture = browser.screenshot(width, scheme);
            if let Ok(folder) = std::env::var("TEST_SCREENSHOTS") {
                std::fs::write(format!("{folder}/{name}-{width}-{scheme}.png"), picture).unwrap();
            }
            let used = browser.until("document.documentElement.scrollWidth");
            assert!(
                used.as_u64().unwrap() <= width.into(),
                "{name} is {used} wide at {width}"
            );
        }
    }

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn a_browser_watches_a_render_seeks_in_its_video_and_finds_the_run_after_a_restart() {
        let home = Home::new();
        let settings = [
            NAMES[0],
            NAMES[1],
            ("SANDBOX_EGRESS_ALLOW", "a.test"),
            ("SANDBOX_HISTORY_OUTPUT", "true"),
        ];
        let mut daemon = home.start_with_remotion(&settings);
        let console = Console::start(&daemon);
        let mut browser = Browser::start();
        browser.open(&console.url);
        browser.until_shown("No runs yet");
        check_widths(&mut browser, "empty");

        daemon.create_with(json!({"labels": {"note": MARKUP}})).complete();
        let sandbox = daemon.create_with(json!({"labels": {"film": "launch"}, "workspaceKey": "launch-film"}));
        for frame in [10, 25, 90] {
            sandbox.sh(&format!(
                "npx remotion still Main out/{frame}.png --frame={frame} --scale=0.25"
            ));
        }
        let render = json!({"command": "npx", "args": ["remotion", "render", "Main", "out/video.mp4", "--scale=0.5"]});
        sandbox.detach(render.clone());
        browser.until_shown("of 180");
        check_widths(&mut browser, "runs");
        browser.until("document.title != 'owned'");
        browser.click(&sandbox.execution_id[..8]);
        browser.until("document.querySelector('video').readyState > 0");
        browser.until("document.querySelector('.stills img').naturalWidth == 480");
        browser.until("(video = document.querySelector('video')).currentTime = 4");
        browser.until("!video.seeking && video.currentTime == 4 && video.videoWidth == 960");
        browser.until("video.muted = true, video.play().then(() => true)");
        browser.until("video.currentTime > 4.5 && video.isConnected");

        sandbox.detach(with(
            render,
            json!({"args": ["remotion", "render", "Main", "out/second.mp4"]}),
        ));
        browser.until(r"/Rendering frame [4-9]\d of 180/.test(document.body.innerText)");
        check_widths(&mut browser, "run");
        browser.click("Cancel…");
        browser.until_shown("Cancel this command?");
        check_widths(&mut browser, "question");
        browser.click("Cancel the command");
        browser.until_shown("(cancelled)");
        sandbox.try_sh(&format!("{}; echo no fonts >&2; exit 3", fetch_of("b.test")), 0);
        browser.until_shown("b.test:443");
        browser.click("package.json");
        browser.until_shown("\"dependencies\"");
        check_widths(&mut browser, "file");
        browser.click("← Back to the run");
        browser.click("End the run…");
        browser.click("End the run");
        browser.until_shown("Lasted");

        daemon.stop(Signal::TERM);
        let daemon = home.start(&settings);
        let console = Console::start(&daemon);
        browser.open(&format!("{}?label=film%3Dlaunch", console.url));
        browser.until("document.querySelectorAll('tbody tr').length == 1");
        browser.click(&sandbox.execution_id[..8]);
        for text in ["exit status 3", "403 Forbidden", "b.test:443"] {
            browser.until_shown(text);
        }
        check_widths(&mut browser, "ended");
        browser.click("Hosts");
        browser.until_shown(&home.host_id());
        check_widths(&mut browser, "hosts");
        browser.click("Saved work");
        browser.until_shown("Download");
        check_widths(&mut browser, "saved");
        assert!(
            console
                .send("GET", "save?key=launch-film")
                .bytes
                .starts_with(&[0x1f, 0x8b])
        );
    }
}
