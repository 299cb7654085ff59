//! Files, straight from the workspace, each operation under a lease.

use super::{Sandbox, cell::Generation, disk::Room, lease::Lease};
use crate::{
    error::{Doing, Error, ErrorKind, Result},
    model::{Size, WorkspacePath},
    task::blocking,
    workspace::{Entry, MAX_LISTED, Staged, Workspace},
};
use bytes::Bytes;
use rustix::io::{ReadWriteFlags, preadv2};
use std::{
    fs::File,
    io::{IoSliceMut, Seek, Write},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    sync::Arc,
};

/// Large enough for few system calls, small enough to stay in the processor's cache, and a multiple
/// of 3, so that each chunk can be made base64 by itself.
const CHUNK: u64 = 3 * (84 << 10);

impl Sandbox {
    /// The entries of a folder, by name.
    pub async fn list(&self, path: &str) -> Result<Vec<Entry>> {
        self.list_up_to(path, false, MAX_LISTED).await
    }

    /// All entries below a folder, by path. It goes into no link and no `node_modules`.
    pub async fn list_tree(&self, path: &str) -> Result<Vec<Entry>> {
        self.list_up_to(path, true, MAX_LISTED).await
    }

    pub(crate) async fn list_up_to(&self, path: &str, recursive: bool, most: usize) -> Result<Vec<Entry>> {
        let (path, list): (WorkspacePath, _) =
            (path.parse()?, if recursive { Workspace::list_tree } else { Workspace::list });
        Ok(self.leased(move |workspace| list(workspace, &path, most)).await?.1)
    }

    /// Removes a file, link or tree. It is no error if there is none.
    pub async fn remove(&self, path: &str) -> Result<()> {
        let path: WorkspacePath = path.parse()?;
        let sandbox = self.clone();
        let remove = move |workspace: &Arc<Workspace>| {
            let removed = workspace.remove(&path);
            sandbox.note_disk_change();
            removed
        };
        self.leased(remove).await.map(drop)
    }

    /// Opens a file of up to `SANDBOX_MAX_RENDER_BYTES` for reading.
    pub async fn download(&self, path: &str) -> Result<Download> {
        self.download_up_to(path, self.host().ground.settings.max_file_bytes).await
    }

    pub(crate) async fn download_up_to(&self, path: &str, limit: u64) -> Result<Download> {
        let path: WorkspacePath = path.parse()?;
        let open = move |workspace: &Arc<Workspace>| {
            let (file, metadata) = workspace.read(&path)?;
            if metadata.len() > limit { Err(too_large(limit)) } else { Ok((file, metadata)) }
        };
        let (mut lease, (file, metadata)) = self.leased(open).await?;
        if metadata.len() > CHUNK {
            lease.enlarge().await?;
        }
        // The change time, which unlike the modification time no command can set.
        let version =
            format!("{:x}-{:x}-{:x}.{:x}", metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
        Ok(Download { lease, file: Arc::new(file), left: 0..metadata.len(), version })
    }

    /// Begins to write a file, and the folders above it. Nothing changes before [`Upload::commit`].
    pub async fn upload(&self, path: &str) -> Result<Upload> {
        let names_a_folder = matches!(path.rsplit(['/', '\\']).next(), Some("" | "." | ".."));
        let path: WorkspacePath = path.parse()?;
        if names_a_folder {
            return Err(Error::invalid_path().with_hint("it names a folder: add the file's name".into()));
        }
        let lease = self.lease()?;
        // Read first, so that a restart between these two lines counts as a later one.
        let generation = self.0.cell.generation();
        let staged = self.0.cell.files(move |workspace| workspace.stage(&path)).await?;
        Ok(Upload { lease, staged, generation, size: 0, allowed: 0, room: self.room() })
    }

    /// Writes a whole file, all or nothing.
    pub async fn write(&self, path: &str, content: impl Into<Bytes>) -> Result<()> {
        self.upload(path).await?.write(content.into()).await?.commit().await
    }

    /// Whether `package.json` and `node_modules` are there. Asking is activity only if a setting says so.
    pub(crate) async fn project_state(&self) -> Result<(bool, bool)> {
        if self.host().ground.settings.status_is_activity {
            self.lease()?.carry_out();
        }
        self.0.cell.files(|workspace| Ok((workspace.has_file("package.json"), workspace.has_modules()))).await
    }

    pub(super) async fn leased<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Workspace>) -> Result<T> + Send + 'static,
    ) -> Result<(Lease, T)> {
        let mut lease = self.lease()?;
        let value = self.0.cell.files(work).await?;
        lease.carry_out();
        Ok((lease, value))
    }
}

