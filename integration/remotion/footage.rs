//! Renders that need more memory than a sandbox has, unless they are fitted to it.

use crate::harness::*;

/// Remotion's cache holds decoded frames in their own size, so a small composition fills it just as fast.
const SCENE: &str = "import {Composition, OffthreadVideo, staticFile} from 'remotion';
    const Main = () => <OffthreadVideo src={staticFile('clip.mp4')} style={{width: 64}} />;
    export const Root = () => <Composition id='Main' component={Main} width={64} height={36} fps={30} durationInFrames={180} />;";

fn sandbox_with_footage(daemon: &Daemon) -> Sandbox {
    let sandbox = daemon.create();
    sandbox.sh(
        "mkdir public; ffmpeg -v error -f lavfi -i color=red:s=1920x1080:d=6:r=30 -preset ultrafast public/clip.mp4",
    );
    sandbox.write("src/root.tsx", SCENE);
    sandbox
}

#[track_caller]
fn assert_renders_only_with_the_preload(sandbox: &Sandbox, render: &[&str], last_frame: usize) {
    sandbox.exec(render).output(200);
    assert_eq!(sandbox.picture("out/video.mp4", last_frame).share_of([255, 0, 0]), 1.0);

    if engine::enforces_limits() {
        let without_preload = sandbox.exec_with(render, json!({"env": {"NODE_OPTIONS": ""}}));
        assert_eq!(without_preload.json(500)["code"], "OUT_OF_MEMORY");
    }
}

#[test]
fn footage_whose_frames_outgrow_the_memory_is_rendered() {
    let daemon = remotion_daemon(&[("SANDBOX_MEMORY_LIMIT", "1g")]);
    let sandbox = sandbox_with_footage(&daemon);
    let render = ["npx", "remotion", "render", "Main", "out/video.mp4"];
    assert_renders_only_with_the_preload(&sandbox, &render, 179);
}

#[test]
fn with_ample_memory_a_render_encodes_during_its_capture() {
    let daemon = remotion_daemon(&[("SANDBOX_MEMORY_LIMIT", "8g")]);
    let sandbox = sandbox_with_footage(&daemon);
    let output = sandbox.sh("npx remotion render Main out/video.mp4 --frames=0-5 --log=verbose 2>&1");
    assert!(output.contains("Parallel encoding is enabled"), "{output}");
    assert_eq!(sandbox.picture("out/video.mp4", 5).share_of([255, 0, 0]), 1.0);
}

/// Remotion passes numbers to that encoder, as any program may.
#[test]
fn node_passes_numbers_to_a_child() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create();
    // Node's synchronous calls would not pass through the preload's hook.
    let program = r#"child_process.spawn("echo", [1, true], {stdio: "inherit"})"#;
    assert_eq!(sandbox.sh(&format!("node -e '{program}'")), "1 true");
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn two_tabs_of_full_frames_are_rendered_though_the_browser_sees_the_hosts_memory() {
        let daemon = remotion_daemon(&[("SANDBOX_MEMORY_LIMIT", "1280m")]);
        let sandbox = sandbox_with_footage(&daemon);
        let full_size = SCENE
            .replace("64", "1920")
            .replace("36", "1080")
            .replace("180}", "120}");
        sandbox.write("src/root.tsx", full_size);
        let flags = ["--concurrency=2", "--offthreadvideo-cache-size-in-bytes=134217728"];
        let render = [&["npx", "remotion", "render", "Main", "out/video.mp4"][..], &flags].concat();
        assert_renders_only_with_the_preload(&sandbox, &render, 119);
    }

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn a_program_gets_the_same_frame_cache_unless_it_sizes_that_itself() {
        let daemon = remotion_daemon(&[]);
        let sandbox = sandbox_with_footage(&daemon);
        sandbox.exec(&["npm", "run", "build"]).output(200);
        let program = r#"import {execSync} from 'node:child_process';
        import {renderFrames, selectComposition} from '@remotion/renderer';
        const composition = await selectComposition({serveUrl: 'build', id: 'Main'});
        const onFrameUpdate = () => execSync("grep -shao 'in_bytes.:[0-9][0-9]*' /proc/[0-9]*/cmdline >>sizes; true");
        for (const offthreadVideoCacheSizeInBytes of [undefined, 99999999]) {
            const options = {serveUrl: 'build', outputDir: 'out', frameRange: 0, onStart() {}, onFrameUpdate};
            await renderFrames({...options, composition, offthreadVideoCacheSizeInBytes});
        }"#;
        sandbox.write("render.mjs", program);
        sandbox.sh("node render.mjs");
        let sizes = sandbox.sh("cut -d: -f2 sizes | sort -un | xargs");
        if engine::enforces_limits() {
            assert_eq!(sizes, format!("99999999 {}", 256 << 20));
        }
        assert!(sizes.starts_with("99999999 "), "{sizes}");
    }

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn a_gif_that_is_too_large_gets_a_hint_that_works() {
        if !engine::enforces_limits() {
            return;
        }
        let daemon = remotion_daemon(&[("SANDBOX_MEMORY_LIMIT", "1g")]);
        let sandbox = daemon.create();
        let render = ["npx", "remotion", "render", "Main", "out/video.gif", "--frames=0-139"];
        let failed = sandbox.exec(&render).json(500);
        assert_eq!(failed["code"], "OUT_OF_MEMORY");
        let hint = failed["hint"].as_str().unwrap();
        let flags = ["--every-nth-frame=2", "--scale=0.5"];
        assert!(flags.iter().all(|flag| hint.contains(flag)), "{hint}");
        sandbox.exec(&[&render[..], &flags].concat()).output(200);
    }
}
