//! File operations on paths as a command sees them. The helper carries them out inside the container, as the
//! sandbox's user, so no such path is ever resolved on the host. `helper/files.rs` is its side.

use crate::{
    disk::DiskAccount,
    error::{Doing, Error, ErrorCode, ErrorKind, Result},
    instance::{HelperFailure, HelperProcess, Instance},
    model::{ContainerPath, Exclusions},
    task::blocking,
    workspace::{Entry, Listing, modification_time, refusal, rename_refusal, staging_name, write_refusal},
};
use bytes::{Buf, Bytes, BytesMut};
use rustix::{fs::FileType, io::Errno};
use std::{fs::File, ops::Range, os::unix::fs::FileExt, path::Path, sync::Arc, time::Duration};
use tokio_util::sync::CancellationToken;

/// More than the longest path.
const MAX_FIELD_BYTES: usize = 8 << 10;
/// The sandbox can stop the helper, so the daemon waits only this long for it to give or take more bytes.
const MAX_SILENCE: Duration = Duration::from_secs(60);
/// Moving or removing a large tree gives no sign of progress.
const MAX_WORKING_TIME: Duration = Duration::from_secs(600);
const WRITE_CHUNK_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub struct ContainerFiles {
    pub instance: Arc<Instance>,
    pub disk: Arc<DiskAccount>,
    pub sandbox_ended: CancellationToken,
}

#[derive(Clone)]
pub struct ListOptions {
    pub is_recursive: bool,
    pub exclusions: Exclusions,
    pub max_entries: usize,
}

/// A file that the helper has opened.
pub struct ContainerFile {
    pub size: u64,
    /// A text that changes whenever the file does.
    pub version: String,
    operation: Operation,
    has_asked_for_range: bool,
}

/// One run of the helper.
pub(super) struct Operation {
    helper: HelperProcess,
    instance: Arc<Instance>,
    unread: BytesMut,
    explain: fn(Errno) -> Error,
}

impl ContainerFiles {
    pub async fn describe(&self, path: &ContainerPath) -> Result<Entry> {
        let mut operation = self.start(&["stat", path.as_str()], refusal)?;
        let entry = operation.next_entry().await?.ok_or_else(garbled)?;
        operation.finish().await?;
        Ok(entry)
    }

    pub async fn list(&self, path: &ContainerPath, options: &ListOptions) -> Result<Vec<Entry>> {
        let verb = if options.is_recursive { "tree" } else { "list" };
        let mut operation = self.start(&[verb, path.as_str()], refusal)?;
        let mut listing = Listing::new(options.max_entries);
        while let Some(entry) = operation.next_entry().await? {
            let below_the_folder = Path::new(&entry.path).strip_prefix(path.as_str());
            if !below_the_folder.is_ok_and(|below| options.exclusions.covers(below, entry.is_dir)) {
                listing.add(entry)?;
            }
        }
        Ok(listing.sorted())
    }

    pub async fn remove(&self, path: &ContainerPath) -> Result<()> {
        self.start(&["remove", path.as_str()], refusal)?.finish().await
    }

    pub async fn make_folder(&self, path: &ContainerPath) -> Result<()> {
        self.start(&["mkdir", path.as_str()], create_error)?.finish().await
    }

    pub async fn rename(&self, from: &ContainerPath, to: &ContainerPath) -> Result<()> {
        // A caller who hangs up must not stop a copy halfway.
        tokio::spawn(self.clone().rename_within_disk_limit(from.clone(), to.clone()))
            .await
            .doing("move the file")?
    }

    /// A move between file systems copies, and hard links and holes can make the copy far larger than its source.
    async fn rename_within_disk_limit(self, from: ContainerPath, to: ContainerPath) -> Result<()> {
        let past_limit = |message| ErrorKind::NoSpace.error(message).with_code(ErrorCode::DiskLimit);
        let admission = self
            .disk
            .admit_command()
            .await
            .ok_or_else(|| past_limit("the sandbox is past its disk limit"))?;
        let staged = staging_name();
        let mut operation = self.start(&["move", to.as_str(), &staged, from.as_str()], rename_refusal)?;
        let result = admission.revoked.run_until_cancelled(operation.finish()).await;
        let result = result.unwrap_or_else(|| Err(past_limit("the move reached the disk limit")));
        if result.is_err() {
            self.remove_staged(operation, &to, &staged).await;
        }
        result
    }