fn too_large(limit: u64) -> Error {
    ErrorKind::TooLarge.error(format!("the file is larger than the limit of {}", Size(limit)))
}

/// A file being read. The sandbox does not expire meanwhile.
pub struct Download {
    lease: Lease,
    file: Arc<File>,
    left: Range<u64>,
    version: String,
}

impl Download {
    /// Changes whenever the file does.
    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    pub(crate) fn narrow(&mut self, range: Range<u64>) {
        self.left = range;
    }

    /// The bytes still to come.
    pub fn remaining(&self) -> u64 {
        self.left.end - self.left.start
    }

    /// The next chunk, or `None` at the end. A file that has shrunk gives an error, not a short read.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.left.is_empty() {
            return Ok(None);
        }
        self.lease.check()?;
        let (mut chunk, at) = (vec![0; self.remaining().min(CHUNK) as usize], self.left.start);
        // What is in the page cache is read here and now, which saves two thread switches.
        let cached = preadv2(&self.file, &mut [IoSliceMut::new(&mut chunk)], at, ReadWriteFlags::NOWAIT).unwrap_or(0);
        if cached < chunk.len() {
            let file = self.file.clone();
            let read = move || {
                file.read_exact_at(&mut chunk[cached..], at + cached as u64).doing("read the file").map(|()| chunk)
            };
            chunk = blocking(read).await?;
        }
        self.lease.sandbox.host().ground.metrics.bytes_out.inc_by(chunk.len() as u64);
        self.left.start += chunk.len() as u64;
        Ok(Some(chunk.into()))
    }
}

/// A file being written. Dropping it leaves the workspace as it was.
pub struct Upload {
    lease: Lease,
    staged: Staged,
    /// The container through whose mounts the file was staged.
    generation: Generation,
    size: u64,
    /// The size that room has been found for.
    allowed: u64,
    room: Room,
}

impl Upload {
    /// Appends to it, up to `SANDBOX_MAX_RENDER_BYTES` in all.
    pub async fn write(mut self, bytes: Bytes) -> Result<Self> {
        self.expect(bytes.len() as u64).await?;
        self.size += bytes.len() as u64;
        self.fill(move |file| file.write_all(&bytes).doing("write the file")).await
    }

    /// Refuses now what could not be written later.
    pub(crate) async fn expect(&mut self, more: u64) -> Result<()> {
        let limit = self.lease.sandbox.host().ground.settings.max_file_bytes;
        if self.size.saturating_add(more) > limit {
            return Err(too_large(limit));
        }
        self.lease.check()?;
        let size = self.size + more;
        if size > CHUNK {
            self.lease.enlarge().await?;
        }
        self.room.grow(size.saturating_sub(self.allowed)).await?;
        self.allowed = self.allowed.max(size);
        Ok(())
    }

    /// Throws away what has been written so far.
    pub(crate) async fn clear(mut self) -> Result<Self> {
        if std::mem::take(&mut self.size) == 0 {
            return Ok(self);
        }
        self.fill(|file| file.set_len(0).and_then(|()| file.rewind()).doing("write the file")).await
    }

    async fn fill(mut self, fill: impl FnOnce(&mut File) -> Result<()> + Send + 'static) -> Result<Self> {
        blocking(move || fill(&mut self.staged.file).map(|()| self)).await
    }

    /// Puts it in place.
    pub async fn commit(self) -> Result<()> {
        let Self { mut lease, staged, generation, room, size, .. } = self;
        let cell = lease.sandbox.0.cell.clone();
        // All of this is in the closure, which runs to its end even if the caller hangs up.
        let commit = move |workspace: &Arc<Workspace>| {
            let _room = room;
            let was_restarted = lease.sandbox.0.cell.generation() != generation;
            workspace.commit(if was_restarted { workspace.stage_again(staged)? } else { staged })?;
            lease.sandbox.host().ground.metrics.bytes_in.inc_by(size);
            lease.carry_out();
            Ok(())
        };
        cell.files(commit).await
    }
}
