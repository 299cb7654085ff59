//! Accepts connections, with the time limits that `axum::serve` leaves out.

use super::{
    admission::{MAX_REQUESTS, holding},
    unread::Unread,
};
use crate::task::lock;
use axum::Router;
use futures::TryFutureExt;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    io::AsyncWriteExt,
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
/// For a request's head, and so for an idle connection too. Longer than .NET keeps one in its pool.
const HEAD_LIMIT: Duration = Duration::from_secs(130);
/// For a peer that takes none of what it is sent, or has vanished.
const STALL_LIMIT: Duration = Duration::from_secs(300);
const LINGER: Duration = Duration::from_secs(2);
/// For replies that are under way at shutdown.
const LAST_REPLIES: Duration = Duration::from_secs(5);

/// The connections that have no request under way, longest first, each with the token that closes it.
#[derive(Clone, Default)]
struct Idle(Arc<Mutex<(u64, BTreeMap<u64, CancellationToken>)>>);

/// One connection's entry among them.
struct Place {
    idle: Idle,
    key: Mutex<u64>,
    evicted: CancellationToken,
}

/// Takes it off that list for as long as it lives.
struct Busy(Arc<Place>);

impl Place {
    fn rest(&self) {
        let (last, idle) = &mut *lock(&self.idle.0);
        *last += 1;
        idle.remove(&std::mem::replace(&mut *lock(&self.key), *last));
        idle.insert(*last, self.evicted.clone());
    }

    fn leave(&self) {
        lock(&self.idle.0).1.remove(&lock(&self.key));
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.rest();
    }
}

/// Serves until `stop`, and then lets replies that are under way finish.
pub async fn serve(listener: TcpListener, router: Router, stop: CancellationToken) {
    let (connections, idle, room) = (TaskTracker::new(), Idle::default(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        if accepted.is_err() || room.available_permits() == 0 {
            lock(&idle.0).1.pop_first().into_iter().for_each(|(_, longest)| longest.cancel());
        }
        match accepted {
            Ok((stream, _)) => {
                let Ok(seat) = timeout(LINGER, room.clone().acquire_owned()).await else { continue };
                let place =
                    Arc::new(Place { idle: idle.clone(), key: Mutex::default(), evicted: CancellationToken::new() });
                place.rest();
                let conversation = place.evicted.clone().run_until_cancelled_owned(converse(
                    stream,
                    router.clone(),
                    place,
                    stop.clone(),
                ));
                connections.spawn(async move { (conversation.await, seat).0 });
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

async fn converse(mut stream: TcpStream, router: Router, place: Arc<Place>, stop: CancellationToken) {
    // Failing to tune a connection is no reason to refuse it.
    let _ = stream.set_nodelay(true);
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, STALL_LIMIT.as_millis() as u32);
    let _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
    let _ = rustix::net::sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60));
    {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_LIMIT).max_header_size(MAX_HEAD);
        let router = TowerToHyperService::new(router);
        let service = service_fn(|request| {
            place.leave();
            let busy = Busy(place.clone());
            let (request, unread) = Unread::watch(request);
            router.call(request).and_then(|mut response| async {
                unread.settle(&mut response).await;
                Ok(holding(response, busy))
            })
        });
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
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
