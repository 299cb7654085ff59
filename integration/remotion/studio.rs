//! `sandbox-executor studio`.

use crate::{clients::cli::interrupt, harness::*};
use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::Stdio,
};

const INDEX: &str = r#"import { Composition, registerRoot } from "remotion";
import { Title } from "./Title";
registerRoot(() => <Composition id="Main" component={Title} durationInFrames={30} fps={30} width={640} height={360} />);"#;

fn write_project(daemon: &Daemon) -> PathBuf {
    let project = daemon.home.path.join("project");
    fs::create_dir_all(project.join("src")).unwrap();
    for (name, content) in [
        (
            "package.json",
            r#"{"dependencies":{"remotion":"*","@remotion/cli":"*"}}"#,
        ),
        ("tsconfig.json", r#"{"compilerOptions":{"jsx":"react-jsx"}}"#),
        (".gitignore", ".env"),
        ("src/index.tsx", INDEX),
        ("src/Title.tsx", "export const Title = () => <h1>First words</h1>;"),
        ("src/unused.ts", ""),
    ] {
        fs::write(project.join(name), content).unwrap();
    }
    project
}

#[test]
fn studio_names_the_setting_that_allows_it_and_leaves_no_sandbox() {
    let daemon = Daemon::start(&[("SANDBOX_EXEC_ALLOW", "")]);
    write_project(&daemon);
    let output = daemon.client(&["studio", "project"]).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && said.contains("SANDBOX_EXEC_ALLOW='npx remotion studio'"),
        "{said}"
    );
    assert!(daemon.sandboxes().is_empty());
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn a_browser_loads_studio_and_shows_an_edit() {
        let daemon = remotion_daemon(&[("SANDBOX_EXEC_ALLOW", "npx remotion studio")]);
        let project = write_project(&daemon);
        let mut studio = daemon
            .client(&["studio", "project", "--local", "0"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let url = BufReader::new(studio.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();

        let mut browser = Browser::start();
        browser.open(&url);
        // A page that has been loaded again has lost this.
        browser.until("window.isFirstLoad = true");
        browser.until_shown("First words");

        let sandbox = daemon.sandboxes().remove(0);
        assert!(sandbox.has("src/unused.ts"));
        fs::remove_file(project.join("src/unused.ts")).unwrap();
        fs::write(project.join(".env"), "SECRET=1").unwrap();
        // Editors save by renaming a new file over the old one.
        fs::write(
            project.join("saving"),
            "export const Title = () => <h1>Second thoughts</h1>;",
        )
        .unwrap();
        fs::rename(project.join("saving"), project.join("src/Title.tsx")).unwrap();
        browser.until("window.isFirstLoad && document.body.innerText.includes('Second thoughts')");
        drop(browser);
        assert!(!sandbox.has("src/unused.ts") && !sandbox.has(".env"));

        assert_eq!(interrupt(&mut studio), Some(130));
        assert!(daemon.sandboxes().is_empty());
    }
}
