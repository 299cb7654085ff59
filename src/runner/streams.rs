//! What connects a running command to its caller.

use super::{controls::ControlQueue, decoder::Stream};
use crate::model::{Tail, Transcript};
use bytes::Bytes;
use std::collections::VecDeque;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

/// How many chunks, of at most 64 KiB each, wait for a reader before the command is held back.
const READ_AHEAD: usize = 8;
const MAX_CAPTURED_BYTES: usize = 64 << 10;

pub type Chunk = (Stream, Bytes);

/// The reader's channel ends when this is dropped.
pub struct Streams {
    pub(super) output_tx: mpsc::Sender<Chunk>,
    /// Once the command must end, its output goes here, so that a stalled reader can't hide a runner that fails to end it.
    pub backlog: VecDeque<Chunk>,
    pub controls: Option<ControlQueue>,
    pub cancel: CancellationToken,
    /// Gets the output too, before the reader does.
    pub tail: Option<Tail>,
    /// Gets the id of the first process, if the request asks for that.
    pub pid_tx: Option<watch::Sender<Option<u32>>>,
}

impl Streams {
    pub fn new(controls: Option<ControlQueue>, cancel: CancellationToken) -> (Self, mpsc::Receiver<Chunk>) {
        let (output_tx, output_rx) = mpsc::channel(READ_AHEAD);
        let streams = Self {
            output_tx,
            backlog: VecDeque::new(),
            controls,
            cancel,
            tail: None,
            pid_tx: None,
        };
        (streams, output_rx)
    }
}

/// Runs one of the daemon's own commands, and also returns the start and the end of its output.
pub async fn capture<F: Future>(cancel: &CancellationToken, run: impl FnOnce(Streams) -> F) -> (F::Output, String) {
    let (streams, mut output_rx) = Streams::new(None, cancel.child_token());
    let collect = async {
        let mut transcript = Transcript::with_limit(MAX_CAPTURED_BYTES);
        while let Some((_, bytes)) = output_rx.recv().await {
            transcript.push(&bytes);
        }
        transcript.into_text()
    };
    tokio::join!(run(streams), collect)
}
