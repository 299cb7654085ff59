//! The runtime image's preview server, beside the stock tools.

use crate::harness::*;
use std::{collections::HashSet, thread::scope};

const STILL: [&str; 5] = ["npx", "remotion", "still", "Main", "out/still.png"];
const TYPECHECK: [&str; 3] = ["npm", "run", "typecheck"];
const RED: [u8; 3] = [255, 0, 0];
const BLUE: [u8; 3] = [0, 0, 255];

/// How many commands the server has answered, and how many it has left to the stock tools.
fn counts(daemon: &Daemon) -> [usize; 2] {
    let metrics = String::from_utf8(daemon.send("GET", "/metrics", ()).bytes).unwrap();
    ["answered", "stepped_aside"].map(|result| {
        let name = format!("sandbox_previews_total{{result=\"{result}\"}} ");
        let count = metrics.lines().find_map(|line| line.strip_prefix(&name));
        count.unwrap().parse().unwrap()
    })
}

fn run_with(sandbox: &Sandbox, argv: &[&str], fields: Value) -> Reply {
    sandbox.post("/exec", with(json!({"command": argv[0], "args": argv[1..]}), fields))
}

fn run_stock(sandbox: &Sandbox, argv: &[&str]) -> Reply {
    run_with(sandbox, argv, json!({"env": {"SANDBOX_PREVIEW": "off"}}))
}

/// The brackets keep the pattern from finding the script's own command line.
fn processes(sandbox: &Sandbox, pattern: &str) -> usize {
    let count = sandbox.sh(&format!("grep -sla '{pattern}' /proc/[0-9]*/cmdline | wc -l"));
    count.parse().unwrap()
}

fn workers(sandbox: &Sandbox) -> usize {
    processes(sandbox, "worker/mai[n].js")
}

/// `colour` is an expression, for which `before` can declare something.
fn write_filled_scene(sandbox: &Sandbox, before: &str, colour: &str) {
    let main = format!("const Main = () => <div style={{{{flex: 1, background: {colour}}}}} />;");
    sandbox.write_scene(64, 64, &format!("{before}\n{main}"));
}

/// An error's message, and the first place in the project that it names, if any.
fn error_lines(output: &str) -> [&str; 2] {
    let mut lines = output.lines().skip_while(|line| !line.starts_with("An error occurred"));
    let message = lines.nth(1).unwrap_or_else(|| panic!("{output}"));
    let place = lines.find(|line| line.starts_with("at src/"));
    [message, place.unwrap_or_default()]
}

