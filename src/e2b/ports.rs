//! Passes an HTTP request, or a WebSocket, on to a port of a sandbox. Each has a connection of its own.

use super::{
    description::{self, MASKED_HOST, PRIVATE_PORTS},
    edge::{Access, Edge},
    failure::{Failure, Reply},
    interpreter,
    target::{Guest, Target, wake},
};
use crate::{
    api::SandboxInfo,
    client::PortConnection,
    error::ErrorCode,
    http::{asks_for_websocket, holding, with_takeover},
    protocol::PROXY_ADDRESS,
};
use axum::{
    body::Body,
    extract::Request,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::Response,
};
use futures::FutureExt;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio_util::task::AbortOnDropHandle;

const BUFFER_BYTES: usize = 64 << 10;
const ROUTING_HEADERS: [&str; 3] = ["e2b-sandbox-id", "e2b-sandbox-port", "keep-alive"];

pub async fn forward(edge: &Edge, target: Target, mut request: Request) -> Reply<Response> {
    let info = description::find(edge, target.id).await.map_err(Failure::inside)?;
    check_access(edge, &info, target, request.headers())?;
    let info = wake(edge, info).await.map_err(Failure::inside)?;
    let connection = connect(edge, target).await?;

    let is_websocket = asks_for_websocket(request.method(), request.headers());
    let headers = request.headers_mut();
    remove_own_headers(edge, target, headers);
    if !is_websocket {
        headers.remove(header::UPGRADE);
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    if let Some(mask) = info.labels.get(MASKED_HOST) {
        let host = mask.replace("${PORT}", &target.port.to_string());
        headers.insert(
            header::HOST,
            host.try_into()
                .map_err(|_| Failure::invalid("invalid maskRequestHost"))?,
        );
    }

    let broken = |error| {
        Failure::new(
            StatusCode::BAD_GATEWAY,
            format!("the port gave no HTTP answer: {error}"),
        )
    };
    let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
    let (mut sender, driver) = http1::handshake(TokioIo::new(ours)).await.map_err(broken)?;
    tokio::spawn(driver.with_upgrades());
    // The reply holds this, so the connection is closed once its caller has left, whatever the sandbox does.
    let carrying = AbortOnDropHandle::new(tokio::spawn(connection.join(theirs)));
    let mut response = sender.send_request(request).await.map_err(broken)?;
    if is_websocket && response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let mut inner = TokioIo::new(hyper::upgrade::on(&mut response).await.map_err(broken)?);
        let carry =
            |mut outer| async move { drop(tokio::io::copy_bidirectional(&mut outer, &mut inner).await) }.boxed();
        return Ok(with_takeover(
            holding(response.map(|_| Body::empty()), carrying),
            Box::new(carry),
        ));
    }
    // These are about the connection to the sandbox, and not about the caller's.
    response.headers_mut().remove(header::CONNECTION);
    *response.version_mut() = hyper::Version::HTTP_11;
    Ok(holding(response.map(Body::new), carrying))
}

/// The sandbox's server may use the same names for tokens of its own, which it must get.
fn remove_own_headers(edge: &Edge, target: Target, headers: &mut HeaderMap) {
    for name in ROUTING_HEADERS {
        headers.remove(name);
    }
    if edge.has_api_key(headers) {
        headers.remove("x-api-key");
    }
    for access in [Access::Envd, Access::Traffic] {
        if edge.has_token(headers, target.id, access) {
            headers.remove(access.header());
        }
    }
}

/// As with E2B, whoever knows a port's name reaches it, unless the create has asked otherwise.
fn check_access(edge: &Edge, info: &SandboxInfo, target: Target, headers: &HeaderMap) -> Reply<()> {
    let refuse = |message| Err(Failure::new(StatusCode::FORBIDDEN, message));
    if PROXY_ADDRESS.ends_with(&format!(":{}", target.port)) {
        return refuse("this port is the sandbox's own way out");
    }
    let is_private = target.port == interpreter::PORT || info.labels.contains_key(PRIVATE_PORTS);
    let has_token = |access| edge.has_token(headers, target.id, access);
    if is_private && !has_token(Access::Traffic) && !has_token(Access::Envd) {
        return refuse("this port needs the sandbox's token in E2B-Traffic-Access-Token");
    }
    Ok(())
}

async fn connect(edge: &Edge, Target { id, port }: Target) -> Reply<PortConnection> {
    match edge.client.connect(id, port).await {
        Err(error) if error.has_code(ErrorCode::PortClosed) && port == interpreter::PORT => {
            let client = edge.client.clone();
            interpreter::start_and_connect(&Guest { client, id }).await
        }
        // The SDKs look for these words.
        Err(error) if error.has_code(ErrorCode::PortClosed) => Err(Failure::new(
            StatusCode::BAD_GATEWAY,
            format!("The sandbox is running but port is not open: {error}"),
        )),
        connected => connected.map_err(Failure::inside),
    }
}
