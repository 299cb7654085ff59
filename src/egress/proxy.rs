//! The HTTP proxy of one run.

use super::{
    READY,
    dial::{Destination, Refusal},
    idle,
    policy::{Policy, parse_host},
    tunnel,
};
use crate::{
    error::{Doing, Result},
    protocol::{EGRESS_FOLDER_IN_PROXY, SOCKET_NAME},
};
use bytes::Bytes;
use http_body_util::{Either, Empty, Full};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode, Uri, Version,
    body::{Body, Incoming},
    header::{self, HeaderValue},
    server::conn::http1,
    service::service_fn,
    upgrade,
};
use hyper_util::rt::TokioIo;
use secrecy::ExposeSecret;
use std::{convert::Infallible, io, path::Path, sync::Arc, time::Duration};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpStream, UnixListener, UnixStream},
    sync::Semaphore,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

const MAX_CONNECTIONS: usize = 256;
const BUSY: &[u8] =
    b"HTTP/1.1 503 Too many connections\r\nconnection: close\r\ncontent-length: 0\r\nretry-after: 1\r\n\r\n";

type Answer = Response<Either<Incoming, Full<Bytes>>>;

/// Is the proxy of an egress container.
///
/// The daemon runs its own executable in that container, with the one argument `egress-proxy`. A
/// program that embeds [`Sandboxes`](crate::Sandboxes) and sets `SANDBOX_EGRESS_ALLOW` must answer
/// that argument by calling this.
pub async fn serve_egress() -> Result<()> {
    let policy: Arc<Policy> = Arc::new(serde_json::from_reader(io::stdin().lock()).doing("read the policy")?);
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
        tokio::spawn(async move {
            match place {
                Ok(_held) => converse(client, policy).await,
                Err(_) => drop(client.write_all(BUSY).await),
            }
        });
    }
}

/// One client's connection, and all that is started for it.
#[derive(Clone)]
struct Conversation {
    policy: Arc<Policy>,
    tunnels: TaskTracker,
    over: CancellationToken,
}

async fn converse(client: UnixStream, policy: Arc<Policy>) {
    let (client, idle) = idle::watch(client, policy.idle_limit);
    let conversation = Conversation {
        policy,
        tunnels: TaskTracker::new(),
        over: CancellationToken::new(),
    };
    let _ends_all = conversation.over.clone().drop_guard();
    let service = service_fn(|request| {
        let conversation = conversation.clone();
        async move { or_refusal(conversation.answer(request).await) }
    });
    let served = async {
        let mut builder = http1::Builder::new();
        let connection = builder
            .max_buf_size(128 << 10)
            .serve_connection(TokioIo::new(client), service);
        let _ = connection.with_upgrades().await;
        conversation.tunnels.close();
        conversation.tunnels.wait().await;
    };
    tokio::select! {
        () = served => {}
        () = idle => {}
    }
}

fn or_refusal(answer: Result<Answer, Refusal>) -> Result<Answer, Infallible> {
    Ok(answer.unwrap_or_else(|Refusal(status, why)| {
        let mut answer = Response::new(Either::Right(Full::from(why + "\n")));
        *answer.status_mut() = status;
        answer
    }))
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
        let to = Destination { host, port };
        let server = to.dial(&self.policy).await?;
        match (is_tunnel, port) {
            (true, 80) => Ok(self.tunnel_of_requests(request, to)),
            (true, _) => self.tunnel(request, server, to).await,
            (false, _) => self.forward(request, server, &to).await,
        }
    }

    /// Node tunnels plain HTTP too. Relayed blindly, its `Host` could name any other site on that server.
    fn tunnel_of_requests(&self, request: Request<Incoming>, to: Destination) -> Answer {
        let conversation = self.clone();
        let service = service_fn(move |request| {
            let conversation = conversation.clone();
            let to = to.clone();
            async move {
                or_refusal(
                    async {
                        conversation
                            .forward(request, to.dial(&conversation.policy).await?, &to)
                            .await
                    }
                    .await,
                )
            }
        });
        let serve = async move {
            http1::Builder::new()
                .max_buf_size(128 << 10)
                .serve_connection(upgrade::on(request).await?, service)
                .await
        };
        self.tunnels.spawn(self.over.clone().run_until_cancelled_owned(serve));
        Response::new(Either::Right(Full::default()))
    }

    async fn tunnel(&self, request: Request<Incoming>, server: TcpStream, to: Destination) -> Result<Answer, Refusal> {
        let server = if self.policy.upstream.is_some() {
            let connect = Request::connect(to.to_string())
                .header(header::HOST, to.to_string())
                .body(Empty::<Bytes>::new());
            let answer = self.send(connect.map_err(|error| to.fail(error))?, server, &to).await?;
            if !answer.status().is_success() {
                return Err(to.fail(format!("the upstream proxy answered {}", answer.status())));
            }
            tokio_util::either::Either::Left(TokioIo::new(upgrade::on(answer).await.map_err(|error| to.fail(error))?))
        } else {
            tokio_util::either::Either::Right(server)
        };
        let relay = async move {
            let client = upgrade::on(request).await.map_err(io::Error::other)?;
            tunnel::relay(TokioIo::new(client), server, &to).await
        };
        self.tunnels.spawn(self.over.clone().run_until_cancelled_owned(relay));
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        server: TcpStream,
        to: &Destination,
    ) -> Result<Answer, Refusal> {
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

        let mut answer = self.send(request, server, to).await?;
        drop_hop_headers(answer.headers_mut());
        Ok(answer.map(Either::Left))
    }

    async fn send<B>(
        &self,
        mut request: Request<B>,
        server: TcpStream,
        to: &Destination,
    ) -> Result<Response<Incoming>, Refusal>
    where
        B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
    {
        if let Some(credential) = self
            .policy
            .upstream
            .as_ref()
            .and_then(|upstream| upstream.authorization.as_ref())
        {
            // An upstream that answers TRACE itself would echo the credential.
            if request.method() == Method::TRACE {
                return Err(to.fail("TRACE is not passed on"));
            }
            request.headers_mut().extend(
                credential
                    .expose_secret()
                    .parse()
                    .map(|value| (header::PROXY_AUTHORIZATION, value)),
            );
        }
        let handshake = hyper::client::conn::http1::Builder::new()
            .max_buf_size(128 << 10)
            .handshake(TokioIo::new(server));
        let (mut sender, connection) = handshake.await.map_err(|error| to.fail(error))?;
        tokio::spawn(self.over.clone().run_until_cancelled_owned(connection.with_upgrades()));
        sender.send_request(request).await.map_err(|error| to.fail(error))
    }
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    let named = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .collect::<Vec<_>>()
        .join(",");
    let usual = [
        "connection",
        "proxy-connection",
        "keep-alive",
        "proxy-authorization",
        "proxy-authenticate",
        "te",
        "upgrade",
    ];
    for name in named.split(',').map(str::trim).chain(usual) {
        headers.remove(name);
    }
}
