//! Commands, as they run.

use super::{
    Client, broken,
    types::{RemoteExit, command_to_json},
};
use crate::{Command, ErrorKind, ExecutionId, Progress, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::Method;
use serde_json::{Value, json};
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
    /// It ended. This is the last event.
    Exit(RemoteExit),
}

/// A running command. Dropping it cancels the command.
pub struct RemoteExecution {
    lines: BoxStream<'static, Result<String, LinesCodecError>>,
    /// Of the event being read.
    name: String,
    id: String,
}

impl Client {
    /// Starts a command whose output is read as it comes.
    pub async fn exec(&self, id: ExecutionId, command: &Command) -> Result<RemoteExecution> {
        let mut body = command_to_json(command);
        (body["encoding"], body["stdinBase64"]) = ("base64".into(), BASE64_STANDARD.encode(&command.stdin).into());
        let request = self.of_run(Method::POST, id, "/exec").header("accept", "text/event-stream").json(&body);
        let bytes = StreamReader::new(self.send(request).await?.bytes_stream().map_err(std::io::Error::other));
        let lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_LINE)).boxed();
        let mut execution = RemoteExecution { lines, name: String::new(), id: String::new() };
        execution.id = execution.data().await?["id"].as_str().unwrap_or_default().into();
        Ok(execution)
    }

    /// Cancels the command of that [`RemoteExecution::id`], and returns once it has ended.
    pub async fn cancel(&self, id: ExecutionId, command_id: &str) -> Result<()> {
        self.send(self.of_run(Method::DELETE, id, &format!("/execs/{command_id}"))).await.map(drop)
    }

    /// Adds npm packages to the project.
    pub async fn install(&self, id: ExecutionId, packages: &[String]) -> Result<()> {
        self.send(self.of_run(Method::POST, id, "/packages").json(&json!({"packages": packages}))).await.map(drop)
    }
}

impl RemoteExecution {
    /// The command's id in its sandbox.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The next event, or `None` after the exit. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<RemoteEvent>> {
        while self.name != "ended" {
            let data = self.data().await?;
            let bytes =
                || BASE64_STANDARD.decode(data["base64"].as_str().unwrap_or_default()).map(Bytes::from).map_err(broken);
            return Ok(Some(match self.name.as_str() {
                "stdout" => RemoteEvent::Stdout(bytes()?),
                "stderr" => RemoteEvent::Stderr(bytes()?),
                "exit" => {
                    self.name = "ended".into();
                    RemoteEvent::Exit(serde_json::from_value(data).map_err(broken)?)
                }
                // A later daemon may know more kinds of event, and more stages.
                name => match serde_json::from_value(data) {
                    Ok(progress) if name == "progress" => RemoteEvent::Progress(progress),
                    _ => continue,
                },
            }));
        }
        Ok(None)
    }

    async fn data(&mut self) -> Result<Value> {
        while let Some(line) = self.lines.try_next().await.map_err(broken)? {
            match line.split_once(": ") {
                Some(("event", name)) => self.name = name.into(),
                Some(("data", data)) => return serde_json::from_str(data).map_err(broken),
                _ => {}
            }
        }
        Err(ErrorKind::Unavailable.error("the connection closed before the command had ended"))
    }
}
