//! What the daemon and a runner say to each other. The helper compiles this file too, so it uses
//! only the standard library.
//!
//! A frame is one byte for its kind, the payload's length as a big-endian `u32`, and the payload.
//! The daemon sends `Ping` and waits for `Pong` before each `Run`. A runner that fails that is
//! known not to have started the command, and nothing is retried after it, so none runs twice.
//!
//! Frames travel on the engine's exec stream, as the runner's stdin and stdout.

use std::time::Duration;

/// Where the helper is mounted in every container.
pub const HELPER: &str = "/.sandbox/helper";
/// The folder in which PID 1 offers the workspace's handles.
pub const HANDOFF_FOLDER: &str = "/.sandbox/handoff";
/// The folder of the egress proxy's socket, as a sandbox sees it.
pub const EGRESS_FOLDER: &str = "/.sandbox/exit";
/// The same folder, as the egress container sees it.
pub const EGRESS_FOLDER_IN_PROXY: &str = "/.sandbox/gate";
/// The name of the socket in each of those folders.
pub const SOCKET_NAME: &str = "socket";
/// Where PID 1 offers the egress proxy's socket as a port.
pub const PROXY_ADDRESS: &str = "127.0.0.1:3128";
/// Where the workspace is mounted.
pub const WORKSPACE: &str = "/workspace";

/// The home of the sandbox's user.
pub const HOME: &str = "/workspace/.sandbox-home";
/// All containers have this host name, so that one hosts file serves them all.
pub const HOST_NAME: &str = "sandbox";
/// What the helper prints about a writable folder that the image lacks.
pub const FOLDER_IS_ABSENT: &str = "absent";
/// Starts the name under which a file is written, until it is whole.
pub const STAGING_PREFIX: &str = ".sandbox-upload-";
/// After this exit status, the stderr of `helper files` or `helper connect` is the error's number alone, if it has one.
pub const SYSTEM_CALL_FAILED: u8 = 74;
/// The helper's exit code if a copy for the daemon has stopped for lack of free disk.
pub const NO_ROOM: u8 = 73;
/// Where an image's preview server listens.
pub const PREVIEW_SOCKET: &str = "/tmp/.preview-socket";
/// The exit status of `helper ask` if the preview server has left the command to be run as usual.
pub const STEPPED_ASIDE: u8 = 75;
/// This variable names the file to which `helper ask` adds a line: [`ANSWERED`], or why the server has stepped aside.
pub const PREVIEW_REPORT: &str = "SANDBOX_PREVIEW_REPORT";
pub const ANSWERED: &str = "answered";

/// How long a port may take to accept a connection.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A watch ends if more changes than this wait to be fetched.
pub const MAX_WATCHED_CHANGES: usize = 100_000;
/// The most that one file's extended attributes may have, written as lines of `name=value`.
pub const MAX_ATTRIBUTE_BYTES: usize = 4096;

pub const HEADER_LEN: usize = 5;
/// The largest payload that a runner may send.
pub const MAX_REPLY: usize = 256 << 10;
/// A runner sends `InputTaken` each time that its command has taken this much input. The daemon sends only a few such
/// steps ahead, so a command that does not read keeps no signal or cancellation waiting.
pub const INPUT_STEP: usize = 128 << 10;
/// The timeout of a command that has no deadline.
pub const NO_TIMEOUT_MS: u64 = u64::MAX;

/// Such an entry is incomplete and about to vanish, so no archive, save or fork has it.
pub fn is_staging_name(name: &std::ffi::OsStr) -> bool {
    let is_uuid = |text: &[u8]| text.len() == 36 && text.iter().all(|&byte| byte.is_ascii_hexdigit() || byte == b'-');
    name.as_encoded_bytes()
        .strip_prefix(STAGING_PREFIX.as_bytes())
        .is_some_and(is_uuid)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ping,
    Run,
    Cancel,
    Pong,
    Stdout,
    Stderr,
    Exit,
    Input,
    EndInput,
    Signal,
    Resize,
    InputTaken,
    /// Like `Exit`, for a command whose children live on. An `Exit` follows when they have ended.
    FirstExit,
    /// The id of the command's first process, if the request has asked for that.
    Started,
}

