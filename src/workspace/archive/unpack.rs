//! Checks an untrusted archive while it unpacks it into a folder in which nothing runs.

use super::{
    Flavor, Limits, MAX_PATH, Selection, Totals, quoted,
    streams::{Members, Meter, Metered},
    too_large, within,
};
use crate::{
    error::{Doing, Error, ErrorCode, ErrorKind, Result},
    workspace::{
        HOME, Workspace,
        beneath::open_beneath,
        refusal, split,
        walk::MAX_DEPTH,
        write::{give, ids},
    },
};
use flate2::bufread::GzDecoder;
use openat2::ResolveFlags;
use rustix::{
    fs::{self, AtFlags, Mode, OFlags},
    io::Errno,
};
use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fmt::Display,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};
use tar::{Archive, Entry, EntryType};

/// For one entry's headers. The tar reader holds long names in memory, whatever their size.
const MAX_HEADERS: u64 = 1 << 20;
/// One block of a file system.
const ZEROS: &[u8] = &[0; 4096];

impl Workspace {
    /// Reads a tar, gzipped or plain, to its very end.
    pub fn unpack(&self, archive: impl Read, selection: impl Into<Selection>, limits: &Limits) -> Result<Totals> {
        let mut archive = BufReader::with_capacity(256 << 10, archive);
        let is_gzip = archive.fill_buf().doing("read the archive")?.starts_with(b"\x1f\x8b");
        let inner: Box<dyn Read> = if is_gzip {
            Box::new(Members(Some(GzDecoder::new(archive))))
        } else {
            Box::new(archive)
        };
        let meter = Meter::default();
        let mut tar = Archive::new(Metered {
            inner: BufReader::with_capacity(256 << 10, inner),
            meter: &meter,
        });
        let mut unpacker = Unpacker {
            to: self,
            selection: selection.into(),
            limits,
            totals: Totals::default(),
            written: 0,
            parent: None,
            links: Vec::new(),
            folders: BTreeMap::new(),
        };

        // Left-out entries count for nothing else, but still cost time to read past.
        let most = limits
            .bytes
            .max
            .saturating_mul(2)
            .saturating_add(limits.entries.max.saturating_mul(2048))
            .max(1 << 30);
        let mut last = PathBuf::new();
        let corrupt = |last: &Path, why: &dyn Display| match last.as_os_str().is_empty() {
            true => invalid(format!(
                "it is not a tar or tar.gz file: {:.200}",
                why.to_string().escape_debug().to_string()
            )),
            false => invalid(format!(
                "it is corrupt at or after {}: {:.200}",
                quoted(last),
                why.to_string()
            )),
        };
        meter.allow(MAX_HEADERS);
        for entry in tar.entries().map_err(|error| corrupt(&last, &error))? {
            let mut entry = entry.map_err(|error| corrupt(&last, &error))?;
            last = entry.path().map_err(|error| corrupt(&last, &error))?.into_owned();
            meter.allow(entry.size().saturating_add(MAX_HEADERS));
            unpacker.entry(&last, &mut entry)?;
            if meter.read.get().saturating_add(entry.size()) > most {
                return Err(too_large(format!(
                    "more than {most} bytes with its left-out names ({})",
                    limits.bytes.setting
                )));
            }
            io::copy(&mut entry, &mut io::sink()).map_err(|error| corrupt(&last, &error))?;
            meter.allow(MAX_HEADERS);
        }
        if meter.ended.get() {
            return Err(corrupt(&last, &"it ends too early"));
        }
        // The checksum comes last.
        meter.allow(16 * MAX_HEADERS);
        io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(|error| corrupt(&last, &error))?;
        unpacker.finish()
    }
}

struct Unpacker<'a> {
    to: &'a Workspace,
    selection: Selection,
    limits: &'a Limits,
    totals: Totals,
    written: u64,
    /// The folder of the last entry, which is mostly that of the next.
    parent: Option<(PathBuf, OwnedFd)>,
    /// Made last, so that nothing is written through one.
    links: Vec<(PathBuf, Vec<u8>)>,
    /// Their modes and times are set last, since filling them needs the one and changes the other.
    folders: BTreeMap<PathBuf, (Mode, SystemTime)>,
}

