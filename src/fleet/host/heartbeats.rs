//! Tells the gateways that this host is alive, and checks that its claims still hold.

use super::{runs::ClaimedRuns, uplink::Uplink};
use crate::{
    api::HostInfo,
    error::Result,
    fleet::{
        messages::{Heartbeat, HeldRun, HostAddress, LedgerRequest, encode},
        nats::{HEARTBEAT_INTERVAL, HOST_TIMEOUT, HOSTS_BUCKET, connection_count, with_timeout},
    },
    manager::Sandboxes,
};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

/// How often a host that has missed no heartbeat confirms its claims all the same.
const CONFIRM_INTERVAL: Duration = Duration::from_secs(60);
/// This many fit well into one message.
const RUNS_PER_REQUEST: usize = 256;

pub struct Heartbeats {
    pub uplink: Arc<Uplink>,
    pub sandboxes: Sandboxes,
    pub runs: Arc<ClaimedRuns>,
}

struct Confirmation {
    time: Instant,
    /// The number of the connection to NATS on which it was made.
    connection: u64,
}

impl Heartbeats {
    /// It never returns.
    pub async fn send_regularly<T>(&self) -> T {
        let connection = || connection_count(&self.uplink.client);
        let mut last_heartbeat = Instant::now();
        let mut confirmation = Some(Confirmation {
            time: Instant::now(),
            connection: connection(),
        });
        loop {
            if self.send(false).await.is_err() {
                confirmation = None;
                sleep(HEARTBEAT_INTERVAL / 8).await;
                continue;
            }
            // After a silence, a gateway may have given the runs to other hosts. After a
            // reconnection, NATS may have lost their claims.
            let was_silent = last_heartbeat.elapsed() >= HOST_TIMEOUT / 2;
            last_heartbeat = Instant::now();
            let connection = connection();
            let is_current =
                |earlier: &Confirmation| earlier.connection == connection && earlier.time.elapsed() < CONFIRM_INTERVAL;
            if was_silent || !confirmation.as_ref().is_some_and(is_current) {
                let is_confirmed = self.confirm_claims().await.is_ok();
                confirmation = is_confirmed.then(|| Confirmation {
                    time: Instant::now(),
                    connection,
                });
            }
            sleep(HEARTBEAT_INTERVAL).await;
        }
    }

    /// Lets the gateways know at once that this host is gone. If that fails, they find out by its silence.
    pub async fn send_last(&self) {
        let _ = self.send(true).await;
    }

    async fn send(&self, is_last: bool) -> Result<()> {
        let HostAddress { pool, host } = &self.uplink.address;
        let heartbeat = Heartbeat {
            info: HostInfo::of(&self.sandboxes, pool),
            clock: self.uplink.clock(),
            is_last,
        };
        let subject = format!("$KV.{HOSTS_BUCKET}.{pool}.{host}");
        with_timeout(self.uplink.client.request(subject, encode(&heartbeat))).await?;
        Ok(())
    }

    /// Has the claims that NATS has lost written again, and ends the runs that another host has by now.
    async fn confirm_claims(&self) -> Result<()> {
        for runs in self.runs.needing_claims().chunks(RUNS_PER_REQUEST) {
            let request = LedgerRequest::Confirm {
                host: self.uplink.address.host.clone(),
                runs: runs.into(),
            };
            let answers = self.uplink.ask_ledger(&request).await?;
            for (run, is_still_ours) in runs.iter().zip(answers) {
                if !is_still_ours {
                    self.end_displaced_run(run);
                }
            }
        }
        Ok(())
    }

    fn end_displaced_run(&self, held: &HeldRun) {
        let id = held.run;
        // The id may belong to a newer run by now.
        if self.runs.epoch_of(id) == Some(held.grant.epoch) && self.sandboxes.has_run(id) {
            tracing::warn!(execution = %id, "ending a run whose id or key another run has by now");
            let sandboxes = self.sandboxes.clone();
            tokio::spawn(async move { sandboxes.destroy(id).await });
        }
    }
}
