//! A host's connection to the gateways.

use crate::{
    error::Result,
    fleet::{
        messages::{HostAddress, LedgerRequest, encode},
        nats::{Settings, connect, new_name, unavailable, with_timeout},
    },
    persist::SaveLedger,
    store::Version,
};
use async_nats::Client;
use async_trait::async_trait;
use std::sync::{Arc, OnceLock};
use tokio::time::Instant;

pub struct Uplink {
    pub client: Client,
    pub address: HostAddress,
    /// Set when the clock is first read, so that the time of start-up does not count.
    clock_start: OnceLock<Instant>,
}

impl Uplink {
    pub async fn connect(settings: &Settings) -> Result<Arc<Self>> {
        let client = connect(settings, format!("sbx.{}.down.inbox", settings.pool)).await?;
        let address = HostAddress {
            pool: settings.pool.clone(),
            host: new_name(),
        };
        Ok(Arc::new(Self {
            client,
            address,
            clock_start: OnceLock::new(),
        }))
    }

    /// The host's own clock in milliseconds, as heartbeats and requests carry it.
    pub fn clock(&self) -> u64 {
        self.clock_start.get_or_init(Instant::now).elapsed().as_millis() as u64
    }

    pub async fn ask_ledger(&self, request: &LedgerRequest) -> Result<Vec<bool>> {
        let subject = format!("sbx.{}.up.ledger", self.address.pool);
        let answer = with_timeout(self.client.request(subject, encode(request))).await?;
        serde_json::from_slice(&answer.payload).map_err(|_| unavailable("no gateway can reach the claims"))
    }
}

#[async_trait]
impl SaveLedger for Uplink {
    async fn record_save(&self, key: &str, version: Version) -> Result<bool> {
        Ok(self.ask_ledger(&LedgerRequest::Record(key.into(), version)).await? == [true])
    }
}
