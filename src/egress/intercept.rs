//! A tunnel to a host that has secrets. The proxy ends its TLS, and sends each request on over TLS of its own.

use super::{
    dial::{Destination, Refusal},
    keyring::{Denial, Keyring},
    outbound::{Answer, MAX_BUFFER, Outbound, Tunnel, answer_for, drop_hop_headers},
    policy::parse_host,
    tls::Tls,
    tunnel::check_server_name,
};
use http_body_util::Either;
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode, Uri, Version,
    body::{Body, Incoming},
    client::conn::http1::SendRequest,
    header::{self, HeaderValue},
    http::{request::Parts, uri::Authority},
    server::conn::http1,
    service::service_fn,
    upgrade::{self, OnUpgrade, Upgraded},
};
use hyper_util::rt::TokioIo;
use rustls::server::Acceptor;
use std::{io, sync::Arc, time::Duration};
use tokio::{io::copy_bidirectional, sync::Mutex, time::timeout};
use tokio_rustls::LazyConfigAcceptor;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);

/// What a proxy has if its run has secrets.
pub struct Interceptor {
    pub keyring: Keyring,
    pub tls: Tls,
}

/// One client's tunnel.
pub struct InterceptedTunnel {
    interceptor: Arc<Interceptor>,
    outbound: Outbound,
    to: Destination,
    server: Mutex<Server>,
}

enum Server {
    /// TLS waits for the first request, so that the client can be told why it has failed.
    Connected(Tunnel),
    Kept(SendRequest<Incoming>),
    Closed,
}

/// The server has closed a kept connection just as a request went out.
#[derive(Debug, thiserror::Error)]
#[error("the server has closed the connection")]
struct ServerClosed;

/// Reports a request if it is dropped, because the server may act on one whose client has hung up.
struct Unanswered<'a>(Option<&'a Destination>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(to) = self.0 {
            to.report(true, "on the allowlist, but a connection was closed before the answer");
        }
    }
}

impl InterceptedTunnel {
    pub fn new(interceptor: Arc<Interceptor>, outbound: Outbound, to: Destination, server: Tunnel) -> Arc<Self> {
        Arc::new(Self {
            interceptor,
            outbound,
            to,
            server: Mutex::new(Server::Connected(server)),
        })
    }