#[test]
fn every_scene_gives_the_same_bytes_or_the_same_error_as_the_stock_cli() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create_with(json!({"env": {"REMOTION_WORD": "run"}}));
    sandbox.write_project("integration/scenes");
    sandbox.write(".env", "FROM_FILE=file\n");
    sandbox.write("public/metadata.json", r#"{"width": 400, "text": "calculated"}"#);
    let circle = r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9"><circle cx="4" cy="2" r="2"/></svg>"#;
    sandbox.write("src/media/shape.svg", circle);
    sandbox.sh(
        "ffmpeg -v error -f lavfi -i testsrc=s=320x180:d=2:r=30 -pix_fmt yuv420p public/clip.mp4
        ffmpeg -v error -f lavfi -i smptebars=s=160x90 -frames:v 1 public/picture.png
        cp $(fc-match -f '%{file}' Pacifico) public/font.ttf
        cp public/clip.mp4 public/picture.png public/font.ttf src/media
        ffmpeg -v error -y -i public/picture.png -vf hflip src/media/picture.png",
    );
    sandbox.exec(&TYPECHECK).output(200);
    sandbox.exec(&["npm", "run", "lint"]).output(200);
    let listing = sandbox.exec(&["npx", "remotion", "compositions"]).output(200);
    let table = |output: &str| output.split_once("are available:").unwrap().1.trim().to_owned();
    let listed = table(&listing);
    let ids = listed.lines().map(|line| line.split(' ').next().unwrap());
    let mut cases: Vec<Vec<&str>> = ids.map(|id| vec![id, "--frame=9"]).collect();
    cases.retain(|case| case[0] != "Poster");
    assert!(cases.len() >= 40, "{listing}");
    cases.extend([
        vec!["Poster"],
        vec!["Props", r#"--props={"text":"given"}"#],
        vec!["Css", "--scale=0.25"],
        vec!["Three", "--scale=2"],
        vec!["Chart", "--image-format=jpeg", "--jpeg-quality=50"],
    ]);
    // These come twice, so that the second could see what the first has left.
    let stateful = ["ModuleState", "WindowState", "StoredState", "CookieState"];
    cases.extend(stateful.map(|id| vec![id, "--frame=9"]));

    let render_all = |entry: &str, run: &dyn Fn(&[&str]) -> Reply| -> Vec<Vec<u8>> {
        let render = |case: &Vec<&str>| {
            let file = if case[0] == "Chart" && case.len() > 2 {
                "out/a.jpeg"
            } else {
                "out/a.png"
            };
            sandbox.remove(file);
            let reply = run(&[&["npx", "remotion", "still", entry, case[0], file], &case[1..]].concat());
            if !case[0].starts_with("Fails") {
                reply.output(200);
                return sandbox.read(file);
            }
            assert_eq!(reply.error(500), "execution failed: exit status 1");
            assert!(!sandbox.has(file));
            error_lines(&reply.output(500)).join("\n").into_bytes()
        };
        cases.iter().map(render).collect()
    };
    let ours = render_all("src/index.ts", &|argv| sandbox.exec(argv));
    assert_eq!(counts(&daemon), [cases.len() + 2, 0]);
    // One bundle from webpack serves all the stock stills, which saves minutes.
    run_stock(&sandbox, &["npm", "run", "build"]).output(200);
    let stock = render_all("build", &|argv| run_stock(&sandbox, argv));
    let stock_listing = run_stock(&sandbox, &["npx", "remotion", "compositions", "build"]);
    assert_eq!(listed, table(&stock_listing.output(200)));
    assert_eq!(counts(&daemon), [cases.len() + 2, 0]);

    let describe = |result: &[u8]| format!("{:.200}", String::from_utf8_lossy(result).escape_debug().to_string());
    let differences: Vec<String> = (0..cases.len())
        .filter(|&index| ours[index] != stock[index])
        .map(|index| {
            format!(
                "{:?}: {} and {}",
                cases[index],
                describe(&ours[index]),
                describe(&stock[index])
            )
        })
        .collect();
    assert!(differences.is_empty(), "{differences:#?}");
    let distinct: HashSet<&Vec<u8>> = ours.iter().collect();
    assert_eq!(distinct.len(), cases.len() - stateful.len(), "no scene is blank");
}

#[test]
fn every_video_has_the_same_bytes_as_the_stock_clis() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create();
    run_stock(&sandbox, &["npm", "run", "build"]).output(200);
    let cases = [
        ["--frames=10-19", "--scale=0.5", "--image-format=jpeg"],
        ["--frames=10-19", "--scale=0.5", "--image-format=png"],
        ["--frames=0-59", "--scale=0.05", "--image-format=jpeg"],
        ["--frames=20-20", "--scale=0.05", "--image-format=png"],
        ["--frames=0-179", "--scale=0.25", "--image-format=jpeg"],
    ];
    for flags in cases {
        let render = |entry, file| [&["npx", "remotion", "render", entry, "Main", file], &flags[..]].concat();
        sandbox.exec(&render("src/index.ts", "out/ours.mp4")).output(200);
        run_stock(&sandbox, &render("build", "out/stock.mp4")).output(200);
        assert!(
            sandbox.read("out/ours.mp4") == sandbox.read("out/stock.mp4"),
            "{flags:?}"
        );
    }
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
    write_filled_scene(&sandbox, "", "'#f00'");
    turns_blue("src/root.tsx");

    sandbox.write("node_modules/colour/index.js", "export default '#f00';");
    write_filled_scene(&sandbox, "import colour from 'colour';", "colour");
    // The bundle of packages is kept only once they have been unchanged for a moment.
    assert_filled(RED);
    turns_blue("node_modules/colour/index.js");

    sandbox.write(".env", "COLOUR='#f00'");
    write_filled_scene(&sandbox, "", "process.env.COLOUR");
    turns_blue(".env");

    let square = r##"<svg xmlns="http://www.w3.org/2000/svg" width="64" height="64"><path d="M0 0h64v64H0" fill="#f00"/></svg>"##;
    sandbox.write("public/square.svg", square);
    let scene = "import {Img, staticFile} from 'remotion';\nconst Main = () => <Img src={staticFile('square.svg')} />;";
    sandbox.write_scene(64, 64, scene);
    turns_blue("public/square.svg");

    write_filled_scene(&sandbox, "", "process.env.REMOTION_COLOUR");
    for (name, colour) in [("red", RED), ("blue", BLUE)] {
        run_with(&sandbox, &STILL, json!({"env": {"REMOTION_COLOUR": name}})).output(200);
        assert_eq!(sandbox.picture("out/still.png", 0).share_of(colour), 1.0);
    }
    for (scale, width) in [(2, "128"), (3, "192")] {
        let config = format!("import {{Config}} from '@remotion/cli/config';\nConfig.setScale({scale});\n");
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
    assert_eq!(counts(&daemon), [15, 0]);
}

#[test]
fn what_the_server_can_not_do_exactly_goes_to_the_stock_tools() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create();
    let mut stepped_aside = 0;
    let mut assert_stepped_aside = || {
        stepped_aside += 1;
        assert_eq!(counts(&daemon), [1, stepped_aside]);
    };
    let passed = sandbox.exec(&TYPECHECK).output(200);
    assert_eq!(passed, run_stock(&sandbox, &TYPECHECK).output(200));
    sandbox.write("src/wrong.ts", "export const count: number = 'text';\n");
    let failed = sandbox.exec(&TYPECHECK).json(500);
    assert!(
        failed["output"]
            .as_str()
            .unwrap()
            .contains("src/wrong.ts(1,14): error TS2322")
    );
    assert_eq!(failed["exitCode"], 2);
    assert_stepped_aside();

    // Only the newer compiler's own library has this iterator.
    sandbox.write(
        "src/wrong.ts",
        "export {};\nfor await (const chunk of new ReadableStream()) console.log(chunk);\n",
    );
    assert!(sandbox.exec(&TYPECHECK).output(500).contains("TS2504"));
    assert_stepped_aside();

    // The bundle's scripts show which bundler made it.
    let by_bundler = "'remotion_getPackage' in window ? 'blue' : 'red'";
    let assert_bundled_as = |colour, flags: &[&str]| {
        sandbox.exec(&[&STILL, flags].concat()).output(200);
        assert_eq!(sandbox.picture("out/still.png", 0).share_of(colour), 1.0);
        sandbox.exec(&["npm", "run", "render"]).output(200);
        assert_eq!(sandbox.picture("out/video.mp4", 0).share_of(colour), 1.0);
    };
    write_filled_scene(&sandbox, "", by_bundler);
    assert_bundled_as(BLUE, &["--log=error"]);
    assert_stepped_aside();

    sandbox.write("src/a.module.css", ".box { color: red }");
    write_filled_scene(&sandbox, "import './a.module.css';", by_bundler);
    assert_bundled_as(RED, &[]);
    assert_stepped_aside();

    write_filled_scene(&sandbox, "import './absent';", by_bundler);
    let output = sandbox.exec(&STILL).output(500);
    assert!(
        output.contains("Module not found: Error: Can't resolve './absent'"),
        "{output}"
    );
    assert_stepped_aside();

    write_filled_scene(&sandbox, "", by_bundler);
    let config = "import {Config} from '@remotion/cli/config';\nConfig.overrideWebpackConfig((config) => config);\n";
    sandbox.write("remotion.config.ts", config);
    assert_bundled_as(RED, &[]);
    assert_stepped_aside();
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
    assert_eq!(sandbox.get(&format!("/execs/{render}")).json(200)["state"], "running");
    sandbox.complete();

    let sandbox = daemon.create_with(json!({"env": {"SANDBOX_PREVIEW_IDLE_SECONDS": "2"}}));
    write_filled_scene(&sandbox, "", "'red'");
    sandbox.exec(&STILL).output(200);
    assert_eq!(counts(&daemon), [5, 0]);
    eventually("the server's end", || {
        processes(&sandbox, "/opt/previe[w]\\|chromiu[m]") == 0
    });
    eventually("an answer from a new server", || {
        sandbox.exec(&STILL).output(200);
        counts(&daemon)[0] == 6
    });
}

