//! Has the kernel send a file straight to a connection, which hyper can't do by itself.
//!
//! The body puts the file on its connection's queue, and gives hyper as many placeholder bytes. hyper passes them on
//! without copying, so the connection knows them by their address, and sends the file in their place.

use crate::task::lock;
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, stream};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use std::{
    collections::VecDeque,
    fs::File,
    io::{self, IoSlice},
    ops::Range,
    os::fd::{AsFd, OwnedFd},
    pin::Pin,
    sync::{Arc, LazyLock, Mutex},
    task::{Context, Poll, ready},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
    task::{JoinHandle, spawn_blocking},
};

/// Nothing ever reads it, so it takes no memory.
static PLACEHOLDER: LazyLock<&[u8]> = LazyLock::new(|| vec![0; 512 << 10].leak());
/// A transfer learns that its sandbox has ended only between two jobs.
const MAX_BYTES_PER_JOB: u64 = 64 << 20;

/// The parts of files that one connection is to send. A request has this among its extensions, unless it came through a fleet.
#[derive(Clone, Default)]
pub struct FileQueue(Arc<Mutex<VecDeque<FilePart>>>);

struct FilePart {
    file: Arc<File>,
    unsent: Range<u64>,
}

pub struct Connection {
    pub stream: TcpStream,
    files: FileQueue,
    /// `sendfile` waits for the disk, so it runs on another thread. The job returns what is left of its part.
    job: Option<JoinHandle<io::Result<Sent>>>,
    /// A job sends more than hyper has offered so far. That many of the next placeholder bytes are done already.
    sent_ahead: u64,
}

struct Sent {
    bytes: u64,
    rest: FilePart,
}

impl FileQueue {
    /// Gives the chunks that stand for this range in a body. Nothing is queued unless they are read.
    pub fn placeholders(self, file: Arc<File>, range: Range<u64>) -> impl Stream<Item = Bytes> {
        let queue_and_stand_in = async move {
            let end = range.end;
            let offsets = range.clone().step_by(PLACEHOLDER.len());
            lock(&self.0).push_back(FilePart { file, unsent: range });
            let length_at = move |offset: u64| (end - offset).min(PLACEHOLDER.len() as u64) as usize;
            stream::iter(offsets).map(move |offset| Bytes::from_static(&PLACEHOLDER[..length_at(offset)]))
        };
        queue_and_stand_in.flatten_stream()
    }
}

impl Connection {
    /// hyper must be told to use vectored writes. Otherwise it copies the placeholder.
    pub fn new(stream: TcpStream, files: FileQueue) -> Self {
        Self {
            stream,
            files,
            job: None,
            sent_ahead: 0,
        }
    }

    fn poll_send_file(&mut self, context: &mut Context<'_>, offered: usize) -> Poll<io::Result<usize>> {
        while self.sent_ahead == 0 {
            let Some(job) = &mut self.job else {
                ready!(self.poll_writable(context))?;
                let part = lock(&self.files.0)
                    .pop_front()
                    .ok_or_else(|| io::Error::other("no file is queued"))?;
                // The job may outlive this connection, so it needs a descriptor of its own.
                let socket = self.stream.as_fd().try_clone_to_owned()?;
                self.job = Some(spawn_blocking(move || send_until_full(&socket, part)));
                continue;
            };
            let finished = ready!(job.poll_unpin(context));
            self.job = None;
            let sent = finished??;
            self.sent_ahead = sent.bytes;
            if !sent.rest.unsent.is_empty() {
                lock(&self.files.0).push_front(sent.rest);
            }
        }
        let count = self.sent_ahead.min(offered as u64);
        self.sent_ahead -= count;
        Poll::Ready(Ok(count as usize))
    }

    /// The runtime has not seen a job fill the socket, so the kernel is asked too.
    fn poll_writable(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let ask_kernel = || match poll(
            &mut [PollFd::new(&self.stream, PollFlags::OUT)],
            Some(&Timespec::default()),
        )? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        };
        loop {
            ready!(self.stream.poll_write_ready(context))?;
            match self.stream.try_io(Interest::WRITABLE, ask_kernel) {
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                result => return Poll::Ready(result),
            }
        }
    }
}

fn send_until_full(socket: &OwnedFd, mut part: FilePart) -> io::Result<Sent> {
    let start = part.unsent.start;
    let end = part.unsent.end.min(start + MAX_BYTES_PER_JOB);
    while part.unsent.start < end {
        let count = (end - part.unsent.start) as usize;
        match rustix::fs::sendfile(socket, &part.file, Some(&mut part.unsent.start), count) {
            Ok(0) => return Err(io::Error::other("the file shrank while it was sent")),
            Ok(_) | Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => break,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(Sent {
        bytes: part.unsent.start - start,
        rest: part,
    })
}

fn is_placeholder(bytes: &[u8]) -> bool {
    !bytes.is_empty() && PLACEHOLDER.as_ptr_range().contains(&bytes.as_ptr())
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let ordinary_count = slices.iter().take_while(|slice| !is_placeholder(slice)).count();
        let (ordinary, rest) = slices.split_at(ordinary_count);
        match rest.first() {
            Some(placeholder) if ordinary.iter().all(|slice| slice.is_empty()) => {
                self.poll_send_file(context, placeholder.len())
            }
            _ => Pin::new(&mut self.stream).poll_write_vectored(context, ordinary),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}
