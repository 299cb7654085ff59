//! Input, signals and new window sizes on their way to a running command.

use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    protocol::{Control, INPUT_STEP, WindowSize},
};
use tokio::sync::{Mutex, mpsc};

/// How much input may have been sent to a runner that its command has not taken.
const INPUT_WINDOW: usize = 4 * INPUT_STEP;
const MAX_INPUT_FRAME: usize = 64 << 10;
const MAX_WAITING_SIGNALS: usize = 16;

/// The callers' end. Its methods wait while the queue is full, and fail once the command has ended.
pub struct Controls {
    /// There is none once the input has been closed, or if it was never open.
    input_tx: Mutex<Option<mpsc::Sender<Control>>>,
    /// Signals and window sizes have a queue of their own, so that they overtake input that is held back.
    urgent_tx: mpsc::Sender<Control>,
}

/// The runner's end.
pub struct ControlQueue {
    input_rx: mpsc::Receiver<Control>,
    urgent_rx: mpsc::Receiver<Control>,
    untaken_bytes: usize,
}

pub fn control_channel(has_open_stdin: bool) -> (Controls, ControlQueue) {
    let (input_tx, input_rx) = mpsc::channel(1);
    let (urgent_tx, urgent_rx) = mpsc::channel(MAX_WAITING_SIGNALS);
    let controls = Controls {
        input_tx: Mutex::new(has_open_stdin.then_some(input_tx)),
        urgent_tx,
    };
    let queue = ControlQueue {
        input_rx,
        urgent_rx,
        untaken_bytes: 0,
    };
    (controls, queue)
}

impl Controls {
    /// The bytes of one call stay together.
    pub async fn write(&self, bytes: &[u8]) -> Result<()> {
        let input_tx = self.input_tx.lock().await;
        if self.urgent_tx.is_closed() {
            return Err(command_ended());
        }
        let input_tx = input_tx.as_ref().ok_or_else(stdin_closed)?;
        for piece in bytes.chunks(MAX_INPUT_FRAME) {
            input_tx
                .send(Control::Input(piece.into()))
                .await
                .map_err(|_| command_ended())?;
        }
        Ok(())
    }

    /// It is no error if the input is closed already, or if the command has ended.
    pub async fn close_input(&self) {
        let mut input_tx = self.input_tx.lock().await;
        if let Some(open_tx) = &*input_tx {
            let _ = open_tx.send(Control::EndInput).await;
        }
        *input_tx = None;
    }

    pub async fn signal(&self, number: u8) -> Result<()> {
        self.urgent_tx
            .send(Control::Signal(number))
            .await
            .map_err(|_| command_ended())
    }

    pub async fn resize(&self, size: WindowSize) -> Result<()> {
        self.urgent_tx
            .send(Control::Resize(size))
            .await
            .map_err(|_| command_ended())
    }
}

impl ControlQueue {
    /// Waits for the next thing that may be sent to the runner, which may be for ever. It is cancel-safe.
    pub(super) async fn next(&mut self) -> Control {
        let control = tokio::select! {
            biased;
            Some(control) = self.urgent_rx.recv() => control,
            Some(control) = self.input_rx.recv(), if self.untaken_bytes < INPUT_WINDOW => control,
            else => std::future::pending().await,
        };
        if let Control::Input(bytes) = &control {
            self.untaken_bytes += bytes.len();
        }
        control
    }

    pub(super) fn note_input_taken(&mut self) {
        self.untaken_bytes = self.untaken_bytes.saturating_sub(INPUT_STEP);
    }
}

fn command_ended() -> Error {
    ErrorKind::Conflict
        .error("the command has ended")
        .with_code(ErrorCode::ExecEnded)
}

fn stdin_closed() -> Error {
    let message =
        r#"the command's stdin is closed: it stays open only with "stdin": true or a tty, and until close=true"#;
    ErrorKind::Conflict.error(message).with_code(ErrorCode::StdinClosed)
}
