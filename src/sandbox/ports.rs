//! Connections to the ports on one sandbox's loopback.

use super::connections::{ConnectionPermit, Connections};
use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    instance::{HelperFailure, HelperProcess, Instance},
};
use bytes::Bytes;
use std::{io, sync::Arc};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    net::TcpStream,
};
use tokio_util::{either::Either, sync::CancellationToken, task::AbortOnDropHandle};

const RELAY_BUFFER_BYTES: usize = 64 << 10;

pub struct Ports {
    pub instance: Arc<Instance>,
    pub connections: Connections,
    pub sandbox_ended: CancellationToken,
}

pub struct PortConnection {
    pub stream: Either<TcpStream, DuplexStream>,
    /// Ends the helper that relays it, if there is one.
    _relay: Option<AbortOnDropHandle<()>>,
    _permit: ConnectionPermit,
}

impl Ports {
    pub async fn connect(&self, port: u16) -> Result<PortConnection> {
        let mut permit = self.connections.admit_to_port()?;
        let mut relay_task = None;
        let stream = match self.instance.loopback().await {
            Some(loopback) => Either::Left(loopback.connect(port).await.map_err(|error| refusal(port, &error))?),
            None => {
                let (helper, first_bytes) = self.connect_through_helper(port).await?;
                let (ours, theirs) = tokio::io::duplex(RELAY_BUFFER_BYTES);
                relay_task = Some(AbortOnDropHandle::new(tokio::spawn(relay(helper, first_bytes, theirs))));
                Either::Right(ours)
            }
        };
        permit.lease.count_as_activity();
        Ok(PortConnection {
            stream,
            _relay: relay_task,
            _permit: permit,
        })
    }

    /// Also returns what has come from the port so far.
    async fn connect_through_helper(&self, port: u16) -> Result<(HelperProcess, Bytes)> {
        let mut helper = HelperProcess::start(&self.instance, &["connect", &port.to_string()], &self.sandbox_ended)?;
        // The first byte says that it is connected.
        let first_bytes = match helper.read().await {
            Ok(Some(bytes)) => bytes.slice(1..),
            Ok(None) => return Err(refusal(port, &io::ErrorKind::UnexpectedEof.into())),
            Err(HelperFailure::SystemCall(errno)) => return Err(refusal(port, &errno.into())),
            Err(HelperFailure::Other(error)) => return Err(error),
        };
        Ok((helper, first_bytes))
    }
}

/// Returns when the helper has ended.
async fn relay(mut helper: HelperProcess, first_bytes: Bytes, stream: DuplexStream) {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let input = helper.input.clone();
    let inward = async {
        let mut buffer = vec![0; RELAY_BUFFER_BYTES];
        while let Ok(count @ 1..) = reader.read(&mut buffer).await
            && input.write(&buffer[..count]).await.is_ok()
        {}
        input.close_input().await;
        std::future::pending().await
    };
    let outward = async {
        let mut next = Some(first_bytes);
        while let Some(bytes) = next
            && writer.write_all(&bytes).await.is_ok()
        {
            next = helper.read().await.ok().flatten();
        }
    };
    tokio::select! {
        () = inward => {}
        () = outward => {}
    }
}

fn refusal(port: u16, error: &io::Error) -> Error {
    let message = match error.kind() {
        io::ErrorKind::ConnectionRefused => format!("nothing is listening on port {port} of the sandbox's loopback"),
        _ => format!("can't connect to port {port} of the sandbox's loopback: {error}"),
    };
    ErrorKind::Conflict.error(message).with_code(ErrorCode::PortClosed)
}