const KINDS: [Kind; 14] = [
    Kind::Ping,
    Kind::Run,
    Kind::Cancel,
    Kind::Pong,
    Kind::Stdout,
    Kind::Stderr,
    Kind::Exit,
    Kind::Input,
    Kind::EndInput,
    Kind::Signal,
    Kind::Resize,
    Kind::InputTaken,
    Kind::FirstExit,
    Kind::Started,
];

pub fn header(kind: Kind, length: usize) -> [u8; HEADER_LEN] {
    let [a, b, c, d] = (length as u32).to_be_bytes();
    [kind as u8, a, b, c, d]
}

pub fn parse_header([kind, length @ ..]: [u8; HEADER_LEN]) -> Option<(Kind, usize)> {
    Some((*KINDS.get(usize::from(kind))?, u32::from_be_bytes(length) as usize))
}

pub fn frame(kind: Kind, payload: &[u8]) -> Vec<u8> {
    [&header(kind, payload.len()), payload].concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowSize {
    pub cols: u16,
    pub rows: u16,
}

/// What the daemon can tell a runner about the command that it is running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Control {
    Input(Vec<u8>),
    EndInput,
    Signal(u8),
    Resize(WindowSize),
}

impl Control {
    pub fn encode(self) -> Vec<u8> {
        let (kind, mut payload) = match self {
            Self::Input(bytes) => (Kind::Input, bytes),
            Self::EndInput => (Kind::EndInput, Vec::new()),
            Self::Signal(number) => (Kind::Signal, vec![number]),
            Self::Resize(size) => (
                Kind::Resize,
                [size.cols.to_be_bytes(), size.rows.to_be_bytes()].concat(),
            ),
        };
        // Podman holds back a final byte that looks like the start of its detach keys.
        payload.push(0);
        frame(kind, &payload)
    }

    pub fn decode(kind: Kind, mut payload: Vec<u8>) -> Option<Self> {
        payload.pop()?;
        match (kind, &payload[..]) {
            (Kind::Input, _) => Some(Self::Input(payload)),
            (Kind::EndInput, []) => Some(Self::EndInput),
            (Kind::Signal, &[number]) => Some(Self::Signal(number)),
            (Kind::Resize, &[a, b, c, d]) => Some(Self::Resize(WindowSize {
                cols: u16::from_be_bytes([a, b]),
                rows: u16::from_be_bytes([c, d]),
            })),
            _ => None,
        }
    }
}

/// One command for a runner.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Request {
    pub argv: Vec<String>,
    /// Run instead of `argv` if its program exists, with that program's folder first in `PATH`.
    pub shortcut: Vec<String>,
    /// Programs without which the command fails at once. Only the container can resolve their links.
    pub needs: Vec<String>,
    /// `NAME=value` pairs, added to the container's.
    pub env: Vec<String>,
    pub cwd: String,
    pub stdin: Vec<u8>,
    pub timeout_ms: u64,
    /// The size to which the command may grow a file, or 0 for any.
    pub max_file_bytes: u64,
    /// Gives stdout and stderr one pipe, which keeps their order exact.
    pub merge_output: bool,
    /// Whether more input may follow `stdin`, until [`Control::EndInput`].
    pub keep_stdin_open: bool,
    /// Whether the processes that the command has started live on after it has exited by itself.
    pub keep_children: bool,
    pub report_pid: bool,
    /// Gives it a terminal of this size in place of pipes.
    pub terminal: Option<WindowSize>,
}

