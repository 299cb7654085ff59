//! `sandbox-executor render`.

use crate::{
    clients::cli::interrupt,
    harness::{outside::NAMES, *},
};
use std::{fs, process::Stdio};

fn write_files(daemon: &Daemon, files: &[(&str, &str)]) {
    for (path, content) in files {
        let path = daemon.home.path.join(path);
        fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| fs::write(path, content))
            .unwrap();
    }
}

struct Ran {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

fn render(daemon: &Daemon, arguments: &[&str]) -> Ran {
    let output = daemon.client(&["render", "project"]).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        succeeded: output.status.success(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// A daemon whose Remotion runs the project's `fake.sh`, and whose image has `sample` 1.0.0 and `remotion` 1.0.0.
fn with_a_fake_remotion(settings: &[(&str, &str)], test: impl FnOnce(&Daemon)) {
    let image = format!("fake:{}", new_id());
    engine::derive_image(
        &image,
        r#"mkdir -p node_modules/remotion
        echo '{"name":"remotion","version":"1.0.0","bin":"run"}' > node_modules/remotion/package.json
        printf '#!/bin/sh\n. ./fake.sh' > node_modules/remotion/run; chmod +x node_modules/remotion/run
        ln -sf ../remotion/run node_modules/.bin/remotion; chown -R 1000:1000 node_modules"#,
    );
    test(&Daemon::start(
        &[&[("SANDBOX_IMAGE", image.as_str())], settings].concat(),
    ));
    engine::cli(&["rmi", &image]);
}

#[test]
fn the_sandbox_goes_after_ctrl_c_and_after_a_failure_unless_it_is_to_be_kept() {
    with_a_fake_remotion(&[], |daemon| {
        write_files(
            daemon,
            &[("project/package.json", "{}"), ("project/fake.sh", "sleep 600")],
        );
        let mut child = daemon
            .client(&["render", "project", "--keep"])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("the render", || {
            daemon
                .sandboxes()
                .first()
                .is_some_and(|sandbox| !sandbox.get("/execs").json(200)[0].is_null())
        });
        assert_eq!((interrupt(&mut child), daemon.home.leftovers()), (Some(130), vec![]));

        write_files(
            daemon,
            &[
                ("project/fake.sh", "echo the cause; exit 1"),
                ("project/dist/a.js", "12345"),
            ],
        );
        let failed = render(daemon, &[]);
        assert!(
            failed
                .stderr
                .ends_with("the cause\nerror: execution failed: exit status 1\n"),
            "{}",
            failed.stderr
        );
        assert!(
            !failed.succeeded && daemon.home.leftovers().is_empty() && !daemon.home.path.join("video.mp4").exists()
        );

        let failed = render(daemon, &["--keep"]);
        let id = &daemon.sandboxes()[0].execution_id;
        assert!(
            !failed.succeeded && failed.stderr.contains(&format!("the sandbox {id} is kept")),
            "{}",
            failed.stderr
        );
        assert_eq!(
            output_of(&mut daemon.client(&["ls", &format!("{id}:dist")])),
            "SIZE  PATH\n5     dist/a.js"
        );
        let listed = output_of(&mut daemon.client(&["ls", id]));
        assert!(listed.contains("fake.sh") && !listed.contains("src/"), "{listed}");
    });
}

#[test]
fn ranges_are_honoured_and_what_could_not_be_installed_is_named() {
    let (_registry, port) = outside::npm_registry();
    let registry = format!("http://a.test:{port}");
    let versions = r#"mkdir -p out; cat node_modules/sample/index.js node_modules/extra/index.js \
        node_modules/@remotion/x/index.js > out/video.mp4; true"#;
    let render_with = |daemon: &Daemon, mut dependencies: Value| {
        dependencies["remotion"] = ">=1".into();
        let manifest = format!(
            "\u{feff}{}",
            json!({"dependencies": dependencies, "devDependencies": {"prettier": "^1.0.0"}})
        );
        write_files(
            daemon,
            &[("project/package.json", &manifest), ("project/fake.sh", versions)],
        );
        let ran = render(daemon, &["-c", "Main"]);
        assert!(ran.succeeded, "{}", ran.stderr);
        (
            fs::read_to_string(daemon.home.path.join("video.mp4")).unwrap(),
            ran.stderr,
        )
    };
    with_a_fake_remotion(&[NAMES[0], NAMES[1], ("SANDBOX_NPM_REGISTRY", &registry)], |daemon| {
        let (used, _) = render_with(
            daemon,
            json!({"sample": ">=1.0.0", "extra": "<2", "@remotion/x": ">=1"}),
        );
        assert!(
            ["original", "extra 1.0.0", "@remotion/x 1.0.0"]
                .iter()
                .all(|version| used.contains(version)),
            "{used}"
        );
        let (used, _) = render_with(daemon, json!({"sample": "^2.0.0", "extra": ">=1.0.0"}));
        assert!(used.contains("sample 2.0.0") && used.contains("extra 2.0.0"), "{used}");
        let lockfile =
            json!({"lockfileVersion": 3, "packages": {"node_modules/extra": {"version": "1.0.0"}, "node_modules/remotion": {"version": "1.0.0", "bin": {"remotion": "run"}}}}).to_string();
        write_files(daemon, &[("project/package-lock.json", &lockfile)]);
        assert!(render(daemon, &["-c", "Main", "--include", "package-lock.json"]).succeeded);
        assert!(
            fs::read_to_string(daemon.home.path.join("video.mp4"))
                .unwrap()
                .contains("extra 1.0.0")
        );
        let (_, said) = render_with(daemon, json!({"sample": "^3.0.0"}));
        assert!(said.contains("No matching version found for sample@^3.0.0"), "{said}");
    });
    with_a_fake_remotion(&[], |daemon| {
        let (_, said) = render_with(daemon, json!({"sample": "^1.0.0"}));
        assert!(!said.contains("warning"), "{said}");
        let (_, said) = render_with(daemon, json!({"sample": "^2.0.0", "extra": "~1.0"}));
        let differences = "  extra: the project asks for ~1.0, and the image has none\n  \
                           sample: the project asks for ^2.0.0, and the image has 1.0.0\nThe sandbox can't reach a registry.";
        assert!(
            said.contains(differences) && said.contains("SANDBOX_NPM_REGISTRY"),
            "{said}"
        );
    });
}

#[test]
fn bad_arguments_are_refused_before_a_sandbox_is_made() {
    let daemon = Daemon::start(&[]);
    write_files(&daemon, &[("project/package.json", "{}"), ("broken.json", "{a: 1}")]);
    for (arguments, cause) in [
        (
            &["--props", "broken.json"][..],
            "--props is not valid JSON: key must be a string at line 1 column 2",
        ),
        (&["--", "--props=absent.json"], "can't read absent.json"),
        (&["--entry", "broken.json"], "broken.json is not inside the project"),
        (
            &["--entry", "../broken.json"],
            "../broken.json is not inside the project",
        ),
        (&["--frame", "3", "-o", "a.mp4"], "--frame makes a still"),
        (
            &["--sequence", "-o", "broken.json"],
            "with --sequence, --output must name a folder",
        ),
    ] {
        let ran = render(&daemon, arguments);
        assert!(
            !ran.succeeded && ran.stderr.starts_with(&format!("error: {cause}")),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn a_project_can_not_choose_where_its_frames_are_written() {
    with_a_fake_remotion(&[], |daemon| {
        let plant = r#"mkdir -p "$4/.git"; touch "$4/0.png" "$4/.profile" "$4/.git/a.png""#;
        write_files(daemon, &[("project/package.json", "{}"), ("project/fake.sh", plant)]);
        assert!(render(daemon, &["-c", "Main", "--sequence", "-o", "mine"]).succeeded);
        let names: Vec<_> = fs::read_dir(daemon.home.path.join("mine"))
            .unwrap()
            .map(|file| file.unwrap().file_name())
            .collect();
        assert_eq!(names, ["0.png"]);
        std::os::unix::fs::symlink("project", daemon.home.path.join("frames")).unwrap();
        assert!(
            render(daemon, &["-c", "Main", "--sequence"])
                .stderr
                .starts_with("error: frames is a link")
        );
    });
}

#[test]
fn the_listing_that_finds_the_composition_gets_the_users_options() {
    with_a_fake_remotion(&[], |daemon| {
        let record = r#"mkdir -p out; [ "$1" != compositions ] || { echo "$@" >out/video.mp4; echo Only; }"#;
        write_files(daemon, &[("project/package.json", "{}"), ("project/fake.sh", record)]);
        assert!(render(daemon, &["--", "--gl=swangle", "--log", "error"]).succeeded);
        let listing = fs::read_to_string(daemon.home.path.join("video.mp4")).unwrap();
        assert!(listing.ends_with(" --gl=swangle --log=info --quiet\n"), "{listing}");
    });
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn a_tailwind_project_gives_a_listing_a_still_a_sequence_and_a_video() {
        let daemon = remotion_daemon(&[]);
        let dependencies =
            json!({"remotion": "^4.0.0", "@remotion/tailwind-v4": "^4.0.0", "tailwindcss": "^4", "react": "^19"});
        let entry = "import {Composition, registerRoot} from 'remotion';
        import {size} from '../dist/size.js';
        import './style.css';
        const Halves = ({colour}) => (
          <div className='flex size-full'>
            <div className='flex-1 bg-[#00ff00]' />
            <div className='flex-1' style={{background: colour}} />
          </div>
        );
        registerRoot(() => <Composition id='Halves' component={Halves} {...size} fps={30} durationInFrames={3} />);";
        let configuration = "import {Config} from '@remotion/cli/config';
        import {enableTailwind} from '@remotion/tailwind-v4';
        Config.overrideBundlerConfig(enableTailwind);";
        write_files(
            &daemon,
            &[
                (
                    "project/package.json",
                    &json!({"dependencies": dependencies}).to_string(),
                ),
                ("project/tsconfig.json", r#"{"compilerOptions": {"jsx": "react-jsx"}}"#),
                ("project/remotion.config.ts", configuration),
                ("project/film/main.tsx", entry),
                ("project/film/style.css", "@import 'tailwindcss';"),
                ("project/dist/size.js", "export const size = {width: 40, height: 20};"),
                ("project/.gitignore", "drafts\n"),
                ("project/drafts/old.tsx", ""),
                ("my props.json", "\u{feff}{\"colour\": \"#0000ff\"}\r\n"),
            ],
        );
        let run = |arguments: &[&str]| {
            let ran = render(
                &daemon,
                &[&["--entry", "film/main.tsx", "--props", "my props.json"], arguments].concat(),
            );
            assert!(
                ran.succeeded && ran.stderr.contains("skipping drafts/ (ignored by git)"),
                "{}",
                ran.stderr
            );
            assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
            ran
        };
        let listed = run(&["--list"]).stdout;
        assert!(
            listed.split_whitespace().take(4).eq(["Halves", "30", "40x20", "3"]),
            "{listed}"
        );
        assert_eq!(run(&["-c", "Halves", "--frame", "1"]).stdout, "still.png\n");
        assert!(!run(&["-c", "Halves", "--sequence"]).stderr.contains("Rendered 3/3"));
        assert!(run(&["--verbose"]).stderr.contains("Rendered 3/3"));
        let frames: Vec<_> = fs::read_dir(daemon.home.path.join("frames"))
            .unwrap()
            .flatten()
            .collect();
        assert_eq!(frames.len(), 3);
        let frame = format!("frames/{}", frames[0].file_name().display());

        let viewer = daemon.create();
        for file in ["still.png", &frame, "video.mp4"] {
            viewer.write(file, fs::read(daemon.home.path.join(file)).unwrap());
            let picture = viewer.picture(file, 0);
            assert!(
                picture.share_of([0, 255, 0]) > 0.4 && picture.share_of([0, 0, 255]) > 0.4,
                "{file}"
            );
        }
    }
}
