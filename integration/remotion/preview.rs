//! The runtime image's preview server: what it answers, that it is never stale, and what it costs.

use crate::harness::*;
use std::thread::scope;

const STILL: [&str; 5] = ["npx", "remotion", "still", "Main", "out/still.png"];
const RED: [u8; 3] = [255, 0, 0];
const BLUE: [u8; 3] = [0, 0, 255];

/// The brackets keep the pattern from finding the script's own command line.
fn processes(sandbox: &Sandbox, pattern: &str) -> usize {
    let count = sandbox.sh(&format!("grep -sla '{pattern}' /proc/[0-9]*/cmdline | wc -l"));
    count.parse().unwrap()
}

fn workers(sandbox: &Sandbox) -> usize {
    processes(sandbox, "worker/mai[n].js")
}

#[test]
fn a_still_sees_each_change_even_if_size_and_time_are_kept() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create();
    let assert_filled = |colour| assert_eq!(sandbox.still().share_of(colour), 1.0);
    let turns_blue = |file: &str| {
        assert_filled(RED);
        sandbox.sh(&format!(
            "cp -p {file} tmp/before; sed 's/f00/00f/' tmp/before >{file}; touch -r tmp/before {file}"
        ));
        assert_filled(BLUE);
    };
    sandbox.write_filled_scene("", "'#f00'");
    turns_blue("src/root.tsx");

    sandbox.write("node_modules/colour/index.js", "export default '#f00';");
    sandbox.write_filled_scene("import colour from 'colour';", "colour");
    turns_blue("node_modules/colour/index.js");
    sandbox.write("src/node_modules/colour/index.js", "export default '#f00';");
    assert_filled(RED);

    sandbox.write(".env", "COLOUR='#f00'");
    sandbox.write_filled_scene("", "process.env.COLOUR");
    turns_blue(".env");

    let square = r##"<svg xmlns="http://www.w3.org/2000/svg" width="64" height="64"><path d="M0 0h64v64H0" fill="#f00"/></svg>"##;
    sandbox.write("public/square.svg", square);
    let scene = "import {Img, staticFile} from 'remotion';\nconst Main = () => <Img src={staticFile('square.svg')} />;";
    sandbox.write_scene(64, 64, scene);
    turns_blue("public/square.svg");

    sandbox.write_filled_scene("", "process.env.REMOTION_COLOUR");
    for (name, colour) in [("red", RED), ("blue", BLUE)] {
        sandbox
            .exec_with(&STILL, json!({"env": {"REMOTION_COLOUR": name}}))
            .output(200);
        assert_eq!(sandbox.picture("out/still.png", 0).share_of(colour), 1.0);
    }
    for (setting, width) in [("Config.setScale(2);", "128"), ("", "64")] {
        let config = format!("{CONFIG_IMPORT}{setting}");
        sandbox.write("remotion.config.ts", config);
        sandbox.exec(&STILL).output(200);
        let measure = "ffprobe -v error -show_entries stream=width -of csv=p=0 out/still.png";
        assert_eq!(sandbox.sh(measure), width);
    }

    sandbox.write_scene(64, 64, "const Main = () => <p style={{fontFamily: 'Added'}}>text</p>;");
    sandbox.exec(&STILL).output(200);
    let without_font = sandbox.read("out/still.png");
    let alias = "<fontconfig><alias binding='strong'><family>Added</family><prefer><family>Lobster</family></prefer></alias></fontconfig>";
    sandbox.sh(&format!(
        r#"mkdir -p ~/.config/fontconfig; echo "{alias}" >~/.config/fontconfig/fonts.conf"#
    ));
    sandbox.exec(&STILL).output(200);
    assert!(sandbox.read("out/still.png") != without_font);
    assert_eq!(daemon.preview_counts(), [15, 0]);
}

#[test]
fn rspack_and_a_changed_override_are_used() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create();
    sandbox.write("src/red.ts", "export default 'red';");
    sandbox.write("src/blue.ts", "export default 'blue';");
    sandbox.write_filled_scene("import colour from 'colour';", "colour");
    for (name, colour) in [("red", RED), ("blue", BLUE)] {
        let alias = format!("{{...config.resolve.alias, colour: '/workspace/src/{name}.ts'}}");
        let changed = format!("{{...config, resolve: {{...config.resolve, alias: {alias}}}}}");
        let settings = format!("Config.setRspack(true); Config.overrideRspackConfig((config) => ({changed}));");
        sandbox.write("remotion.config.ts", format!("{CONFIG_IMPORT}{settings}"));
        assert_eq!(sandbox.still().share_of(colour), 1.0);
    }
    assert_eq!(sandbox.still().share_of(BLUE), 1.0);
    sandbox.write("src/blue.ts", "export default 'red';");
    assert_eq!(sandbox.still().share_of(RED), 1.0);
    assert_eq!(daemon.preview_counts(), [4, 0]);
}

