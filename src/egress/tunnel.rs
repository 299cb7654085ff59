//! Relays a CONNECT tunnel, once its first bytes show that it is for the host that was allowed.

use super::{dial::Destination, policy::parse_host};
use rustls::server::Acceptor;
use std::io;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_buf, split};
use url::Host;

const BUFFER: usize = 128 << 10;
const MAX_HELLO: usize = 64 << 10;
const TLS_HANDSHAKE: u8 = 0x16;

pub async fn relay(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    to: &Destination,
) -> io::Result<()> {
    let (from_client, mut to_client) = split(client);
    let (from_server, mut to_server) = split(server);
    let outward = async {
        let mut from_client = BufReader::with_capacity(BUFFER, from_client);
        // On 443 nothing else is let through, since servers there may forgive junk before the handshake.
        if from_client
            .fill_buf()
            .await?
            .first()
            .is_some_and(|&first| first == TLS_HANDSHAKE || to.port == 443)
        {
            to_server.write_all(&checked_hello(&mut from_client, to).await?).await?;
        }
        copy_buf(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    // Meanwhile, since in some protocols the server speaks first.
    let inward = async {
        copy_buf(&mut BufReader::with_capacity(BUFFER, from_server), &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(outward, inward).map(drop)
}

async fn checked_hello(client: &mut BufReader<impl AsyncRead + Unpin>, to: &Destination) -> io::Result<Vec<u8>> {
    let mut acceptor = Acceptor::default();
    let mut seen = Vec::new();
    let problem = loop {
        let arrived = client.fill_buf().await?;
        let count = acceptor.read_tls(&mut &arrived[..])?;
        seen.extend(&arrived[..count]);
        client.consume(count);
        match acceptor.accept() {
            Ok(None) if count > 0 && seen.len() < MAX_HELLO => {}
            Ok(Some(accepted)) => match check_server_name(accepted.client_hello().server_name(), to) {
                Ok(()) => return Ok(seen),
                Err(problem) => break problem,
            },
            _ => break "the tunnel does not begin with a TLS handshake".into(),
        }
    };
    to.report(false, &problem);
    Err(io::Error::other(problem))
}

pub fn check_server_name(name: Option<&str>, to: &Destination) -> Result<(), String> {
    match (name, &to.host) {
        (Some(name), host) if parse_host(name).as_ref() == Some(host) => Ok(()),
        (Some(name), _) => Err(format!("the TLS server name is {name}")),
        (None, Host::Domain(_)) => Err("the TLS handshake names no server".into()),
        (None, _) => Ok(()),
    }
}
