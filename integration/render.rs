//! The real runtime image, with no network.

use crate::harness::*;

const CLIENT_BROWSER: &str = "--chromium-executable=/workspace/node_modules/.remotion/headless-shell";

fn video_facts(sandbox: &Sandbox, file: &str) -> String {
    sandbox.sh(&format!("ffprobe -v error -select_streams v -count_packets -show_entries stream=codec_name,width,height,r_frame_rate,nb_read_packets -of default=nw=1:nk=1 {file} | xargs"))
}

/// The darkest and the brightest of an image's pixels.
fn brightness(sandbox: &Sandbox, file: &str) -> (u8, u8) {
    sandbox.sh(&format!("ffmpeg -v error -y -i {file} -pix_fmt gray -f rawvideo gray"));
    let pixels = sandbox.read("gray");
    (*pixels.iter().min().unwrap(), *pixels.iter().max().unwrap())
}

fn a_package_comes_through_the_exit_and_is_rendered(sandbox: &Sandbox) {
    sandbox.post("/packages", json!({"packages": ["extra@1.0.0"]})).output(200);
    assert_eq!(sandbox.get("/egress").json(200)[0]["host"], "a.test");
    let scene =
        sandbox.text("src/root.tsx").replace("color: 'white'", "color: extra === 'extra 1.0.0' ? 'black' : 'white'");
    sandbox.write("src/root.tsx", format!("import extra from 'extra';\n{scene}"));
    sandbox.exec(&["npx", "remotion", "still", "Main", "out/a.png", "--frame=36", "--scale=0.25"]).output(200);
    // This also shows that an edit counts, whatever the image's caches hold.
    assert!(matches!(brightness(sandbox, "out/a.png"), (0..10, 0..150)), "the word is black");
    sandbox.complete();
}

#[test]
fn the_clients_own_calls_render_a_video_and_every_script_works() {
    let (_registry, port) = outside::npm_registry();
    let registry = ("SANDBOX_NPM_REGISTRY", &*format!("http://a.test:{port}"));
    let daemon = Daemon::start(&[
        ("SANDBOX_IMAGE", ""),
        ("SANDBOX_EXEC_ALLOW", "sh"),
        outside::NAMES[0],
        outside::NAMES[1],
        registry,
    ]);
    a_package_comes_through_the_exit_and_is_rendered(&daemon.create());

    let sandbox = daemon.create_with(json!({"egress": {"allow": []}}));
    let remotion =
        |arguments: &[&str]| sandbox.exec(&[&["npx", "remotion"], arguments, &[CLIENT_BROWSER]].concat()).output(200);
    let script = |name: &str| sandbox.exec(&["npm", "run", name]);
    assert_eq!(sandbox.sh("node -v | cut -d. -f1; id -un; for p in curl wget gpg docker podman sandbox-executor; do command -v $p || true; done"), "v22\nnode");
    assert_eq!(
        sandbox.sh("fc-list | grep -oE 'LiberationSans-Bold.ttf|NotoColorEmoji' | sort -u | xargs"),
        "LiberationSans-Bold.ttf NotoColorEmoji"
    );

    let listed = remotion(&["compositions"]);
    assert!(
        listed.lines().any(|line| line.split_whitespace().take(4).eq(["Main", "30", "1920x1080", "180"])),
        "{listed}"
    );
    remotion(&["still", "Main", "out/preview/a.png", "--frame=36", "--scale=0.25"]);
    assert!(brightness(&sandbox, "out/preview/a.png").1 > 240, "the word is white");

    remotion(&["render", "Main", "out/video.mp4", "--concurrency=2", r#"--props={"title":"a b"}"#]);
    assert_eq!(video_facts(&sandbox, "out/video.mp4"), "h264 1920 1080 30/1 180");
    let video = sandbox.get("/files/raw?path=out/video.mp4").bytes;
    assert_eq!((&video[4..8], video.len().to_string()), (&b"ftyp"[..], sandbox.sh("stat -c %s out/video.mp4")));

    let short = sandbox.stream(json!({"command": "npm", "args": ["run", "render", "--", "--frames=0-5"]}));
    let progress: Vec<Value> = short.filter(|event| event.name == "progress").map(|event| event.data).collect();
    for (stage, total) in [("bundling", 100), ("rendering", 6), ("encoding", 6)] {
        assert!(progress.contains(&json!({"stage": stage, "done": total, "total": total})), "{progress:?}");
    }
    assert_eq!(video_facts(&sandbox, "out/video.mp4"), "h264 1920 1080 30/1 6");
    assert!(script("compositions").output(200).contains("1920x1080"));
    script("build").output(200);
    assert!(sandbox.has("build/index.html"));
    script("lint").output(200);
    sandbox.write("src/demo.tsx", include_str!("demo.tsx"));
    let libraries = [
        "@react-spring/web",
        "framer-motion",
        "three",
        "@react-three/fiber",
        "@react-three/drei",
        "d3",
        "@remotion/google-fonts/Inter",
        "@remotion/renderer",
    ];
    sandbox.write(
        "src/all.ts",
        libraries
            .iter()
            .enumerate()
            .map(|(at, name)| format!("export * as a{at} from '{name}';\n"))
            .collect::<String>(),
    );
    script("typecheck").output(200);

    sandbox.write("src/all.ts", "const unused: number = 'text';\n");
    assert!(script("typecheck").output(500).contains("TS2322"));
    assert!(script("lint").output(500).contains("no-unused-vars"));

    let browsers = || sandbox.sh("cat /proc/[0-9]*/comm | grep -c -i chrom || true");
    let id = sandbox.detach(json!({"command": "npx", "args": ["remotion", "render", "Main", "out/cancelled.mp4"]}));
    sandbox.follow(&id, None).find(|event| event.data["stage"] == "rendering").unwrap();
    let state = sandbox.get(&format!("/execs/{id}")).json(200);
    assert!(state["state"] == "running" && state["progress"]["total"] == 180 && browsers() != "0", "{state}");
    assert_eq!(sandbox.send("DELETE", &format!("/execs/{id}"), ()).json(200)["code"], "CANCELLED");
    assert_eq!(browsers(), "0");
}
