//! The client's requests, one method for each.

use super::{
    execution::{RemoteExecution, broken_reply},
    options::{CreateOptions, exec_request},
};
use crate::{
    api::{
        DestroyResult, ErrorBody, ExecRequest, FileEntry, FileInfo, HostInfo, ImportResult, PackagesRequest,
        SandboxInfo, events, kind_of_status, lenient::Escaped, paths,
    },
    error::{ErrorKind, Result, root_cause},
    model::{Command, ExecutionId},
    vars::Vars,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use std::{io, time::Duration};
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

    /// The hosts that are reporting in.
    pub async fn hosts(&self) -> Result<Vec<HostInfo>> {
        self.json(self.request(Method::GET, paths::HOSTS)).await
    }

    /// Starts a command whose output is read as it comes.
    pub async fn exec(&self, id: ExecutionId, command: &Command) -> Result<RemoteExecution> {
        let stdin = BASE64_STANDARD.encode(&command.stdin);
        let body = ExecRequest {
            encoding: "base64".into(),
            stdin_base64: Some(Escaped(&stdin)),
            ..exec_request(command)
        };
        let request = self
            .request_for_run(Method::POST, paths::EXEC, id)
            .header("accept", events::MEDIA_TYPE);
        RemoteExecution::begin(self.send(request.json(&body)).await?).await
    }

    /// Cancels the command of that [`RemoteExecution::id`], and returns once it has ended.
    pub async fn cancel(&self, id: ExecutionId, command_id: &str) -> Result<()> {
        let path = paths::for_run(paths::EXEC_BY_ID, id).replace("{execId}", command_id);
        self.send(self.request(Method::DELETE, &path)).await?;
        Ok(())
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
        let request = self.request_for_run(Method::GET, paths::FILES, id);
        let entries: Vec<FileEntry> = self
            .json(request.query(&[("path", path), ("recursive", "true")]))
            .await?;
        Ok(entries.into_iter().map(FileEntry::into_info).collect())
    }

    /// Writes a file, all or nothing.
    pub async fn upload(
        &self,
        id: ExecutionId,
        path: &str,
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let request = self
            .request_for_run(Method::PUT, paths::FILE_RAW, id)
            .query(&[("path", path)]);
        self.send(request.body(Body::wrap_stream(content))).await?;
        Ok(())
    }

    /// A file's size and its content.
    pub async fn download(&self, id: ExecutionId, path: &str) -> Result<(u64, BoxStream<'static, Result<Bytes>>)> {
        let request = self
            .request_for_run(Method::GET, paths::FILE_RAW, id)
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

    pub(crate) async fn check_health(&self) -> Result<()> {
        let request = self.http.get(format!("{}{}", self.base, paths::HEALTH));
        self.send(request.timeout(Duration::from_secs(3))).await?;
        Ok(())
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http
            .request(method, format!("{}{path}", self.base))
            .bearer_auth(self.token.expose_secret())
    }

    fn request_for_run(&self, method: Method, path: &str, id: ExecutionId) -> RequestBuilder {
        self.request(method, &paths::for_run(path, id))
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request).await?.json().await.map_err(broken_reply)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let unreachable = |error| {
            ErrorKind::Unavailable.error(format!(
                "no answer from {} (SANDBOX_URL): {}",
                self.base,
                root_cause(&error)
            ))
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        if status.is_success() {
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
