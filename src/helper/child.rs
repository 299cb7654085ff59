//! Starts a command's first process, on pipes or on a terminal.

use crate::{
    input::Input,
    protocol::{self, Control, Kind, Request},
    sys, terminal,
};
use std::{
    env,
    fs::{self, File},
    io::{self, ErrorKind, PipeWriter},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

pub struct Child {
    /// This is also the id of its process group.
    pub pid: i32,
    pub input: Input,
    pub output: [(Kind, Option<File>); 2],
    terminal: Option<File>,
}

/// This process's ends of what the command reads and writes.
struct Ends {
    stdin: Option<File>,
    stdout: File,
    stderr: Option<File>,
    terminal: Option<File>,
}

impl Child {
    pub fn spawn(request: Request) -> io::Result<Self> {
        make_own_folders();
        let mut command = command_for(&request)?;
        let ends = match request.terminal {
            Some(size) => {
                let master = terminal::attach(&mut command, size);
                ends_of_terminal(master.map_err(|error| about("can't open a terminal", error))?)?
            }
            None => attach_pipes(&mut command, &request)?,
        };
        let process = command
            .spawn()
            .map_err(|error| about(&format!("can't start {}", command.get_program().display()), error))?;

        let mut input = Input::new(ends.stdin, ends.terminal.is_some(), request.stdin);
        if !request.keep_stdin_open {
            input.end();
        }
        Ok(Self {
            pid: process.id() as i32,
            input,
            output: [(Kind::Stdout, Some(ends.stdout)), (Kind::Stderr, ends.stderr)],
            terminal: ends.terminal,
        })
    }

    pub fn apply(&mut self, control: Control) {
        match control {
            Control::Input(bytes) => self.input.add(&bytes),
            Control::EndInput => self.input.end(),
            Control::Signal(number) => sys::send_signal(-self.pid, number),
            Control::Resize(size) => {
                if let Some(master) = &self.terminal {
                    // This fails only for a terminal that has been hung up.
                    let _ = terminal::resize(master, size);
                }
            }
        }
    }
}

fn about(what: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{what}: {error}"))
}

fn command_for(request: &Request) -> io::Result<Command> {
    env::set_current_dir(&request.cwd).map_err(|error| about(&format!("can't enter {}", request.cwd), error))?;
    for program in &request.needs {
        fs::metadata(program).map_err(|error| about(&format!("this command needs {program}"), error))?;
    }

    let shortcut = request
        .shortcut
        .first()
        .map(Path::new)
        .filter(|program| program.is_file());
    let argv = if shortcut.is_some() {
        &request.shortcut
    } else {
        &request.argv
    };
    let (program, arguments) = argv.split_first().ok_or(ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments);
    command.envs(request.env.iter().filter_map(|pair| pair.split_once('=')));
    if let Some(folder) = shortcut.and_then(Path::parent) {
        let asked = request.env.iter().rev().find_map(|pair| pair.strip_prefix("PATH="));
        let path = asked.map_or_else(|| env::var("PATH").unwrap_or_default(), str::to_owned);
        command.env("PATH", format!("{}:{path}", folder.display()));
    }
    Ok(command)
}

fn ends_of_terminal(master: File) -> io::Result<Ends> {
    sys::set_nonblocking(&master)?;
    Ok(Ends {
        stdin: Some(master.try_clone()?),
        stdout: master.try_clone()?,
        stderr: None,
        terminal: Some(master),
    })
}

fn attach_pipes(command: &mut Command, request: &Request) -> io::Result<Ends> {
    command.process_group(0).stdin(Stdio::null());
    let (stdout, stdout_end) = output_pipe()?;
    let mut stderr = None;
    if request.merge_output {
        command.stderr(stdout_end.try_clone()?);
    } else {
        let (reader, writer) = output_pipe()?;
        command.stderr(writer);
        stderr = Some(reader);
    }
    command.stdout(stdout_end);

    let mut stdin = None;
    if request.keep_stdin_open || !request.stdin.is_empty() {
        let (reader, writer) = io::pipe()?;
        sys::set_nonblocking(&writer)?;
        command.stdin(reader);
        stdin = Some(OwnedFd::from(writer).into());
    }
    Ok(Ends {
        stdin,
        stdout,
        stderr,
        terminal: None,
    })
}

fn output_pipe() -> io::Result<(File, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    sys::set_nonblocking(&reader)?;
    Ok((OwnedFd::from(reader).into(), writer))
}

/// The run may have deleted them, and may have put something else in their place: that is its affair.
fn make_own_folders() {
    let Some(folder) = env::var_os("TMPDIR")
        .map(PathBuf::from)
        .filter(|folder| folder.starts_with(protocol::WORKSPACE))
    else {
        return;
    };
    for hidden in [&folder, Path::new(protocol::HOME)] {
        if fs::create_dir(hidden).is_ok() {
            // This hides the folder from git, without a change to the user's own ignore rules.
            let _ = fs::write(hidden.join(".gitignore"), "*\n");
        }
    }
    // Commands rely on finding this folder, which is the user's own.
    let _ = fs::create_dir(folder.with_file_name("tmp"));
}
