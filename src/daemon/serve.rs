//! The single daemon, the gateway and the host, as the environment describes them.

use crate::{
    Client, ErrorKind, Result, Sandboxes, config, e2b,
    error::Doing,
    fleet::{FleetHost, Gateway},
    http,
    vars::Vars,
};
use futures::future::join_all;
use sd_notify::NotifyState;
use secrecy::ExposeSecret;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

type Server = (TcpListener, http::Router);

/// Serves the HTTP API, as the environment says, until `stop` completes. It then ends all commands,
/// removes all containers, and keeps the runs' work for the next daemon.
pub async fn serve(stop: impl Future<Output = ()>) -> Result<()> {
    let vars = Vars::from_env();
    let settings = config::sandboxes(&vars)?;
    let http = config::http(&vars)?;
    let e2b = config::e2b(&vars)?;
    let sandboxes = Sandboxes::start(settings).await?;
    match listen_for_all(http::router(sandboxes.clone(), http.token.clone()), http, e2b).await {
        Ok(servers) => serve_until(servers, stop, sandboxes.shutdown()).await,
        Err(error) => sandboxes.shutdown().await.and(Err(error)),
    }
}

/// Serves the same API for a fleet.
pub async fn serve_gateway(stop: impl Future<Output = ()>) -> Result<()> {
    let vars = Vars::from_env();
    let settings = config::fleet(&vars)?;
    let http = config::http(&vars)?;
    let e2b = config::e2b(&vars)?;
    let router = http::gateway::router(Gateway::start(&settings).await?, http.token.clone());
    serve_until(listen_for_all(router, http, e2b).await?, stop, async { Ok(()) }).await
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

/// Listens for the API, and for E2B's if that is on.
async fn listen_for_all(
    api: http::Router,
    http: http::Settings,
    e2b: Option<config::E2bSettings>,
) -> Result<Vec<Server>> {
    let Some(e2b) = e2b else {
        return Ok(vec![(listen(http.address).await?, api)]);
    };
    let e2b_listener = bind((http.address.ip(), e2b.port).into(), "SANDBOX_E2B_PORT").await?;
    tracing::info!(address = %e2b_listener.local_addr().doing("listen")?, "serving E2B's API");
    let listener = listen(http.address).await?;
    let own_address = reachable(listener.local_addr().doing("listen")?);
    let client = Client::new(&own_address.to_string(), http.token.expose_secret())?;
    Ok(vec![
        (listener, api),
        (e2b_listener, e2b::router(client, e2b, http.token)),
    ])
}

pub(super) async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = bind(address, "PORT").await?;
    tracing::info!(address = %listener.local_addr().unwrap_or(address), "listening");
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    Ok(listener)
}

async fn bind(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    let refused =
        |error| ErrorKind::Setup.error(format!("can't listen on {address} (SANDBOX_BIND, {setting}): {error}"));
    TcpListener::bind(address).await.map_err(refused)
}

pub(super) async fn serve_until(
    servers: Vec<Server>,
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
    let serve = |(listener, router)| http::serve(listener, router, stopping.clone());
    let (_, result) = tokio::join!(join_all(servers.into_iter().map(serve)), shutdown);
    result
}

/// The address by which this machine reaches a listener.
fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

/// Asks the daemon that the environment describes for `/health`.
pub async fn check_health() -> Result<()> {
    let address = reachable(config::listen_address(&Vars::from_env())?);
    let Err(problem) = Client::new(&address.to_string(), "")?.check_health().await else {
        return Ok(());
    };
    Err(ErrorKind::Unavailable.error(format!("no healthy daemon at {address}: {problem}")))
}
