//! Sends an HTTP request to a host, and gives its response.

use super::presence::Presence;
use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    fleet::{
        calls::{CallTable, Chunks, Role, Subjects},
        messages::{HostAddress, RequestHead, ResponseHead, encode},
        nats::{new_name, unavailable, with_timeout},
    },
};
use async_nats::Client;
use futures::{StreamExt, TryStreamExt, stream};
use std::{sync::Arc, time::Duration};
use tokio::time::sleep;

const PRESENCE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub struct HostCaller {
    client: Client,
    gateway_name: String,
    presence: Arc<Presence>,
    calls: CallTable,
}

impl HostCaller {
    /// Begins to listen for the responses to this gateway's calls.
    pub async fn start(client: Client, gateway_name: String, presence: Arc<Presence>) -> Result<Arc<Self>> {
        let mut frames = with_timeout(client.subscribe(format!("sbx.*.up.call.{gateway_name}.*"))).await?;
        let calls = CallTable::default();
        let table = calls.clone();
        tokio::spawn(async move {
            while let Some(frame) = frames.next().await {
                table.deliver(frame);
            }
        });
        Ok(Arc::new(Self {
            client,
            gateway_name,
            presence,
            calls,
        }))
    }

    pub async fn call(&self, address: &HostAddress, head: RequestHead, body: Chunks) -> Result<(ResponseHead, Chunks)> {
        if self.presence.is_lost(address) {
            return Err(host_lost());
        }
        let HostAddress { pool, host } = address;
        let call_id = new_name();
        let subjects = Subjects {
            peer: format!("sbx.{pool}.down.call.{host}.{call_id}").into(),
            own: format!("sbx.{pool}.up.call.{}.{call_id}", self.gateway_name).into(),
        };
        let call = self.calls.open(self.client.clone(), subjects);
        let head = encode(&RequestHead {
            clock: self.presence.clock_of(address),
            ..head
        });
        let request = stream::iter([Ok(head)]).chain(body).boxed();
        let mut response = call.run(
            Role::Caller,
            request,
            wait_until_lost(self.presence.clone(), address.clone()),
        );
        let head = serde_json::from_slice(&response.try_next().await?.unwrap_or_default());
        Ok((
            head.map_err(|_| unavailable("the host's reply makes no sense"))?,
            response,
        ))
    }

    pub async fn call_without_body(&self, address: &HostAddress, head: RequestHead) -> Result<(ResponseHead, Chunks)> {
        self.call(address, head, stream::empty().boxed()).await
    }
}

async fn wait_until_lost(presence: Arc<Presence>, host: HostAddress) -> Error {
    while !presence.is_lost(&host) {
        sleep(PRESENCE_CHECK_INTERVAL).await;
    }
    // The host's last response may still be on its way.
    sleep(PRESENCE_CHECK_INTERVAL).await;
    host_lost()
}

fn host_lost() -> Error {
    ErrorKind::Unavailable
        .error("the run's host is lost: create the run again")
        .with_code(ErrorCode::HostLost)
}
