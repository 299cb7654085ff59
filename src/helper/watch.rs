//! Watches a folder with inotify. `sandbox/watches.rs` is the daemon's side.
//!
//! It prints an empty field once it is watching. Each line of stdin is then a number of milliseconds to wait for a first
//! change. The answer is a field for each change, which is a letter and a path, and an empty field. A field ends in a NUL.

use crate::{
    protocol::{MAX_WATCHED_CHANGES, is_staging_name},
    sys::{self, Watch, checked},
};
use std::{
    collections::HashMap,
    ffi::{CString, OsStr, c_char, c_int},
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

unsafe extern "C" {
    safe fn inotify_init1(flags: c_int) -> c_int;
    safe fn inotify_rm_watch(fd: c_int, watch: c_int) -> c_int;
    fn inotify_add_watch(fd: c_int, path: *const c_char, mask: u32) -> c_int;
}

const MODIFY: u32 = 0x2;
const ATTRIB: u32 = 0x4;
const MOVED_FROM: u32 = 0x40;
const MOVED_TO: u32 = 0x80;
const CREATE: u32 = 0x100;
const DELETE: u32 = 0x200;
const MOVE_SELF: u32 = 0x800;
const QUEUE_OVERFLOW: u32 = 0x4000;
const IGNORED: u32 = 0x8000;
const ONLY_FOLDER: u32 = 0x100_0000;
const IS_FOLDER: u32 = 0x4000_0000;
const NONBLOCK: c_int = 0o4000;
const EVENT_HEAD_BYTES: usize = 16;
const ENOENT: i32 = 2;
const EOVERFLOW: i32 = 75;
const ENOSPC: i32 = 28;
/// All sandboxes of a host share the kernel's limit on watched folders.
const MAX_FOLDERS: usize = 10_000;

struct Watcher {
    inotify: File,
    top: PathBuf,
    is_recursive: bool,
    /// Each watched folder's path below the top.
    folders: HashMap<c_int, PathBuf>,
    changes: Vec<(u8, PathBuf)>,
    /// Whether the last event has moved a file that the API had staged.
    has_moved_staged_file: bool,
}

pub fn run(top: &str, is_recursive: bool, out: &mut impl Write) -> io::Result<()> {
    let mut watcher = Watcher {
        // SAFETY: the descriptor is new, and nothing else owns it.
        inotify: unsafe { File::from_raw_fd(checked(inotify_init1(NONBLOCK))?) },
        top: top.into(),
        is_recursive,
        folders: HashMap::new(),
        changes: Vec::new(),
        has_moved_staged_file: false,
    };
    watcher.add_tree(PathBuf::new())?;
    watcher.changes.clear();
    loop {
        for (letter, path) in watcher.changes.drain(..) {
            out.write_all(&[&[letter], path.as_os_str().as_bytes(), &[0]].concat())?;
        }
        out.write_all(&[0])?;
        out.flush()?;

        let deadline = Instant::now() + watcher.wait_for_question()?;
        watcher.read_events()?;
        // The last changes of a folder that is gone have been told by now.
        if watcher.changes.is_empty() && watcher.folders.is_empty() {
            return Err(io::Error::from_raw_os_error(ENOENT));
        }
        while watcher.changes.is_empty() && Instant::now() < deadline {
            let time_left = deadline.saturating_duration_since(Instant::now());
            sys::wait(&mut [Watch::read(Some(&watcher.inotify))], time_left);
            watcher.read_events()?;
        }
    }
}

impl Watcher {
    /// Events are read meanwhile, so that a new folder is watched at once.
    fn wait_for_question(&mut self) -> io::Result<Duration> {
        let stdin = io::stdin();
        loop {
            let mut watches = [Watch::read(Some(&stdin)), Watch::read(Some(&self.inotify))];
            sys::wait(&mut watches, Duration::MAX);
            if watches[0].ready() {
                let line = stdin.lines().next().ok_or(ErrorKind::UnexpectedEof)??;
                return line.parse().map(Duration::from_millis).map_err(io::Error::other);
            }
            self.read_events()?;
        }
    }

    /// What a new folder holds already counts as created, because no event will tell of it.
    fn add_tree(&mut self, first: PathBuf) -> io::Result<()> {
        let mut waiting = vec![first];
        while let Some(folder) = waiting.pop() {
            let path = self.top.join(&folder);
            match self.add_watch(&path) {
                Ok(watch) => self.folders.insert(watch, folder.clone()),
                Err(error) if self.folders.is_empty() || error.raw_os_error() == Some(ENOSPC) => return Err(error),
                // It has vanished, or may not be read.
                Err(_) => continue,
            };
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| self.is_recursive && !is_staging_name(&entry.file_name())) {
                let below = folder.join(entry.file_name());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    waiting.push(below.clone());
                }
                self.changes.push((b'c', below));
            }
        }
        Ok(())
    }

    fn add_watch(&self, path: &Path) -> io::Result<c_int> {
        if self.folders.len() == MAX_FOLDERS {
            return Err(io::Error::from_raw_os_error(ENOSPC));
        }
        let path = CString::new(path.as_os_str().as_bytes())?;
        let mask = MODIFY | ATTRIB | MOVED_FROM | MOVED_TO | CREATE | DELETE | MOVE_SELF | ONLY_FOLDER;
        // SAFETY: the path ends in a NUL, and outlives the call.
        checked(unsafe { inotify_add_watch(self.inotify.as_raw_fd(), path.as_ptr(), mask) })
    }

    fn read_events(&mut self) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let mut events = match self.inotify.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                count => &buffer[..count?],
            };
            while let Some((head, rest)) = events.split_first_chunk::<EVENT_HEAD_BYTES>() {
                let number = |at: usize| u32::from_ne_bytes([head[at], head[at + 1], head[at + 2], head[at + 3]]);
                let (padded_name, later_events) = rest.split_at(number(12) as usize);
                let name = padded_name.split(|&byte| byte == 0).next().unwrap_or_default();
                self.note(number(0) as c_int, number(4), OsStr::from_bytes(name))?;
                events = later_events;
            }
        }
    }

    fn note(&mut self, watch: c_int, mask: u32, name: &OsStr) -> io::Result<()> {
        if mask & QUEUE_OVERFLOW != 0 {
            return Err(io::Error::from_raw_os_error(EOVERFLOW));
        }
        let is_top = self
            .folders
            .get(&watch)
            .is_some_and(|folder| folder.as_os_str().is_empty());
        if is_top && mask & (MOVE_SELF | IGNORED) != 0 {
            self.folders.clear();
        } else if mask & IGNORED != 0 {
            self.folders.remove(&watch);
        }
        let Some(folder) = self.folders.get(&watch).filter(|_| !name.is_empty()) else {
            return Ok(());
        };
        let path = folder.join(name);
        if is_staging_name(name) {
            self.has_moved_staged_file = mask & MOVED_FROM != 0;
            return Ok(());
        }
        // The kernel calls a file that has no name yet, such as an upload, by `#` and its inode's number.
        let may_be_unnamed = name.as_bytes().starts_with(b"#") && mask & (MODIFY | ATTRIB) != 0;
        if may_be_unnamed && self.top.join(&path).symlink_metadata().is_err() {
            return Ok(());
        }
        let was_staged = std::mem::take(&mut self.has_moved_staged_file);
        let letters: &[u8] = match mask & !IS_FOLDER {
            // The API makes a file, writes it and sets its mode under another name.
            MOVED_TO if was_staged => b"cwa",
            CREATE | MOVED_TO => b"c",
            MODIFY => b"w",
            ATTRIB => b"a",
            MOVED_FROM => b"m",
            DELETE => b"d",
            _ => b"",
        };
        for &letter in letters {
            let change = (letter, path.clone());
            if self.changes.last() != Some(&change) {
                self.changes.push(change);
            }
        }
        if self.is_recursive && mask & IS_FOLDER != 0 {
            if mask & MOVED_FROM != 0 {
                for (watch, _) in self.folders.extract_if(|_, folder| folder.starts_with(&path)) {
                    inotify_rm_watch(self.inotify.as_raw_fd(), watch);
                }
            } else if mask & (CREATE | MOVED_TO) != 0 {
                self.add_tree(path)?;
            }
        }
        if self.changes.len() > MAX_WATCHED_CHANGES {
            return Err(io::Error::from_raw_os_error(EOVERFLOW));
        }
        Ok(())
    }
}
