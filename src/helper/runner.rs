//! Runs one command at a time for the daemon: requests on stdin, frames on stdout.

use crate::{
    cgroup::LimitCounters,
    filter,
    protocol::{self, Cause, HEADER_LEN, Kind, Request, Status},
    sys::{self, Reaped, Resource, Watch},
    tree,
};
use std::{
    env,
    fs::{self, File},
    io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write},
    os::{fd::AsFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

pub fn run() -> io::Result<()> {
    sys::become_subreaper()?;
    filter::install()?;
    // A core dump would go to the host's handler, or fill the workspace.
    sys::lower_limit(Resource::CoreSize, 0);
    let mut runner = Runner {
        requests: File::from(io::stdin().as_fd().try_clone_to_owned()?),
        replies: Replies::new()?,
        child_signals: sys::child_signals()?,
    };
    let result = runner.serve();
    // However the daemon went away, its command does not outlive it.
    tree::kill_descendants();
    result
}

struct Runner {
    requests: File,
    replies: Replies,
    child_signals: PipeReader,
}

struct Child {
    pid: i32,
    stdin: Option<PipeWriter>,
    output: [(Kind, Option<PipeReader>); 2],
}

impl Runner {
    fn serve(&mut self) -> io::Result<()> {
        loop {
            match self.next_request() {
                Ok((Kind::Ping, _)) => self.replies.send(&protocol::frame(Kind::Pong, &[]))?,
                Ok((Kind::Run, payload)) => {
                    let request = Request::decode(&payload).ok_or(ErrorKind::InvalidData)?;
                    drop(payload);
                    let status = self.execute(&request)?;
                    self.replies.send(&status.encode())?;
                }
                // A cancellation that crossed with the command's end.
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    fn next_request(&mut self) -> io::Result<(Kind, Vec<u8>)> {
        let mut header = [0; HEADER_LEN];
        self.requests.read_exact(&mut header)?;
        let (kind, length) = protocol::parse_header(header).ok_or(ErrorKind::InvalidData)?;
        let mut payload = vec![0; length];
        self.requests.read_exact(&mut payload)?;
        Ok((kind, payload))
    }

    fn execute(&mut self, request: &Request) -> io::Result<Status> {
        if request.max_file_bytes > 0 {
            sys::lower_limit(Resource::FileSize, request.max_file_bytes);
        }
        let counters_before = LimitCounters::read();
        let mut child = match spawn(request) {
            Ok(child) => child,
            Err(error) => {
                let message = format!("{error}\n");
                self.replies.send(&protocol::frame(
                    Kind::Stderr,
                    &message.as_bytes()[..message.len().min(8192)],
                ))?;
                // A shell's numbers for "not found" and "can't be run".
                let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
                return Ok(counters_before.explain_failure(code));
            }
        };
        let mut status = self.supervise(&mut child, request)?;
        sys::kill_now(-child.pid);
        tree::kill_descendants();

        for (kind, pipe) in &mut child.output {
            // The pipe holds at most 1 MiB. The bound is for a parallel command that keeps writing to it.
            let mut left: usize = 2 << 20;
            while pipe.is_some() && left > 0 {
                self.replies.flush()?;
                let count = self.replies.fill_from(*kind, pipe);
                left = if count == 0 { 0 } else { left.saturating_sub(count) };
            }
        }
        if status.cause == Cause::Exited && status.code != 0 {
            status = counters_before.explain_failure(status.code);
        }
        status.peak_mib = sys::take_peak_mib();
        Ok(status)
    }

    /// Relays until the command ends or must end. It never blocks on a pipe, so that a slow reader
    /// slows the command but not its deadline.
    fn supervise(&mut self, child: &mut Child, request: &Request) -> io::Result<Status> {
        const KILLED: u8 = 137;
        let started = Instant::now();
        let timeout = Duration::from_millis(request.timeout_ms);
        let mut input = &request.stdin[..];
        loop {
            let Some(left) = timeout.checked_sub(started.elapsed()) else {
                return Ok(Status::new(Cause::TimedOut, KILLED));
            };
            let idle = self.replies.is_idle();
            let mut watches = [
                Watch::read(Some(&self.requests)),
                Watch::read(Some(&self.child_signals)),
                Watch::write(Some(&self.replies.out).filter(|_| !idle)),
                Watch::write(child.stdin.as_ref()),
                Watch::read(child.output[0].1.as_ref().filter(|_| idle)),
                Watch::read(child.output[1].1.as_ref().filter(|_| idle)),
            ];
            sys::wait(&mut watches, left);
            let [requested, signalled, _, wants_input, has_output @ ..] = watches.map(|watch| watch.ready());

            if signalled {
                let _ = self.child_signals.read(&mut [0; 256])?;
                while let Reaped::Child { pid, code } = sys::reap() {
                    if pid == child.pid {
                        return Ok(Status::new(Cause::Exited, code));
                    }
                }
            }
            if requested && self.next_request()?.0 == Kind::Cancel {
                return Ok(Status::new(Cause::Cancelled, KILLED));
            }
            if let Some(stdin) = child.stdin.as_mut().filter(|_| wants_input) {
                match stdin.write(input) {
                    Ok(count) if count < input.len() => input = &input[count..],
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    _ => child.stdin = None,
                }
            }
            if let Some(index) = has_output.iter().position(|&ready| ready) {
                let (kind, pipe) = &mut child.output[index];
                self.replies.fill_from(*kind, pipe);
                // The other stream goes first next time, so that a flood on one can't starve it.
                child.output.swap(index, 1);
            }
            self.replies.write_some()?;
        }
    }
}

fn spawn(request: &Request) -> io::Result<Child> {
    let about = |what: &str, error: io::Error| io::Error::new(error.kind(), format!("{what}: {error}"));
    make_temporary_folders();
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
    command.args(arguments).process_group(0);
    command.envs(request.env.iter().filter_map(|pair| pair.split_once('=')));
    if let Some(folder) = shortcut.and_then(Path::parent) {
        let asked = request.env.iter().rev().find_map(|pair| pair.strip_prefix("PATH="));
        let path = asked.map_or_else(|| env::var("PATH").unwrap_or_default(), str::to_owned);
        command.env("PATH", format!("{}:{path}", folder.display()));
    }

    let (stdout, stdout_end) = output_pipe()?;
    let (stderr, stderr_end) = if request.merge_output {
        (None, stdout_end.try_clone()?)
    } else {
        output_pipe()?
    };
    command.stdout(stdout_end).stderr(stderr_end).stdin(Stdio::null());
    let mut stdin = None;
    if !request.stdin.is_empty() {
        let (reader, writer) = io::pipe()?;
        sys::set_nonblocking(&writer)?;
        command.stdin(reader);
        stdin = Some(writer);
    }
    let pid = command
        .spawn()
        .map_err(|error| about(&format!("can't start {program}"), error))?
        .id() as i32;
    Ok(Child {
        pid,
        stdin,
        output: [(Kind::Stdout, stdout), (Kind::Stderr, stderr)],
    })
}

/// The run may have deleted them, and may have put something else in their place: that is its affair.
fn make_temporary_folders() {
    let Some(folder) = env::var_os("TMPDIR")
        .map(PathBuf::from)
        .filter(|folder| folder.starts_with(protocol::WORKSPACE))
    else {
        return;
    };
    if fs::create_dir(&folder).is_ok() {
        // This hides the folder from git, without a change to the user's own ignore rules.
        let _ = fs::write(folder.join(".gitignore"), "*\n");
    }
    // Commands rely on finding this folder, which is the user's own.
    let _ = fs::create_dir(folder.with_file_name("tmp"));
}

fn output_pipe() -> io::Result<(Option<PipeReader>, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    sys::set_nonblocking(&reader)?;
    Ok((Some(reader), writer))
}

/// The way to the daemon, with room for one frame of output.
struct Replies {
    out: File,
    buffer: Vec<u8>,
    unsent: std::ops::Range<usize>,
}

impl Replies {
    fn new() -> io::Result<Self> {
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        sys::set_nonblocking(&out)?;
        // With its header, a frame fills a pipe exactly.
        Ok(Self {
            out,
            buffer: vec![0; 64 << 10],
            unsent: 0..0,
        })
    }

    fn is_idle(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Reads what is there straight into a frame, and closes the pipe at its end.
    fn fill_from(&mut self, kind: Kind, pipe: &mut Option<PipeReader>) -> usize {
        match pipe.as_mut().map(|pipe| pipe.read(&mut self.buffer[HEADER_LEN..])) {
            Some(Ok(count @ 1..)) => {
                self.buffer[..HEADER_LEN].copy_from_slice(&protocol::header(kind, count));
                self.unsent = 0..HEADER_LEN + count;
                return count;
            }
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            _ => *pipe = None,
        }
        0
    }

    fn write_some(&mut self) -> io::Result<()> {
        if !self.is_idle() {
            match self.out.write(&self.buffer[self.unsent.clone()]) {
                Ok(count) => self.unsent.start += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        loop {
            self.write_some()?;
            if self.is_idle() {
                return Ok(());
            }
            sys::wait(&mut [Watch::write(Some(&self.out))], Duration::MAX);
        }
    }

    fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        self.flush()?;
        self.buffer[..frame.len()].copy_from_slice(frame);
        self.unsent = 0..frame.len();
        self.flush()
    }
}