    pub async fn open(&self, path: &ContainerPath) -> Result<ContainerFile> {
        let mut operation = self.start(&["read", path.as_str()], read_error)?;
        let [size, inode, seconds, nanoseconds] = numbers(&operation.next_field().await?.ok_or_else(garbled)?)?;
        Ok(ContainerFile {
            size: size.try_into().map_err(|_| garbled())?,
            version: format!("{inode:x}-{size:x}-{seconds:x}.{nanoseconds:x}"),
            operation,
            has_asked_for_range: false,
        })
    }

    /// Writes the first `size` bytes of `content` to the path, all or nothing.
    pub async fn write(
        &self,
        path: &ContainerPath,
        content: Arc<File>,
        size: u64,
        mode: Option<u32>,
        attributes: &str,
    ) -> Result<()> {
        let size_text = size.to_string();
        let mode_text = mode.map(|mode| mode.to_string());
        let staged = staging_name();
        let mut arguments = vec!["write", path.as_str(), &staged, &size_text, attributes];
        arguments.extend(mode_text.as_deref());
        let mut operation = self.start(&arguments, create_error)?;
        let input = operation.helper.input.clone();
        let send = async {
            for offset in (0..size).step_by(WRITE_CHUNK_BYTES as usize) {
                let content = content.clone();
                let read = move || {
                    let mut chunk = vec![0; (size - offset).min(WRITE_CHUNK_BYTES) as usize];
                    content.read_exact_at(&mut chunk, offset).doing("read the upload")?;
                    Ok(chunk)
                };
                let chunk = blocking(read).await?;
                let sent = self
                    .instance
                    .within_running_time(MAX_SILENCE, input.write(&chunk))
                    .await;
                // If the helper has ended early, its result says why.
                if sent.ok_or_else(stalled)?.is_err() {
                    break;
                }
            }
            Ok(())
        };
        // Its output is read meanwhile, because a helper that is held back in that can't report its end.
        let result = tokio::try_join!(send, operation.finish()).map(drop);
        if result.is_err() {
            self.remove_staged(operation, path, &staged).await;
        }
        result
    }

    /// A helper that is killed leaves what it had written. If this fails too, that still reaches no archive or save.
    async fn remove_staged(&self, failed: Operation, target: &ContainerPath, staged: &str) {
        failed.helper.stop().await;
        let is_paused = |removal: Result<()>| removal.is_err_and(|error| error.is_paused());
        if !is_paused(self.try_to_remove_staged(target, staged).await) {
            return;
        }
        // A pause of the files alone has removed the container, and the caller must not wait for the resume.
        // If the daemon stops before that, the staged file stays until the run ends.
        let files = self.clone();
        let target = target.clone();
        let staged = staged.to_owned();
        let remove_after_resume = async move {
            loop {
                files.instance.wait_for_resume().await;
                // The run's ending also ends its pause, and a helper would then start a container for nothing.
                if files.sandbox_ended.is_cancelled() {
                    return;
                }
                if !is_paused(files.try_to_remove_staged(&target, &staged).await) {
                    return;
                }
            }
        };
        tokio::spawn(remove_after_resume);
    }

    async fn try_to_remove_staged(&self, target: &ContainerPath, staged: &str) -> Result<()> {
        // The daemon's stop must not cancel this, because the next daemon may adopt the sandbox.
        let files = Self {
            sandbox_ended: CancellationToken::new(),
            ..self.clone()
        };
        let arguments = ["remove-staged", target.as_str(), staged];
        let removal = async { files.start(&arguments, refusal)?.finish().await };
        let result = removal.await;
        self.disk.note_files_changed();
        result
    }

    pub(super) fn start(&self, arguments: &[&str], explain: fn(Errno) -> Error) -> Result<Operation> {
        Ok(Operation {
            helper: HelperProcess::start(&self.instance, &[&["files"], arguments].concat(), &self.sandbox_ended)?,
            instance: self.instance.clone(),
            unread: BytesMut::new(),
            explain,
        })
    }
}

impl ContainerFile {
    /// Reads the next `count` bytes of the range that is still unread.
    pub async fn read(&mut self, unread: &Range<u64>, count: usize) -> Result<Bytes> {
        let operation = &mut self.operation;
        let unread_bytes = unread.end - unread.start;
        if !self.has_asked_for_range {
            self.has_asked_for_range = true;
            operation.send_line(format!("{} {unread_bytes}", unread.start)).await?;
        }
        while operation.unread.len() < count {
            if !operation.read_more(MAX_SILENCE).await? {
                return Err(ErrorKind::Conflict.error("the file shrank while it was read"));
            }
        }
        let chunk = operation.unread.split_to(count).freeze();
        if count as u64 == unread_bytes {
            operation.finish().await?;
        }
        Ok(chunk)
    }
}

