//! The client's requests that start and control commands.

use super::{
    execution::RemoteExecution,
    options::exec_request,
    requests::Client,
    sockets::{AttachedInput, AttachedOutput, split_attached},
};
use crate::{
    api::{ExecId, ExecRequest, ExecState, SignalRequest, SizeRequest, events, lenient::Escaped, paths},
    error::Result,
    model::{Command, ExecutionId},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};

impl Client {
    /// Starts a command whose output is read as it comes.
    pub async fn exec(&self, id: ExecutionId, command: &Command) -> Result<RemoteExecution> {
        let request = self
            .request_to_run(paths::EXEC, id, command)
            .header("accept", events::MEDIA_TYPE);
        RemoteExecution::begin(self.send(request).await?).await
    }

    /// Starts a command that outlives this connection, and gives its id.
    pub async fn start(&self, id: ExecutionId, command: &Command) -> Result<String> {
        let started: ExecId = self.json(self.request_to_run(paths::EXECS, id, command)).await?;
        Ok(started.id)
    }

    /// The id of a detached command must be new, or that of the same command.
    pub(crate) async fn start_with_id(&self, id: ExecutionId, command_id: &str, command: &Command) -> Result<()> {
        let body = ExecRequest {
            id: command_id.into(),
            encoding: "base64".into(),
            ..exec_request(command)
        };
        self.call(self.request_for_run(Method::POST, paths::EXECS, id).json(&body))
            .await
    }

    /// Gives a detached command's state once it has a process, or has ended without one.
    pub(crate) async fn wait_for_pid(&self, id: ExecutionId, command_id: &str) -> Result<ExecState> {
        let request = self.request_for_command(Method::GET, paths::EXEC_BY_ID, id, command_id);
        self.json(request.query(&[("waitForPid", true)])).await
    }

    /// Reads a detached command's events after the one of that number, and sets its pace. Dropping the result does not cancel it.
    pub(crate) async fn follow(&self, id: ExecutionId, command_id: &str, after: u64) -> Result<RemoteExecution> {
        let request = self.request_for_command(Method::GET, paths::EXEC_EVENTS, id, command_id);
        let response = self
            .send(request.header("last-event-id", after).query(&[("pace", true)]))
            .await?;
        Ok(RemoteExecution::new(response, command_id.into()))
    }

    /// The commands that have an id, oldest first.
    pub async fn commands(&self, id: ExecutionId) -> Result<Vec<ExecState>> {
        self.json(self.request_for_run(Method::GET, paths::EXECS, id)).await
    }

    /// Connects to a command from [`Client::start`]. Its output comes from the beginning, as far as that is kept.
    pub async fn attach(&self, id: ExecutionId, command_id: &str) -> Result<(AttachedInput, AttachedOutput)> {
        let request = self.request_for_command(Method::GET, paths::EXEC_ATTACH, id, command_id);
        Ok(split_attached(self.open_websocket(request).await?))
    }

    /// Writes to a command's stdin, and waits while it does not read.
    pub async fn write_stdin(&self, id: ExecutionId, command_id: &str, bytes: impl Into<Bytes>) -> Result<()> {
        let request = self.request_for_command(Method::POST, paths::EXEC_STDIN, id, command_id);
        self.call(request.body(bytes.into())).await
    }

    /// Ends a command's input.
    pub async fn close_stdin(&self, id: ExecutionId, command_id: &str) -> Result<()> {
        let request = self.request_for_command(Method::POST, paths::EXEC_STDIN, id, command_id);
        self.call(request.query(&[("close", "true")])).await
    }

    /// Sends a signal, such as `SIGINT`, to a command's process group.
    pub async fn signal(&self, id: ExecutionId, command_id: &str, signal: &str) -> Result<()> {
        let request = self.request_for_command(Method::POST, paths::EXEC_SIGNAL, id, command_id);
        self.call(request.json(&SignalRequest { signal: signal.into() })).await
    }

    /// Changes the size of a command's terminal.
    pub async fn resize(&self, id: ExecutionId, command_id: &str, cols: u16, rows: u16) -> Result<()> {
        let request = self.request_for_command(Method::POST, paths::EXEC_RESIZE, id, command_id);
        self.call(request.json(&SizeRequest { cols, rows })).await
    }

    /// Cancels the command of that id, such as a [`RemoteExecution::id`], and returns once none of its processes is left.
    pub async fn cancel(&self, id: ExecutionId, command_id: &str) -> Result<()> {
        self.call(self.request_for_command(Method::DELETE, paths::EXEC_BY_ID, id, command_id))
            .await
    }

    fn request_to_run(&self, path: &str, id: ExecutionId, command: &Command) -> RequestBuilder {
        let stdin = BASE64_STANDARD.encode(&command.stdin);
        let body = ExecRequest {
            encoding: "base64".into(),
            stdin_base64: Some(Escaped(&stdin)),
            ..exec_request(command)
        };
        self.request_for_run(Method::POST, path, id).json(&body)
    }

    pub(super) fn request_for_command(
        &self,
        method: Method,
        path: &str,
        id: ExecutionId,
        command_id: &str,
    ) -> RequestBuilder {
        let command_id = utf8_percent_encode(command_id, NON_ALPHANUMERIC).to_string();
        self.request_for_run(method, &path.replace("{execId}", &command_id), id)
    }
}
