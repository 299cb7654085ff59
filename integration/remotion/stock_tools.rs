//! The preview server's answers beside those of the stock tools.

use crate::harness::*;
use std::collections::HashSet;

const TYPECHECK: [&str; 3] = ["npm", "run", "typecheck"];
const STATEFUL: [&str; 4] = ["ModuleState", "WindowState", "StoredState", "CookieState"];

fn sandbox_with_scenes(daemon: &Daemon) -> Sandbox {
    let sandbox = daemon.create_with(json!({"env": {"REMOTION_WORD": "run"}}));
    sandbox.write_project("integration/scenes");
    sandbox.write(".env", "FROM_FILE=file\n");
    sandbox.write("public/metadata.json", r#"{"width": 400, "text": "calculated"}"#);
    let circle = r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9"><circle cx="4" cy="2" r="2"/></svg>"#;
    sandbox.write("src/media/shape.svg", circle);
    sandbox.sh(
        "ffmpeg -v error -f lavfi -i testsrc=s=320x180:d=2:r=30 -pix_fmt yuv420p public/clip.mp4
        ffmpeg -v error -f lavfi -i smptebars=s=320x180:d=2:r=30 -pix_fmt yuv420p -g 1 -qp 20 public/motionless.mp4
        ffmpeg -v error -f lavfi -i smptebars=s=160x90 -frames:v 1 public/picture.png
        cp $(fc-match -f '%{file}' Pacifico) public/font.ttf
        cp public/clip.mp4 public/picture.png public/font.ttf src/media
        ffmpeg -v error -y -i public/picture.png -vf hflip src/media/picture.png",
    );
    sandbox
}

fn table_in(listing: &str) -> &str {
    listing.split_once("are available:").unwrap().1.trim()
}

/// The image, or else the error with its place and its stack. A case is a composition's id, and flags.
fn result_of(sandbox: &Sandbox, entry: &str, case: &str, run: impl Fn(&[&str]) -> Reply) -> Vec<u8> {
    let file = if case.contains("jpeg") {
        "out/a.jpeg"
    } else {
        "out/a.png"
    };
    let words: Vec<&str> = case.split(' ').collect();
    sandbox.remove(file);
    let reply = run(&[&["npx", "remotion", "still", entry, words[0], file], &words[1..]].concat());
    let fails = case.starts_with("Fails");
    let warning = &reply.json(if fails { 500 } else { 200 })["warning"];
    assert!(warning.is_null(), "{case}: {warning}");
    if !fails {
        return sandbox.read(file);
    }
    assert_eq!(reply.error(500), "execution failed: exit status 1");
    assert!(!sandbox.has(file));
    reply.output(500).split_once("An error occurred").unwrap().1.into()
}

#[track_caller]
fn assert_same_stills(daemon: &Daemon, sandbox: &Sandbox, cases: &[String]) {
    let [answered, _] = daemon.preview_counts();
    let listing = sandbox.exec(&["npx", "remotion", "compositions"]).output(200);
    let from_server = |case: &String| result_of(sandbox, "src/index.ts", case, |argv| sandbox.exec(argv));
    let ours: Vec<Vec<u8>> = cases.iter().map(from_server).collect();
    assert_eq!(
        ours.iter().collect::<HashSet<_>>().len(),
        cases.len(),
        "no scene is blank"
    );
    // The second time, a scene could see what the first has left.
    let is_stateful = |case: &&String| STATEFUL.iter().any(|id| case.starts_with(id));
    let again: Vec<Vec<u8>> = cases.iter().filter(is_stateful).map(from_server).collect();
    assert!(!again.is_empty() && again.iter().all(|result| ours.contains(result)));

    // One bundle serves all the stock stills, which saves minutes.
    sandbox.exec_stock(&["npm", "run", "build"]).output(200);
    let stock_listing = sandbox.exec_stock(&["npx", "remotion", "compositions", "build"]);
    assert_eq!(table_in(&listing), table_in(&stock_listing.output(200)));
    for (case, ours) in cases.iter().zip(&ours) {
        let stock = result_of(sandbox, "build", case, |argv| sandbox.exec_stock(argv));
        let [our_text, stock_text] = [ours, &stock].map(|result| String::from_utf8_lossy(result));
        assert!(*ours == stock, "{case}: {our_text:.900?} and {stock_text:.900?}");
    }
    assert_eq!(daemon.preview_counts(), [answered + 1 + cases.len() + again.len(), 0]);
}

fn compare_a_selection(prepare: impl Fn(&Sandbox)) {
    let daemon = remotion_daemon(&[]);
    let sandbox = sandbox_with_scenes(&daemon);
    // These take longest to bundle, and the other version does not have them.
    sandbox.write("src/libraries.tsx", "export {};");
    prepare(&sandbox);
    let cases = [
        "Css --scale=0.5",
        "ImportedPng",
        "PublicVideo --frame=9",
        "FailsInsideMarkup",
        "Environment",
        "Lazy",
        "StoredState",
    ];
    assert_same_stills(&daemon, &sandbox, &cases.map(String::from));
}

#[test]
fn a_selection_of_scenes_is_the_same_with_the_images_remotion() {
    compare_a_selection(Sandbox::use_the_engines_settings);
}

#[test]
fn a_selection_of_scenes_is_the_same_with_another_remotion() {
    compare_a_selection(Sandbox::use_other_remotion);
}

/// Each step is a script that changes the project, and the error that the project then has, if any.
fn assert_same_type_errors(daemon: &Daemon, sandbox: &Sandbox, steps: &[(&str, &str)]) {
    for (change, error) in steps {
        sandbox.sh(change);
        let status = if error.is_empty() { 200 } else { 500 };
        let ours = sandbox.exec(&TYPECHECK).json(status);
        let stock = sandbox.exec_stock(&TYPECHECK).json(status);
        assert_eq!(ours["output"], stock["output"], "{change}");
        assert_eq!(ours["exitCode"], stock["exitCode"], "{change}");
        assert!(ours["output"].as_str().unwrap().contains(error), "{change}: {ours}");
    }
    assert_eq!(daemon.preview_counts(), [steps.len(), 0]);
}

#[test]
fn type_errors_are_the_same_after_each_kind_of_change() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create();
    // Without React and the browser's types, the stock compiler needs only a second.
    sandbox.sh(r#"rm src/*; sed -i 's/"lib".*/"lib": ["ES2022"], "types": [],/' tsconfig.json"#);
    sandbox.write(
        "src/user.ts",
        "import {size} from './size';\nexport const count: number = size;",
    );
    let inference = "declare function make<T>(parts: {use(value: T): void; supply(): T}): T;
        make({use(value) { value.toFixed(); }, supply() { return 1; }});";
    sandbox.write("tmp/inference.ts", inference);
    let steps = [
        ("true", "TS2307"),
        ("echo 'export const size = 111;' >src/size.ts", ""),
        (
            r#"cp -p src/size.ts tmp/old; sed 's/111/"1"/' tmp/old >src/size.ts; touch -r tmp/old src/size.ts"#,
            "TS2322",
        ),
        (r#"echo 'export {size} from "size";' >src/size.ts"#, "TS2307"),
        ("mkdir node_modules/size; touch node_modules/size/index.js", "TS7016"),
        ("echo 'export const size: 1;' >node_modules/size/index.d.ts", ""),
        (
            "echo 'type Size = 1;' >src/global.d.ts; echo 'export const one: Size = 1;' >src/one.ts",
            "",
        ),
        ("echo 'export {};' >>src/global.d.ts", "TS2304"),
        ("cp tmp/inference.ts src", "TS18046"),
        (
            "rm src/inference.ts; sed -i '/target/s/2022/2025/' tsconfig.json",
            "TS6046",
        ),
        ("sed -i 's/2025/2022/; s/ESNext/commonjs/' tsconfig.json", "TS5095"),
    ];
    assert_same_type_errors(&daemon, &sandbox, &steps);
}

#[test]
fn type_errors_are_the_same_with_another_typescript() {
    let daemon = remotion_daemon(&[]);
    let sandbox = daemon.create();
    sandbox.use_other_remotion();
    let steps = [
        ("echo 'export const count: number = [];' >src/count.ts", "TS2322"),
        ("echo 'export const count: number = 1;' >src/count.ts", ""),
    ];
    assert_same_type_errors(&daemon, &sandbox, &steps);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn every_scene_gives_the_same_bytes_or_the_same_error() {
        let daemon = remotion_daemon(&[]);
        let sandbox = sandbox_with_scenes(&daemon);
        sandbox.exec(&TYPECHECK).output(200);
        sandbox.exec(&["npm", "run", "lint"]).output(200);
        let listing = sandbox.exec(&["npx", "remotion", "compositions"]).output(200);
        let ids = table_in(&listing).lines().map(|line| line.split(' ').next().unwrap());
        let mut cases: Vec<String> = ids
            .filter(|id| *id != "Poster")
            .map(|id| format!("{id} --frame=9"))
            .collect();
        assert!(cases.len() >= 40, "{listing}");
        let with_flags = [
            "Poster",
            r#"Props --props={"text":"given"}"#,
            "Css --scale=0.25",
            "Three --scale=2",
            "Three --gl=angle --frame=3",
            "Chart --image-format=jpeg --jpeg-quality=50",
        ];
        cases.extend(with_flags.map(String::from));
        assert_same_stills(&daemon, &sandbox, &cases);
    }
}
