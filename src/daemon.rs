//! Wires the parts together, and orders start-up and shutdown.

use crate::{
    ErrorKind, Result, Sandboxes,
    config::{self, Vars},
    http,
};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};
use tokio::net::{TcpListener, TcpStream};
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

    let stopping = CancellationToken::new();
    let shutdown = async {
        stop.await;
        tracing::info!("stopping");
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
    let ask = async {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
        tokio::spawn(connection);
        let request = hyper::Request::get("/health").header("host", address.to_string()).body(Empty::<&[u8]>::new())?;
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(sender.send_request(request).await?.status())
    };
    let problem = match tokio::time::timeout(Duration::from_secs(3), ask).await {
        Ok(Ok(status)) if status.is_success() => return Ok(()),
        Ok(Ok(status)) => status.to_string(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no answer".into(),
    };
    Err(ErrorKind::Unavailable.error(format!("no healthy daemon at {address}: {problem}")))
}
