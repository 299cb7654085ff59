//! A video's media from a host on the egress list.

use crate::harness::{outside::NAMES, *};
use std::{fs, process::Command};

const SIDE: usize = 64;

fn scene(origin: &str) -> String {
    format!(
        "import {{Audio, Img, OffthreadVideo}} from 'remotion';
        import {{loadFont}} from '@remotion/fonts';
        loadFont({{family: 'Remote', url: '{origin}/font.ttf'}});
        const style = {{width: {SIDE}, height: {SIDE}, background: 'white', fontSize: 50, overflow: 'hidden'}};
        const Main = () => (
          <div style={{{{display: 'flex'}}}}>
            <Img src='{origin}/red.png' style={{style}} />
            <OffthreadVideo src='{origin}/blue.mp4' style={{style}} />
            {{['Remote', 'Lobster', 'Absent'].map((fontFamily) => <div style={{{{...style, fontFamily}}}}>R</div>)}}
            <Audio src='{origin}/tone.wav' />
          </div>
        );"
    )
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn images_videos_sound_and_fonts_load_through_the_proxy_with_the_extra_ca() {
        let home = Home::new();
        let (plain_port, tls_port) = (free_port(), free_port());
        // A company's file has several CAs, with text between them, and the server's is not the first.
        output_of(Command::new("sh").current_dir(&home.path).args(["-ec", r#"
        make() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 -keyout $1.key -out $1.pem $2; }
        make other-ca; make ca
        make a.test "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:a.test"
        { echo '# Company CAs'; cat other-ca.pem; echo '# The second'; sed 's/$/\r/' ca.pem; } > company.pem"#]));
        let mut server = Command::new("python3");
        server.args([
            "-c",
            include_str!("../harness/file_server.py"),
            &plain_port.to_string(),
            &tls_port.to_string(),
        ]);
        let _server = Server::start(
            server.current_dir(&home.path).stderr(std::process::Stdio::null()),
            tls_port,
        );

        let allow = format!("a.test:{plain_port},a.test:{tls_port}");
        let settings = [NAMES[0], NAMES[1], ("SANDBOX_EGRESS_ALLOW", &allow)];
        let daemon = home.start_with_remotion(&[&settings[..], &[("SANDBOX_EXTRA_CA_FILE", "company.pem")]].concat());
        let sandbox = daemon.create();
        sandbox.sh("ffmpeg -v error -f lavfi -i color=red:s=64x64 -frames:v 1 red.png
         ffmpeg -v error -f lavfi -i color=blue:s=64x64:d=1 blue.mp4
         ffmpeg -v error -f lavfi -i sine=440:d=1 tone.wav
         cp /usr/local/share/fonts/lobster/Lobster-Regular.ttf font.ttf");
        for file in ["red.png", "blue.mp4", "tone.wav", "font.ttf"] {
            fs::write(home.path.join(file), sandbox.read(file)).unwrap();
        }
        let secure = format!("https://a.test:{tls_port}");
        for origin in [&format!("http://a.test:{plain_port}"), &secure] {
            let fetch = format!("fetch('{origin}/red.png').then((reply) => console.log(reply.status))");
            assert_eq!(sandbox.exec(&["node", "-e", &fetch]).output(200), "200\n");

            sandbox.write_scene(5 * SIDE, SIDE, &scene(origin));
            sandbox
                .exec(&["npx", "remotion", "render", "Main", "out/a.mp4", "--crf=1"])
                .output(200);
            let picture = sandbox.picture("out/a.mp4", 2);
            let [image, video, remote, same_font, fallback] =
                [0, 1, 2, 3, 4].map(|column| picture.cell(column, 0, SIDE, SIDE));
            assert!(
                image.share_of([255, 0, 0]) > 0.9 && video.share_of([0, 0, 255]) > 0.9,
                "{origin}"
            );
            assert!(
                remote.ink().abs_diff(same_font.ink()) * 5 < remote.ink().abs_diff(fallback.ink()),
                "{origin}"
            );
            assert!(sandbox.has_sound("out/a.mp4", ""), "{origin}");
        }

        // The browser still checks certificates: without the CA, it refuses the same server.
        let untrusting = remotion_daemon(&settings);
        let sandbox = untrusting.create();
        let image = format!(
            "import {{Img}} from 'remotion'; const Main = () => <Img maxRetries={{0}} src='{secure}/red.png' />;"
        );
        sandbox.write_scene(SIDE, SIDE, &image);
        let refused = sandbox
            .exec(&["npx", "remotion", "still", "Main", "out/a.png"])
            .output(500);
        assert!(refused.contains("ERR_CERT_AUTHORITY_INVALID"), "{refused}");
    }
}
