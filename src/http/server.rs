//! Accepts connections, with the time limits that `axum::serve` leaves out.

use super::{
    idle_connections::{IdleConnections, TrackedConnection},
    request_limit::{MAX_REQUESTS, holding},
    unread::Unread,
    upgrade::{Takeover, take_takeover},
};
use crate::task::lock;
use axum::Router;
use futures::{FutureExt, TryFutureExt};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use std::{
    io::Cursor,
    pin::Pin,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub struct Settings {
    pub address: std::net::SocketAddr,
    pub token: secrecy::SecretString,
}

/// Past this, a new connection takes the place of the one that has been without a request longest.
const MAX_CONNECTIONS: usize = MAX_REQUESTS + 1024;
const MAX_HEAD: usize = 64 << 10;
/// How long a request's head may take, and so how long a connection may be idle. .NET's pool closes its own earlier.
const HEAD_LIMIT: Duration = Duration::from_secs(130);
/// How long a peer may take none of what it is sent.
const STALL_LIMIT: Duration = Duration::from_secs(300);
const LINGER: Duration = Duration::from_secs(2);
/// How long shutdown waits for the replies that are under way.
const LAST_REPLIES: Duration = Duration::from_secs(5);

/// Serves until `stop`, and then lets replies that are under way finish.
pub async fn serve(listener: TcpListener, router: Router, stop: CancellationToken) {
    let connections = TaskTracker::new();
    let idle = IdleConnections::default();
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        // Accepting fails when the process has no descriptor left, and closing a connection frees one.
        if accepted.is_err() || permits.available_permits() == 0 {
            idle.evict_oldest();
        }
        match accepted {
            Ok((stream, _)) => {
                let Ok(permit) = timeout(LINGER, permits.clone().acquire_owned()).await else {
                    continue;
                };
                let tracked = idle.track();
                let evicted = tracked.evicted.clone();
                let serving = serve_connection(stream, router.clone(), tracked, stop.clone());
                connections.spawn(async move {
                    evicted.run_until_cancelled(serving).await;
                    drop(permit);
                });
            }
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

async fn serve_connection(stream: TcpStream, router: Router, tracked: Arc<TrackedConnection>, stop: CancellationToken) {
    // Failing to tune a connection is no reason to refuse it.
    let _ = stream.set_nodelay(true);
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, STALL_LIMIT.as_millis() as u32);
    let _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
    let _ = rustix::net::sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60));

    let router = TowerToHyperService::new(router);
    let takeover: Arc<Mutex<Option<Takeover>>> = Arc::default();
    let takeover_slot = takeover.clone();
    let service = service_fn(move |request| {
        let busy = tracked.begin_request();
        let takeover_slot = takeover_slot.clone();
        let (request, unread) = Unread::watch(request);
        let reply = router.call(request).and_then(|mut response| async move {
            unread.settle(&mut response).await;
            let mut response = holding(response, busy);
            *lock(&takeover_slot) = take_takeover(&mut response);
            Ok(response)
        });
        reply.boxed()
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_LIMIT)
        .max_header_size(MAX_HEAD)
        .serve_connection(TokioIo::new(stream), service);
    let Some(served) = stop.run_until_cancelled(&mut connection).await else {
        Pin::new(&mut connection).graceful_shutdown();
        let _ = connection.await;
        return;
    };
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    let mut stream = io.into_inner();
    let takeover = lock(&takeover).take();
    if let Some(takeover) = takeover.filter(|_| served.is_ok()) {
        let (reader, writer) = stream.into_split();
        // The peer may have sent its first messages right after its request.
        let reader = Cursor::new(read_buf).chain(reader);
        return takeover(Box::new(tokio::io::join(reader, writer))).await;
    }
    // Closing with a refused body unread would reset the connection before the client has read why.
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
