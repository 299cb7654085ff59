//! The readers between an untrusted archive and the tar parser.

use flate2::bufread::GzDecoder;
use std::{
    cell::Cell,
    io::{self, BufRead, Read},
};

/// Gzip members one after another. Zeros may follow them, as bsdtar writes to a pipe.
pub(super) struct Members<R>(pub Option<GzDecoder<R>>);

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            match member.read(buffer)? {
                0 if !buffer.is_empty() => {}
                count => return Ok(count),
            }
            let is_last = member.get_mut().fill_buf()?.first().is_none_or(|&byte| byte == 0);
            self.0 = self
                .0
                .take()
                .filter(|_| !is_last)
                .map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

#[derive(Default)]
pub(super) struct Meter {
    pub read: Cell<u64>,
    limit: Cell<u64>,
    /// The tar reader takes a stream that stops between two entries for a whole one.
    pub ended: Cell<bool>,
}

impl Meter {
    pub fn allow(&self, more: u64) {
        self.limit.set(self.read.get().saturating_add(more));
    }
}

pub(super) struct Metered<'a, R> {
    pub inner: R,
    pub meter: &'a Meter,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.meter.read.set(self.meter.read.get() + count as u64);
        self.meter.ended.set(count == 0 && !buffer.is_empty());
        if self.meter.read.get() > self.meter.limit.get() {
            return Err(io::Error::other("its headers or its padding are too long"));
        }
        Ok(count)
    }
}
