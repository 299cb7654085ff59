//! `sandbox-executor mcp`, through the official clients. The scenarios are in `harness/mcp_client.py`.

use crate::harness::{clients, *};
use std::{fs, process::Command};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const NO_DAEMON: [(&str, &str); 2] = [("SANDBOX_API_TOKEN", ""), ("SANDBOX_EXEC_ALLOW", "")];

fn scenario(name: &str) -> Command {
    let mut client = Command::new(clients::folder().join("python/bin/python"));
    client.args(["-c", include_str!("../harness/mcp_client.py"), name]);
    client
}

fn run_client(mut client: Command, home: &Home, server: &Command) {
    let variables = server.get_envs().filter_map(|(name, value)| Some((name, value?)));
    client
        .arg(&home.path)
        .args(["/usr/bin/setpriv", "--clear-groups"])
        .args([format!("--reuid={}", home.user.0), format!("--regid={}", home.user.1)])
        .arg(server.get_program())
        .env_clear()
        .envs(variables)
        .env("PYTHONPYCACHEPREFIX", clients::folder().join("bytecode"))
        .env(
            "STEPS",
            format!("{REPOSITORY}/integration/harness/mcp_product_video.json"),
        )
        .current_dir(&home.path);
    clients::succeeds(&mut client);
}

fn run_with_no_daemon(name: &str) {
    let home = Home::new();
    run_client(scenario(name), &home, &home.command(&NO_DAEMON));
    assert_eq!(home.leftovers(), Vec::<String>::new());
}

#[test]
fn with_no_daemon_it_starts_its_own_and_a_key_keeps_the_work() {
    run_with_no_daemon("tools");
}

#[test]
fn files_come_only_from_the_input_folders_and_go_only_to_the_output_folder() {
    run_with_no_daemon("transfers");
}

#[test]
fn a_long_call_goes_on_as_a_job() {
    run_with_no_daemon("jobs");
}

#[test]
fn keyed_work_outlasts_a_kill_just_after_sigint() {
    run_with_no_daemon("killed");
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn a_model_sees_its_frames_their_failures_and_a_draft() {
        let daemon = remotion_daemon(&[]);
        run_client(scenario("video"), &daemon.home, &daemon.client(&[]));
        assert_eq!(&fs::read(daemon.home.path.join("video.mp4")).unwrap()[4..8], b"ftyp");
        eventually("the sandbox to go", || daemon.home.leftovers().is_empty());
    }

    fn makes_a_product_video(client: Command) {
        const ORANGE: [u8; 3] = [0xff, 0x80, 0x00];
        const GREEN: [u8; 3] = [0x00, 0x80, 0x00];
        const NAVY: [u8; 3] = [0x00, 0x00, 0x80];
        let daemon = remotion_daemon(&[]);
        let folder = &daemon.home.path;
        let sandbox = daemon.create();
        sandbox.sh(
            "ffmpeg -v error -f lavfi -i color=0xff8000:s=400x400 -frames:v 1 logo.png
             ffmpeg -v error -f lavfi -i color=green:s=1280x720:d=4 clip.mp4; ffmpeg -v error -f lavfi -i sine=d=12 music.mp3",
        );
        fs::create_dir(folder.join("shared")).unwrap();
        for name in ["logo.png", "clip.mp4", "music.mp3"] {
            fs::write(folder.join("shared").join(name), sandbox.read(name)).unwrap();
        }
        run_client(client, &daemon.home, &daemon.client(&[]));

        for name in ["video.mp4", "poster.png"] {
            sandbox.write(name, fs::read(folder.join("saved").join(name)).unwrap());
        }
        for (frame, colour) in [(60, ORANGE), (180, GREEN), (300, NAVY)] {
            assert!(
                sandbox.picture("video.mp4", frame).share_of(colour) > 0.1,
                "frame {frame}"
            );
        }
        assert!(sandbox.picture("poster.png", 0).share_of(ORANGE) > 0.1);
        assert!(sandbox.has_sound("video.mp4", "-ss 10"));
        assert!(folder.join("saved/video-sources.tar.gz").exists());
    }

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn the_python_client_makes_a_video_from_the_users_files() {
        makes_a_product_video(scenario("product_video"));
    }

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn the_typescript_client_makes_a_video_from_the_users_files() {
        let mut client = Command::new(clients::folder().join("node/bin/node"));
        client.arg(format!("{REPOSITORY}/clients/typescript/test/mcp.ts"));
        makes_a_product_video(client);
    }
}
