//! The connection to NATS, and the names and timeouts that hosts and gateways share.

use super::messages::encode;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use async_nats::{Auth, AuthError, Client, ConnectOptions, Event, Message};
use percent_encoding::percent_decode_str;
use std::{path::PathBuf, sync::atomic::Ordering, time::Duration};
use url::Url;

pub const RUNS_STREAM: &str = "sandbox-runs";
pub const HOSTS_BUCKET: &str = "sandbox-hosts";
/// A host is lost once a gateway with a working connection has had no heartbeat from it for this long.
pub const HOST_TIMEOUT: Duration = Duration::from_secs(10);
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// How long one request to NATS may take.
pub const NATS_TIMEOUT: Duration = Duration::from_secs(4);
/// The largest payload of a call's frame.
pub const MAX_CHUNK_BYTES: usize = 256 << 10;

pub struct Settings {
    /// The URLs may hold a login, so this struct must not implement `Debug`.
    pub servers: Vec<Url>,
    pub credentials_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub replicas: usize,
    pub pool: String,
    pub claim_timeout: Duration,
    pub drain_timeout: Duration,
}

/// Whether the text can be one word of a NATS subject.
pub fn is_pool_name(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// Only the first connection can fail. After that, the client reconnects by itself for as long as it takes.
pub async fn connect(settings: &Settings, inbox: String) -> Result<Client> {
    crate::task::install_tls();
    let mut options = match settings.token_file.clone() {
        Some(file) => ConnectOptions::with_auth_callback(move |_| {
            let mut auth = Auth::new();
            let token = std::fs::read_to_string(&file)
                .map_err(|error| AuthError::new(format!("SANDBOX_NATS_TOKEN_FILE: {error}")));
            std::future::ready(token.map(|token| {
                auth.token = Some(token.trim_start_matches('\u{feff}').trim().into());
                auth
            }))
        }),
        None => ConnectOptions::new(),
    };
    if let Some(file) = &settings.credentials_file {
        let unusable = |error| ErrorKind::Setup.error(format!("SANDBOX_NATS_CREDS_FILE: {error}"));
        options = options.credentials_file(file).await.map_err(unusable)?;
    }
    let mut addresses = Vec::new();
    for mut server in settings.servers.iter().cloned() {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        if let Some(password) = server.password() {
            options = options.user_and_password(decoded(server.username()), decoded(password));
        }
        let _ = server.set_username("").and(server.set_password(None));
        addresses.push(server.to_string());
    }
    let wants_tls = settings.ca_file.is_some() || settings.servers.iter().any(|server| server.scheme() == "tls");
    let options = settings
        .ca_file
        .iter()
        .cloned()
        .fold(options, ConnectOptions::add_root_certificates);
    let options = options
        .require_tls(wants_tls)
        .custom_inbox_prefix(inbox)
        .request_timeout(Some(NATS_TIMEOUT));
    let options = options
        .ping_interval(HEARTBEAT_INTERVAL * 2)
        .client_capacity(64)
        .max_reconnects(None);
    let options = options.reconnect_delay_callback(|attempts| Duration::from_millis(100) * attempts.min(10) as u32);
    let options = options.event_callback(|event| async move {
        if matches!(event, Event::Connected) {
            tracing::info!("connected to NATS")
        } else {
            tracing::warn!(%event, "NATS")
        }
    });
    let refused = |error| {
        ErrorKind::Setup.error(format!(
            "can't connect to NATS at {} (SANDBOX_NATS_URL): {error}",
            addresses.join(", ")
        ))
    };
    let client = options.connect(&addresses).await.map_err(refused)?;
    if client.server_info().max_payload < 2 * MAX_CHUNK_BYTES {
        return Err(ErrorKind::Setup.error("NATS's max_payload must be 512KB or more"));
    }
    Ok(client)
}

pub fn unavailable(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Unavailable
        .error(format!("the fleet can't be reached: {cause}"))
        .with_code(ErrorCode::FleetUnavailable)
}

/// Limits the time of a request to NATS, including any wait for a reconnection.
pub async fn with_timeout<T, E: std::fmt::Display>(request: impl IntoFuture<Output = Result<T, E>>) -> Result<T> {
    tokio::time::timeout(NATS_TIMEOUT, request)
        .await
        .map_err(|_| unavailable("NATS does not answer"))?
        .map_err(unavailable)
}

/// A client uses a new connection whenever this number changes.
pub fn connection_count(client: &Client) -> u64 {
    client.statistics().connects.load(Ordering::Relaxed)
}

/// Replies only into that pool's inbox. Otherwise a host could make a gateway publish on any subject.
pub async fn reply_to_host(client: &Client, request: &Message, pool: &str, answer: &impl serde::Serialize) {
    if let Some(subject) = &request.reply
        && subject.starts_with(&format!("sbx.{pool}.down.inbox."))
    {
        let _ = with_timeout(client.publish(subject.clone(), encode(answer))).await;
    }
}

/// A random name for a process, a ticket or a call.
pub fn new_name() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
