//! Wires the parts together, and orders start-up and shutdown.

use crate::{
    Client, ErrorKind, Result, Sandboxes,
    config::{self, Vars},
    http,
};
use sd_notify::NotifyState;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// Serves the HTTP API, as the environment says, until `stop` completes. It then ends all commands
/// and destroys all sandboxes.
pub async fn serve(stop: impl Future<Output = ()>) -> Result<()> {
    let vars = Vars::new(std::env::vars_os());
    let (settings, http::Settings { address, token }) = (config::sandboxes(&vars)?, config::http(&vars)?);
    let sandboxes = Sandboxes::start(settings).await?;
    let listener = match TcpListener::bind(address).await {
        Ok(listener) => listener,
        Err(error) => {
            sandboxes.shutdown().await?;
            return Err(ErrorKind::Setup.error(format!("can't listen on {address} (SANDBOX_BIND, PORT): {error}")));
        }
    };
    tracing::info!(address = %listener.local_addr().unwrap_or(address), "listening");
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let stopping = CancellationToken::new();
    let shutdown = async {
        stop.await;
        tracing::info!("stopping");
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        stopping.cancel();
        sandboxes.shutdown().await
    };
    tokio::join!(http::serve(listener, http::router(sandboxes.clone(), token), stopping.clone()), shutdown).1
}

/// Asks the daemon that the environment describes for `/health`.
pub async fn check_health() -> Result<()> {
    let mut address = config::listen_address(&Vars::new(std::env::vars_os()))?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            IpAddr::V4(Ipv4Addr::LOCALHOST)
        } else {
            IpAddr::V6(Ipv6Addr::LOCALHOST)
        });
    }
    let Err(problem) = Client::new(&address.to_string(), "")?.check_health().await else { return Ok(()) };
    Err(ErrorKind::Unavailable.error(format!("no healthy daemon at {address}: {problem}")))
}
