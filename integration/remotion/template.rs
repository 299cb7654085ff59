//! What a project may rely on in the runtime image's template.

use crate::harness::{outside::NAMES, *};
use std::{path::Path, process::Command};

const GREEN: [u8; 3] = [0, 255, 0];
const GREEN_SCENE: &str = "const Main = () => <div style={{position: 'absolute', inset: 0, background: '#0f0'}} />;";

/// Each package that the engine's agents are told of or that Remotion's starters import, with something that it exports.
const PACKAGES: [(&str, &str); 33] = [
    ("remotion", "Sequence"),
    ("react", "useActionState"),
    ("react-dom", "createPortal"),
    ("@react-spring/web", "useSpring"),
    ("framer-motion", "motion"),
    ("three", "Vector3"),
    ("@react-three/fiber", "useThree"),
    ("@react-three/drei", "RoundedBox"),
    ("d3", "scaleLinear"),
    ("gsap", "gsap"),
    ("lottie-web", "default"),
    ("lucide-react", "Rocket"),
    ("@phosphor-icons/react", "RocketIcon"),
    ("simplex-noise", "createNoise2D"),
    ("zod", "z"),
    ("@remotion/google-fonts/Inter", "loadFont"),
    ("mediabunny", "Input"),
    ("@remotion/animation-utils", "makeTransform"),
    ("@remotion/media", "Video"),
    ("@remotion/media-parser", "parseMedia"),
    ("@remotion/captions", "createTikTokStyleCaptions"),
    ("@remotion/fonts", "loadFont"),
    ("@remotion/gif", "Gif"),
    ("@remotion/layout-utils", "fitText"),
    ("@remotion/lottie", "Lottie"),
    ("@remotion/media-utils", "visualizeAudio"),
    ("@remotion/motion-blur", "Trail"),
    ("@remotion/noise", "noise2D"),
    ("@remotion/paths", "evolvePath"),
    ("@remotion/shapes", "Star"),
    ("@remotion/three", "ThreeCanvas"),
    ("@remotion/transitions", "TransitionSeries"),
    ("@remotion/zod-types", "zColor"),
];

