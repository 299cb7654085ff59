//! Reads one file in chunks.

use super::{
    container_files::ContainerFile,
    transfers::{CHUNK_BYTES, Transfer, check_file_size},
};
use crate::{
    error::{Doing, Result},
    task::blocking,
};
use bytes::Bytes;
use prometheus::IntCounter;
use rustix::io::{ReadWriteFlags, preadv2};
use std::{
    fs::{File, Metadata},
    io::IoSliceMut,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    sync::Arc,
};

/// A file being read. The sandbox does not expire meanwhile.
pub struct Download {
    transfer: Transfer,
    source: Source,
    unread: Range<u64>,
    version: String,
    downloaded_bytes: IntCounter,
}

pub(super) enum Source {
    Workspace(Arc<File>, Box<Metadata>),
    Container(Box<ContainerFile>),
}

impl Download {
    pub(super) async fn begin(
        mut transfer: Transfer,
        source: Source,
        max_bytes: u64,
        downloaded_bytes: IntCounter,
    ) -> Result<Self> {
        let (size, version) = match &source {
            Source::Workspace(_, metadata) => (metadata.len(), version_of(metadata)),
            Source::Container(file) => (file.size, file.version.clone()),
        };
        check_file_size(size, max_bytes)?;
        transfer.lease.count_as_activity();
        if size > CHUNK_BYTES {
            transfer.count_as_large().await?;
        }
        Ok(Self {
            transfer,
            source,
            unread: 0..size,
            version,
            downloaded_bytes,
        })
    }

    /// A text that changes whenever the file does.
    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    pub(crate) fn limit_to(&mut self, range: Range<u64>) {
        self.unread = range;
    }

    /// The bytes still to come.
    pub fn remaining(&self) -> u64 {
        self.unread.end - self.unread.start
    }

    /// The next chunk, or `None` at the end. A file that has shrunk gives an error, not a short read.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.unread.is_empty() {
            return Ok(None);
        }
        self.transfer.lease.check_not_ended()?;
        let count = self.remaining().min(CHUNK_BYTES) as usize;
        let chunk = match &mut self.source {
            Source::Workspace(file, _) => read_at(file, self.unread.start, count).await?,
            Source::Container(file) => file.read(&self.unread, count).await?,
        };
        self.downloaded_bytes.inc_by(count as u64);
        self.unread.start += count as u64;
        Ok(Some(chunk))
    }
}

/// This uses the change time, because a command can set the modification time.
fn version_of(metadata: &Metadata) -> String {
    format!(
        "{:x}-{:x}-{:x}.{:x}",
        metadata.ino(),
        metadata.len(),
        metadata.ctime(),
        metadata.ctime_nsec()
    )
}

async fn read_at(file: &Arc<File>, offset: u64, count: usize) -> Result<Bytes> {
    let mut chunk = vec![0; count];
    // What is in the page cache is read on this thread, which saves two thread switches.
    let cached = preadv2(file, &mut [IoSliceMut::new(&mut chunk)], offset, ReadWriteFlags::NOWAIT).unwrap_or(0);
    if cached < chunk.len() {
        let file = file.clone();
        let read_the_rest = move || {
            file.read_exact_at(&mut chunk[cached..], offset + cached as u64)
                .doing("read the file")?;
            Ok(chunk)
        };
        chunk = blocking(read_the_rest).await?;
    }
    Ok(chunk.into())
}
