//! The real runtime image, with no network.

use crate::harness::*;
use std::{path::Path, process::Command, thread::scope};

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
    sandbox
        .post("/packages", json!({"packages": ["extra@1.0.0"]}))
        .output(200);
    assert_eq!(sandbox.get("/egress").json(200)[0]["host"], "a.test");
    let scene = sandbox
        .text("src/root.tsx")
        .replace("color: 'white'", "color: extra === 'extra 1.0.0' ? 'black' : 'white'");
    sandbox.write("src/root.tsx", format!("import extra from 'extra';\n{scene}"));
    sandbox
        .exec(&[
            "npx",
            "remotion",
            "still",
            "Main",
            "out/a.png",
            "--frame=36",
            "--scale=0.25",
        ])
        .output(200);
    // This also shows that an edit counts, whatever the image's caches hold.
    assert!(
        matches!(brightness(sandbox, "out/a.png"), (0..10, 0..150)),
        "the word is black"
    );
    sandbox.complete();
}

#[test]
fn the_clients_own_calls_render_a_video_and_every_script_works() {
    let (_registry, port) = outside::npm_registry();
    let registry = ("SANDBOX_NPM_REGISTRY", &*format!("http://a.test:{port}"));
    let daemon = remotion_daemon(&[
        ("SANDBOX_EXEC_ALLOW", "sh"),
        outside::NAMES[0],
        outside::NAMES[1],
        registry,
    ]);
    a_package_comes_through_the_exit_and_is_rendered(&daemon.create());

    let sandbox = daemon.create_with(json!({"egress": {"allow": []}}));
    let remotion = |arguments: &[&str]| {
        sandbox
            .exec(&[&["npx", "remotion"], arguments, &[CLIENT_BROWSER]].concat())
            .output(200)
    };
    let script = |name: &str| sandbox.exec(&["npm", "run", name]);
    assert_eq!(sandbox.sh("node -v | cut -d. -f1; id -un; for p in curl wget gpg docker podman sandbox-executor; do command -v $p || true; done"), "v22\nnode");
    assert_eq!(
        sandbox.sh("fc-list | grep -oE 'LiberationSans-Bold.ttf|NotoColorEmoji' | sort -u | xargs"),
        "LiberationSans-Bold.ttf NotoColorEmoji"
    );

    let listed = remotion(&["compositions"]);
    assert!(
        listed
            .lines()
            .any(|line| line.split_whitespace().take(4).eq(["Main", "30", "1920x1080", "180"])),
        "{listed}"
    );
    remotion(&["still", "Main", "out/preview/a.png", "--frame=36", "--scale=0.25"]);
    assert!(brightness(&sandbox, "out/preview/a.png").1 > 240, "the word is white");

    let overlay = [
        "--codec=vp9",
        "--pixel-format=yuva420p",
        "--image-format=png",
        "--frames=0-2",
    ];
    remotion(
        &[
            &["render", "Main", "out/overlay.webm", r#"--props={"title":"a b"}"#],
            &overlay[..],
        ]
        .concat(),
    );
    assert_eq!(video_facts(&sandbox, "out/overlay.webm"), "vp9 1920 1080 30/1 3");

    let short = sandbox.stream(json!({"command": "npm", "args": ["run", "render", "--", "--frames=0-5"]}));
    let progress: Vec<Value> = short
        .filter(|event| event.name == "progress")
        .map(|event| event.data)
        .collect();
    for (stage, total) in [("bundling", 100), ("rendering", 6), ("encoding", 6)] {
        assert!(
            progress.contains(&json!({"stage": stage, "done": total, "total": total})),
            "{progress:?}"
        );
    }
    assert_eq!(video_facts(&sandbox, "out/video.mp4"), "h264 1920 1080 30/1 6");
    assert!(script("compositions").output(200).contains("1920x1080"));
    script("build").output(200);
    assert!(sandbox.has("build/index.html"));
    script("lint").output(200);
    script("typecheck").output(200);

    sandbox.write("src/all.ts", "const unused: number = 'text';\n");
    assert!(script("typecheck").output(500).contains("TS2322"));
    assert!(script("lint").output(500).contains("no-unused-vars"));

    let browsers = || sandbox.sh("cat /proc/[0-9]*/comm | grep -c -i chrom || true");
    let id = sandbox.detach(json!({"command": "npx", "args": ["remotion", "render", "Main", "out/cancelled.mp4"]}));
    sandbox
        .follow(&id, None)
        .find(|event| event.data["stage"] == "rendering")
        .unwrap();
    let state = sandbox.get(&format!("/execs/{id}")).json(200);
    assert!(
        state["state"] == "running" && state["progress"]["total"] == 180 && browsers() != "0",
        "{state}"
    );
    assert_eq!(
        sandbox.send("DELETE", &format!("/execs/{id}"), ()).json(200)["code"],
        "CANCELLED"
    );
    assert_eq!(browsers(), "0");
}

/// Makes the sandbox's commands believe that the machine has 64 cores, if they load this file.
fn stage_many_cores(daemon: &Daemon, sandbox: &Sandbox) {
    let library = daemon.home.path.join("many_cores.so");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("integration/harness/many_cores.c");
    output_of(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"])
            .arg(&library)
            .arg(source),
    );
    sandbox.write("many_cores.so", std::fs::read(library).unwrap());
    assert_eq!(sandbox.sh("nproc; getconf _NPROCESSORS_ONLN"), "64\n64");
}

fn on_many_cores() -> Value {
    json!({"env": {"LD_PRELOAD": "/workspace/many_cores.so"}})
}

/// Over 200 MiB of blue noise, with a tone.
fn make_clip(daemon: &Daemon) -> Vec<u8> {
    let sandbox = daemon.create();
    sandbox.sh(
        "ffmpeg -v error -f lavfi -i color=0x0060ff:s=1280x720:r=30,noise=alls=12:allf=t -f lavfi -i sine=440 \
         -c:v libx264 -preset ultrafast -qp 1 -c:a aac -fs 210000000 clip.mp4",
    );
    let clip = sandbox.get("/files/raw?path=clip.mp4").bytes;
    sandbox.complete();
    clip
}

mod alone {
    use super::*;

    #[test]
    #[ignore = "beside other tests its frames can pass Remotion's time limit, so `make test` runs it by itself"]
    fn a_project_in_the_engines_style_becomes_a_video_within_the_default_limits_on_64_cores() {
        const VIOLET: [u8; 3] = [0x4d, 0x22, 0x99];
        const ORANGE: [u8; 3] = [0xe8, 0x78, 0x20];
        const GREEN: [u8; 3] = [0x17, 0xa3, 0x4a];
        const BLUE: [u8; 3] = [0x00, 0x60, 0xff];
        // The frame of each scene, the colour of what it shows, and the least part of the picture that has it.
        let scenes = [
            (30, VIOLET, 0.2),
            (58, ORANGE, 0.02),
            (100, GREEN, 0.04),
            (140, BLUE, 0.9),
        ];

        let daemon = remotion_daemon(&[]);
        let sandbox = daemon.create_with(on_many_cores());
        stage_many_cores(&daemon, &sandbox);
        sandbox.write_project("integration/demo");
        let clip = make_clip(&daemon);
        assert!(clip.len() > 200 << 20);
        sandbox.write("public/clip.mp4", clip);
        assert_eq!(sandbox.sh("ls /sys/class/net"), "lo");

        let remotion = |arguments: &[&str]| {
            sandbox
                .exec(&[&["npx", "remotion"], arguments, &[CLIENT_BROWSER]].concat())
                .output(200)
        };
        sandbox.exec(&["npm", "run", "typecheck"]).output(200);
        sandbox.exec(&["npm", "run", "lint"]).output(200);
        assert!(remotion(&["compositions"]).contains("Short"));
        scope(|scope| {
            for (frame, ..) in scenes {
                scope.spawn(move || {
                    remotion(&[
                        "still",
                        "Main",
                        &format!("out/{frame}.png"),
                        &format!("--frame={frame}"),
                        "--scale=0.25",
                    ])
                });
            }
        });
        remotion(&[
            "render",
            "Main",
            "out/video.mp4",
            "--concurrency=2",
            "--offthreadvideo-cache-size-in-bytes=268435456",
        ]);

        assert_eq!(video_facts(&sandbox, "out/video.mp4"), "h264 1920 1080 30/1 150");
        for (frame, colour, least) in scenes {
            for picture in [
                sandbox.picture(&format!("out/{frame}.png"), 0),
                sandbox.picture("out/video.mp4", frame),
            ] {
                assert!(
                    picture.share_of(colour) > least,
                    "frame {frame}: {}",
                    picture.share_of(colour)
                );
            }
        }
        let during_the_wipe = sandbox.picture("out/video.mp4", 75);
        assert!(during_the_wipe.share_of(ORANGE) > 0.01 && during_the_wipe.share_of([248, 250, 252]) > 0.3);
        assert!(!sandbox.has_sound("out/video.mp4", "-t 3") && sandbox.has_sound("out/video.mp4", "-ss 4"));
        let video = sandbox.get("/files/raw?path=out/video.mp4").bytes;
        assert_eq!(
            (&video[4..8], video.len().to_string()),
            (&b"ftyp"[..], sandbox.sh("stat -c %s out/video.mp4"))
        );
        assert!(daemon.memory_mib("VmHWM") < 150.0, "{}", daemon.memory_mib("VmHWM"));
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn four_stills_at_once_fit_the_default_process_limit_on_64_cores() {
        // With this much memory and no preview server, the stills do not wait for one another.
        let daemon = remotion_daemon(&[("SANDBOX_MEMORY_LIMIT", "4g"), ("SANDBOX_PREVIEW", "off")]);
        let four_stills = |limits: Value| {
            let sandbox = daemon.create_with(with(on_many_cores(), json!({"limits": limits})));
            stage_many_cores(&daemon, &sandbox);
            let still = |frame: u32| {
                let arguments = [
                    "remotion",
                    "still",
                    "Main",
                    &format!("out/{frame}.png"),
                    "--frame=50",
                    "--scale=0.25",
                ];
                sandbox.detach(json!({"command": "npx", "args": arguments}))
            };
            let ends = [1, 2, 3, 4]
                .map(still)
                .map(|id| sandbox.follow(&id, None).last().unwrap().data);
            (sandbox, ends)
        };
        let (sandbox, ends) = four_stills(json!({}));
        assert!(ends.iter().all(|end| end["exitCode"] == 0), "{ends:?}");
        assert!((1..=4).all(|frame| brightness(&sandbox, &format!("out/{frame}.png")).1 > 240));
        sandbox.complete();
        if engine::enforces_limits() {
            let (_, ends) = four_stills(json!({"pids": 128}));
            assert!(ends.iter().any(|end| end["code"] == "PROCESS_LIMIT"), "{ends:?}");
        }
    }
}
