//! Sends requests and opens tunnels on a connection that `dial` has made, which may lead to an upstream proxy.

use super::{
    dial::{Destination, Refusal},
    policy::Policy,
};
use bytes::Bytes;
use http_body_util::{Either, Empty, Full};
use hyper::{
    HeaderMap, Method, Request, Response,
    body::{Body, Incoming},
    client::conn::http1::{Builder, SendRequest},
    header::{self, HeaderValue},
    upgrade::{self, Upgraded},
};
use hyper_util::rt::TokioIo;
use secrecy::ExposeSecret;
use std::{error::Error, sync::Arc};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub const MAX_BUFFER: usize = 128 << 10;

pub type Answer = Response<Either<Incoming, Full<Bytes>>>;
pub type Tunnel = tokio_util::either::Either<TokioIo<Upgraded>, TcpStream>;

/// All that is started for one client's connection.
#[derive(Clone)]
pub struct Outbound {
    pub policy: Arc<Policy>,
    pub tunnels: TaskTracker,
    pub over: CancellationToken,
}

impl Outbound {
    /// The client's connection counts as open until the work is done.
    pub fn spawn_tunnel(&self, work: impl Future<Output: Send + 'static> + Send + 'static) {
        self.tunnels.spawn(self.over.clone().run_until_cancelled_owned(work));
    }

    pub async fn open_tunnel(&self, server: TcpStream, to: &Destination) -> Result<Tunnel, Refusal> {
        if self.policy.upstream.is_none() {
            return Ok(Tunnel::Right(server));
        }
        let connect = Request::connect(to.to_string())
            .header(header::HOST, to.to_string())
            .body(Empty::<Bytes>::new());
        let answer = self.send(connect.map_err(|error| to.fail(error))?, server, to).await?;
        if !answer.status().is_success() {
            return Err(to.fail(format!("the upstream proxy answered {}", answer.status())));
        }
        let upgraded = upgrade::on(answer).await.map_err(|error| to.fail(error))?;
        Ok(Tunnel::Left(TokioIo::new(upgraded)))
    }

    /// Sends one request in the clear, with the login for the upstream proxy.
    pub async fn send<B>(
        &self,
        mut request: Request<B>,
        server: TcpStream,
        to: &Destination,
    ) -> Result<Response<Incoming>, Refusal>
    where
        B: Body<Data = Bytes, Error: Error + Send + Sync> + Send + 'static,
    {
        let upstream = self.policy.upstream.as_ref();
        if let Some(credential) = upstream.and_then(|upstream| upstream.authorization.as_ref()) {
            // An upstream that answers TRACE itself would echo the credential.
            if request.method() == Method::TRACE {
                return Err(to.fail("TRACE is not passed on"));
            }
            let value = credential.expose_secret().parse();
            let headers = request.headers_mut();
            headers.extend(value.map(|value| (header::PROXY_AUTHORIZATION, value)));
        }
        let mut sender = self.start_http(server, to).await?;
        sender.send_request(request).await.map_err(|error| to.fail(error))
    }

    pub async fn start_http<B>(
        &self,
        server: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        to: &Destination,
    ) -> Result<SendRequest<B>, Refusal>
    where
        B: Body<Data = Bytes, Error: Error + Send + Sync> + Send + 'static,
    {
        let handshake = Builder::new()
            .max_buf_size(MAX_BUFFER)
            .preserve_header_case(true)
            .handshake(TokioIo::new(server));
        let (sender, connection) = handshake.await.map_err(|error| to.fail(error))?;
        tokio::spawn(self.over.clone().run_until_cancelled_owned(connection.with_upgrades()));
        Ok(sender)
    }
}

/// Git shows a refusal's text only if it has this type.
pub fn answer_for(Refusal(status, why): Refusal) -> Answer {
    let mut answer = Response::new(Either::Right(Full::from(why + "\n")));
    *answer.status_mut() = status;
    let plain_text = HeaderValue::from_static("text/plain; charset=utf-8");
    answer.headers_mut().insert(header::CONTENT_TYPE, plain_text);
    answer
}

pub fn drop_hop_headers(headers: &mut HeaderMap) {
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
