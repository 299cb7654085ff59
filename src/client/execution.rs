//! Reads the events of a command that runs on a daemon.

use crate::{
    api::{
        ExecId, RemoteExit,
        events::{Base64Output, EventName},
    },
    error::{Error, ErrorKind, Result, root_cause},
    model::Progress,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use serde::de::DeserializeOwned;
use tokio_util::{
    codec::{FramedRead, LinesCodec, LinesCodecError},
    io::StreamReader,
};

const MAX_LINE: usize = 4 << 20;

/// Something that a command did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RemoteEvent {
    /// It wrote exactly this to stdout.
    Stdout(Bytes),
    /// It wrote exactly this to stderr.
    Stderr(Bytes),
    /// How far a render has come.
    Progress(Progress),
    /// The daemon has dropped some output before an attached reader had it.
    Gap,
    /// It ended. This is the last event.
    Exit(RemoteExit),
}

/// A running command. Dropping it cancels the command.
pub struct RemoteExecution {
    lines: BoxStream<'static, Result<String, LinesCodecError>>,
    /// The name of the event being read, or `None` for one that only a newer client knows.
    event_name: Option<EventName>,
    has_exited: bool,
    id: String,
}

impl RemoteExecution {
    pub(super) fn new(response: reqwest::Response, id: String) -> Self {
        let bytes = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other));
        Self {
            lines: FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_LINE)).boxed(),
            event_name: None,
            has_exited: false,
            id,
        }
    }

    /// Reads the first event, which gives the command's id.
    pub(super) async fn begin(response: reqwest::Response) -> Result<Self> {
        let mut execution = Self::new(response, String::new());
        let started: ExecId = parse(&execution.next_data().await?)?;
        execution.id = started.id;
        Ok(execution)
    }

    /// The command's id in its sandbox.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The next event, or `None` after the exit. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<RemoteEvent>> {
        while !self.has_exited {
            let data = self.next_data().await?;
            let event = match self.event_name {
                Some(EventName::Stdout) => RemoteEvent::Stdout(decode_output(&data)?),
                Some(EventName::Stderr) => RemoteEvent::Stderr(decode_output(&data)?),
                Some(EventName::Gap) => RemoteEvent::Gap,
                Some(EventName::Exit) => {
                    self.has_exited = true;
                    RemoteEvent::Exit(parse(&data)?)
                }
                Some(EventName::Progress) => match parse(&data) {
                    Ok(progress) => RemoteEvent::Progress(progress),
                    // A newer daemon may report a stage that this client does not know.
                    Err(_) => continue,
                },
                _ => continue,
            };
            return Ok(Some(event));
        }
        Ok(None)
    }

    /// Reads up to the next event's data, and notes that event's name.
    async fn next_data(&mut self) -> Result<String> {
        while let Some(line) = self.lines.try_next().await.map_err(broken_reply)? {
            match line.split_once(": ") {
                Some(("event", name)) => self.event_name = name.parse().ok(),
                Some(("data", data)) => return Ok(data.into()),
                _ => {}
            }
        }
        Err(ErrorKind::Unavailable.error("the connection closed before the command had ended"))
    }
}

fn parse<T: DeserializeOwned>(data: &str) -> Result<T> {
    serde_json::from_str(data).map_err(broken_reply)
}

fn decode_output(data: &str) -> Result<Bytes> {
    let output: Base64Output = parse(data)?;
    Ok(BASE64_STANDARD.decode(output.base64).map_err(broken_reply)?.into())
}

pub(super) fn broken_reply(error: impl std::error::Error) -> Error {
    ErrorKind::Unavailable.error(format!(
        "the daemon's reply broke off or makes no sense: {}",
        root_cause(&error)
    ))
}
