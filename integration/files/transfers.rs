//! Raw uploads, ranges and whole listings.

use crate::harness::*;
use std::{
    io::{self, Read, Write},
    process::{Command, Stdio},
};

fn checksum(mut content: impl Read) -> String {
    let mut program = Command::new("cksum")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    io::copy(&mut content, &mut program.stdin.take().unwrap()).unwrap();
    String::from_utf8(program.wait_with_output().unwrap().stdout).unwrap()
}

/// That many bytes, in which no stretch of a MiB stands in its neighbour's place unnoticed.
fn pattern(block: &[u8], size: u64) -> impl Read {
    let blocks = 0..size.div_ceil(block.len() as u64);
    blocks
        .fold(Box::new(io::empty()) as Box<dyn Read + Send>, |rest, _| {
            Box::new(block.chain(rest))
        })
        .take(size)
}

#[test]
fn two_gibibytes_go_up_and_come_down_in_ranges_with_flat_memory() {
    const SIZE: u64 = 2 << 30;
    let daemon = Daemon::start(&[]);
    let (sandbox, block) = (daemon.create(), random_bytes((16 << 20) + 1));
    let mut upload = daemon.begin(
        "PUT",
        &sandbox.url("/files/raw?path=a/big"),
        &format!("Connection: close\r\nContent-Length: {SIZE}\r\n"),
    );
    io::copy(
        &mut io::BufReader::with_capacity(1 << 20, pattern(&block, SIZE)),
        &mut upload,
    )
    .unwrap();
    assert!(io::read_to_string(upload).unwrap().starts_with("HTTP/1.1 200"));

    let part = |range| {
        let response = daemon.open("GET", &sandbox.url("/files/raw?path=a/big"), &[("range", range)], ());
        assert_eq!(response.status(), 206);
        response.into_body().into_reader()
    };
    let whole = io::BufReader::with_capacity(1 << 20, part("bytes=0-999999999").chain(part("bytes=1000000000-")));
    assert_eq!(
        checksum(whole),
        checksum(io::BufReader::with_capacity(1 << 20, pattern(&block, SIZE)))
    );
    assert!(daemon.memory_mib("VmHWM") < 64.0);
}

#[test]
fn an_upload_that_breaks_off_or_is_too_large_changes_nothing() {
    let daemon = Daemon::start(&[("SANDBOX_MAX_RENDER_BYTES", "8m")]);
    let sandbox = daemon.create();
    sandbox.file("PUT", "/files/raw", "src/file", "old").json(200);
    let before = sandbox.sh("find . | sort");
    for path in ["src/file", "new/file"] {
        let mut upload = daemon.begin(
            "PUT",
            &sandbox.url(&format!("/files/raw?path={path}")),
            "Content-Length: 8000000\r\n",
        );
        upload.write_all(&random_bytes(4_000_000)).unwrap();
        upload.shutdown(std::net::Shutdown::Write).unwrap();
        assert!(
            !io::read_to_string(upload)
                .unwrap_or_default()
                .starts_with("HTTP/1.1 200")
        );
    }
    sandbox
        .file("PUT", "/files/raw", "src/file", &random_bytes((8 << 20) + 1))
        .error(413);
    sandbox
        .file(
            "PUT",
            "/files/raw",
            "src/file",
            ureq::SendBody::from_reader(&mut io::repeat(0).take(9 << 20)),
        )
        .error(413);
    sandbox.file("PUT", "/files/raw", "../file", "x").error(400);
    assert_eq!(
        (sandbox.text("src/file"), sandbox.sh("find . | sort")),
        ("old".into(), before)
    );
    sandbox
        .file("PUT", "/files/raw", "src/file", &random_bytes(8 << 20))
        .json(200);
}

#[test]
fn a_download_can_be_resumed_unless_its_file_has_changed() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.write("f", "0123456789");
    let ask = |method, headers: &[(&str, &str)]| {
        Reply::from(daemon.open(method, &sandbox.url("/files/raw?path=f"), headers, ()))
    };
    let head = ask("HEAD", &[]);
    assert_eq!(
        (head.status, head.header("content-length"), head.header("accept-ranges")),
        (200, "10", "bytes")
    );
    let resume = [("range", "bytes=-3"), ("if-range", head.header("etag"))];
    let part = ask("GET", &resume);
    assert_eq!(
        (part.status, part.header("content-range"), &part.bytes[..]),
        (206, "bytes 7-9/10", &b"789"[..])
    );
    assert_eq!(ask("GET", &[("if-none-match", head.header("etag"))]).status, 304);
    let beyond = ask("GET", &[("range", "bytes=10-")]);
    assert!(beyond.error(416).contains("range") && beyond.header("content-range") == "bytes */10");

    sandbox.sh("sleep 0.05; touch -r f time; printf abcdefghij > f; touch -r time f");
    let changed = ask("GET", &resume);
    assert_eq!((changed.status, &changed.bytes[..]), (200, &b"abcdefghij"[..]));
}

