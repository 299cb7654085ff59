//! The two directions of a runner's connection. Both are cancel-safe, so either can wait while the other works.

use super::decoder::{Decoder, Reply};
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use std::{collections::VecDeque, io, pin::Pin};
use tokio::io::{AsyncWrite, AsyncWriteExt};

/// A runner's stdin and stdout.
pub struct Pipe {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: BoxStream<'static, io::Result<Bytes>>,
}

/// Why a runner can't be used any more. Its command may still be running.
#[derive(Debug, thiserror::Error)]
pub enum RunnerError {
    #[error("the runner does not answer")]
    Silent,
    #[error("the runner is gone")]
    Gone,
    #[error("the runner broke the protocol")]
    Garbled,
    #[error("the runner's connection failed: {0}")]
    Connection(#[from] io::Error),
}

pub struct FrameSender {
    input: Pin<Box<dyn AsyncWrite + Send>>,
    unsent: VecDeque<Bytes>,
}

pub struct FrameReceiver {
    output: BoxStream<'static, io::Result<Bytes>>,
    unread: Bytes,
    decoder: Decoder,
}

impl Pipe {
    pub(super) fn split(self) -> (FrameSender, FrameReceiver) {
        let sender = FrameSender {
            input: self.input,
            unsent: VecDeque::new(),
        };
        let receiver = FrameReceiver {
            output: self.output,
            unread: Bytes::new(),
            decoder: Decoder::default(),
        };
        (sender, receiver)
    }
}

impl FrameSender {
    pub fn queue(&mut self, frame: Vec<u8>) {
        self.unsent.push_back(frame.into());
    }

    pub fn is_idle(&self) -> bool {
        self.unsent.is_empty()
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        while let Some(frame) = self.unsent.front_mut() {
            self.input.write_all_buf(frame).await?;
            self.input.flush().await?;
            self.unsent.pop_front();
        }
        Ok(())
    }
}

impl FrameReceiver {
    pub async fn next(&mut self) -> Result<Reply, RunnerError> {
        loop {
            if let Some(reply) = self.decoder.next(&mut self.unread).map_err(|_| RunnerError::Garbled)? {
                return Ok(reply);
            }
            self.unread = self.output.next().await.ok_or(RunnerError::Gone)??;
        }
    }
}
