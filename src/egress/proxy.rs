//! The HTTP proxy of one run.

use super::{
    READY,
    dial::{ALLOWED, Destination, Refusal},
    idle,
    intercept::{InterceptedTunnel, Interceptor},
    outbound::{Answer, MAX_BUFFER, Outbound, Tunnel, answer_for, drop_hop_headers},
    policy::{Policy, parse_host},
    setup, tunnel,
};
use crate::{
    error::{Doing, Result},
    protocol::{EGRESS_FOLDER_IN_PROXY, SOCKET_NAME},
};
use http_body_util::{Either, Full};
use hyper::{
    Method, Request, Response, StatusCode, Uri, Version,
    body::Incoming,
    header::{self, HeaderValue},
    server::conn::http1,
    service::service_fn,
    upgrade,
};
use hyper_util::rt::TokioIo;
use std::{convert::Infallible, io, path::Path, sync::Arc, time::Duration};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    sync::Semaphore,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

const MAX_CONNECTIONS: usize = 256;
const BUSY: &[u8] =
    b"HTTP/1.1 503 Too many connections\r\nconnection: close\r\ncontent-length: 0\r\nretry-after: 1\r\n\r\n";

/// Is the proxy of an egress container.
///
/// The daemon runs its own executable in that container, with the one argument `egress-proxy`. A
/// program that embeds [`Sandboxes`](crate::Sandboxes) and sets `SANDBOX_EGRESS_ALLOW` must answer
/// that argument by calling this.
pub async fn serve_egress() -> Result<()> {
    let (policy, interceptor) = setup::read()?;
    let policy = Arc::new(policy);
    let socket = Path::new(EGRESS_FOLDER_IN_PROXY).join(SOCKET_NAME);
    // That of an earlier container of this run.
    let _ = std::fs::remove_file(&socket);
    let listener = UnixListener::bind(socket).doing("listen")?;
    println!("{READY}");

    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let place = room.clone().try_acquire_owned();
        let policy = policy.clone();
        let interceptor = interceptor.clone();
        tokio::spawn(async move {
            match place {
                Ok(_held) => converse(client, policy, interceptor).await,
                Err(_) => drop(client.write_all(BUSY).await),
            }
        });
    }
}

/// One client's connection.
#[derive(Clone)]
struct Conversation {
    outbound: Outbound,
    interceptor: Option<Arc<Interceptor>>,
}

async fn converse(client: UnixStream, policy: Arc<Policy>, interceptor: Option<Arc<Interceptor>>) {
    let (client, idle) = idle::watch(client, policy.idle_limit);
    let outbound = Outbound {
        policy,
        tunnels: TaskTracker::new(),
        over: CancellationToken::new(),
    };
    let _ends_all = outbound.over.clone().drop_guard();
    let conversation = Conversation { outbound, interceptor };
    let service = service_fn(|request| {
        let conversation = conversation.clone();
        async move { or_refusal(conversation.answer(request).await) }
    });
    let served = async {
        let mut builder = http1::Builder::new();
        let connection = builder
            .max_buf_size(MAX_BUFFER)
            .serve_connection(TokioIo::new(client), service);
        let _ = connection.with_upgrades().await;
        conversation.outbound.tunnels.close();
        conversation.outbound.tunnels.wait().await;
    };
    tokio::select! {
        () = served => {}
        () = idle => {}
    }
}

fn or_refusal(answer: Result<Answer, Refusal>) -> Result<Answer, Infallible> {
    Ok(answer.unwrap_or_else(answer_for))
}

impl Conversation {
    async fn answer(&self, request: Request<Incoming>) -> Result<Answer, Refusal> {
        let uri = request.uri();
        let is_tunnel = request.method() == Method::CONNECT;
        let port = if is_tunnel {
            uri.port_u16()
        } else {
            (uri.scheme_str() == Some("http")).then(|| uri.port_u16().unwrap_or(80))
        };
        let Some((host, port)) = uri.host().and_then(parse_host).zip(port) else {
            return Err(Refusal(
                StatusCode::BAD_REQUEST,
                "this is a proxy: send CONNECT host:port, or a whole http:// URL".into(),
            ));
        };
        let to = Destination {
            host,
            port,
            request: None,
        };
        if !is_tunnel {
            return self.forward(request, &to).await;
        }
        let server = to.dial(&self.outbound.policy).await?;
        to.report(true, ALLOWED);
        if port == 80 {
            self.tunnel_of_requests(request, to);
        } else {
            let server = self.outbound.open_tunnel(server, &to).await?;
            self.tunnel(request, server, to);
        }
        Ok(Response::new(Either::Right(Full::default())))
    }

    /// Node tunnels plain HTTP too. Relayed blindly, its `Host` could name any other site on that server.
    fn tunnel_of_requests(&self, request: Request<Incoming>, to: Destination) {
        let conversation = self.clone();
        let service = service_fn(move |request| {
            let conversation = conversation.clone();
            let to = to.clone();
            async move { or_refusal(conversation.forward(request, &to).await) }
        });
        self.outbound.spawn_tunnel(async move {
            http1::Builder::new()
                .max_buf_size(MAX_BUFFER)
                .serve_connection(upgrade::on(request).await?, service)
                .await
        });
    }

    /// Only a tunnel to a host that has secrets is looked into.
    fn tunnel(&self, request: Request<Incoming>, server: Tunnel, to: Destination) {
        let has_secrets = |interceptor: &Arc<Interceptor>| !interceptor.keyring.rules_for(&to.host, to.port).is_empty();
        let interceptor = self.interceptor.clone().filter(has_secrets);
        let outbound = self.outbound.clone();
        self.outbound.spawn_tunnel(async move {
            let client = upgrade::on(request).await.map_err(io::Error::other)?;
            match interceptor {
                Some(interceptor) => {
                    InterceptedTunnel::new(interceptor, outbound, to, server)
                        .serve(client)
                        .await
                }
                None => tunnel::relay(TokioIo::new(client), server, &to).await,
            }
        });
    }

    /// Passes on a request of plain HTTP, which never gets a secret.
    async fn forward(&self, mut request: Request<Incoming>, to: &Destination) -> Result<Answer, Refusal> {
        let to = &to.for_request(request.method(), request.uri());
        let server = to.dial(&self.outbound.policy).await?;
        // Both are made anew from what was checked, so that neither can name another host.
        let host = if to.port == 80 {
            to.host.to_string()
        } else {
            to.to_string()
        };
        let query = request
            .uri()
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let origin = self
            .outbound
            .policy
            .upstream
            .as_ref()
            .map(|_| format!("http://{host}"))
            .unwrap_or_default();
        *request.uri_mut() =
            Uri::try_from(format!("{origin}{}{query}", request.uri().path())).map_err(|error| to.fail(error))?;
        *request.version_mut() = Version::HTTP_11;
        drop_hop_headers(request.headers_mut());
        request.headers_mut().insert(
            header::HOST,
            HeaderValue::try_from(host).map_err(|error| to.fail(error))?,
        );

        let mut answer = self.outbound.send(request, server, to).await?;
        to.report_answer(answer.status());
        drop_hop_headers(answer.headers_mut());
        Ok(answer.map(Either::Left))
    }
}