#[test]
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
    write_filled_scene(&sandbox, "", "'red'");
    sandbox.exec(&STILL).output(200);
    assert_eq!(processes_with(&mark), 1);
    sandbox.write("go", "");
    eventually("the writer's end", || processes_with(&mark) == 0);
    assert_eq!(sandbox.try_sh("true", 0).json(500)["code"], "DISK_LIMIT");
}

#[test]
fn a_scene_that_hangs_or_takes_all_memory_is_reported_and_the_next_still_works() {
    let daemon = remotion_daemon(&[("SANDBOX_MEMORY_LIMIT", "1g")]);
    let sandbox = daemon.create();
    let assert_recovers = || {
        write_filled_scene(&sandbox, "", "'red'");
        let [answered, _] = counts(&daemon);
        assert_eq!(sandbox.still().share_of(RED), 1.0);
        assert_eq!(counts(&daemon)[0], answered + 1);
    };
    let endless = "const Main = () => { for (;;); };";
    assert_recovers();
    sandbox.write_scene(64, 64, endless);
    assert_eq!(
        run_with(&sandbox, &STILL, json!({"timeoutSeconds": 3})).json(500)["code"],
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
fn the_operator_can_turn_it_off() {
    let daemon = remotion_daemon(&[("SANDBOX_PREVIEW", "off")]);
    let sandbox = daemon.create();
    write_filled_scene(&sandbox, "", "'remotion_getPackage' in window ? 'blue' : 'red'");
    assert_eq!(sandbox.still().share_of(RED), 1.0);
    assert_eq!(processes(&sandbox, "/opt/previe[w]"), 0);
    assert_eq!(counts(&daemon), [0, 0]);
}
