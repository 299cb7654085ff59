//! Packs in two passes: the first finds what there is, so that limits and totals are known before
//! the first byte. The second is pulled a piece at a time, so that no thread waits for a reader.

use super::{Limits, MAX_PATH, Totals, is_left_out, quoted, too_large};
use crate::{
    error::{Doing, Error, ErrorKind, Result},
    workspace::{
        Workspace, kind, open_beneath, refusal,
        walk::{Found, Walk},
    },
};
use flate2::{Compression, write::GzEncoder};
use openat2::ResolveFlags;
use rustix::fs::OFlags;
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
    /// A folder has none.
    size: Option<u64>,
    mode: u32,
}

pub struct Packer {
    pub totals: Totals,
    items: Arc<Vec<Item>>,
    next: usize,
    /// The file of the item before `next`, and how much of it is left.
    open: Option<(File, u64)>,
    out: Option<Builder<GzEncoder<Vec<u8>>>>,
}

impl Workspace {
    pub fn pack(&self, limits: &Limits) -> Result<Packer> {
        let (mut items, mut totals) = (Vec::new(), Totals::default());
        let visit = |Found { path, stat, .. }: Found<'_>| {
            let (is_dir, is_file) = (kind(stat).is_dir(), kind(stat).is_file());
            if is_left_out(path) {
                return Ok(false);
            }
            if !is_dir && !is_file {
                totals.skipped += 1;
                return Ok(false);
            }
            if path.as_os_str().len() > MAX_PATH {
                return Err(too_large(format!("the path {} is over {MAX_PATH} bytes", quoted(path))));
            }
            let size = is_file.then_some(stat.st_size as u64);
            totals.add(path, size, limits)?;
            items.push(Item {
                path: path.into(),
                size,
                mode: if is_dir || stat.st_mode & 0o111 != 0 { 0o755 } else { 0o644 },
            });
            Ok(true)
        };
        Walk { path: "".into(), unlock: false, visit }.run(&self.root).map_err(|error| match error.kind() {
            ErrorKind::TooLarge if error.code().is_none() => too_large(error),
            _ => error,
        })?;
        items.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Ok(Packer::new(totals, Arc::new(items)))
    }
}

impl Packer {
    fn new(totals: Totals, items: Arc<Vec<Item>>) -> Self {
        let out = Some(Builder::new(GzEncoder::new(Vec::new(), Compression::default())));
        Self { totals, items, next: 0, open: None, out }
    }

    /// Another one for the same entries, if only a trial can tell whether they fit when compressed.
    pub fn trial(&self, limits: &Limits) -> Option<Self> {
        let headers = (self.items.len() as u64 + 1) * 4 * BLOCK + self.totals.path_bytes;
        let most = (self.totals.bytes + headers) / 64 * 65;
        limits.check_packed(most).is_err().then(|| Self::new(self.totals, self.items.clone()))
    }

    /// The next piece, which may be empty, or `None` at the end.
    pub fn piece(&mut self, workspace: &Workspace) -> Result<Option<Vec<u8>>> {
        let Some(mut out) = self.out.take() else { return Ok(None) };
        let (mut read, mut buffer) = (0, Vec::new());
        while read < PIECE {
            if let Some((mut file, left)) = self.open.take() {
                let (item, count) = (&self.items[self.next - 1], left.min(CHUNK));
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
                self.open = item.size.map(|size| Ok((open(workspace, item)?, size))).transpose()?;
                out.append_data(&mut header(item), name(item), io::empty()).doing("write a tar header")?;
                read += 8 * BLOCK;
            } else {
                return out.into_inner().and_then(GzEncoder::finish).map(Some).doing("finish the archive");
            }
        }
        Ok(Some(std::mem::take(self.out.insert(out).get_mut().get_mut())))
    }
}

fn header(item: &Item) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(if item.size.is_some() { EntryType::Regular } else { EntryType::Directory });
    header.set_size(item.size.unwrap_or(0));
    header.set_mode(item.mode);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// A folder's ends in a slash.
fn name(item: &Item) -> std::path::PathBuf {
    if item.size.is_some() { item.path.to_path_buf() } else { item.path.join("") }
}

fn open(workspace: &Workspace, item: &Item) -> Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = open_beneath(&workspace.root, &item.path, flags, ResolveFlags::NO_SYMLINKS);
    let file = File::from(file.map_err(|errno| unreadable(item, &refusal(errno)))?);
    let is_same = file.metadata().is_ok_and(|metadata| metadata.is_file() && Some(metadata.len()) == item.size);
    if is_same { Ok(file) } else { Err(unreadable(item, &"it changed meanwhile")) }
}

fn unreadable(item: &Item, why: &dyn std::fmt::Display) -> Error {
    ErrorKind::Conflict.error(format!("can't pack {}: {why}", quoted(&item.path)))
}