    pub async fn serve(self: Arc<Self>, client: Upgraded) -> io::Result<()> {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), TokioIo::new(client)).await;
        let hello = hello.map_err(|_| self.close("a host that has a secret is reached only over TLS"))?;
        check_server_name(hello.client_hello().server_name(), &self.to).map_err(|problem| self.close(&problem))?;
        let config = self.interceptor.tls.config_to_act_as(&self.to.host);
        let client = hello.into_stream(config.map_err(io::Error::other)?).await;
        let client = client.map_err(|error| self.close(&format!("the client may not trust the run's CA: {error}")))?;
        http1::Builder::new()
            .max_buf_size(MAX_BUFFER)
            .preserve_header_case(true)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(client), service_fn(|request| self.clone().answer(request)))
            .with_upgrades()
            .await
            .map_err(io::Error::other)
    }

    fn close(&self, problem: &str) -> io::Error {
        self.to.report(false, problem);
        io::Error::other(problem)
    }

    /// An error closes the client's connection, as the server's was closed. The client knows whether it may retry.
    async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Answer, ServerClosed> {
        let mut to = self.to.for_request(request.method(), request.uri());
        let client_upgrade = is_websocket(request.headers()).then(|| upgrade::on(&mut request));
        let (mut head, body) = request.into_parts();
        if let Err(refusal) = self.prepare(&mut head, &mut to, client_upgrade.is_some()) {
            return Ok(answer_for(refusal));
        }
        let has_body = !body.is_end_stream();
        let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(&head.method);
        let mut unanswered = Unanswered(Some(&to));
        let sent = self.send(Request::from_parts(head, body), &to).await?;
        unanswered.0 = None;
        let response = match sent {
            Ok(response) => response,
            Err(refusal) => return Ok(answer_for(refusal)),
        };
        to.report_answer(response.status());
        // A server that has left a body unread would take it for the start of the next request, which has the secret.
        if has_body && !(expects_body && response.status().is_success()) {
            *self.server.lock().await = Server::Closed;
        }
        Ok(self.pass_back(response, client_upgrade))
    }

    /// Checks a request, and puts the secrets into it.
    fn prepare(&self, head: &mut Parts, to: &mut Destination, is_websocket: bool) -> Result<(), Refusal> {
        let path = head.uri.path_and_query().filter(|_| head.method != Method::CONNECT);
        let path = path.ok_or_else(|| to.refuse("a tunnel can't be opened inside this one"))?;
        let path = Uri::from(path.clone());
        let host =
            own_host_header(head, to).ok_or_else(|| to.refuse("the request is for another host than its tunnel"))?;
        let encodings: Vec<_> = head.headers.get_all(header::TRANSFER_ENCODING).iter().collect();
        if encodings.len() > 1
            || encodings
                .iter()
                .any(|encoding| !encoding.as_bytes().eq_ignore_ascii_case(b"chunked"))
        {
            return Err(to.refuse("servers may read this Transfer-Encoding in different ways"));
        }
        head.uri = path;
        head.version = Version::HTTP_11;
        drop_hop_headers(&mut head.headers);
        head.headers.insert(header::HOST, host);
        if is_websocket {
            ask_for_websocket(&mut head.headers);
        }
        match self.interceptor.keyring.apply(&to.host, to.port, head) {
            Ok(names) => {
                to.note_secrets(&names);
                Ok(())
            }
            Err(Denial::NotAllowed(why)) => Err(to.refuse(&why)),
            Err(Denial::Missing(name)) => {
                let why = format!("SECRET_MISSING: the daemon has restarted, and {name} has not been put again");
                Err(to.refuse_with(StatusCode::SERVICE_UNAVAILABLE, &why))
            }
        }
    }

    async fn send(
        &self,
        mut request: Request<Incoming>,
        to: &Destination,
    ) -> Result<Result<Response<Incoming>, Refusal>, ServerClosed> {
        let mut server = self.server.lock().await;
        if let Server::Kept(sender) = &mut *server
            && sender.ready().await.is_ok()
        {
            match sender.try_send_request(request).await {
                Ok(response) => return Ok(Ok(response)),
                Err(mut error) => request = error.take_message().ok_or(ServerClosed)?,
            }
        }
        Ok(self.send_on_new_connection(&mut server, request, to).await)
    }

    async fn send_on_new_connection(
        &self,
        server: &mut Server,
        request: Request<Incoming>,
        to: &Destination,
    ) -> Result<Response<Incoming>, Refusal> {
        let secure = |tunnel| async move {
            let handshake = timeout(HANDSHAKE_LIMIT, self.interceptor.tls.connect(&to.host, tunnel)).await;
            handshake.unwrap_or_else(|late| Err(late.into()))
        };
        // The server may have closed the first connection while that waited for a request.
        let mut secured = Err(io::ErrorKind::NotConnected.into());
        if let Server::Connected(tunnel) = std::mem::replace(server, Server::Closed) {
            secured = secure(tunnel).await;
        }
        if secured
            .as_ref()
            .is_err_and(|error| error.kind() != io::ErrorKind::InvalidData)
        {
            let connection = to.dial(&self.outbound.policy).await?;
            secured = secure(self.outbound.open_tunnel(connection, to).await?).await;
        }
        let secured = secured.map_err(|error| to.fail(format!("TLS with the server failed: {error}")))?;
        let mut sender = self.outbound.start_http(secured, to).await?;
        let response = sender.send_request(request).await.map_err(|error| to.fail(error))?;
        *server = Server::Kept(sender);
        Ok(response)
    }

    fn pass_back(&self, mut response: Response<Incoming>, client_upgrade: Option<OnUpgrade>) -> Answer {
        *response.version_mut() = Version::HTTP_11;
        drop_hop_headers(response.headers_mut());
        if let Some(client_upgrade) = client_upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            ask_for_websocket(response.headers_mut());
            let server_upgrade = upgrade::on(&mut response);
            self.outbound.spawn_tunnel(async move {
                let (client, server) = tokio::try_join!(client_upgrade, server_upgrade).map_err(io::Error::other)?;
                copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await
            });
        }
        response.map(Either::Left)
    }
}

/// Returns the request's one `Host` header, if that and the URL name the tunnel's host and no other.
fn own_host_header(head: &Parts, to: &Destination) -> Option<HeaderValue> {
    let is_own = |authority: &Authority| {
        let has_login = authority.as_str().contains('@');
        let has_own_host = parse_host(authority.host()).as_ref() == Some(&to.host);
        !has_login && has_own_host && authority.port_u16().is_none_or(|port| port == to.port)
    };
    let mut headers = head.headers.get_all(header::HOST).iter();
    let named = Authority::try_from(headers.next()?.as_bytes()).ok()?;
    if headers.next().is_some() || !is_own(&named) || !head.uri.authority().is_none_or(is_own) {
        return None;
    }
    // It is made anew from what was checked, so that the server can't read anything else into it.
    let host = if named.port_u16().is_some() {
        to.to_string()
    } else {
        to.host.to_string()
    };
    host.try_into().ok()
}

/// No other upgrade is passed on, because its requests could not be checked.
fn is_websocket(headers: &HeaderMap) -> bool {
    let protocol = headers.get(header::UPGRADE);
    protocol.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

fn ask_for_websocket(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}