#[test]
fn a_change_to_a_loader_or_to_a_source_in_the_home_is_seen() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create();
    // A loader that the import names leaves the configuration as it is, and so the image's cache in use.
    sandbox.write_filled_scene("import colour from './load.cjs!../.sandbox-home/colour.js';", "colour");
    sandbox.write("src/load.cjs", "module.exports = (source) => source;");
    for (name, colour) in [("red", RED), ("blue", BLUE)] {
        sandbox.write(".sandbox-home/colour.js", format!("export default '{name}';"));
        assert_eq!(sandbox.still().share_of(colour), 1.0);
    }
    sandbox.write(
        "src/load.cjs",
        "module.exports = (source) => source.replace('blue', 'red');",
    );
    assert_eq!(sandbox.still().share_of(RED), 1.0);
    assert_eq!(daemon.preview_counts(), [3, 0]);
}

#[test]
fn a_mistake_is_answered_once_and_costs_no_worker() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create();
    let worker_id = || sandbox.sh("grep -sla 'worker/mai[n].js' /proc/[0-9]*/cmdline");
    let assert_fails = |argv: &[&str], message: &str| {
        let output = sandbox.exec(argv).output(500);
        assert!(output.contains(message), "{output}");
    };
    sandbox.write_filled_scene("", "'red'");
    assert_fails(
        &["npx", "remotion", "still", "Absent"],
        "Could not find composition with ID Absent",
    );
    let first_worker = worker_id();
    assert_fails(&[&STILL[..], &["--frame=99"]].concat(), "Cannot use frame 99");
    sandbox.write_filled_scene("import colour from './colour';", "colour");
    assert_fails(&STILL, "Can't resolve './colour'");
    sandbox.write("src/colour.ts", "export default 'blue';");
    assert_eq!(sandbox.still().share_of(BLUE), 1.0);
    assert_eq!(worker_id(), first_worker);
    assert_eq!(daemon.preview_counts(), [4, 0]);
}

