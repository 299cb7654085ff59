//! The Python and TypeScript clients, as installed from their archives.

use crate::harness::{
    clients::{self, node, python, succeeds},
    outside::*,
    *,
};
use std::{fs, process::Command};

const PYTHON_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python/tests");

/// Starts a Python script that takes its port first, and gives its URL.
fn serve(script: &str, arguments: &[&str]) -> (Server, String) {
    let port = free_port();
    let mut command = Command::new("python3");
    command.args(["-c", script, &port.to_string()]).args(arguments);
    (Server::start(&mut command, port), format!("http://127.0.0.1:{port}"))
}

fn flaky_proxy(daemon: &Daemon) -> (Server, String) {
    let port = daemon.address.rsplit(':').next().unwrap();
    serve(include_str!("../harness/flaky_proxy.py"), &[port])
}

fn examples<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    let found: Vec<_> = blocks
        .filter_map(|block| block.strip_prefix(&format!("{language}\n")))
        .collect();
    assert!(!found.is_empty());
    found
}

fn run_typescript(daemon: &Daemon, source: &str) -> Command {
    let file = clients::folder().join(format!("project/{}.ts", new_id()));
    fs::write(&file, source).unwrap();
    let mut command = node(daemon);
    command.arg(file);
    command
}

#[test]
fn python_passes_its_tests() {
    let daemon = Daemon::start(&[]);
    let (_proxy, url) = flaky_proxy(&daemon);
    let tests = format!("{PYTHON_TESTS}/test_client.py");
    let mut pytest = python(&daemon);
    pytest.args(["-m", "pytest", "-p", "pytest_asyncio.plugin", &tests]);
    succeeds(pytest.env("FLAKY_URL", url).env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1"));
}

#[test]
fn the_inspect_provider_passes_its_tests() {
    let daemon = Daemon::start(&[("SANDBOX_EXEC_TIMEOUT", "2s")]);
    let tests = format!("{PYTHON_TESTS}/test_inspect_provider.py");
    let mut pytest = python(&daemon);
    pytest.args(["-m", "pytest", "-p", "pytest_asyncio.plugin", &tests]);
    // Without limits, that test would take all of the machine's memory.
    if !engine::enforces_limits() {
        pytest.args(["-k", "not a_kill_for_memory"]);
    }
    succeeds(pytest.env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1"));
}

#[test]
fn typescript_passes_its_tests() {
    let daemon = Daemon::start(&[]);
    let (_proxy, url) = flaky_proxy(&daemon);
    let tests = include_str!("../../clients/typescript/test/client.test.ts");
    succeeds(run_typescript(&daemon, tests).env("FLAKY_URL", url));
}

#[test]
fn the_examples_of_the_docs_run() {
    let daemon = Daemon::start(&[]);
    let pages = concat!(
        include_str!("../../clients/python/README.md"),
        include_str!("../../clients/typescript/README.md"),
        include_str!("../../docs/clients.md"),
    );
    let mut output = String::new();
    for example in examples(pages, "python") {
        output += &succeeds(python(&daemon).args(["-c", example]));
    }
    for example in examples(pages, "ts") {
        output += &succeeds(&mut run_typescript(&daemon, example));
    }
    assert_eq!(output.matches("exit code 0").count(), 2, "{output}");
    assert_eq!(daemon.home.leftovers(), Vec::<String>::new());
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-clients` runs it"]
    fn the_python_example_runs_when_installed_from_git() {
        let daemon = Daemon::start(&[]);
        let example = examples(include_str!("../../clients/python/README.md"), "python")[0];
        let output = succeeds(clients::program("from-git/bin/python", &daemon).args(["-c", example]));
        assert!(output.contains("checked") && output.contains("exit code 0"), "{output}");
    }

    #[test]
    #[ignore = "slow: `make test-clients` runs it"]
    fn the_conformance_suites_of_langchain_and_inspect_pass() {
        let daemon = Daemon::start(&[("SANDBOX_IMAGE", GENERAL_IMAGE)]);
        let suites = ["langchain", "inspect"].map(|name| format!("{PYTHON_TESTS}/test_{name}.py"));
        println!(
            "{}",
            succeeds(python(&daemon).args(["-m", "pytest", "--tb=short"]).args(suites))
        );
    }

    #[test]
    #[ignore = "slow: `make test-clients` runs it"]
    fn the_agents_of_inspect_langchain_and_openai_solve_a_task() {
        let image = "sandbox-executor-agents:local";
        let script = "rm -r /opt/remotion-template; mkdir /testbed; cd /testbed
            echo 'def add(a, b): return a - b' >calc.py; echo 'import calc; assert calc.add(2, 1) == 3' >test_calc.py";
        engine::derive_image_with(image, script, &["WORKDIR /testbed"]);
        let daemon = Daemon::start(&[("SANDBOX_IMAGE_ALLOW", image)]);
        let tests = format!("{PYTHON_TESTS}/test_agents.py");
        succeeds(
            python(&daemon)
                .args(["-m", "pytest", "--tb=short", &tests])
                .env("TASK_IMAGE", image),
        );
    }

    #[test]
    #[ignore = "slow: `make test-clients` runs it"]
    fn the_agent_of_the_docs_fixes_a_test_and_pushes() {
        let servers = Home::new();
        let [certificate, _] = certificate(&servers, "DNS:a.test");
        let git = GitServer::start_with_tls(&servers, "a.test");
        git.sh(
            "git init -q project; cd project; echo 'def add(a, b): return a - b' >sums.py
         echo 'import sums; assert sums.add(2, 1) == 3' >test_sums.py; git add .; git commit -qm Add",
        );
        let daemon = Daemon::start(&[
            ("SANDBOX_IMAGE", GENERAL_IMAGE),
            NAMES[0],
            NAMES[1],
            ("SANDBOX_EGRESS_ALLOW", git.url.trim_start_matches("https://")),
            ("SANDBOX_EXTRA_CA_FILE", certificate.to_str().unwrap()),
            ("SANDBOX_GIT_ALLOW", "*"),
        ]);
        let steps = [
            "! python -B test_sums.py && sed -i 's/-/+/' sums.py",
            "python -B test_sums.py && git commit -qam Fix && git push origin HEAD:refs/heads/fix-test",
        ];
        let (_model, model_url) = serve(include_str!("../harness/scripted_model.py"), &steps);
        let agent = examples(include_str!("../../docs/agents.md"), "python")[0];
        succeeds(python(&daemon).args(["-c", agent]).envs([
            ("REPOSITORY", format!("{}/project", git.url).as_str()),
            ("GIT_TOKEN", "user:sesame"),
            ("MODEL", "anthropic:scripted"),
            ("ANTHROPIC_BASE_URL", &model_url),
            ("ANTHROPIC_API_KEY", "unused"),
        ]));
        assert!(git.sh("git -C project show fix-test:sums.py").ends_with("a + b"));
    }
}
