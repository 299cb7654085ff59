//! The client's requests, one method for each.

use super::{
    execution::{RemoteExecution, broken_reply},
    options::{CreateOptions, exec_request},
    sockets::{AttachedInput, AttachedOutput, PortConnection, split_attached},
};
use crate::{
    api::{
        DestroyResult, ErrorBody, ExecId, ExecRequest, ExecState, FileEntry, FileInfo, HostInfo, ImportResult,
        MkdirRequest, MoveRequest, PackagesRequest, SandboxInfo, SecretValueRequest, SignalRequest, SizeRequest,
        events, kind_of_status,
        lenient::Escaped,
        paths,
        websocket::{self, WebSocket},
    },
    error::{ErrorKind, Result, root_cause},
    model::{Command, ExecutionId, Scope},
    vars::Vars,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{
    Stream, StreamExt, TryStreamExt,
    future::{BoxFuture, Shared},
    stream::BoxStream,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use std::{io, time::Duration};
use tokio_tungstenite::tungstenite::{handshake::client::generate_key, protocol::Role};
use url::Url;

/// Talks to a daemon or a gateway. Clones share their connections.
///
/// ```no_run
/// use sandbox_executor::{Client, Command, CreateOptions, ExecutionId, RemoteEvent};
///
/// # async fn example() -> sandbox_executor::Result<()> {
/// let client = Client::from_env()?;
/// let id = ExecutionId::random();
/// client.create(id, &CreateOptions::default()).await?;
/// let mut lint = client.exec(id, &Command::new("npm", ["run", "lint"])).await?;
/// while let Some(event) = lint.next().await? {
///     if let RemoteEvent::Exit(exit) = event {
///         println!("exit code {}", exit.exit_code);
///     }
/// }
/// client.destroy(id).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    /// The daemon's URL, without a final slash.
    base: String,
    token: SecretString,
    scope: Scope,
}

/// The client of a daemon that may still be starting, in this process.
pub type ReadyClient = Shared<BoxFuture<'static, Result<Client>>>;

pub(crate) struct Archive {
    /// How many special files it leaves out.
    pub skipped: u64,
    pub pieces: BoxStream<'static, Result<Bytes>>,
}

impl Client {
    /// `url` is the daemon's, such as `http://127.0.0.1:8080`.
    pub fn new(url: &str, token: impl Into<String>) -> Result<Self> {
        let url = Url::parse(&if url.contains("://") {
            url.into()
        } else {
            format!("http://{url}")
        })
        .ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme()) && url.password().is_none());
        let url = url.ok_or_else(|| ErrorKind::Setup.error("SANDBOX_URL must be like http://127.0.0.1:8080"))?;
        crate::task::install_tls();
        // No proxy from the environment, which would be shown the token.
        let mut http = reqwest::Client::builder()
            .no_proxy()
            .http1_only()
            .connect_timeout(Duration::from_secs(10));
        if url.scheme() == "http" {
            // A machine may have no CAs at all.
            http = http.tls_certs_only([]);
        }
        let http = http
            .build()
            .map_err(|error| ErrorKind::Setup.error(root_cause(&error)))?;
        Ok(Self {
            http,
            base: url.as_str().trim_end_matches('/').into(),
            token: token.into().into(),
            scope: Scope::Workspace,
        })
    }

    /// From `SANDBOX_URL`, and `SANDBOX_API_TOKEN`, `SANDBOX_API_TOKEN_FILE` or `SANDBOX_RUN_TOKEN`.
    pub fn from_env() -> Result<Self> {
        let vars = Vars::from_env();
        let token = vars.secret("SANDBOX_API_TOKEN")?.or(vars.secret("SANDBOX_RUN_TOKEN")?);
        let token = token.ok_or_else(|| ErrorKind::Setup.error("set SANDBOX_API_TOKEN to the daemon's token"))?;
        Self::new(
            vars.text("SANDBOX_URL")?.unwrap_or("http://127.0.0.1:8080"),
            token.expose_secret(),
        )
    }

    /// A client whose file methods take paths as a command does, so that `/tmp/x` is the container's own `/tmp/x`.
    #[must_use]
    pub fn with_container_paths(&self) -> Self {
        Self {
            scope: Scope::Container,
            ..self.clone()
        }
    }

    /// The sandbox of that id, which is made if there is none.
    pub async fn create(&self, id: ExecutionId, options: &CreateOptions) -> Result<SandboxInfo> {
        self.json(
            self.request(Method::POST, paths::SANDBOXES)
                .json(&options.to_request(id)),
        )
        .await
    }

    /// All sandboxes, oldest first.
    pub async fn list(&self) -> Result<Vec<SandboxInfo>> {
        self.list_with_labels(&[]).await
    }

    /// The sandboxes that match all filters, each of which is `key=value` or `key`.
    pub async fn list_with_labels(&self, filters: &[&str]) -> Result<Vec<SandboxInfo>> {
        let query: Vec<_> = filters.iter().map(|filter| ("label", filter)).collect();
        self.json(self.request(Method::GET, paths::SANDBOXES).query(&query))
            .await
    }

    /// Ends a run. If its workspace was to be saved and is still waiting for that, the reason is returned.
    pub async fn destroy(&self, id: ExecutionId) -> Result<Option<String>> {
        let result: DestroyResult = self
            .json(self.request_for_run(Method::DELETE, paths::SANDBOX, id))
            .await?;
        Ok(result.warning)
    }

    /// Replaces the value of the run's secret that has this variable.
    pub async fn put_secret(&self, id: ExecutionId, env: &str, value: &str) -> Result<()> {
        let name = percent_encoding::utf8_percent_encode(env, percent_encoding::NON_ALPHANUMERIC);
        let request = self.request_for_run(Method::PUT, &paths::SECRET.replace("{env}", &name.to_string()), id);
        self.call(request.json(&SecretValueRequest { value: value.into() }))
            .await
    }

    /// The hosts that are reporting in.
    pub async fn hosts(&self) -> Result<Vec<HostInfo>> {
        self.json(self.request(Method::GET, paths::HOSTS)).await
    }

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

    /// Connects to a port on the sandbox's loopback. If nothing is listening, the error has the code `PORT_CLOSED`.
    pub async fn connect(&self, id: ExecutionId, port: u16) -> Result<PortConnection> {
        let request = self.request_for_run(Method::GET, &paths::PORT.replace("{port}", &port.to_string()), id);
        Ok(PortConnection(self.open_websocket(request).await?))
    }

    /// Adds npm packages to the project.
    pub async fn install(&self, id: ExecutionId, packages: &[String]) -> Result<()> {
        let body = PackagesRequest {
            packages: packages.into(),
        };
        self.send(self.request_for_run(Method::POST, paths::PACKAGES, id).json(&body))
            .await?;
        Ok(())
    }

    /// All entries below a folder, by path. It goes into no link and no `node_modules`.
    pub async fn list_tree(&self, id: ExecutionId, path: &str) -> Result<Vec<FileInfo>> {
        self.list_entries(id, path, true, "").await
    }

    pub(crate) async fn list_entries(
        &self,
        id: ExecutionId,
        path: &str,
        is_recursive: bool,
        exclude: &str,
    ) -> Result<Vec<FileInfo>> {
        let request = self.request_for_files(Method::GET, paths::FILES, id);
        let query = [
            ("path", path),
            ("recursive", &is_recursive.to_string()),
            ("exclude", exclude),
        ];
        let entries: Vec<FileEntry> = self.json(request.query(&query)).await?;
        Ok(entries.into_iter().map(FileEntry::into_info).collect())
    }

    /// Describes one entry. A link is described by its target.
    pub async fn stat(&self, id: ExecutionId, path: &str) -> Result<FileInfo> {
        let request = self.request_for_files(Method::GET, paths::FILE_STAT, id);
        let entry: FileEntry = self.json(request.query(&[("path", path)])).await?;
        Ok(entry.into_info())
    }

    /// Moves a file, link or folder, and replaces a file at `to`.
    pub async fn rename(&self, id: ExecutionId, from: &str, to: &str) -> Result<()> {
        let body = MoveRequest {
            from: from.into(),
            to: to.into(),
            ..MoveRequest::default()
        };
        self.call(self.request_for_files(Method::POST, paths::FILE_MOVE, id).json(&body))
            .await
    }

    /// Makes a folder and those above it, unless it is there.
    pub async fn make_folder(&self, id: ExecutionId, path: &str) -> Result<()> {
        let body = MkdirRequest {
            path: path.into(),
            ..MkdirRequest::default()
        };
        self.call(self.request_for_files(Method::POST, paths::FILE_MKDIR, id).json(&body))
            .await
    }

    /// Removes a file, link or tree. It is no error if there is none.
    pub async fn remove(&self, id: ExecutionId, path: &str) -> Result<()> {
        self.call(
            self.request_for_files(Method::DELETE, paths::FILES, id)
                .query(&[("path", path)]),
        )
        .await
    }

    /// Writes a file with these permission bits, such as `0o755`, all or nothing.
    pub async fn upload_with_mode(
        &self,
        id: ExecutionId,
        path: &str,
        mode: u32,
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let request = self
            .request_for_files(Method::PUT, paths::FILE_RAW, id)
            .query(&[("path", path), ("mode", &format!("{mode:o}"))]);
        self.call(request.body(Body::wrap_stream(content))).await
    }

    /// Writes a file, all or nothing.
    pub async fn upload(
        &self,
        id: ExecutionId,
        path: &str,
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let request = self
            .request_for_files(Method::PUT, paths::FILE_RAW, id)
            .query(&[("path", path)]);
        self.send(request.body(Body::wrap_stream(content))).await?;
        Ok(())
    }

    /// Each attribute is `name=value`.
    pub(crate) async fn upload_with_attributes(
        &self,
        id: ExecutionId,
        path: &str,
        attributes: &[String],
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let mut query = vec![("path", path)];
        query.extend(attributes.iter().map(|attribute| ("attribute", attribute.as_str())));
        let request = self.request_for_files(Method::PUT, paths::FILE_RAW, id).query(&query);
        self.call(request.body(Body::wrap_stream(content))).await
    }

    /// A file's size and its content.
    pub async fn download(&self, id: ExecutionId, path: &str) -> Result<(u64, BoxStream<'static, Result<Bytes>>)> {
        let request = self
            .request_for_files(Method::GET, paths::FILE_RAW, id)
            .query(&[("path", path)]);
        let response = self.send(request).await?;
        Ok((
            response.content_length().unwrap_or(0),
            response.bytes_stream().map_err(broken_reply).boxed(),
        ))
    }

    /// Replaces the workspace with a tar, and gives `name@spec` of each dependency that the template lacks.
    pub async fn import(
        &self,
        id: ExecutionId,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<Vec<String>> {
        let request = self
            .request_for_run(Method::PUT, paths::ARCHIVE, id)
            .body(Body::wrap_stream(archive));
        let result: ImportResult = self.json(request).await?;
        Ok(result.extra_dependencies)
    }

    pub(crate) async fn merge_exact_archive(
        &self,
        id: ExecutionId,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let request = self.request_for_run(Method::PUT, paths::ARCHIVE, id);
        let request = request.query(&[("exact", "true"), ("replace", "false")]);
        self.call(request.body(Body::wrap_stream(archive))).await
    }

    pub(crate) async fn export_exact_archive(&self, id: ExecutionId, path: &str, exclude: &str) -> Result<Archive> {
        let request = self.request_for_run(Method::GET, paths::ARCHIVE, id);
        let request = request.query(&[("exact", "true"), ("path", path), ("exclude", exclude)]);
        let response = self.send(request).await?;
        let skipped = response.headers().get("x-workspace-skipped");
        Ok(Archive {
            skipped: skipped.and_then(|count| count.to_str().ok()?.parse().ok()).unwrap_or(0),
            pieces: response.bytes_stream().map_err(broken_reply).boxed(),
        })
    }

    pub(crate) async fn check_health(&self) -> Result<()> {
        let request = self.http.get(format!("{}{}", self.base, paths::HEALTH));
        self.send(request.timeout(Duration::from_secs(3))).await?;
        Ok(())
    }

    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http
            .request(method, format!("{}{path}", self.base))
            .bearer_auth(self.token.expose_secret())
    }

    pub(super) fn request_for_run(&self, method: Method, path: &str, id: ExecutionId) -> RequestBuilder {
        self.request(method, &paths::for_run(path, id))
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

    pub(super) fn request_for_files(&self, method: Method, path: &str, id: ExecutionId) -> RequestBuilder {
        let request = self.request_for_run(method, path, id);
        match self.scope {
            Scope::Workspace => request,
            Scope::Container => request.query(&[("scope", "container")]),
        }
    }

    async fn open_websocket(&self, request: RequestBuilder) -> Result<WebSocket> {
        let request = request
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let connection = self.send(request).await?.upgrade().await.map_err(broken_reply)?;
        Ok(websocket::open(Box::new(connection), Role::Client).await)
    }

    /// Reads the reply to its end, so that its connection can be used again.
    pub(super) async fn call(&self, request: RequestBuilder) -> Result<()> {
        self.send(request).await?.bytes().await.map(drop).map_err(broken_reply)
    }

    pub(super) async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request).await?.json().await.map_err(broken_reply)
    }

    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let unreachable = |error| {
            ErrorKind::Unavailable.error(format!(
                "no answer from {} (SANDBOX_URL): {}",
                self.base,
                root_cause(&error)
            ))
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let kind = kind_of_status(status);
        if status == StatusCode::UNAUTHORIZED {
            return Err(kind.error("unauthorized: the daemon does not take this SANDBOX_API_TOKEN"));
        }
        Err(match response.json::<ErrorBody>().await {
            Ok(body) => body.into_error(kind),
            Err(_) => kind.error(format!("{} answered {status}", self.base)),
        })
    }
}