#[test]
fn a_tree_is_listed_in_one_request() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    sandbox.sh("mkdir -p src/a/node_modules/x; echo 12 > src/a/f; ln -s .. src/up");
    let paths = |query: &str| {
        let listed = sandbox.get(&format!("/files?recursive=true{query}")).json(200);
        listed
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["path"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let below_src = "src/a src/a/f src/a/node_modules src/index.ts src/up";
    assert_eq!(
        paths(""),
        format!(
            ".sandbox-home .sandbox-home/.gitignore .sandbox-tmp .sandbox-tmp/.gitignore node_modules package.json src {below_src} tmp"
        )
    );
    assert_eq!(paths("&path=src"), below_src);
    assert!(paths("&path=node_modules/sample").contains("node_modules/sample/lib/part.js"));
    assert_eq!(sandbox.get("/files?path=src").json(200)[0].get("path"), None);
    sandbox.get("/files?recursive=maybe").error(400);
}

#[test]
fn media_of_512_mib_arrive_as_base64_in_flat_memory_and_all_or_nothing() {
    use base64::{Engine, prelude::BASE64_STANDARD};
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let block = random_bytes(3 << 20);
    // This is how .NET writes it.
    let encoded = BASE64_STANDARD.encode(&block).replace('+', r"\u002B");
    let send = |sandbox: &Sandbox, blocks: usize, end: &str| {
        let start: Box<dyn Read> = Box::new(&br#"{"ContentBase64":""#[..]);
        let content = (0..blocks).fold(start, |body, _| Box::new(body.chain(encoded.as_bytes())));
        let mut body = content.chain(end.as_bytes());
        sandbox.send(
            "PUT",
            "/files/content?path=public/voice.wav",
            ureq::SendBody::from_reader(&mut body),
        )
    };
    sandbox.write("block", &block);
    let expected = sandbox.sh("for i in $(seq 171); do cat block; done | cksum");

    send(&sandbox, 171, r#""}"#).json(200);
    assert_eq!(sandbox.sh("cksum < public/voice.wav"), expected);
    assert_eq!(
        send(&sandbox, 5, r#"!!!!"}"#).error(400),
        "invalid contentBase64: it is not base64"
    );
    for broken_end in ["", r#"""#, r#"",}"#, r#"","contentBase64":7}"#] {
        assert!(
            send(&sandbox, 2, broken_end)
                .error(400)
                .starts_with("invalid json body"),
            "{broken_end}"
        );
    }
    assert_eq!(
        sandbox.sh("ls -A public; cksum < public/voice.wav"),
        format!("voice.wav\n{expected}")
    );
    assert!(daemon.memory_mib("VmHWM") < 150.0, "{}", daemon.memory_mib("VmHWM"));

    send(&sandbox, 2, r#"","contentBase64":"bGFzdA=="}"#).json(200);
    assert_eq!(sandbox.read("public/voice.wav"), b"last");

    let limited = Daemon::start(&[("SANDBOX_MAX_RENDER_BYTES", "6m")]);
    let sandbox = limited.create();
    assert_eq!(
        send(&sandbox, 2, r#"AA=="}"#).error(413),
        "the file is larger than the limit of 6m"
    );
    assert!(!sandbox.has("public/voice.wav"));
    send(&sandbox, 2, r#""}"#).json(200);
}

#[test]
fn an_upload_outlasts_a_restart_of_its_container() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let half = random_bytes(40 << 20);
    for path in ["public/clip", "node_modules/sample/clip"] {
        let length = format!("Content-Length: {}\r\n", half.len() + 3);
        let mut upload = daemon.begin("PUT", &sandbox.url(&format!("/files/raw?path={path}")), &length);
        // This is more than the sockets hold, so the daemon has begun to write.
        upload.write_all(&half).unwrap();
        assert_eq!(
            sandbox.try_sh("kill -KILL $PPID; sleep 100", 0).json(500)["code"],
            "INTERRUPTED"
        );
        upload.write_all(b"end").unwrap();
        let mut status = [0; 12];
        upload.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        assert_eq!(
            sandbox.sh(&format!("cksum < {path}")),
            checksum(half.chain(&b"end"[..])).trim()
        );
    }
}
