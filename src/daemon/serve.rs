//! The single daemon, the gateway and the host, as the environment describes them.

use crate::{
    Client, ErrorKind, Result, Sandboxes, config,
    fleet::{FleetHost, Gateway},
    http,
    vars::Vars,
};
use sd_notify::NotifyState;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// Serves the HTTP API, as the environment says, until `stop` completes. It then ends all commands,
/// removes all containers, and keeps the runs' work for the next daemon.
pub async fn serve(stop: impl Future<Output = ()>) -> Result<()> {
    let vars = Vars::from_env();
    let settings = config::sandboxes(&vars)?;
    let http::Settings { address, token } = config::http(&vars)?;
    let sandboxes = Sandboxes::start(settings).await?;
    match listen(address).await {
        Ok(listener) => {
            serve_until(
                listener,
                http::router(sandboxes.clone(), token),
                stop,
                sandboxes.shutdown(),
            )
            .await
        }
        Err(error) => sandboxes.shutdown().await.and(Err(error)),
    }
}

/// Serves the same API for a fleet.
pub async fn serve_gateway(stop: impl Future<Output = ()>) -> Result<()> {
    let vars = Vars::from_env();
    let settings = config::fleet(&vars)?;
    let http::Settings { address, token } = config::http(&vars)?;
    let router = http::gateway::router(Gateway::start(&settings).await?, token);
    serve_until(listen(address).await?, router, stop, async { Ok(()) }).await
}

/// Runs sandboxes for a fleet.
pub async fn serve_host(stop: impl Future<Output = ()>) -> Result<()> {
    let vars = Vars::from_env();
    // A host never adopts, whatever a profile says.
    let vars = vars.with_defaults(&[("SANDBOX_ON_RESTART", "purge")]);
    let fleet = config::fleet(&vars)?;
    let settings = config::sandboxes(&vars)?;
    if settings.registry.adopt_on_restart {
        return Err(
            ErrorKind::Setup.error("SANDBOX_ON_RESTART=adopt is for a single daemon: a host lets its runs end instead")
        );
    }
    let host = FleetHost::start(&fleet, settings, http::host_router).await?;
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    host.serve(stop).await
}

pub(super) async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let refused = |error| ErrorKind::Setup.error(format!("can't listen on {address} (SANDBOX_BIND, PORT): {error}"));
    let listener = TcpListener::bind(address).await.map_err(refused)?;
    tracing::info!(address = %listener.local_addr().unwrap_or(address), "listening");
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    Ok(listener)
}

pub(super) async fn serve_until(
    listener: TcpListener,
    router: http::Router,
    stop: impl Future<Output = ()>,
    shutdown: impl Future<Output = Result<()>>,
) -> Result<()> {
    let stopping = CancellationToken::new();
    let shutdown = async {
        stop.await;
        tracing::info!("stopping");
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        stopping.cancel();
        shutdown.await
    };
    let ((), result) = tokio::join!(http::serve(listener, router, stopping.clone()), shutdown);
    result
}

/// Asks the daemon that the environment describes for `/health`.
pub async fn check_health() -> Result<()> {
    let mut address = config::listen_address(&Vars::from_env())?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            IpAddr::V4(Ipv4Addr::LOCALHOST)
        } else {
            IpAddr::V6(Ipv6Addr::LOCALHOST)
        });
    }
    let Err(problem) = Client::new(&address.to_string(), "")?.check_health().await else {
        return Ok(());
    };
    Err(ErrorKind::Unavailable.error(format!("no healthy daemon at {address}: {problem}")))
}
