//! The gateway's end: it finds a run's host and calls it. All that it knows, it has from JetStream.

use super::{
    HOSTS, LEASE, RUNS, Settings, ask,
    calls::{Chunks, Role, Switchboard},
    claims::{self, Claims},
    connect,
    messages::{Answer, Ask, Place, encode},
    new_name,
    presence::Presence,
    streams::{self, Streams},
    unavailable,
};
use crate::{
    ExecutionId, HostInfo,
    error::{Error, ErrorCode, ErrorKind, Result},
    task::lock,
};
use async_nats::{
    Client,
    jetstream::{self, Context, consumer::pull},
};
use futures::{FutureExt, StreamExt, TryStreamExt};
use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime},
};
use tokio::time::{Instant, sleep};

/// For how long after its start a lost run still answers `HOST_LOST`, and not 404.
const LOST_RUNS_KEPT: Duration = Duration::from_secs(86_400);

pub struct Gateway {
    pub(super) client: Client,
    pub(super) jetstream: Context,
    pub(super) claims: Claims,
    pub(super) presence: Presence,
    pub(super) claim_timeout: Duration,
    /// Creates that wait for a host.
    pub waiting: AtomicUsize,
    name: String,
    calls: Switchboard,
    /// When NATS was last found to have lost the claims.
    claims_lost_at: Mutex<Option<Instant>>,
}

impl Gateway {
    /// Makes what the fleet needs in JetStream, if it is not there.
    pub async fn start(settings: &Settings) -> Result<Arc<Self>> {
        let (client, name) = (connect(settings, "_INBOX".into()).await?, new_name());
        let jetstream = jetstream::new(client.clone());
        let refused = |error: Error| {
            ErrorKind::Setup.error(format!("NATS needs JetStream, and this login the right to use it: {error}"))
        };
        let streams = Streams::new(jetstream.clone(), settings);
        let claims_created = streams.ensure().await.map_err(refused)?;
        let hosts = ask(jetstream.get_key_value(HOSTS)).await.map_err(refused)?;
        let claims = Claims(ask(jetstream.get_key_value(streams::CLAIMS)).await.map_err(refused)?);
        let mut frames = ask(client.subscribe(format!("sbx.*.up.call.{name}.*"))).await?;
        let entries = ask(client.queue_subscribe("sbx.*.up.ledger", "gateways".into())).await?;

        let (presence, calls, waiting) = Default::default();
        let gateway = Arc::new(Self {
            client,
            jetstream,
            claims,
            presence,
            claim_timeout: settings.claim_timeout,
            waiting,
            name,
            calls,
            claims_lost_at: Mutex::default(),
        });
        let this = gateway.clone();
        tokio::spawn(async move {
            while let Some(message) = frames.next().await {
                this.calls.deliver(message);
            }
        });
        let this = gateway.clone();
        tokio::spawn(async move {
            let ledger = entries.for_each_concurrent(64, |message| this.answer_host(message).boxed()).boxed();
            tokio::join!(
                this.presence.keep_up(&hosts, &this.name),
                ledger,
                this.keep_streams(&streams, claims_created),
                this.forget_lost()
            );
        });
        let contact = async {
            while !gateway.presence.has_contact() {
                sleep(Duration::from_millis(10)).await;
            }
            Ok::<_, Error>(())
        };
        ask(contact).await.map_err(refused).map(|()| gateway)
    }

    /// By id. Of a host that has just been restarted, only the new process is listed.
    pub fn hosts(&self) -> Vec<(Place, HostInfo)> {
        let mut hosts: Vec<_> = self.presence.hosts().into_iter().map(|(place, beat)| (place, beat.info)).collect();
        hosts.sort_by(|(_, a), (_, b)| (&a.id, &a.pool).cmp(&(&b.id, &b.pool)));
        hosts.dedup_by(|(_, a), (_, b)| (&a.id, &a.pool) == (&b.id, &b.pool));
        hosts
    }

    pub fn check_contact(&self) -> Result<()> {
        if self.presence.has_contact() { Ok(()) } else { Err(unavailable("NATS does not answer")) }
    }

    /// After NATS has lost the claims, hosts get a lease's time to make theirs again. Until then a
    /// missing claim does not mean that a run has ended or that a key is free.
    pub(super) fn check_claims_are_whole(&self) -> Result<()> {
        match *lock(&self.claims_lost_at) {
            Some(time) if time.elapsed() < LEASE => Err(unavailable("hosts are claiming their runs again")),
            _ => Ok(()),
        }
    }

    /// Calls the run's host. If it has none, any host gives the answer for a run that does not exist.
    pub async fn forward(
        self: &Arc<Self>,
        run: Option<ExecutionId>,
        mut head: Ask,
        body: Chunks,
    ) -> Result<(Answer, Chunks)> {
        self.check_contact()?;
        let mut place = None;
        if let Some(run) = run {
            let claim = self.claims.get(&claims::of_run(run)).await?;
            if claim.holder.is_none() {
                self.check_claims_are_whole()?;
            }
            head.run = Some((run, claim.holder.is_some().then_some(claim.epoch())));
            place = claim.holder.map(|(place, _)| place);
        }
        let place = place.or_else(|| Some(self.presence.hosts().into_iter().next()?.0));
        self.call(&place.ok_or_else(|| unavailable("no host is reporting in"))?, head, body).await
    }

