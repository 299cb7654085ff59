//! Offers a command to the image's preview server, and passes on its answer as if it were that command.
//!
//! The request is its length as a big-endian `u32`, and then texts that each end with a NUL: the folder, the number of
//! arguments, the arguments, and the environment. The reply is frames of a kind, such a length, and a payload. The
//! last has the exit status as its one byte, or else the reason for stepping aside: a word, a space and a sentence.

use crate::{
    cgroup::LimitCounters,
    protocol::{ANSWERED, HEADER_LEN, PREVIEW_REPORT, PREVIEW_SOCKET, STEPPED_ASIDE},
    sys,
};
use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::unix::{ffi::OsStrExt, net::UnixStream},
};

const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const EXIT_STATUS: u8 = 3;
const REASON: u8 = 4;

enum Answer {
    Exit(u8),
    StepAside(String),
}

/// Returns the exit status. A server that is not there, or that hangs up before it gives one, has stepped aside.
pub fn run(argv: &[&str]) -> u8 {
    let counters = LimitCounters::read();
    let has_failed_for_memory = |code| code != 0 && counters.explain_failure(code).oom_kills > 0;
    let answer = ask(argv).unwrap_or_else(|_| Answer::StepAside("unknown it gave no answer".into()));
    let (code, result) = match answer {
        Answer::Exit(code) => (code, ANSWERED.into()),
        Answer::StepAside(reason) => (STEPPED_ASIDE, reason),
    };
    // After a kill for lack of memory, only the usual command can show whether it needs too much itself.
    if has_failed_for_memory(code) {
        report("memory the sandbox's memory limit ended one of its processes");
        return STEPPED_ASIDE;
    }
    report(&result);
    code
}

/// Without the report, only a warning and a count are lost.
fn report(result: &str) {
    let Some(path) = env::var_os(PREVIEW_REPORT) else {
        return;
    };
    let line = format!("{}\n", result.lines().next().unwrap_or_default());
    let file = File::options().append(true).create(true).open(path);
    let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
}

fn ask(argv: &[&str]) -> io::Result<Answer> {
    // If the tool that asks is killed, the server must stop its work.
    sys::die_with_parent()?;
    let request = request_for(argv)?;
    let mut server = UnixStream::connect(PREVIEW_SOCKET)?;
    server.write_all(&(request.len() as u32).to_be_bytes())?;
    server.write_all(&request)?;
    loop {
        let mut header = [0; HEADER_LEN];
        server.read_exact(&mut header)?;
        let [kind, length @ ..] = header;
        // The library's copy would use `splice`, which keeps a pipe locked while it waits for the socket.
        let mut payload = Vec::new();
        (&server)
            .take(u32::from_be_bytes(length).into())
            .read_to_end(&mut payload)?;
        match (kind, &payload[..]) {
            (STDOUT, _) => pass_on(&payload, io::stdout()),
            (STDERR, _) => pass_on(&payload, io::stderr()),
            (EXIT_STATUS, &[status, ..]) => return Ok(Answer::Exit(status)),
            (REASON, _) => return Ok(Answer::StepAside(String::from_utf8_lossy(&payload).into())),
            _ => return Err(ErrorKind::InvalidData.into()),
        }
    }
}

fn request_for(argv: &[&str]) -> io::Result<Vec<u8>> {
    let mut texts = vec![env::current_dir()?.into_os_string(), argv.len().to_string().into()];
    texts.extend(argv.iter().map(OsString::from));
    texts.extend(env::vars_os().map(|(name, value)| [name, value].join("=".as_ref())));
    Ok(texts
        .iter()
        .flat_map(|text| [text.as_bytes(), b"\0"].concat())
        .collect())
}

/// A reader that has left, as `head` does, is no reason to run the command again.
fn pass_on(bytes: &[u8], mut stream: impl Write) {
    let _ = stream.write_all(bytes).and_then(|()| stream.flush());
}
