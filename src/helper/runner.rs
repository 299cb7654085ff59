//! Runs one command at a time for the daemon, which sends requests to its stdin and reads frames from its stdout.

use crate::{
    cgroup::LimitCounters,
    child::Child,
    filter,
    protocol::{self, Cause, Control, HEADER_LEN, Kind, Request, Status},
    replies::Replies,
    sys::{self, Reaped, Resource, Watch},
    tree,
};
use std::{
    fs::File,
    io::{self, ErrorKind, PipeReader, Read},
    os::fd::AsFd,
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

impl Runner {
    fn serve(&mut self) -> io::Result<()> {
        loop {
            match self.next_request() {
                Ok((Kind::Ping, _)) => self.replies.send(&protocol::frame(Kind::Pong, &[]))?,
                Ok((Kind::Run, payload)) => {
                    let request = Request::decode(&payload).ok_or(ErrorKind::InvalidData)?;
                    drop(payload);
                    let status = self.execute(request)?;
                    self.replies.send(&status.encode())?;
                }
                // A cancellation, a signal or input that crossed with the command's end.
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

    fn execute(&mut self, request: Request) -> io::Result<Status> {
        if request.max_file_bytes > 0 {
            sys::lower_limit(Resource::FileSize, request.max_file_bytes);
        }
        let timeout = Duration::from_millis(request.timeout_ms);
        let may_keep_children = request.keep_children;
        let reports_pid = request.report_pid;
        let counters_before = LimitCounters::read();
        let mut child = match Child::spawn(request) {
            Ok(child) => child,
            Err(error) => {
                let message = format!("{error}\n");
                let start = &message.as_bytes()[..message.len().min(8192)];
                self.replies.send(&protocol::frame(Kind::Stderr, start))?;
                // A shell's numbers for "not found" and "can't be run".
                let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
                return Ok(counters_before.explain_failure(code));
            }
        };
        if reports_pid {
            self.replies
                .send(&protocol::frame(Kind::Started, &child.pid.to_be_bytes()))?;
        }
        let mut status = self.supervise(&mut child, timeout)?;
        let keeps_children = may_keep_children && status.cause == Cause::Exited && tree::has_descendants();
        if !keeps_children {
            sys::kill_now(-child.pid);
            tree::kill_descendants();
        }

        self.send_remaining_output(&mut child)?;
        if status.cause == Cause::Exited && status.code != 0 {
            status = counters_before.explain_failure(status.code);
        }
        status.peak_mib = sys::take_peak_mib();
        if keeps_children {
            self.replies.send(&status.encode_as(Kind::FirstExit))?;
            self.wait_for_children(&mut child)?;
            tree::kill_descendants();
            // Their memory must not count as the next command's.
            sys::take_peak_mib();
        }
        Ok(status)
    }

    /// Relays until the command ends or must end. It never blocks on a pipe, so that a slow reader
    /// slows the command but not its deadline.
    fn supervise(&mut self, child: &mut Child, timeout: Duration) -> io::Result<Status> {
        const KILLED: u8 = 137;
        let started = Instant::now();
        loop {
            let Some(left) = timeout.checked_sub(started.elapsed()) else {
                return Ok(Status::new(Cause::TimedOut, KILLED));
            };
            if self.replies.is_idle() && child.input.take_pending_ack() {
                self.replies.fill_with(&protocol::frame(Kind::InputTaken, &[]));
            }
            let idle = self.replies.is_idle();
            let mut watches = [
                Watch::read(Some(&self.requests)),
                Watch::read(Some(&self.child_signals)),
                Watch::write(Some(&self.replies.out).filter(|_| !idle)),
                Watch::write(child.input.waiting_stdin()),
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
            if requested {
                let (kind, payload) = self.next_request()?;
                if kind == Kind::Cancel {
                    return Ok(Status::new(Cause::Cancelled, KILLED));
                }
                child.apply(Control::decode(kind, payload).ok_or(ErrorKind::InvalidData)?);
            }
            // A keystroke that has just come is written at once, without another wait.
            if wants_input || (requested && child.input.waiting_stdin().is_some()) {
                child.input.write_some();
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

    fn send_remaining_output(&mut self, child: &mut Child) -> io::Result<()> {
        for (kind, pipe) in &mut child.output {
            // The pipe holds at most 1 MiB. The bound is for a process that keeps writing to it.
            let mut left: usize = 2 << 20;
            while pipe.is_some() && left > 0 {
                self.replies.flush()?;
                let count = self.replies.fill_from(*kind, pipe);
                left = if count == 0 { 0 } else { left.saturating_sub(count) };
            }
        }
        Ok(())
    }

    /// Returns when they have ended, or must end. Their output is read and dropped, so that it neither
    /// blocks them nor kills them with SIGPIPE.
    fn wait_for_children(&mut self, child: &mut Child) -> io::Result<()> {
        child.input.close();
        let mut dropped = vec![0; 64 << 10];
        while tree::has_descendants() {
            let mut watches = [
                Watch::read(Some(&self.requests)),
                Watch::read(Some(&self.child_signals)),
                Watch::read(child.output[0].1.as_ref()),
                Watch::read(child.output[1].1.as_ref()),
            ];
            sys::wait(&mut watches, Duration::MAX);
            let [requested, signalled, has_output @ ..] = watches.map(|watch| watch.ready());
            if signalled {
                let _ = self.child_signals.read(&mut dropped)?;
            }
            if requested && self.next_request()?.0 == Kind::Cancel {
                break;
            }
            for ((_, pipe), is_ready) in child.output.iter_mut().zip(has_output) {
                if is_ready {
                    pipe.take_if(|pipe| match pipe.read(&mut dropped) {
                        Ok(count) => count == 0,
                        Err(error) => error.kind() != ErrorKind::WouldBlock,
                    });
                }
            }
        }
        Ok(())
    }
}
