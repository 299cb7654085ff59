//! Accepts connections, with the time limits that `axum::serve` leaves out.

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use std::time::Duration;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// For a request's head, and so for an idle connection too. Longer than .NET keeps one in its pool.
const HEAD_LIMIT: Duration = Duration::from_secs(130);
/// For a peer that takes none of what it is sent, or has vanished.
const STALL_LIMIT: Duration = Duration::from_secs(300);
const LINGER: Duration = Duration::from_secs(2);
/// For replies that are under way at shutdown.
const LAST_REPLIES: Duration = Duration::from_secs(5);

/// Serves until `stop`, and then lets replies that are under way finish.
pub async fn serve(listener: TcpListener, router: Router, stop: CancellationToken) {
    let connections = TaskTracker::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => drop(connections.spawn(converse(stream, router.clone(), stop.clone()))),
            Err(error) => {
                tracing::warn!(%error, "can't accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    let _ = timeout(LAST_REPLIES, connections.wait()).await;
}

async fn converse(mut stream: TcpStream, router: Router, stop: CancellationToken) {
    // Failing to tune a connection is no reason to refuse it.
    let _ = stream.set_nodelay(true);
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, STALL_LIMIT.as_millis() as u32);
    let _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
    let _ = rustix::net::sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60));
    {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_LIMIT);
        let mut connection =
            std::pin::pin!(builder.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router)));
        if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
            return;
        }
    }
    // Closing with a refused body unread would reset the connection before the client has read why.
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