impl Unpacker<'_> {
    fn entry(&mut self, name: &Path, entry: &mut Entry<'_, impl Read>) -> Result<()> {
        let kind = entry.header().entry_type();
        let refuse = |why: &str| invalid(format!("{} {why}", quoted(name)));
        // A save begins with one, and so does `git archive`.
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        let path = relative(name, kind.is_dir()).map_err(refuse)?;
        let flavor = self.selection.flavor;
        // An exact import takes the home that a save holds.
        let is_left_out = flavor.leaves_out(&path) && !(flavor == Flavor::Exact && path.starts_with(HOME));
        if is_left_out || self.selection.exclusions.covers(&path, kind.is_dir()) {
            return Ok(());
        }
        let mode = entry.header().mode().map_err(|_| refuse("has no valid mode"))?;
        let owner_may = match flavor {
            Flavor::Image if kind.is_dir() => 0o700,
            Flavor::Image => 0o600,
            _ => 0,
        };
        let saved = (flavor != Flavor::Exchange).then(|| {
            let since_epoch = Duration::from_secs(entry.header().mtime().unwrap_or(0).min(1 << 40));
            (
                Mode::from_raw_mode(mode & 0o777 | owner_may),
                SystemTime::UNIX_EPOCH + since_epoch,
            )
        });
        let extensions = entry.pax_extensions().map_err(|_| refuse("has a corrupt header"))?;
        if extensions
            .into_iter()
            .flatten()
            .flatten()
            .any(|field| field.key_bytes().starts_with(b"GNU.sparse"))
        {
            return Err(refuse("is a sparse file: pack it without --sparse"));
        }
        let clash = |errno| match errno {
            Errno::NOTDIR | Errno::ISDIR | Errno::LOOP | Errno::EXIST => refuse("clashes with an earlier entry"),
            errno => refusal(errno),
        };
        match kind {
            EntryType::Directory => {
                self.folder(&path, &clash)?;
                // The root keeps its own mode. A folder that comes twice is there once.
                if let Some(saved) = saved.filter(|_| !path.as_os_str().is_empty()) {
                    self.folders.insert(path, saved);
                }
                Ok(())
            }
            EntryType::Symlink if saved.is_some() => {
                let target = entry.link_name_bytes().unwrap_or_default().into_owned();
                if !(1..=MAX_PATH).contains(&target.len()) || target.contains(&0) {
                    return Err(refuse("is a link with no possible target"));
                }
                self.totals.path_bytes += target.len() as u64;
                self.totals.add(&path, Some(0), self.limits)?;
                self.links.push((path, target));
                Ok(())
            }
            EntryType::Link if saved.is_some() => {
                let first = entry.link_name_bytes().unwrap_or_default();
                let first = relative(OsStr::from_bytes(&first).as_ref(), false);
                let first = first.map_err(|_| refuse("is a hard link to a path outside the archive"))?;
                self.hard_link(&path, &first, &clash)
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let (parent, file_name) = path
                    .parent()
                    .zip(path.file_name())
                    .ok_or_else(|| refuse("has no name"))?;
                self.totals.add(&path, Some(entry.size()), self.limits)?;
                let owner = self.to.owner;
                let parent = self.folder(parent, &clash)?;
                // As with tar, the last entry of a name counts.
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let file = File::from(fs::openat(parent, file_name, flags, Mode::WUSR).map_err(clash)?);
                self.copy(entry, &file, &|why| refuse(&format!("is corrupt: {why}")))?;
                if let Some((_, modified)) = saved {
                    file.set_modified(modified).doing("set a file's time")?;
                }
                let usual = Mode::from_raw_mode(if mode & 0o111 == 0 { 0o644 } else { 0o755 });
                give(file.as_fd(), owner, saved.map_or(usual, |(mode, _)| mode)).map_err(refusal)
            }
            EntryType::Symlink | EntryType::Link => {
                let error = refuse("is a link, and only files and folders are allowed");
                Err(error.with_hint("with ?exact=true, links are kept".into()))
            }
            _ if flavor == Flavor::Image => Ok(()),
            _ => Err(refuse(
                "is a device or other special file, and only files and folders are allowed",
            )),
        }
    }

    /// No symbolic link exists yet, so both names are where they seem to be.
    fn hard_link(&mut self, path: &Path, first: &Path, clash: &dyn Fn(Errno) -> Error) -> Result<()> {
        let not_earlier = || invalid(format!("{} is a hard link to no earlier file", quoted(path)));
        self.totals.add(path, Some(0), self.limits)?;
        let (first_parent, first_name) = split(first).map_err(|_| not_earlier())?;
        let first_parent = self.to.real_folder(first_parent).map_err(|_| not_earlier())?;
        let (parent, name) = split(path)?;
        match fs::linkat(
            first_parent,
            first_name,
            self.folder(parent, clash)?,
            name,
            AtFlags::empty(),
        ) {
            Err(Errno::NOENT | Errno::PERM) => Err(not_earlier()),
            linked => linked.map_err(clash),
        }
    }

    fn finish(mut self) -> Result<Totals> {
        let (user, group) = ids(self.to.owner);
        for (path, target) in std::mem::take(&mut self.links) {
            let (parent, name) = split(&path)?;
            let clash = |errno| match errno {
                Errno::NOTDIR | Errno::LOOP | Errno::EXIST => {
                    invalid(format!("{} clashes with another entry", quoted(&path)))
                }
                errno => refusal(errno),
            };
            let parent = self.folder(parent, &clash)?;
            let made = fs::symlinkat(target, parent, name);
            made.and_then(|()| fs::chownat(parent, name, user, group, AtFlags::SYMLINK_NOFOLLOW))
                .map_err(clash)?;
        }
        for (path, (mode, modified)) in self.folders.iter().rev() {
            let folder = open_beneath(
                &self.to.root,
                path,
                OFlags::RDONLY | OFlags::DIRECTORY,
                ResolveFlags::NO_SYMLINKS,
            );
            let folder = File::from(folder.map_err(refusal)?);
            folder
                .set_modified(*modified)
                .and_then(|()| Ok(fs::fchmod(&folder, *mode)?))
                .doing("set a folder's mode")?;
        }
        Ok(self.totals)
    }

    /// Makes what is missing of it.
    fn folder(&mut self, path: &Path, clash: &dyn Fn(Errno) -> Error) -> Result<&OwnedFd> {
        let open = |path: &Path| self.to.real_folder(path);
        let known = self.parent.take().filter(|(known, _)| known == path);
        let mut folders = path.ancestors().map(|path| Ok((path.to_owned(), open(path)?)));
        let existing = known
            .map(Ok)
            .or_else(|| folders.find(|folder| !matches!(folder, Err(Errno::NOENT))));
        let (mut made, mut folder) = existing.unwrap_or(Err(Errno::NOENT)).map_err(clash)?;
        for name in path.iter().skip(made.iter().count()) {
            made.push(name);
            self.totals.add(&made, None, self.limits)?;
            folder = self
                .to
                .make_folder(folder.as_fd(), name)
                .and_then(|()| open(&made))
                .map_err(clash)?;
        }
        Ok(&self.parent.insert((made, folder)).1)
    }

    /// Blocks of zeros become holes, since an archive does not say which were holes before. `corrupt`
    /// makes the error for a fault of the archive, as opposed to one of the disk.
    fn copy(
        &mut self,
        entry: &mut Entry<'_, impl Read>,
        file: &File,
        corrupt: &dyn Fn(io::Error) -> Error,
    ) -> Result<()> {
        let size = entry.size();
        let mut buffer = vec![0; size.min(256 << 10) as usize];
        let mut position = 0;
        let mut ends_in_a_hole = false;
        while position < size {
            buffer.truncate((size - position) as usize);
            entry.read_exact(&mut buffer).map_err(corrupt)?;
            let mut rest = &buffer[..];
            while let Some(first) = rest.chunks(ZEROS.len()).next() {
                ends_in_a_hole = first == ZEROS;
                let alike = rest
                    .chunks(ZEROS.len())
                    .take_while(|block| (*block == ZEROS) == ends_in_a_hole);
                let (stretch, after) = rest.split_at(alike.map(<[u8]>::len).sum());
                if !ends_in_a_hole {
                    self.written += stretch.len() as u64;
                    within(self.written, self.limits.written_bytes, "bytes on disk")?;
                    let has_room = self.limits.floor.check_room(file, stretch.len() as u64);
                    has_room
                        .and_then(|()| file.write_all_at(stretch, position))
                        .doing("write a file of the archive")?;
                }
                position += stretch.len() as u64;
                rest = after;
            }
        }
        if ends_in_a_hole {
            file.set_len(size).doing("write a file of the archive")
        } else {
            Ok(())
        }
    }
}

fn relative(name: &Path, is_folder: bool) -> Result<PathBuf, &'static str> {
    let mut path = PathBuf::new();
    for component in name.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(part) if part.len() <= 255 && !part.as_encoded_bytes().contains(&0) => path.push(part),
            Component::Normal(_) => return Err("is not a possible file name"),
            _ => return Err("is absolute or leads out of the workspace"),
        }
    }
    let fits = path.as_os_str().len() <= MAX_PATH && path.iter().count() + usize::from(is_folder) <= MAX_DEPTH;
    if fits { Ok(path) } else { Err("is too long or too deep") }
}

fn invalid(why: String) -> Error {
    ErrorKind::Invalid
        .error(format!("invalid archive: {why}"))
        .with_code(ErrorCode::ArchiveInvalid)
}
