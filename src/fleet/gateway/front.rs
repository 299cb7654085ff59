//! What a gateway's HTTP routes call, and the background tasks behind it.

use super::{
    claims::{self, Claims},
    host_caller::HostCaller,
    keys::Keys,
    placement::{NewRun, Placement},
    presence::Presence,
    streams::{CLAIMS_BUCKET, Streams},
};
use crate::{
    api::HostInfo,
    error::{Error, ErrorKind, Result},
    fleet::{
        calls::Chunks,
        messages::{HostAddress, RequestHead, ResponseHead},
        nats::{HOSTS_BUCKET, Settings, connect, new_name, reply_to_host, unavailable, with_timeout},
    },
    model::ExecutionId,
};
use async_nats::{Client, Subscriber, jetstream};
use futures::StreamExt;
use std::{sync::Arc, time::Duration};
use tokio::time::sleep;

/// For this long after its create, a run whose host is lost answers `HOST_LOST`. After that it answers 404.
const LOST_RUNS_KEPT: Duration = Duration::from_secs(86_400);
const LEDGER_REQUESTS_AT_ONCE: usize = 64;

pub struct Gateway {
    presence: Arc<Presence>,
    claims: Claims,
    streams: Arc<Streams>,
    caller: Arc<HostCaller>,
    keys: Keys,
    placement: Placement,
}

/// A host that is sending heartbeats.
pub struct KnownHost {
    pub address: HostAddress,
    pub info: HostInfo,
}

impl Gateway {
    /// Connects, and makes what the fleet needs in JetStream if it is not there.
    pub async fn start(settings: &Settings) -> Result<Arc<Self>> {
        let client = connect(settings, "_INBOX".into()).await?;
        let jetstream = jetstream::new(client.clone());
        let no_jetstream = |error: Error| {
            ErrorKind::Setup.error(format!(
                "NATS needs JetStream, and this login the right to use it: {error}"
            ))
        };
        let streams = Arc::new(Streams::new(client.clone(), settings));
        let claims_created = streams.create_missing().await.map_err(no_jetstream)?;
        let hosts_bucket = with_timeout(jetstream.get_key_value(HOSTS_BUCKET))
            .await
            .map_err(no_jetstream)?;
        let claims = Claims::new(
            with_timeout(jetstream.get_key_value(CLAIMS_BUCKET))
                .await
                .map_err(no_jetstream)?,
        );

        let name = new_name();
        let presence = Arc::new(Presence::default());
        let caller = HostCaller::start(client.clone(), name.clone(), presence.clone()).await?;
        let ledger_requests = with_timeout(client.queue_subscribe("sbx.*.up.ledger", "gateways".into())).await?;
        let keys = Keys::new(claims.clone(), presence.clone(), caller.clone());

        tokio::spawn(presence.clone().follow_heartbeats(hosts_bucket, name));
        tokio::spawn(serve_ledger(client.clone(), claims.clone(), ledger_requests));
        tokio::spawn(streams.clone().maintain(presence.clone(), claims_created));
        tokio::spawn(remove_claims_of_lost_hosts(claims.clone(), presence.clone()));
        with_timeout(presence.wait_for_contact()).await.map_err(no_jetstream)?;

        let placement = Placement {
            client,
            claims: claims.clone(),
            presence: presence.clone(),
            caller: caller.clone(),
            keys: keys.clone(),
            timeout: settings.claim_timeout,
            waiting: Default::default(),
        };
        Ok(Arc::new(Self {
            presence,
            claims,
            streams,
            caller,
            keys,
            placement,
        }))
    }

    /// Lists the hosts by id. Of a host that has just been restarted, only the new process is listed.
    pub fn hosts(&self) -> Vec<KnownHost> {
        let latest_first = self.presence.hosts().into_iter();
        let mut hosts: Vec<_> = latest_first
            .map(|(address, info)| KnownHost { address, info })
            .collect();
        let identity = |host: &KnownHost| (host.info.id.clone(), host.info.pool.clone());
        hosts.sort_by_cached_key(identity);
        hosts.dedup_by_key(|host| identity(host));
        hosts
    }

    /// How many creates are waiting at this gateway for a host.
    pub fn waiting_creates(&self) -> usize {
        self.placement.waiting_creates()
    }

    pub fn check_contact(&self) -> Result<()> {
        if self.presence.has_contact() {
            Ok(())
        } else {
            Err(unavailable("NATS does not answer"))
        }
    }

    /// Sends a create to the host that has the run, or finds a host for it.
    pub async fn create(&self, run: NewRun<'_>, head: RequestHead, body: Chunks) -> Result<(ResponseHead, Chunks)> {
        self.check_contact()?;
        self.streams.check_claims_are_complete()?;
        self.placement.create(run, head, body).await
    }

    /// Sends a request to the run's host. If the run has none, any host gives the reply for a run that does not exist.
    pub async fn forward(
        &self,
        run: Option<ExecutionId>,
        mut head: RequestHead,
        body: Chunks,
    ) -> Result<(ResponseHead, Chunks)> {
        self.check_contact()?;
        if let Some(run) = run {
            let claim = self.claims.get(&claims::name_of_run(run)).await?;
            if let Some((host, _)) = &claim.holder {
                head.run = Some((run, Some(claim.epoch())));
                return self.caller.call(host, head, body).await;
            }
            self.streams.check_claims_are_complete()?;
            head.run = Some((run, None));
        }
        let any_host = self.presence.hosts().into_iter().next();
        let (host, _) = any_host.ok_or_else(|| unavailable("no host is reporting in"))?;
        self.caller.call(&host, head, body).await
    }

    /// Sends a request that has no body to that host.
    pub async fn ask_host(&self, host: &HostAddress, head: RequestHead) -> Result<(ResponseHead, Chunks)> {
        self.caller.call_without_body(host, head).await
    }

    /// Removes a key's claim, before its work is deleted. It fails while a run holds the key.
    pub async fn remove_key_claim(&self, key: &str) -> Result<()> {
        self.streams.check_claims_are_complete()?;
        self.keys.remove_claim(key).await
    }
}

/// Answers hosts' requests about their claims.
async fn serve_ledger(client: Client, claims: Claims, requests: Subscriber) {
    let answer = |message: async_nats::Message| {
        let client = client.clone();
        let claims = claims.clone();
        async move {
            let pool = message.subject.split('.').nth(1).unwrap_or_default();
            if let Ok(request) = serde_json::from_slice(&message.payload) {
                let answer = claims.answer(pool, request).await.ok();
                reply_to_host(&client, &message, pool, &answer).await;
            }
        }
    };
    requests.for_each_concurrent(LEDGER_REQUESTS_AT_ONCE, answer).await;
}

async fn remove_claims_of_lost_hosts(claims: Claims, presence: Arc<Presence>) {
    loop {
        sleep(LOST_RUNS_KEPT / 24).await;
        // After a failure, the next round finds the same claims.
        let _ = claims
            .remove_old_lost_runs(LOST_RUNS_KEPT, |host| presence.is_lost(host))
            .await;
    }
}
