//! `shell`, `attach` and `exec`, on a real terminal.

use crate::harness::*;
use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

const PROMPT: &str = "/workspace$ ";

fn open_shell(daemon: &Daemon, sandbox: &Sandbox) -> Terminal {
    let mut terminal = Terminal::start(daemon.client(&["shell", &sandbox.execution_id]));
    terminal.expect(PROMPT);
    assert!(terminal.is_raw());
    terminal
}

#[test]
fn python_vi_and_ctrl_c_work_through_a_shell() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let mut terminal = open_shell(&daemon, &sandbox);
    terminal.type_keys("python3 -q\r");
    terminal.expect(">>> ");
    terminal.type_keys("print('é' * 3, 6 * 7); exec('while True: pass')\r");
    terminal.expect("ééé 42");
    terminal.type_keys("\x03");
    terminal.expect("KeyboardInterrupt");
    terminal.expect(">>> ");
    terminal.type_keys("\x04");
    terminal.expect(PROMPT);

    terminal.type_keys("vi note.txt\r");
    terminal.expect("[New");
    terminal.type_keys("ifirst\rsecond\x1bkdd:wq\r");
    terminal.expect(PROMPT);
    assert_eq!(sandbox.text("note.txt"), "second");

    terminal.type_keys("stty size; until [ \"$(stty size)\" = '50 132' ]; do sleep 0.1; done; echo resized $?\r");
    terminal.expect("30 100");
    terminal.resize(132, 50);
    terminal.expect("resized 0");
    terminal.type_keys("yes\r");
    terminal.expect("y\r\ny\r\n");
    terminal.type_keys("\x03");
    terminal.expect(PROMPT);
    terminal.type_keys("exit 7\r");
    assert_eq!(terminal.exit_code(), Some(7));
    assert!(!terminal.is_raw());
}

#[test]
fn attach_returns_to_a_shell_whose_client_was_lost() {
    let daemon = Daemon::start(&[]);
    let sandbox = daemon.create();
    let mut lost = open_shell(&daemon, &sandbox);
    lost.type_keys("kept=$((6 * 7))\r");
    lost.expect(PROMPT);
    drop(lost);
    let mut terminal = Terminal::start(daemon.client(&["attach", &sandbox.execution_id]));
    terminal.expect("kept=");
    terminal.type_keys("exit $kept\r");
    assert_eq!(terminal.exit_code(), Some(42));
}

#[test]
fn exec_passes_input_on_as_it_comes_and_gives_a_terminal_when_asked() {
    let daemon = Daemon::start(&[]);
    let id = daemon.create().execution_id;
    let mut cat = daemon
        .client(&["exec", "-i", &id, "cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(cat.stdout.take().unwrap()).lines();
    for line in ["one", "two"] {
        writeln!(cat.stdin.as_ref().unwrap(), "{line}").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), line);
    }
    assert!(cat.wait().unwrap().success());

    let endless = std::fs::File::open("/dev/zero").unwrap();
    assert_eq!(
        output_of(
            daemon
                .client(&["exec", "-i", &id, "sh", "-c", "head -c 3M | wc -c"])
                .stdin(endless)
        ),
        "3145728"
    );
    assert_eq!(
        output_of(&mut daemon.client(&["exec", "-t", &id, "stty", "size"])),
        "24 80"
    );
    // With no input, the end of stdin reaches the terminal as Ctrl-D.
    output_of(&mut daemon.client(&["exec", "-it", &id, "cat"]));
    let (sleep, mark) = marked_sleep();
    output_of(&mut daemon.client(&["exec", "--keep-children", &id, "sh", "-c", &format!("{sleep} &")]));
    // A process has no command line for a moment while it starts its program.
    eventually("the child", || processes_with(&mark) == 1);
}

mod single_daemon {
    use super::*;

    #[test]
    fn the_terminal_is_restored_however_a_shell_ends() {
        let mut daemon = Daemon::start(&[]);
        let sandbox = daemon.create();
        for signal in [Signal::TERM, Signal::HUP, Signal::QUIT] {
            let mut terminal = open_shell(&daemon, &sandbox);
            rustix::process::kill_process(rustix::process::Pid::from_child(&terminal.child), signal).unwrap();
            assert!(terminal.exit_code() == Some(130) && !terminal.is_raw());
        }
        let commands = sandbox.get("/execs").json(200);
        assert!(
            commands
                .as_array()
                .unwrap()
                .iter()
                .all(|command| command["code"] == "CANCELLED"),
            "{commands}"
        );

        let mut terminal = open_shell(&daemon, &sandbox);
        sandbox.complete();
        terminal.expect("cancelled");
        assert!(terminal.exit_code() == Some(137) && !terminal.is_raw());

        let mut terminal = open_shell(&daemon, &daemon.create());
        daemon.stop(Signal::KILL);
        terminal.expect("sandbox-executor attach");
        assert!(terminal.exit_code() == Some(1) && !terminal.is_raw());
        // The next daemon removes what the killed one has left.
        daemon.home.start(&[]);
    }
}
