//! Packs in two passes: the first finds what there is, so that limits and totals are known before
//! the first byte. The second is pulled a piece at a time, so that no thread waits for a reader.

use super::{Flavor, Limits, MAX_PATH, NOTE_KEY, Selection, Totals, quoted, too_large};
use crate::{
    error::{Doing, Error, ErrorKind, Result},
    workspace::{
        Workspace,
        beneath::open_beneath,
        by_descriptor, kind, refusal,
        walk::{Found, Walk},
    },
};
use flate2::{Compression, write::GzEncoder};
use openat2::ResolveFlags;
use rustix::{
    fs::{self, Mode, OFlags, Stat},
    io::Errno,
};
use std::{
    collections::{HashMap, hash_map::Entry},
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
};
use tar::{Builder, EntryType, Header};

/// Fixed, since how the compressor is fed shows in its output.
const CHUNK: u64 = 256 << 10;
/// About how much is read for one piece.
const PIECE: u64 = 1 << 20;
const BLOCK: u64 = 512;

struct Item {
    path: Box<Path>,
    content: Content,
    mode: u32,
    modified: u64,
}

enum Content {
    Folder,
    File(u64),
    Link(Box<[u8]>),
    /// Another name of the file that has this path.
    HardLink(Box<Path>),
}

pub struct Packer {
    pub totals: Totals,
    selection: Selection,
    items: Arc<Vec<Item>>,
    next: usize,
    /// The file of the item before `next`, and how much of it is left.
    open: Option<(File, u64)>,
    out: Option<Builder<GzEncoder<Vec<u8>>>>,
}

impl Workspace {
    pub fn pack(&self, selection: impl Into<Selection>, limits: &Limits) -> Result<Packer> {
        let selection: Selection = selection.into();
        let top = self.subfolder(&selection.folder)?;
        let mut items = Vec::new();
        let mut totals = Totals::default();
        let is_save = selection.flavor == Flavor::Save;
        let is_faithful = selection.flavor != Flavor::Exchange;
        let mut first_names: HashMap<(u64, u64), Box<Path>> = HashMap::new();
        if !selection.name.as_os_str().is_empty() {
            let stat = fs::fstat(&top.root).map_err(refusal)?;
            totals.add(&selection.name, None, limits)?;
            items.push(Item::new(Path::new(""), Content::Folder, &stat, is_faithful));
        }
        let visit = |found: Found<'_>| {
            let Found { path, stat, .. } = found;
            let content = match kind(stat) {
                kind if selection.leaves_out(path, kind.is_dir()) => return Ok(false),
                fs::FileType::Directory => Content::Folder,
                fs::FileType::RegularFile if is_faithful && stat.st_nlink > 1 => {
                    match first_names.entry((stat.st_dev, stat.st_ino)) {
                        Entry::Occupied(first) => Content::HardLink(first.get().clone()),
                        Entry::Vacant(place) => {
                            place.insert(path.into());
                            Content::File(stat.st_size as u64)
                        }
                    }
                }
                fs::FileType::RegularFile => Content::File(stat.st_size as u64),
                fs::FileType::Symlink if is_faithful => Content::Link(
                    fs::readlinkat(found.folder, found.name, [])
                        .map_err(refusal)?
                        .into_bytes()
                        .into(),
                ),
                _ => {
                    totals.skipped += 1;
                    return Ok(false);
                }
            };
            if path.as_os_str().len() > MAX_PATH {
                return Err(too_large(format!("the path {} is over {MAX_PATH} bytes", quoted(path))));
            }
            let size = match &content {
                Content::Folder => None,
                Content::File(size) => Some(*size),
                Content::Link(target) => {
                    totals.path_bytes += target.len() as u64;
                    Some(0)
                }
                Content::HardLink(first) => {
                    totals.path_bytes += first.as_os_str().len() as u64;
                    Some(0)
                }
            };
            totals.add(path, size, limits)?;
            items.push(Item::new(path, content, stat, is_faithful));
            Ok(true)
        };
        Walk::new(visit)
            .unlocking(is_save)
            .run(&top.root)
            .map_err(|error| match error.kind() {
                ErrorKind::TooLarge if error.code().is_none() => too_large(error),
                _ => error,
            })?;
        items.sort_unstable_by(|a, b| a.place_in_archive().cmp(&b.place_in_archive()));
        Ok(Packer::new(totals, selection, Arc::new(items)))
    }
}

impl Item {
    fn new(path: &Path, content: Content, stat: &Stat, is_faithful: bool) -> Self {
        let is_plain_file = !matches!(content, Content::Folder) && stat.st_mode & 0o111 == 0;
        let usual_mode = if is_plain_file { 0o644 } else { 0o755 };
        Self {
            path: path.into(),
            content,
            mode: if is_faithful { stat.st_mode & 0o777 } else { usual_mode },
            modified: if is_faithful { stat.st_mtime.max(0) as u64 } else { 0 },
        }
    }

    /// Entries are in the order of their paths, but a hard link must come after its file.
    fn place_in_archive(&self) -> (bool, &OsStr) {
        (matches!(self.content, Content::HardLink(_)), self.path.as_os_str())
    }
}

