//! Limits on uploads, downloads and archives, which hold buffers for as long as their peer likes.

use crate::{
    activity::Lease,
    error::{Error, ErrorCode, ErrorKind, Result},
    model::Size,
};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// Large enough for few system calls, small enough to stay in the processor's cache, and a multiple
/// of 3, so that each chunk can be made base64 by itself. A transfer of more than one chunk is large.
pub const CHUNK_BYTES: u64 = 3 * (84 << 10);

const MAX_LARGE_PER_HOST: usize = 256;
const MAX_LARGE_PER_SANDBOX: usize = 32;
/// Bounds the threads that imports keep busy.
const MAX_UNPACKING_PER_HOST: usize = 4;
const PERMIT_TIMEOUT: Duration = Duration::from_secs(10);

/// The permits that all sandboxes share.
#[derive(Clone)]
pub struct HostTransfers {
    large: Arc<Semaphore>,
    unpacking: Arc<Semaphore>,
}

/// The permits that one sandbox's transfers need.
#[derive(Clone)]
pub struct Transfers {
    host: HostTransfers,
    large: Arc<Semaphore>,
}

/// One transfer under way.
pub struct Transfer {
    pub lease: Lease,
    limits: Transfers,
    large_permits: Option<[OwnedSemaphorePermit; 2]>,
}

impl HostTransfers {
    pub fn new() -> Self {
        Self {
            large: Arc::new(Semaphore::new(MAX_LARGE_PER_HOST)),
            unpacking: Arc::new(Semaphore::new(MAX_UNPACKING_PER_HOST)),
        }
    }
}

impl Transfers {
    pub fn new(host: HostTransfers) -> Self {
        Self {
            host,
            large: Arc::new(Semaphore::new(MAX_LARGE_PER_SANDBOX)),
        }
    }

    pub fn begin(&self, lease: Lease) -> Transfer {
        Transfer {
            lease,
            limits: self.clone(),
            large_permits: None,
        }
    }

    /// Waits until no import is unpacking on this host.
    #[cfg(test)]
    pub async fn wait_for_imports(&self) {
        drop(self.host.unpacking.acquire_many(MAX_UNPACKING_PER_HOST as u32).await);
    }
}

impl Transfer {
    /// Takes the permits of a large transfer, unless it has them already.
    pub async fn count_as_large(&mut self) -> Result<()> {
        if self.large_permits.is_some() {
            return Ok(());
        }
        let acquire = async {
            let of_sandbox = self.limits.large.clone().acquire_owned().await.ok()?;
            let of_host = self.limits.host.large.clone().acquire_owned().await.ok()?;
            Some([of_sandbox, of_host])
        };
        self.large_permits = timeout(PERMIT_TIMEOUT, acquire).await.ok().flatten();
        if self.large_permits.is_none() {
            let error = ErrorKind::Busy.error("too many large transfers at once");
            return Err(error.with_code(ErrorCode::TooManyTransfers));
        }
        Ok(())
    }

    pub async fn unpacking_permit(&self) -> Result<OwnedSemaphorePermit> {
        self.limits
            .host
            .unpacking
            .clone()
            .acquire_owned()
            .await
            .map_err(|_| Error::no_sandbox())
    }
}

pub fn check_file_size(size: u64, max_bytes: u64) -> Result<()> {
    if size > max_bytes {
        return Err(ErrorKind::TooLarge.error(format!("the file is larger than the limit of {}", Size(max_bytes))));
    }
    Ok(())
}
