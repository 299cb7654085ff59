//! An agent's edit-and-look loop, with the preview server and with the stock tools in the same image.

use crate::{
    harness::*,
    lifecycle::settle,
    report::{Samples, Target, latency},
};

const BASELINE: &str = "stock CLI, warm cache";
const SAMPLE: &str = include_str!("../template/src/root.tsx");

fn run(sandbox: &Sandbox, line: &str) {
    sandbox.exec(&line.split(' ').collect::<Vec<_>>()).json(200);
}

fn still(sandbox: &Sandbox, frame: usize) {
    run(
        sandbox,
        &format!("npx remotion still Main out/preview/{frame}.png --frame={frame} --scale=0.25"),
    );
}

/// Changes the word in that file, and looks at the result.
fn edit_and_look(sandbox: &Sandbox, file: &str, word: &str) {
    sandbox.write(file, sandbox.text(file).replace(word, &format!("{word}!")));
    run(sandbox, "npm run typecheck");
    run(sandbox, "npx remotion compositions");
    for frame in [10, 30, 58, 75, 100, 140] {
        still(sandbox, frame);
    }
}

fn create(daemon: &Daemon, preview: &str) -> Sandbox {
    daemon.create_with(json!({"env": {"SANDBOX_PREVIEW": preview}}))
}

/// Each side's first two commands are not counted. They fill webpack's cache for the one, and start the server for the other.
fn compare_loops(daemon: &Daemon, name: &str, prepare: impl Fn(&Sandbox), file: &str, word: &str) {
    let ours = create(daemon, "on");
    let stock = create(daemon, "off");
    for sandbox in [&ours, &stock] {
        prepare(sandbox);
        run(sandbox, "npx remotion compositions");
        still(sandbox, 0);
    }
    settle();
    let (our_times, stock_times) = Samples::in_turn(
        3,
        || edit_and_look(&ours, file, word),
        || edit_and_look(&stock, file, word),
    );
    let measure = format!("edit, typecheck, compositions and six stills: {name}");
    latency(
        &measure,
        &our_times,
        (BASELINE, &stock_times),
        Target::SpeedAtLeast(10.0),
    );
    daemon.end_all();
}

pub fn edit_loop() {
    let daemon = remotion_daemon(&[]);
    compare_loops(&daemon, "the sample", |_| (), "src/root.tsx", "ReelBolt");
    let write_demo = |sandbox: &Sandbox| {
        sandbox.write_project("integration/demo");
        sandbox.sh("mkdir public; ffmpeg -v error -f lavfi -i testsrc2=s=1280x720:d=2:r=30 public/clip.mp4");
    };
    compare_loops(&daemon, "the demo", write_demo, "src/scenes/Title.tsx", "never cold");
}

pub fn first_use() {
    let daemon = remotion_daemon(&[("SANDBOX_POOL_SIZE", "")]);
    let mut stills: [Samples; 2] = Default::default();
    let mut videos: [Samples; 2] = Default::default();
    for round in 0..9 {
        for (side, preview) in ["on", "off"].into_iter().enumerate() {
            settle();
            let sandbox = stills[side].time(|| {
                let sandbox = create(&daemon, preview);
                sandbox.write("src/root.tsx", SAMPLE.replace("ReelBolt", "Edited"));
                still(&sandbox, 36);
                sandbox
            });
            settle();
            if round < 5 {
                videos[side].time(|| run(&sandbox, "npx remotion render Main out/video.mp4 --concurrency=2"));
            }
            sandbox.complete();
        }
    }
    latency(
        "create, edit and first still",
        &stills[0],
        (BASELINE, &stills[1]),
        Target::SpeedAtLeast(4.0),
    );
    latency(
        "the whole sample video",
        &videos[0],
        (BASELINE, &videos[1]),
        Target::SpeedAtLeast(1.25),
    );
}
