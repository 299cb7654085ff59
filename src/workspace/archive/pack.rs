//! Packs in two passes: the first finds what there is, so that limits and totals are known before
//! the first byte. The second is pulled a piece at a time, so that no thread waits for a reader.

use super::{Flavor, Limits, MAX_PATH, Totals, quoted, too_large};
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
    fs::{self, Mode, OFlags},
    io::Errno,
};
use std::{
    fs::File,
    io::{self, Read, Write},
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
}

pub struct Packer {
    pub totals: Totals,
    flavor: Flavor,
    items: Arc<Vec<Item>>,
    next: usize,
    /// The file of the item before `next`, and how much of it is left.
    open: Option<(File, u64)>,
    out: Option<Builder<GzEncoder<Vec<u8>>>>,
}

impl Workspace {
    pub fn pack(&self, flavor: Flavor, limits: &Limits) -> Result<Packer> {
        let mut items = Vec::new();
        let mut totals = Totals::default();
        let is_save = flavor == Flavor::Save;
        let visit = |Found {
                         folder,
                         name,
                         path,
                         stat,
                     }: Found<'_>| {
            let content = match kind(stat) {
                _ if flavor.leaves_out(path) => return Ok(false),
                fs::FileType::Directory => Content::Folder,
                fs::FileType::RegularFile => Content::File(stat.st_size as u64),
                fs::FileType::Symlink if is_save => {
                    Content::Link(fs::readlinkat(folder, name, []).map_err(refusal)?.into_bytes().into())
                }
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
            };
            totals.add(path, size, limits)?;
            let (mode, modified) = match size {
                _ if is_save => (stat.st_mode & 0o777, stat.st_mtime.max(0) as u64),
                Some(_) if stat.st_mode & 0o111 == 0 => (0o644, 0),
                _ => (0o755, 0),
            };
            items.push(Item {
                path: path.into(),
                content,
                mode,
                modified,
            });
            Ok(true)
        };
        Walk {
            path: "".into(),
            unlock: is_save,
            visit,
        }
        .run(&self.root)
        .map_err(|error| match error.kind() {
            ErrorKind::TooLarge if error.code().is_none() => too_large(error),
            _ => error,
        })?;
        items.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Ok(Packer::new(totals, flavor, Arc::new(items)))
    }
}

impl Packer {
    fn new(totals: Totals, flavor: Flavor, items: Arc<Vec<Item>>) -> Self {
        // A run's ending waits for its save.
        let level = if flavor == Flavor::Save {
            Compression::new(2)
        } else {
            Compression::default()
        };
        Self {
            totals,
            flavor,
            items,
            next: 0,
            open: None,
            out: Some(Builder::new(GzEncoder::new(Vec::new(), level))),
        }
    }

    /// Another one for the same entries, if only a trial can tell whether they fit when compressed.
    pub fn trial(&self, limits: &Limits) -> Option<Self> {
        let headers = (self.items.len() as u64 + 1) * 4 * BLOCK + self.totals.path_bytes;
        let most = (self.totals.bytes + headers) / 64 * 65;
        limits
            .check_packed(most)
            .is_err()
            .then(|| Self::new(self.totals, self.flavor, self.items.clone()))
    }

    /// The next piece, which may be empty, or `None` at the end.
    pub fn piece(&mut self, workspace: &Workspace) -> Result<Option<Vec<u8>>> {
        let Some(mut out) = self.out.take() else {
            return Ok(None);
        };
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
                    self.open = Some((open(workspace, item, size, self.flavor)?, size));
                }
                append_header(&mut out, item).doing("write a tar header")?;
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

fn append_header(out: &mut Builder<impl Write>, item: &Item) -> io::Result<()> {
    let (mut own, name) = match &item.content {
        Content::Folder => (header(EntryType::Directory, 0, item.mode), item.path.join("")),
        Content::File(size) => (header(EntryType::Regular, *size, item.mode), item.path.to_path_buf()),
        // Literally, since the tar crate would tidy the target.
        Content::Link(target) => {
            let mut own = header(EntryType::Symlink, 0, item.mode);
            if own.set_link_name_literal(target).is_err() {
                let mut long = header(EntryType::GNULongLink, target.len() as u64 + 1, 0o644);
                out.append_data(&mut long, "@LongLink", target.chain(&[0][..]))?;
            }
            (own, item.path.to_path_buf())
        }
    };
    own.set_mtime(item.modified);
    out.append_data(&mut own, name, io::empty())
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