impl Packer {
    fn new(totals: Totals, selection: Selection, items: Arc<Vec<Item>>) -> Self {
        // The others are large, and a run's ending waits for its save.
        let level = if selection.flavor == Flavor::Exchange {
            Compression::default()
        } else {
            Compression::new(2)
        };
        Self {
            totals,
            selection,
            items,
            next: 0,
            open: None,
            out: Some(Builder::new(GzEncoder::new(Vec::new(), level))),
        }
    }

    /// Puts a text of one line before the first entry, from where [`read_note`](super::read_note) reads it.
    pub fn add_note(&mut self, note: &str) -> Result<()> {
        // A record starts with its own length. With a fixed number of digits, that is known beforehand.
        let rest = format!(" {NOTE_KEY}={note:<999}\n");
        let record = format!("{}{rest}", rest.len() + "1000".len());
        let mut header = header(EntryType::XGlobalHeader, record.len() as u64, 0o644);
        let out = self.out.as_mut().filter(|_| record.len() < 10_000);
        out.map_or(Ok(()), |out| {
            out.append_data(&mut header, "pax_global_header", record.as_bytes())
        })
        .doing("write a tar header")
    }

    /// Another one for the same entries, if only a trial can tell whether they fit when compressed.
    pub fn trial(&self, limits: &Limits) -> Option<Self> {
        let headers = (self.items.len() as u64 + 1) * 4 * BLOCK + self.totals.path_bytes;
        let most = (self.totals.bytes + headers) / 64 * 65;
        limits
            .check_packed(most)
            .is_err()
            .then(|| Self::new(self.totals, self.selection.clone(), self.items.clone()))
    }

    /// The next piece, which may be empty, or `None` at the end.
    pub fn piece(&mut self, workspace: &Workspace) -> Result<Option<Vec<u8>>> {
        let Some(mut out) = self.out.take() else {
            return Ok(None);
        };
        let top = workspace.subfolder(&self.selection.folder)?;
        let mut read = 0;
        let mut buffer = Vec::new();
        while read < PIECE {
            if let Some((mut file, left)) = self.open.take() {
                let item = &self.items[self.next - 1];
                let count = left.min(CHUNK);
                buffer.resize(count as usize, 0);
                file.read_exact(&mut buffer).map_err(|error| unreadable(item, &error))?;
                if count < left {
                    self.open = Some((file, left - count));
                } else {
                    buffer.resize(count.next_multiple_of(BLOCK) as usize, 0);
                }
                out.get_mut().write_all(&buffer).doing("compress")?;
                read += count;
            } else if let Some(item) = self.items.get(self.next) {
                self.next += 1;
                if let Content::File(size) = item.content {
                    self.open = Some((open(&top, item, size, self.selection.flavor)?, size));
                }
                append_header(&mut out, item, &self.selection.name).doing("write a tar header")?;
                read += 8 * BLOCK;
            } else {
                return out
                    .into_inner()
                    .and_then(GzEncoder::finish)
                    .map(Some)
                    .doing("finish the archive");
            }
        }
        Ok(Some(std::mem::take(self.out.insert(out).get_mut().get_mut())))
    }
}

fn header(kind: EntryType, size: u64, mode: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn append_header(out: &mut Builder<impl Write>, item: &Item, top: &Path) -> io::Result<()> {
    let mut name = top.join(&item.path);
    let mut own = match &item.content {
        Content::Folder => {
            name.push("");
            header(EntryType::Directory, 0, item.mode)
        }
        Content::File(size) => header(EntryType::Regular, *size, item.mode),
        Content::Link(target) => link_header(out, EntryType::Symlink, target, item.mode)?,
        Content::HardLink(first) => {
            link_header(out, EntryType::Link, top.join(first).as_os_str().as_bytes(), item.mode)?
        }
    };
    own.set_mtime(item.modified);
    out.append_data(&mut own, name, io::empty())
}

/// The target is written literally, since the tar crate would tidy it.
fn link_header(out: &mut Builder<impl Write>, kind: EntryType, target: &[u8], mode: u32) -> io::Result<Header> {
    let mut own = header(kind, 0, mode);
    if own.set_link_name_literal(target).is_err() {
        let mut long = header(EntryType::GNULongLink, target.len() as u64 + 1, 0o644);
        out.append_data(&mut long, "@LongLink", target.chain(&[0][..]))?;
    }
    Ok(own)
}

fn open(workspace: &Workspace, item: &Item, size: u64, flavor: Flavor) -> Result<File> {
    let open = |flags| open_beneath(&workspace.root, &item.path, flags, ResolveFlags::NO_SYMLINKS);
    let read = || open(OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY);
    let file = match read() {
        // The daemon is not root, so the file is its own, and nothing runs there any more.
        Err(Errno::ACCESS) if flavor == Flavor::Save => open(OFlags::PATH).and_then(|locked| {
            let set_mode = |mode| fs::chmod(by_descriptor(&locked), Mode::from_raw_mode(mode));
            let file = set_mode(item.mode | 0o400).and_then(|()| read());
            set_mode(item.mode).and(file)
        }),
        file => file,
    };
    let file = File::from(file.map_err(|errno| unreadable(item, &refusal(errno)))?);
    let is_same = file
        .metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.len() == size);
    if is_same {
        Ok(file)
    } else {
        Err(unreadable(item, &"it changed meanwhile"))
    }
}

fn unreadable(item: &Item, why: &dyn std::fmt::Display) -> Error {
    ErrorKind::Conflict.error(format!("can't pack {}: {why}", quoted(&item.path)))
}
