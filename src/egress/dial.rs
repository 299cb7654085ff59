//! Decides on a destination, and connects to it.

use super::policy::{Decision, LoggedRequest, Policy};
use hyper::{Method, StatusCode, Uri};
use std::{io::Write, net::SocketAddr, time::Duration};
use tokio::{
    net::{TcpStream, lookup_host},
    sync::Semaphore,
    time::timeout,
};
use url::Host;

pub const ALLOWED: &str = "on the allowlist";
const LOOKUP_LIMIT: Duration = Duration::from_secs(15);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const MAX_ADDRESSES: usize = 4;
/// Each takes a thread, and the container has few.
static LOOKUPS: Semaphore = Semaphore::const_new(8);

#[derive(Clone)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
    /// What is reported beside the host.
    pub request: Option<LoggedRequest>,
}

/// What a client is told instead.
pub struct Refusal(pub StatusCode, pub String);

impl Destination {
    pub fn for_request(&self, method: &Method, uri: &Uri) -> Self {
        let request = LoggedRequest {
            method: format!("{:.32}", method.as_str()),
            path: format!("{:.500}", uri.path()),
            ..LoggedRequest::default()
        };
        Self {
            request: Some(request),
            ..self.clone()
        }
    }

    pub fn note_secrets(&mut self, names: &[String]) {
        if let Some(request) = self.request.as_mut().filter(|_| !names.is_empty()) {
            request.secret = Some(format!("{:.500}", names.join(",")));
        }
    }

    /// Tells the daemon.
    pub fn report(&self, allowed: bool, reason: &str) {
        self.report_with_status(allowed, reason, None);
    }

    pub fn report_answer(&self, status: StatusCode) {
        self.report_with_status(true, ALLOWED, Some(status));
    }

    fn report_with_status(&self, allowed: bool, reason: &str, status: Option<StatusCode>) {
        let decision = Decision {
            host: self.host.to_string(),
            port: self.port,
            allowed,
            reason: format!("{reason:.400}"),
            request: self.request.clone().map(|request| LoggedRequest {
                status: status.map(u16::from),
                ..request
            }),
        };
        let _ = writeln!(std::io::stdout(), "{}", serde_json::json!(decision));
    }

    pub fn refuse(&self, reason: &str) -> Refusal {
        self.refuse_with(StatusCode::FORBIDDEN, reason)
    }

    pub fn refuse_with(&self, status: StatusCode, reason: &str) -> Refusal {
        self.report_with_status(false, reason, Some(status));
        Refusal(status, format!("egress to {self} is refused: {reason}"))
    }

    pub fn fail(&self, cause: impl std::fmt::Display) -> Refusal {
        let status = StatusCode::BAD_GATEWAY;
        self.report_with_status(true, &format!("{ALLOWED}, but {cause}"), Some(status));
        Refusal(status, format!("egress to {self} failed: {cause}"))
    }

    /// A connection to it, or to the upstream proxy if there is one. A name that is not allowed is
    /// never looked up, since a lookup carries data out too.
    pub async fn dial(&self, policy: &Policy) -> Result<TcpStream, Refusal> {
        if !policy.allows(&self.host, self.port) {
            return Err(self.refuse("not on the allowlist"));
        }
        let name = policy
            .upstream
            .as_ref()
            .map_or_else(|| self.to_string(), |upstream| upstream.address.clone());
        let mut addresses = self.look_up(name).await?;
        if policy.upstream.is_none() {
            let first = addresses
                .first()
                .map(|address| address.ip().to_string())
                .unwrap_or_default();
            addresses.retain(|address| policy.allows_address(address.ip()));
            if addresses.is_empty() {
                return Err(self.refuse(&format!(
                    "its address {first} is in a special range that SANDBOX_EGRESS_ALLOW_CIDRS does not list"
                )));
            }
        }
        addresses.retain(|address| !policy.denies_address(address.ip()));
        if addresses.is_empty() {
            return Err(self.refuse("its address is in the run's egress.deny"));
        }
        // Container networks seldom route IPv6.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let mut cause = String::new();
        for address in addresses.iter().take(MAX_ADDRESSES) {
            match timeout(CONNECT_LIMIT, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => {
                    let _ = stream.set_nodelay(true);
                    return Ok(stream);
                }
                Ok(Err(error)) => cause = error.to_string(),
                Err(_) => cause = "no answer".into(),
            }
        }
        Err(self.fail(format!("it can't be reached: {cause}")))
    }

    async fn look_up(&self, name: String) -> Result<Vec<SocketAddr>, Refusal> {
        // It gets a task of its own, so that a client who leaves does not free the permit while a thread is still busy.
        let lookup = async {
            let permit = LOOKUPS.acquire().await;
            tokio::spawn(async move {
                let _permit = permit;
                lookup_host(name).await.map(Iterator::collect)
            })
            .await?
        };
        let found = timeout(LOOKUP_LIMIT, lookup)
            .await
            .unwrap_or_else(|late| Err(late.into()));
        found.map_err(|error| self.fail(format!("it can't be resolved: {error}")))
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}
