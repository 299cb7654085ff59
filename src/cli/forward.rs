//! `forward`: a port of a sandbox, on this machine's loopback.

use super::{
    process::{INTERRUPTED, interruption},
    text::{print, printable},
};
use crate::{Client, Error, ErrorKind, ExecutionId, Result, error::Doing};
use std::{
    net::{Ipv4Addr, SocketAddr},
    process::ExitCode,
    time::Duration,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::sleep,
};

#[derive(clap::Args)]
pub struct Arguments {
    id: ExecutionId,
    /// A port on the sandbox's loopback
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The port on this machine [default: the same if it is free, and otherwise any]
    #[arg(long, value_name = "PORT")]
    local: Option<u16>,
}

pub struct Forwarder {
    pub address: SocketAddr,
    listener: TcpListener,
    port: u16,
}

pub async fn run(client: &Client, asked: Arguments) -> Result<ExitCode> {
    // This finds a wrong id or token at once. The port is not tried, because some servers take only one connection.
    client.commands(asked.id).await?;
    let forwarder = Forwarder::listen(asked.port, asked.local).await?;
    let interrupted = interruption()?;
    print(forwarder.address);
    tokio::select! {
        error = forwarder.serve(client, asked.id) => Err(error),
        () = interrupted => Ok(INTERRUPTED.into()),
    }
}

impl Forwarder {
    pub async fn listen(port: u16, local_port: Option<u16>) -> Result<Self> {
        let bind = |local_port| TcpListener::bind((Ipv4Addr::LOCALHOST, local_port));
        let first_choice = local_port.unwrap_or(port);
        let listener = match bind(first_choice).await {
            Err(_) if local_port.is_none() => bind(0).await,
            bound => bound,
        };
        let listener = listener.doing(format_args!("listen on port {first_choice} of this machine"))?;
        Ok(Self {
            address: listener.local_addr().doing("listen")?,
            listener,
            port,
        })
    }

    /// Goes on until a connection shows that the sandbox has ended.
    pub async fn serve(&self, client: &Client, id: ExecutionId) -> Error {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(forward_one(client.clone(), id, self.port, stream))),
                    Err(error) => {
                        eprintln!("warning: can't accept a connection: {error}");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
                Some(finished) = connections.join_next() => match finished {
                    Ok(Err(error)) if error.kind() == ErrorKind::NotFound => return error,
                    Ok(Err(error)) => eprintln!("warning: {}", printable(&error.to_string())),
                    _ => {}
                },
            }
        }
    }
}

async fn forward_one(client: Client, id: ExecutionId, port: u16, mut stream: TcpStream) -> Result<()> {
    let _ = stream.set_nodelay(true);
    let connection = client.connect(id, port).await?;
    // Browsers break connections off all the time, so that is not worth a warning. A reset tells the local peer
    // that what it has received may be incomplete.
    if connection.join(&mut stream).await.is_err() {
        let _ = stream.set_zero_linger();
    }
    Ok(())
}