    pub async fn call(self: &Arc<Self>, place: &Place, head: Ask, body: Chunks) -> Result<(Answer, Chunks)> {
        let lost = || {
            ErrorKind::Unavailable.error("the run's host is lost: create the run again").with_code(ErrorCode::HostLost)
        };
        if self.presence.is_lost(place) {
            return Err(lost());
        }
        let (Place { pool, host }, id) = (place, new_name());
        let (peer, own) =
            (format!("sbx.{pool}.down.call.{host}.{id}"), format!("sbx.{pool}.up.call.{}.{id}", self.name));
        let line = self.calls.open(self.client.clone(), peer.into(), own.into());
        let head = encode(&Ask { clock: self.presence.clock_of(place), ..head });
        let (this, place) = (self.clone(), place.clone());
        let broken = async move {
            while !this.presence.is_lost(&place) {
                sleep(Duration::from_millis(500)).await;
            }
            // Its last reply may still be on its way.
            sleep(Duration::from_millis(500)).await;
            lost()
        };
        let mut reply = line.run(Role::Caller, futures::stream::iter([Ok(head)]).chain(body).boxed(), broken);
        let answer = serde_json::from_slice(&reply.try_next().await?.unwrap_or_default());
        Ok((answer.map_err(|_| unavailable("the host's reply makes no sense"))?, reply))
    }

    /// Frees a key's claim for the deletion of its work. It fails while a run holds the key.
    pub async fn forget_key(self: &Arc<Self>, key: &str) -> Result<()> {
        self.check_claims_are_whole()?;
        let name = claims::of_key(key);
        let before = self.claims.get(&name).await?;
        let claim = match self.free_key(key).await {
            // The deletion will reach the host on which it waits.
            Err(error) if error.has_code(ErrorCode::SavePending) => before,
            claim => claim?,
        };
        if let Some(holder) = &claim.holder {
            self.disown_if_lost(holder).await?;
        }
        self.claims.remove(&name, claim.revision).await
    }

    async fn answer_host(&self, message: async_nats::Message) {
        let pool = message.subject.split('.').nth(1).unwrap_or_default();
        if let Ok(entry) = serde_json::from_slice(&message.payload) {
            let answer = self.claims.answer(pool, entry).await.ok();
            self.reply(&message, pool, &answer).await;
        }
    }

    /// Only into the pool, or a host could have a gateway publish anywhere.
    pub(super) async fn reply(&self, message: &async_nats::Message, pool: &str, answer: &impl serde::Serialize) {
        if let Some(subject) =
            message.reply.clone().filter(|subject| subject.starts_with(&format!("sbx.{pool}.down.inbox.")))
        {
            let _ = ask(self.client.publish(subject, encode(answer))).await;
        }
    }

    /// Makes the streams again if NATS has lost them, and gives each pool that has a host its consumer of the queue.
    async fn keep_streams(&self, streams: &Streams, mut claims_created: SystemTime) {
        let connections = || self.client.statistics().connects.load(Ordering::Relaxed);
        let mut opened = HashSet::new();
        let mut checked_connection = connections();
        let mut checked_at = Instant::now();
        loop {
            let connection = connections();
            let is_due =
                connection != checked_connection || !self.presence.has_contact() || checked_at.elapsed() > LEASE;
            if is_due && let Ok(created) = streams.ensure().await {
                // The servers of a cluster give times that differ a little.
                if created > claims_created + Duration::from_secs(1) {
                    tracing::warn!("NATS has lost the claims, so hosts will claim their runs again");
                    *lock(&self.claims_lost_at) = Some(Instant::now());
                    opened.clear();
                }
                claims_created = created;
                checked_connection = connection;
                checked_at = Instant::now();
            }
            let pools: HashSet<String> = self.presence.hosts().into_iter().map(|(place, _)| place.pool).collect();
            for pool in pools.difference(&opened.clone()) {
                let (durable_name, filter_subject) = (Some(pool.clone()), format!("sbx.{pool}.queue"));
                let config = pull::Config {
                    durable_name,
                    filter_subject,
                    ack_wait: super::PATIENCE * 2,
                    max_waiting: 65_536,
                    max_ack_pending: 65_536,
                    ..Default::default()
                };
                match ask(self.jetstream.create_consumer_on_stream(config, RUNS)).await {
                    Ok(_) => drop(opened.insert(pool.clone())),
                    Err(error) => tracing::warn!(pool, %error, "can't open the pool's queue"),
                }
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    async fn forget_lost(&self) {
        loop {
            sleep(LOST_RUNS_KEPT / 24).await;
            let _ = self.claims.forget_lost(LOST_RUNS_KEPT, |place| self.presence.is_lost(place)).await;
        }
    }
}
