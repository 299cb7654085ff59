//! Notices a connection on which nothing moves in either direction.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::UnixStream,
};

pub struct Watched {
    stream: UnixStream,
    moved: Arc<AtomicBool>,
}

/// The future completes once the stream has been idle for `limit`, or up to a quarter longer.
pub fn watch(stream: UnixStream, limit: Duration) -> (Watched, impl Future<Output = ()>) {
    let moved = Arc::new(AtomicBool::new(false));
    let watched = Watched {
        stream,
        moved: moved.clone(),
    };
    let idle = async move {
        let mut quiet_quarters = 0;
        while quiet_quarters < 4 {
            tokio::time::sleep(limit / 4).await;
            quiet_quarters = if moved.swap(false, Ordering::Relaxed) {
                0
            } else {
                quiet_quarters + 1
            };
        }
    };
    (watched, idle)
}

impl Watched {
    fn note<T>(&mut self, poll: impl FnOnce(Pin<&mut UnixStream>) -> Poll<T>) -> Poll<T> {
        let polled = poll(Pin::new(&mut self.stream));
        self.moved.fetch_or(polled.is_ready(), Ordering::Relaxed);
        polled
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.note(|stream| stream.poll_read(context, buffer))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.note(|stream| stream.poll_write(context, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
