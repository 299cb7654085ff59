//! Limits on connections to a sandbox's ports and commands, which stay open for as long as their peer likes.

use crate::{
    activity::{Activity, Lease},
    error::{ErrorCode, ErrorKind, Result},
};
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// This leaves half of the requests that may be under way to the other routes.
const MAX_PER_SERVER: usize = 1024;
const MAX_TO_PORTS: usize = 128;
const MAX_TO_COMMANDS: usize = 64;

/// A number of connections that may be open at once. Clones share it.
#[derive(Clone)]
pub struct ConnectionLimit {
    permits: Arc<Semaphore>,
    max: usize,
    /// What is counted, for the message.
    what: &'static str,
}

/// One sandbox's connections. Ports and commands have a limit each, so that a busy server can't lock a shell out.
#[derive(Clone)]
pub struct Connections {
    activity: Arc<Activity>,
    of_host: ConnectionLimit,
    to_ports: ConnectionLimit,
    to_commands: ConnectionLimit,
}

/// One connection is counted, and the sandbox does not expire, while this lives.
pub struct ConnectionPermit {
    pub lease: Lease,
    _permits: [OwnedSemaphorePermit; 2],
}

impl ConnectionLimit {
    /// The limit of a whole host or gateway.
    pub fn of_server() -> Self {
        Self::new(MAX_PER_SERVER, "WebSockets on this server")
    }

    fn new(max: usize, what: &'static str) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(max)),
            max,
            what,
        }
    }

    pub fn take_permit(&self) -> Result<OwnedSemaphorePermit> {
        self.permits.clone().try_acquire_owned().map_err(|_| {
            let message = format!("there are already {} {}", self.max, self.what);
            ErrorKind::Busy.error(message).with_code(ErrorCode::TooManyConnections)
        })
    }
}

impl Connections {
    pub fn new(activity: Arc<Activity>, of_host: ConnectionLimit) -> Self {
        Self {
            activity,
            of_host,
            to_ports: ConnectionLimit::new(MAX_TO_PORTS, "connections to this sandbox's ports"),
            to_commands: ConnectionLimit::new(MAX_TO_COMMANDS, "peers attached to this sandbox's commands"),
        }
    }

    pub fn admit_to_port(&self) -> Result<ConnectionPermit> {
        self.admit(&self.to_ports)
    }

    pub fn admit_to_command(&self) -> Result<ConnectionPermit> {
        self.admit(&self.to_commands)
    }

    fn admit(&self, own_limit: &ConnectionLimit) -> Result<ConnectionPermit> {
        Ok(ConnectionPermit {
            lease: self.activity.lease()?,
            _permits: [own_limit.take_permit()?, self.of_host.take_permit()?],
        })
    }
}
