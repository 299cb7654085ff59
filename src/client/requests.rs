//! The client, how it sends a request, and its requests about a whole sandbox.

use super::{execution::broken_reply, options::CreateOptions, sockets::PortConnection};
use crate::{
    api::{
        DestroyResult, ErrorBody, HostInfo, PackagesRequest, SandboxInfo, SecretValueRequest, kind_of_status, paths,
        websocket::{self, WebSocket},
    },
    error::{ErrorKind, Result, root_cause},
    model::{ExecutionId, Scope},
    vars::Vars,
};
use futures::future::{BoxFuture, Shared};
use reqwest::{Method, RequestBuilder, Response, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use std::time::Duration;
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
    pub(super) scope: Scope,
}

/// The client of a daemon that may still be starting, in this process.
pub type ReadyClient = Shared<BoxFuture<'static, Result<Client>>>;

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

    pub(super) async fn open_websocket(&self, request: RequestBuilder) -> Result<WebSocket> {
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
