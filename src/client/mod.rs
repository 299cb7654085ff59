//! A typed client for the HTTP API.

mod exec;
mod files;
mod types;

pub use exec::{RemoteEvent, RemoteExecution};
pub use types::{CreateOptions, FileInfo, RemoteExit, SandboxInfo};

use crate::{
    ExecutionId, HostInfo,
    error::{Error, ErrorKind, Result, root_cause},
    vars::Vars,
};
use reqwest::{Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use std::time::Duration;
use types::Failure;
use url::Url;

/// Talks to a daemon or a gateway. Clones share their connections.
///
/// ```no_run
/// use sandbox_executor::{Client, Command, CreateOptions, ExecutionId, RemoteEvent};
///
/// # async fn example() -> sandbox_executor::Result<()> {
/// let (client, id) = (Client::from_env()?, ExecutionId::random());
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
    /// Without a final slash.
    base: String,
    token: String,
}

impl Client {
    /// `url` is the daemon's, such as `http://127.0.0.1:8080`.
    pub fn new(url: &str, token: impl Into<String>) -> Result<Self> {
        let url = Url::parse(&if url.contains("://") { url.into() } else { format!("http://{url}") }).ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme()) && url.password().is_none());
        let url = url.ok_or_else(|| ErrorKind::Setup.error("SANDBOX_URL must be like http://127.0.0.1:8080"))?;
        crate::task::install_tls();
        // No proxy from the environment, which would be shown the token.
        let mut http = reqwest::Client::builder().no_proxy().connect_timeout(Duration::from_secs(10));
        if url.scheme() == "http" {
            // A machine may have no CAs at all.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(|error| ErrorKind::Setup.error(root_cause(&error)))?;
        Ok(Self { http, base: url.as_str().trim_end_matches('/').into(), token: token.into() })
    }

    /// From `SANDBOX_URL`, and `SANDBOX_API_TOKEN`, `SANDBOX_API_TOKEN_FILE` or `SANDBOX_RUN_TOKEN`.
    pub fn from_env() -> Result<Self> {
        let vars = Vars::from_env();
        let token = vars.secret("SANDBOX_API_TOKEN")?.or(vars.secret("SANDBOX_RUN_TOKEN")?);
        let token = token.ok_or_else(|| ErrorKind::Setup.error("set SANDBOX_API_TOKEN to the daemon's token"))?;
        Self::new(vars.text("SANDBOX_URL")?.unwrap_or("http://127.0.0.1:8080"), token)
    }

    /// The sandbox of that id, which is made if there is none.
    pub async fn create(&self, id: ExecutionId, options: &CreateOptions) -> Result<SandboxInfo> {
        self.json(self.request(Method::POST, "sandboxes").json(&options.to_json(id))).await
    }

    /// All sandboxes, oldest first.
    pub async fn list(&self) -> Result<Vec<SandboxInfo>> {
        self.json(self.request(Method::GET, "sandboxes")).await
    }

    /// Ends a run. If its workspace was to be saved and is still waiting for that, the reason is returned.
    pub async fn destroy(&self, id: ExecutionId) -> Result<Option<String>> {
        let ended: serde_json::Value = self.json(self.of_run(Method::DELETE, id, "")).await?;
        Ok(ended["warning"].as_str().map(Into::into))
    }

    /// The hosts that are reporting in.
    pub async fn hosts(&self) -> Result<Vec<HostInfo>> {
        self.json(self.request(Method::GET, "hosts")).await
    }

    pub(crate) async fn check_health(&self) -> Result<()> {
        self.send(self.http.get(format!("{}/health", self.base)).timeout(Duration::from_secs(3))).await.map(drop)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1/{path}", self.base)).bearer_auth(&self.token)
    }

    fn of_run(&self, method: Method, id: ExecutionId, rest: &str) -> RequestBuilder {
        self.request(method, &format!("sandboxes/{id}{rest}"))
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request).await?.json().await.map_err(broken)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let unreachable = |error| {
            ErrorKind::Unavailable.error(format!("no answer from {} (SANDBOX_URL): {}", self.base, root_cause(&error)))
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let kind = match status.as_u16() {
            400 | 416 => ErrorKind::Invalid,
            401 => {
                return Err(ErrorKind::Forbidden.error("unauthorized: the daemon does not take this SANDBOX_API_TOKEN"));
            }
            403 => ErrorKind::Forbidden,
            404 => ErrorKind::NotFound,
            409 => ErrorKind::Conflict,
            413 => ErrorKind::TooLarge,
            429 => ErrorKind::Busy,
            503 => ErrorKind::Unavailable,
            507 => ErrorKind::NoSpace,
            _ => ErrorKind::Failed,
        };
        let Ok(Failure { error, code, output, hint }) = response.json().await else {
            return Err(kind.error(format!("{} answered {status}", self.base)));
        };
        let error = code.into_iter().fold(kind.error(error), Error::with_remote_code);
        let error = hint.into_iter().fold(error, Error::with_hint);
        Err(output.into_iter().fold(error, Error::with_output))
    }
}

fn broken(error: impl std::error::Error) -> Error {
    ErrorKind::Unavailable.error(format!("the daemon's reply broke off or makes no sense: {}", root_cause(&error)))
}
