//! An agent's edit-and-look loop, with the preview server and with the stock tools in the same image.

use crate::{
    harness::*,
    lifecycle::settle,
    report::{Samples, Target, latency},
};

const BASELINE: &str = "stock tools, warm cache";
const TYPE_ERROR: &str = "\nexport const count: number = 'text';\n";

/// A project, and the way in which an agent works on it.
#[derive(Clone, Copy)]
struct Work {
    name: &'static str,
    prepare: fn(&Sandbox),
    /// Each edit changes `word` in this file.
    file: &'static str,
    word: &'static str,
    is_through_shell: bool,
    target: f64,
}

const TEMPLATE: Work = Work {
    name: "the template",
    prepare: |_| (),
    file: "src/root.tsx",
    word: "ReelBolt",
    is_through_shell: false,
    target: 7.0,
};

const TURNS: [Work; 6] = [
    Work {
        name: "the engine's settings",
        prepare: Sandbox::use_the_engines_settings,
        target: 10.0,
        ..TEMPLATE
    },
    Work {
        name: "Tailwind",
        prepare: Sandbox::use_tailwind,
        ..TEMPLATE
    },
    Work {
        name: "rspack",
        prepare: |sandbox| sandbox.write("remotion.config.ts", format!("{CONFIG_IMPORT}Config.setRspack(true);")),
        ..TEMPLATE
    },
    Work {
        name: "through `sh -c`",
        is_through_shell: true,
        ..TEMPLATE
    },
    Work {
        name: "the demo",
        prepare: write_demo,
        file: "src/scenes/Title.tsx",
        word: "never cold",
        ..TEMPLATE
    },
    Work {
        name: "another Remotion",
        prepare: Sandbox::use_other_remotion,
        ..TEMPLATE
    },
];

fn write_demo(sandbox: &Sandbox) {
    sandbox.write_project("integration/demo");
    sandbox.sh("mkdir public; ffmpeg -v error -f lavfi -i testsrc2=s=1280x720:d=2:r=30 public/clip.mp4");
}

impl Work {
    fn run(&self, sandbox: &Sandbox, line: &str, status: u16) {
        let words: Vec<&str> = line.split(' ').collect();
        let argv = if self.is_through_shell {
            vec!["sh", "-c", line]
        } else {
            words
        };
        let reply = sandbox.exec(&argv).json(status);
        assert!(reply["warning"].is_null(), "{reply}");
    }

    fn edited_source(&self, sandbox: &Sandbox) -> String {
        sandbox.text(self.file).replace(self.word, &format!("{}!", self.word))
    }

    fn write_and_look(&self, sandbox: &Sandbox, source: &str, frames: &[usize]) {
        sandbox.write(self.file, source);
        self.run(sandbox, "npm run typecheck", 200);
        self.run(sandbox, "npx remotion compositions", 200);
        for frame in frames {
            let still = format!("npx remotion still Main out/preview/{frame}.png --frame={frame} --scale=0.25");
            self.run(sandbox, &still, 200);
        }
    }

    /// A type error, its mend, the list and three stills.
    fn turn(&self, sandbox: &Sandbox) {
        let source = self.edited_source(sandbox);
        sandbox.write(self.file, format!("{source}{TYPE_ERROR}"));
        self.run(sandbox, "npm run typecheck", 500);
        self.write_and_look(sandbox, &source, &[30, 75, 140]);
    }

    fn edit_with_six_stills(&self, sandbox: &Sandbox) {
        self.write_and_look(sandbox, &self.edited_source(sandbox), &[10, 30, 58, 75, 100, 140]);
    }

    /// Each side's first round is not counted. It fills webpack's cache for the one, and starts the server for the other.
    fn compare(&self, daemon: &Daemon, measure: &str, round: fn(&Self, &Sandbox)) {
        let ours = create(daemon, "on");
        let stock = create(daemon, "off");
        for sandbox in [&stock, &ours] {
            (self.prepare)(sandbox);
            round(self, sandbox);
        }
        settle();
        let (our_times, stock_times) = Samples::in_turn(3, || round(self, &ours), || round(self, &stock));
        let measure = format!("{measure}: {}", self.name);
        latency(
            &measure,
            &our_times,
            (BASELINE, &stock_times),
            Target::SpeedAtLeast(self.target),
        );
        daemon.end_all();
    }
}

fn create(daemon: &Daemon, preview: &str) -> Sandbox {
    daemon.create_with(json!({"env": {"SANDBOX_PREVIEW": preview}}))
}

pub fn edit_loop() {
    let daemon = remotion_daemon(&[]);
    let template = Work {
        target: 10.0,
        ..TEMPLATE
    };
    template.compare(
        &daemon,
        "edit, typecheck, compositions and six stills",
        Work::edit_with_six_stills,
    );
    for work in TURNS {
        work.compare(&daemon, "a turn", Work::turn);
    }
}

pub fn first_use() {
    let daemon = remotion_daemon(&[("SANDBOX_POOL_SIZE", "")]);
    let mut ours = Samples::default();
    let mut stock = Samples::default();
    for _ in 0..3 {
        for (samples, preview) in [(&mut ours, "on"), (&mut stock, "off")] {
            settle();
            samples.time(|| TEMPLATE.turn(&create(&daemon, preview)));
            daemon.end_all();
        }
    }
    latency(
        "create and a first turn",
        &ours,
        (BASELINE, &stock),
        Target::SpeedAtLeast(2.0),
    );
}