#[test]
fn a_bare_remotion_package_is_installed_in_the_projects_version() {
    let (_registry, port) = outside::npm_registry();
    let daemon = Daemon::start(&[
        NAMES[0],
        NAMES[1],
        ("SANDBOX_NPM_REGISTRY", &format!("http://a.test:{port}")),
    ]);
    let sandbox = daemon.create();
    let install = |name: &str| sandbox.post("/packages", json!({"packages": [name]})).output(200);
    install("remotion@1.0.0");
    install("@remotion/x");
    install("@other/x");
    assert_eq!(
        sandbox.sh(r#"node -p '[require("@remotion/x"), require("@other/x")].join()'"#),
        "@remotion/x 1.0.0,@other/x 2.0.0"
    );
}

#[test]
fn a_project_that_was_saved_with_the_first_releases_template_still_renders() {
    let home = Home::new();
    let saved = Path::new(env!("CARGO_MANIFEST_DIR")).join("integration/released/store");
    output_of(Command::new("cp").arg("-r").arg(saved).arg(&home.path));
    let daemon = home.start_with_remotion(&[("SANDBOX_STORE", "store")]);
    let sandbox = daemon.create_with(json!({"workspaceKey": "work"}));
    assert!(sandbox.text("package.json").contains(r#""react": "18.3.1""#));
    assert!(sandbox.text("src/bundler-cache.jsx").contains("React.createFactory"));

    sandbox.exec(&["npm", "run", "typecheck"]).output(200);
    sandbox
        .exec(&["npm", "run", "render", "--", "--frames=60-61"])
        .output(200);
    // The saved project has the word in green, which the template does not.
    assert!(sandbox.picture("out/video.mp4", 0).share_of(GREEN) > 0.005);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn every_package_has_types_and_loads_in_the_browser() {
        let daemon = remotion_daemon(&[]);
        let sandbox = daemon.create();
        // These two are for Node, so they have types but are not bundled.
        let mut source = "import type {renderMedia} from '@remotion/renderer';
        import type {Config} from '@remotion/cli/config';
        import {version} from 'react';
        export type ForNode = [typeof renderMedia, typeof Config];
        type Typed<T> = 0 extends 1 & T ? never : T;
        const typed = <T,>(value: Typed<T>): unknown => value;
        const all: unknown[] = [version.startsWith('19.')];\n"
            .to_owned();
        for (index, (package, name)) in PACKAGES.into_iter().enumerate() {
            source += &format!(
                "import {{{name} as a{index}}} from '{package}'; all.push(typed<typeof a{index}>(a{index}));\n"
            );
        }
        source += &GREEN_SCENE.replace("'#0f0'", "all.every(Boolean) ? '#0f0' : '#f00'");
        sandbox.write_scene(20, 20, &source);
        sandbox.exec(&["npm", "run", "typecheck"]).output(200);
        assert_eq!(sandbox.still().share_of(GREEN), 1.0);

        let versions = "npm query '#remotion, [name^=@remotion/]' | node -p 'new Set(JSON.parse(fs.readFileSync(0)).map((found) => found.version)).size'";
        assert_eq!(sandbox.sh(versions), "1");
    }

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn the_root_may_have_either_name_and_neither_gives_a_message_with_both() {
        let daemon = remotion_daemon(&[]);
        let sandbox = daemon.create();
        sandbox.write("src/Card.tsx", format!("export {GREEN_SCENE}"));
        sandbox.write_scene(20, 20, "import {Main} from './Card.tsx';");
        let source = sandbox.text("src/root.tsx");
        for name in ["Root", "RemotionRoot", "Video"] {
            sandbox.write("src/root.tsx", source.replace("const Root", &format!("const {name}")));
            let checked = sandbox.exec(&["npm", "run", "typecheck"]);
            if name == "Video" {
                let said = checked.output(500);
                assert!(said.contains("{ Root: FC; } | { RemotionRoot: FC; }"), "{said}");
                let said = sandbox.exec(&["npx", "remotion", "compositions"]).output(500);
                assert!(
                    said.contains("src/root.tsx must export a component named Root or RemotionRoot"),
                    "{said}"
                );
            } else {
                checked.output(200);
                assert_eq!(sandbox.still().share_of(GREEN), 1.0, "{name}");
            }
        }
    }

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn the_browser_is_found_however_remotion_is_started() {
        let daemon = remotion_daemon(&[]);
        let sandbox = daemon.create();
        sandbox.write_scene(20, 20, GREEN_SCENE);
        sandbox.sh("npm pkg set scripts.own='remotion render Main out/own.mp4'; npm run own");
        assert_eq!(sandbox.picture("out/own.mp4", 3).share_of(GREEN), 1.0);

        // The next three have no links from the image's build: another folder, another version, and none left.
        let open = "import {openBrowser} from '@remotion/renderer'; await (await openBrowser('chrome')).close({silent: true});";
        sandbox.write("app/open.mjs", open);
        sandbox.write("app/package.json", r#"{"dependencies": {"@remotion/renderer": "*"}}"#);
        let without_the_hook = sandbox.try_sh("cd app && NODE_OPTIONS= node open.mjs", 120).output(500);
        assert!(without_the_hook.contains("Download"), "{without_the_hook}");
        sandbox.sh("cd app; node open.mjs");
        sandbox.sh("cd node_modules/@remotion/renderer/dist
         sed -i -E 's/(TESTED_VERSION = .)[0-9]+/\\1999/' browser/get-chrome-download-url.js esm/index.mjs
         cd /workspace; node app/open.mjs; grep ^999 node_modules/.remotion/*/VERSION");
        sandbox.sh("rm -r node_modules/.remotion; node app/open.mjs");
    }
}