impl Operation {
    pub(super) fn has_ended(&self) -> bool {
        self.helper.has_ended()
    }

    pub(super) async fn send_line(&self, line: impl std::fmt::Display) -> Result<()> {
        let line = format!("{line}\n");
        self.helper.input.write(line.as_bytes()).await
    }

    /// Returns false once the helper has succeeded.
    async fn read_more(&mut self, time_limit: Duration) -> Result<bool> {
        let read = self.instance.within_running_time(time_limit, self.helper.read());
        match read.await.ok_or_else(stalled)? {
            Ok(Some(bytes)) => self.unread.extend_from_slice(&bytes),
            Ok(None) => return Ok(false),
            Err(HelperFailure::SystemCall(errno)) => return Err((self.explain)(errno)),
            Err(HelperFailure::Other(error)) => return Err(error),
        }
        Ok(true)
    }

    async fn finish(&mut self) -> Result<()> {
        if self.read_more(MAX_WORKING_TIME).await? {
            Err(garbled())
        } else {
            Ok(())
        }
    }

    /// A field ends in a NUL.
    pub(super) async fn next_field(&mut self) -> Result<Option<String>> {
        loop {
            match memchr::memchr(0, &self.unread[..self.unread.len().min(MAX_FIELD_BYTES)]) {
                Some(end) => {
                    let field = String::from_utf8_lossy(&self.unread[..end]).into_owned();
                    self.unread.advance(end + 1);
                    return Ok(Some(field));
                }
                None if self.unread.len() >= MAX_FIELD_BYTES => return Err(garbled()),
                None if !self.read_more(MAX_SILENCE).await? => return Ok(None),
                None => {}
            }
        }
    }

    async fn next_entry(&mut self) -> Result<Option<Entry>> {
        let Some(path) = self.next_field().await? else {
            return Ok(None);
        };
        let [mode, size, seconds, nanoseconds, owner] = numbers(&self.next_field().await?.ok_or_else(garbled)?)?;
        let link_target = self.next_field().await?.ok_or_else(garbled)?;
        let attributes = self.next_field().await?.ok_or_else(garbled)?;
        let attributes = attributes.lines().filter_map(|line| line.split_once('='));
        Ok(Some(Entry {
            owner: Some(owner as u32),
            attributes: attributes.map(|(name, value)| (name.into(), value.into())).collect(),
            name: path.rsplit('/').next().unwrap_or_default().into(),
            path,
            is_dir: FileType::from_raw_mode(mode as u32).is_dir(),
            size: size as u64,
            modified: modification_time(seconds as i64, nanoseconds as u32),
            mode: mode as u32 & 0o7777,
            link_target: Some(link_target).filter(|target| !target.is_empty()),
        }))
    }
}

/// The type is wide enough for both inode numbers and times before 1970.
fn numbers<const COUNT: usize>(field: &str) -> Result<[i128; COUNT]> {
    let numbers: Result<Vec<i128>, _> = field.split(' ').map(str::parse).collect();
    numbers
        .ok()
        .and_then(|numbers| numbers.try_into().ok())
        .ok_or_else(garbled)
}

fn read_error(errno: Errno) -> Error {
    match errno {
        Errno::ISDIR => refusal(errno)
            .with_hint("it is a folder".into())
            .with_code(ErrorCode::IsFolder),
        errno => refusal(errno),
    }
}

fn create_error(errno: Errno) -> Error {
    match errno {
        Errno::ISDIR => write_refusal(errno).with_code(ErrorCode::IsFolder),
        Errno::EXIST => Error::invalid_path(),
        Errno::OPNOTSUPP => ErrorKind::Invalid.error("the file system at this path has no extended attributes"),
        Errno::NOSPC | Errno::FBIG => {
            let message = "there is no room at this path: /tmp and /var/tmp have SANDBOX_TMP_SIZE, and /workspace and writable folders have the sandbox's share of the disk";
            ErrorKind::NoSpace.error(message).with_code(ErrorCode::DiskLimit)
        }
        errno => write_refusal(errno),
    }
}

fn stalled() -> Error {
    ErrorKind::Conflict.error("the file operation makes no progress: something in the sandbox may have stopped it")
}

pub(super) fn garbled() -> Error {
    ErrorKind::Conflict.error("the helper's answer makes no sense: something in the sandbox interferes with it")
}
