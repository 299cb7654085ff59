//! Reads one file in chunks.

use super::transfers::{CHUNK_BYTES, Transfer};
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
    file: Arc<File>,
    unread: Range<u64>,
    version: String,
    downloaded_bytes: IntCounter,
}

impl Download {
    pub(super) async fn begin(
        mut transfer: Transfer,
        file: File,
        metadata: &Metadata,
        downloaded_bytes: IntCounter,
    ) -> Result<Self> {
        if metadata.len() > CHUNK_BYTES {
            transfer.count_as_large().await?;
        }
        // This uses the change time, because a command can set the modification time.
        let version = format!(
            "{:x}-{:x}-{:x}.{:x}",
            metadata.ino(),
            metadata.len(),
            metadata.ctime(),
            metadata.ctime_nsec()
        );
        Ok(Self {
            transfer,
            file: Arc::new(file),
            unread: 0..metadata.len(),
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
        let offset = self.unread.start;
        let mut chunk = vec![0; self.remaining().min(CHUNK_BYTES) as usize];
        // What is in the page cache is read on this thread, which saves two thread switches.
        let cached = preadv2(
            &self.file,
            &mut [IoSliceMut::new(&mut chunk)],
            offset,
            ReadWriteFlags::NOWAIT,
        )
        .unwrap_or(0);
        if cached < chunk.len() {
            let file = self.file.clone();
            let read_the_rest = move || {
                file.read_exact_at(&mut chunk[cached..], offset + cached as u64)
                    .doing("read the file")?;
                Ok(chunk)
            };
            chunk = blocking(read_the_rest).await?;
        }
        self.downloaded_bytes.inc_by(chunk.len() as u64);
        self.unread.start += chunk.len() as u64;
        Ok(Some(chunk.into()))
    }
}
