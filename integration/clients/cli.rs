//! The client in the same program.

use crate::harness::*;
use std::{fs, process::Stdio};

pub fn interrupt(child: &mut std::process::Child) -> Option<i32> {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), Signal::INT).unwrap();
    child.wait().unwrap().code()
}

#[test]
fn a_sandbox_is_created_used_and_removed() {
    let daemon = Daemon::start(&[]);
    let run = |arguments: &[&str]| output_of(&mut daemon.client(arguments));
    let id = run(&["create", "-e", "A=1", "--key", "work", "--", "touch", "set-up"]);
    assert!(
        run(&["ls"])
            .lines()
            .nth(1)
            .is_some_and(|line| line.starts_with(&id) && line.ends_with("work"))
    );
    assert_eq!(
        serde_json::from_str::<Value>(&run(&["ls", "--json"])).unwrap()[0]["workflowExecutionId"],
        id
    );
    assert!(run(&["hosts"]).contains("1/100") && run(&["completions", "bash"]).contains("doctor"));

    let local = daemon.home.path.join("tree");
    fs::create_dir_all(local.join("a b"))
        .and_then(|()| fs::write(local.join("a b/é"), random_bytes(3 << 20)))
        .unwrap();
    let mut exec = daemon.client(&[
        "exec",
        "-i",
        "--cwd",
        "src",
        &id,
        "sh",
        "-c",
        "cat; ls ../set-up >&2; exit $((A + 6))",
    ]);
    let output = exec
        .stdin(fs::File::open(local.join("a b/é")).unwrap())
        .output()
        .unwrap();
    assert!(
        output.stdout == random_bytes(3 << 20) && output.stderr == b"../set-up\n" && output.status.code() == Some(7)
    );

    run(&["cp", "tree", &format!("{id}:in")]);
    run(&["cp", "tree/a b/é", &format!("{id}:in/")]);
    run(&["exec", &id, "ln", "-s", "/etc/passwd", "in/link"]);
    run(&["cp", &format!("{id}:in"), "back"]);
    run(&["cp", &format!("{id}:in/é"), "single"]);
    assert!(
        ["back/a b/é", "back/é", "single"]
            .iter()
            .all(|file| fs::read(daemon.home.path.join(file)).unwrap() == output.stdout)
    );
    assert!(daemon.home.path.join("back/link").is_symlink());
    assert_eq!(fs::read_dir(daemon.home.path.join("back")).unwrap().count(), 3);

    let (sleep, mark) = marked_sleep();
    let mut child = daemon
        .client(&["exec", "-e", "SLEEP", &id, "sh", "-c", "echo; $SLEEP"])
        .env("SLEEP", sleep)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    eventually("the command", || processes_with(&mark) > 0);
    assert_eq!((interrupt(&mut child), processes_with(&mark)), (Some(130), 0));

    let complaint = |command: &mut std::process::Command| String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(complaint(daemon.client(&["ls"]).env("SANDBOX_API_TOKEN", "wrong")).contains("SANDBOX_API_TOKEN"));
    assert!(complaint(daemon.client(&["ls"]).env("SANDBOX_URL", "127.0.0.1:1")).contains("SANDBOX_URL"));
    run(&["rm", &id]);
    assert!(complaint(&mut daemon.client(&["rm", &id])).contains("sandbox not found"));
}

#[test]
fn images_are_built_through_the_engine_from_the_files_in_the_program() {
    // Stand-ins for the steps that need a network or take minutes.
    let (home, base, built) = (Home::new(), format!("base:{}", new_id()), format!("built:{}", new_id()));
    engine::derive_image(
        &base,
        r#"rm -r /opt/remotion-template /usr/local/bin/np?; ln -s /bin/true /usr/local/bin/apt-get
        printf '#!/bin/sh\ncat $NODE_EXTRA_CA_CERTS; ls; exit 9' > /usr/local/bin/npm; chmod +x /usr/local/bin/npm"#,
    );
    fs::write(home.path.join("ca"), "the company's CA\n").unwrap();
    let build = |only| {
        let arguments = [
            "image",
            "build",
            "--base-image",
            &base,
            "--network",
            "host",
            "--ca-file",
            "ca",
            "--kind",
            only,
        ];
        home.command(&[("SANDBOX_GIT_IMAGE", &built), ("SANDBOX_IMAGE", &built)])
            .args(arguments)
            .output()
            .unwrap()
    };
    let failed = build("runtime");
    let said = String::from_utf8(failed.stderr).unwrap();
    assert!(
        !failed.status.success()
            && ["the company's CA", "package-lock.json", "error: can't build"]
                .iter()
                .all(|part| said.contains(part)),
        "{said}"
    );
    assert_eq!(
        String::from_utf8(build("git").stdout).unwrap(),
        format!("built {built}\n")
    );
    engine::cli(&["rmi", &built]);
    engine::cli(&["rmi", "--force", &base]);
}
