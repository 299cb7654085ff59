//! Many machines behind one API, on NATS JetStream. The only user of `async-nats`.
//!
//! ```text
//! sbx.<pool>.queue                         ids of runs that wait (stream sandbox-runs)
//! sbx.<pool>.up.offer.<ticket>             a host to the gateway that waits: "I can take it"
//! sbx.<pool>.up.ledger                     a host to any gateway, about its claims
//! sbx.<pool>.down.call.<host>.<call>       a request's frames
//! sbx.<pool>.up.call.<gateway>.<call>      its reply's frames
//! sbx.<pool>.down.inbox.*                  answers to hosts
//! bucket sandbox-hosts:  <pool>.<host>     presence
//! bucket sandbox-claims: run.<id>, key.<hash>
//! ```
//!
//! `<host>` and `<gateway>` name a process, so a restarted one is a stranger. Only gateways write
//! claims, which is what lets permissions keep a host to its pool.

mod calls;
mod claim;
mod claims;
mod gateway;
mod host;
mod messages;
mod placement;
mod presence;
mod streams;

pub use calls::Chunks;
pub use gateway::Gateway;
pub use host::{Host, Router};
pub use messages::{Answer, Ask};

use crate::error::{Error, ErrorCode, ErrorKind, Result};
use async_nats::{Auth, AuthError, Client, ConnectOptions, Event};
use percent_encoding::percent_decode_str;
use std::{path::PathBuf, time::Duration};
use url::Url;

const RUNS: &str = "sandbox-runs";
const HOSTS: &str = "sandbox-hosts";
/// A host that a gateway has not heard of for this long, while it could hear, is lost.
const LEASE: Duration = Duration::from_secs(10);
const BEAT: Duration = Duration::from_secs(2);
/// For one question to NATS.
const PATIENCE: Duration = Duration::from_secs(4);

pub struct Settings {
    /// They may hold a login.
    pub servers: Vec<Url>,
    pub credentials_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub replicas: usize,
    pub pool: String,
    pub claim_timeout: Duration,
    pub drain_timeout: Duration,
}

/// Whether it can stand in a subject.
pub fn is_pool_name(text: &str) -> bool {
    (1..=63).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// After the first time, it connects again by itself for as long as it takes.
async fn connect(settings: &Settings, inbox: String) -> Result<Client> {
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
    let options = settings.ca_file.iter().cloned().fold(options, ConnectOptions::add_root_certificates);
    let options = options.require_tls(wants_tls).custom_inbox_prefix(inbox).request_timeout(Some(PATIENCE));
    let options = options.ping_interval(BEAT * 2).client_capacity(64).max_reconnects(None);
    let options = options.reconnect_delay_callback(|attempts| Duration::from_millis(100) * attempts.min(10) as u32);
    let options = options.event_callback(|event| async move {
        if matches!(event, Event::Connected) {
            tracing::info!("connected to NATS")
        } else {
            tracing::warn!(%event, "NATS")
        }
    });
    let refused = |error| {
        ErrorKind::Setup.error(format!("can't connect to NATS at {} (SANDBOX_NATS_URL): {error}", addresses.join(", ")))
    };
    let client = options.connect(&addresses).await.map_err(refused)?;
    if client.server_info().max_payload < 2 * calls::CHUNK {
        return Err(ErrorKind::Setup.error("NATS's max_payload must be 512KB or more"));
    }
    Ok(client)
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Unavailable.error(format!("the fleet can't be reached: {cause}")).with_code(ErrorCode::FleetUnavailable)
}

/// Gives a question to NATS its time, which may also go into waiting for a connection.
async fn ask<T, E: std::fmt::Display>(question: impl IntoFuture<Output = Result<T, E>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, question)
        .await
        .map_err(|_| unavailable("NATS does not answer"))?
        .map_err(unavailable)
}

fn new_name() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