impl Request {
    /// One of the daemon's own commands, which starts in the root folder.
    pub fn new(argv: &[&str], timeout: Duration) -> Self {
        Self {
            argv: argv.iter().map(|&word| word.into()).collect(),
            cwd: "/".into(),
            timeout_ms: timeout.as_millis().try_into().unwrap_or(NO_TIMEOUT_MS),
            merge_output: true,
            ..Self::default()
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        fn put(out: &mut Vec<u8>, bytes: &[u8]) {
            out.extend((bytes.len() as u64).to_be_bytes());
            out.extend(bytes);
        }
        let mut out = vec![0; HEADER_LEN];
        for list in [&self.argv, &self.shortcut, &self.needs, &self.env] {
            out.extend((list.len() as u64).to_be_bytes());
            for text in list {
                put(&mut out, text.as_bytes());
            }
        }
        put(&mut out, self.cwd.as_bytes());
        put(&mut out, &self.stdin);
        out.extend(self.timeout_ms.to_be_bytes());
        out.extend(self.max_file_bytes.to_be_bytes());
        out.extend(u64::from(self.keep_stdin_open).to_be_bytes());
        out.extend(u64::from(self.keep_children).to_be_bytes());
        out.extend(u64::from(self.report_pid).to_be_bytes());
        out.extend(u64::from(self.terminal.is_some()).to_be_bytes());
        if let Some(size) = self.terminal {
            out.extend(u64::from(size.cols).to_be_bytes());
            out.extend(u64::from(size.rows).to_be_bytes());
        }
        // Last on purpose: Podman holds back a final byte that looks like the start of its detach keys.
        out.extend(u64::from(self.merge_output).to_be_bytes());
        let header = header(Kind::Run, out.len() - HEADER_LEN);
        out[..HEADER_LEN].copy_from_slice(&header);
        out
    }

    pub fn decode(payload: &[u8]) -> Option<Self> {
        let mut fields = Fields(payload);
        let request = Self {
            argv: fields.list()?,
            shortcut: fields.list()?,
            needs: fields.list()?,
            env: fields.list()?,
            cwd: fields.text()?,
            stdin: fields.bytes()?.to_vec(),
            timeout_ms: fields.number()?,
            max_file_bytes: fields.number()?,
            keep_stdin_open: fields.flag()?,
            keep_children: fields.flag()?,
            report_pid: fields.flag()?,
            terminal: if fields.flag()? {
                Some(fields.window_size()?)
            } else {
                None
            },
            merge_output: fields.flag()?,
        };
        fields.0.is_empty().then_some(request)
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn number(&mut self) -> Option<u64> {
        Some(u64::from_be_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    fn flag(&mut self) -> Option<bool> {
        Some(self.number()? != 0)
    }

    fn window_size(&mut self) -> Option<WindowSize> {
        Some(WindowSize {
            cols: self.number()?.try_into().ok()?,
            rows: self.number()?.try_into().ok()?,
        })
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<String> {
        String::from_utf8(self.bytes()?.to_vec()).ok()
    }

    fn list(&mut self) -> Option<Vec<String>> {
        (0..self.number()?).map(|_| self.text()).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Exited,
    TimedOut,
    Cancelled,
    ProcessLimit,
}

/// How a command ended. In an `Exit` frame, it is sent once none of the command's processes is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub cause: Cause,
    /// The exit status, or 128 plus the signal.
    pub code: u8,
    /// Processes that the memory limit killed while a command ran that then failed. They may have
    /// belonged to any command of the container.
    pub oom_kills: u8,
    /// The most memory that one of this command's own processes had.
    pub peak_mib: u32,
}

impl Status {
    pub const LEN: usize = 7;

    pub fn new(cause: Cause, code: u8) -> Self {
        Self {
            cause,
            code,
            oom_kills: 0,
            peak_mib: 0,
        }
    }

    pub fn encode(self) -> Vec<u8> {
        self.encode_as(Kind::Exit)
    }

    pub fn encode_as(self, kind: Kind) -> Vec<u8> {
        let [a, b, c, d] = self.peak_mib.to_be_bytes();
        frame(kind, &[self.cause as u8, self.code, self.oom_kills, a, b, c, d])
    }

    pub fn decode(payload: &[u8]) -> Option<Self> {
        let &[cause, code, oom_kills, a, b, c, d] = payload else {
            return None;
        };
        let causes = [Cause::Exited, Cause::TimedOut, Cause::Cancelled, Cause::ProcessLimit];
        Some(Self {
            cause: *causes.get(usize::from(cause))?,
            code,
            oom_kills,
            peak_mib: u32::from_be_bytes([a, b, c, d]),
        })
    }
}
