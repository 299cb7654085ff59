//! Offers a command to the image's preview server, and passes on its answer as if it were that command.
//!
//! The request is its length as a big-endian `u32`, and then texts that each end with a NUL: the folder, the number of
//! arguments, the arguments, and the environment. The reply is frames of a kind, such a length, and a payload. The
//! last has the exit status as its one byte.

use crate::protocol::{HEADER_LEN, PREVIEW_SOCKET, STEPPED_ASIDE};
use std::{
    env,
    ffi::OsString,
    io::{self, ErrorKind, Read, Write},
    os::unix::{ffi::OsStrExt, net::UnixStream},
};

const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const EXIT_STATUS: u8 = 3;

/// Returns the exit status. A server that is not there, or that hangs up before it gives one, has stepped aside.
pub fn run(argv: &[&str]) -> u8 {
    ask(argv).unwrap_or(STEPPED_ASIDE)
}

fn ask(argv: &[&str]) -> io::Result<u8> {
    let request = request_for(argv)?;
    let mut server = UnixStream::connect(PREVIEW_SOCKET)?;
    server.write_all(&(request.len() as u32).to_be_bytes())?;
    server.write_all(&request)?;
    loop {
        let mut header = [0; HEADER_LEN];
        server.read_exact(&mut header)?;
        let [kind, length @ ..] = header;
        let mut payload = (&server).take(u32::from_be_bytes(length).into());
        match kind {
            STDOUT => pass_on(payload, io::stdout())?,
            STDERR => pass_on(payload, io::stderr())?,
            EXIT_STATUS => {
                let mut status = [0];
                payload.read_exact(&mut status)?;
                return Ok(status[0]);
            }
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

/// The library's copy uses `splice`, which keeps a pipe locked while it waits for the socket.
fn pass_on(mut payload: impl Read, mut stream: impl Write) -> io::Result<()> {
    let mut bytes = Vec::new();
    payload.read_to_end(&mut bytes)?;
    stream.write_all(&bytes)?;
    stream.flush()
}