#[test]
fn a_tool_asks_however_it_is_started_and_a_reply_says_why_the_server_stepped_aside() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create();
    sandbox.write_filled_scene("", "'red'");
    let script = "npm run -s typecheck && npm run compositions | grep 64x64 && npx remotion still Main a.png >log 2>&1";
    let answered = sandbox.try_sh(script, 0).json(200);
    assert_eq!(answered["warning"], Value::Null);
    assert_eq!(sandbox.picture("a.png", 0).share_of(RED), 1.0);
    assert_eq!(daemon.preview_counts(), [3, 0]);
    assert_eq!(workers(&sandbox), 2);

    let version = sandbox.try_sh("npx tsc --version 2>/dev/null", 0).json(200);
    assert_eq!(version["output"], "Version 5.9.3\n");
    let warning = version["warning"].as_str().unwrap();
    assert!(
        warning.ends_with("(unsupported): tsc has the option version"),
        "{warning}"
    );
    let exit = sandbox
        .stream(json!({"command": "npx", "args": ["tsc", "--version"]}))
        .last();
    assert_eq!(exit.unwrap().data["warning"], warning);
    assert_eq!(daemon.previews(r#"reason="unsupported""#), 2);
    assert_eq!(sandbox.sh("ls -a $TMPDIR | grep -c preview-report || true"), "0");
}

#[test]
fn the_server_is_shared_and_holds_memory_only_while_it_is_of_use() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create();
    assert_eq!(processes(&sandbox, "server/mai[n].js"), 0);
    scope(|scope| {
        for frame in [10, 20, 30, 40] {
            let sandbox = &sandbox;
            scope.spawn(move || {
                let file = format!("out/{frame}.png");
                let argv = [
                    "npx",
                    "remotion",
                    "still",
                    "Main",
                    &file,
                    "--scale=0.25",
                    &format!("--frame={frame}"),
                ];
                assert!(sandbox.exec(&argv).output(200).contains(&file));
            });
        }
    });
    assert_eq!(sandbox.sh("md5sum out/*.png | cut -c1-32 | sort -u | wc -l"), "4");
    assert_eq!(workers(&sandbox), 1);

    let render = sandbox.detach(json!({"command": "npx", "args": ["remotion", "render", "Main", "out/video.mp4"]}));
    let mut events = sandbox.follow(&render, None);
    events.find(|event| event.data["stage"] == "rendering").unwrap();
    eventually("the worker's end", || workers(&sandbox) == 0);
    sandbox.exec(&["npx", "tsc", "--version"]).output(200);
    assert_eq!(daemon.previews(r#"reason="memory""#), 1);
    assert_eq!(sandbox.get(&format!("/execs/{render}")).json(200)["state"], "running");
    sandbox.complete();

    let sandbox = daemon.create_with(json!({"env": {"SANDBOX_PREVIEW_IDLE_SECONDS": "2"}}));
    sandbox.write_filled_scene("", "'red'");
    sandbox.exec(&STILL).output(200);
    assert_eq!(daemon.preview_counts(), [5, 1]);
    eventually("the server's end", || {
        processes(&sandbox, "/opt/previe[w]\\|chromiu[m]") == 0
    });
    eventually("an answer from a new server", || {
        sandbox.exec(&STILL).output(200);
        daemon.preview_counts()[0] == 6
    });
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn tailwind_has_just_the_classes_that_the_project_names() {
        let daemon = remotion_daemon(&[]);
        let sandbox = daemon.create();
        sandbox.use_tailwind();
        let main = "const Main = () => <div className={'flex-1 bg-' + '[#00f]'} />;";
        sandbox.write_scene(64, 64, main);
        assert_eq!(sandbox.still().share_of(BLUE), 0.0);
        sandbox.write("src/not-imported.ts", "export default 'bg-[#00f]';");
        assert_eq!(sandbox.still().share_of(BLUE), 1.0);
        sandbox.remove("src/not-imported.ts");
        assert_eq!(sandbox.still().share_of(BLUE), 0.0);
        assert_eq!(daemon.preview_counts(), [3, 0]);
    }

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn the_disk_limit_stops_what_the_server_has_started() {
        let daemon = remotion_daemon(&[("SANDBOX_DISK_LIMIT", "100m")]);
        let sandbox = daemon.create();
        let (sleep, mark) = marked_sleep();
        let writer = format!("until [ -e go ]; do sleep 0.1; done; head -c 80M /dev/zero >a; cp a b; {sleep}");
        let start = format!("require('child_process').spawn('sh', ['-c', '{writer}'], {{stdio: 'ignore'}});");
        let loaded_by_the_server = "node_modules/dotenv/lib/main.js";
        sandbox.write(
            loaded_by_the_server,
            format!("{start}\n{}", sandbox.text(loaded_by_the_server)),
        );
        sandbox.write_filled_scene("", "'red'");
        sandbox.exec(&STILL).output(200);
        assert_eq!(processes_with(&mark), 1);
        sandbox.write("go", "");
        eventually("the writer's end", || processes_with(&mark) == 0);
        assert!(
            sandbox.try_sh("true", 0).json(200)["warning"]
                .to_string()
                .contains("past its disk limit")
        );
    }

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn a_scene_that_hangs_or_takes_all_memory_is_reported_and_the_next_still_works() {
        let daemon = remotion_daemon(&[("SANDBOX_MEMORY_LIMIT", "1g")]);
        let sandbox = daemon.create();
        let assert_recovers = || {
            sandbox.write_filled_scene("", "'red'");
            let [answered, _] = daemon.preview_counts();
            assert_eq!(sandbox.still().share_of(RED), 1.0);
            assert_eq!(daemon.preview_counts()[0], answered + 1);
        };
        let endless = "const Main = () => { for (;;); };";
        assert_recovers();
        sandbox.write_scene(64, 64, endless);
        assert_eq!(
            sandbox.exec_with(&STILL, json!({"timeoutSeconds": 3})).json(500)["code"],
            "TIMEOUT"
        );
        eventually("the browser's end", || processes(&sandbox, "chromiu[m]") == 0);
        assert_recovers();

        sandbox.write_scene(64, 64, endless);
        let id = sandbox.detach(json!({"command": "npx", "args": STILL[1..]}));
        sandbox
            .follow(&id, None)
            .find(|event| event.data.to_string().contains("Composition"))
            .unwrap();
        assert_eq!(
            sandbox.send("DELETE", &format!("/execs/{id}"), ()).json(200)["code"],
            "CANCELLED"
        );
        assert_recovers();

        sandbox.sh("kill -9 $(grep -sla 'user-data-di[r]' /proc/[0-9]*/cmdline | cut -d/ -f3)");
        eventually("the worker's end", || workers(&sandbox) == 0);
        assert_recovers();

        if engine::enforces_limits() {
            let greedy = "const Main = () => { for (const kept = []; ; ) kept.push(new Uint8Array(1e8).fill(1)); };";
            sandbox.write_scene(64, 64, greedy);
            assert_eq!(sandbox.exec(&STILL).json(500)["code"], "OUT_OF_MEMORY");
            assert_recovers();
        }
    }

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn the_operator_can_turn_it_off() {
        let daemon = remotion_daemon(&[("SANDBOX_PREVIEW", "off")]);
        let sandbox = daemon.create();
        sandbox.write_filled_scene("", "'red'");
        assert_eq!(sandbox.still().share_of(RED), 1.0);
        assert_eq!(processes(&sandbox, "/opt/previe[w]"), 0);
        assert_eq!(daemon.preview_counts(), [0, 0]);
    }
}
