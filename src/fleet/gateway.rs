//! The gateway's end: it finds a run's host and calls it. All that it knows, it has from JetStream.

use super::{
    HOSTS, LEASE, RUNS, Settings, ask,
    calls::{Chunks, Role, Switchboard},
    claims::{self, Claims},
    connect,
    messages::{Answer, Ask, Place, encode},
    new_name,
    presence::Presence,
    unavailable,
};
use crate::{
    ExecutionId, HostInfo,
    error::{Error, ErrorKind, Result},
};
use async_nats::{
    Client,
    jetstream::{self, Context, consumer::pull, stream},
};
use futures::{FutureExt, StreamExt, TryStreamExt};
use std::{
    collections::HashSet,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};
use tokio::time::sleep;

const MAX_QUEUED: i64 = 1_000_000;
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
}

impl Gateway {
    /// Makes what the fleet needs in JetStream, if it is not there.
    pub async fn start(settings: &Settings) -> Result<Arc<Self>> {
        let (client, name) = (connect(settings, "_INBOX".into()).await?, new_name());
        let (jetstream, num_replicas) = (jetstream::new(client.clone()), settings.replicas);
        let refused = |error: Error| {
            ErrorKind::Setup.error(format!("NATS needs JetStream, and this login the right to use it: {error}"))
        };
        // As a stream, since the library's own way fails on NATS 2.9.
        let bucket = async |name: &str, max_age| {
            let (subjects, name_of_stream) = (vec![format!("$KV.{name}.>")], format!("KV_{name}"));
            let config = stream::Config {
                name: name_of_stream,
                subjects,
                max_age,
                num_replicas,
                max_messages_per_subject: 1,
                ..Default::default()
            };
            jetstream.get_or_create_stream(config).await.map_err(|error| error.to_string())?;
            jetstream.get_key_value(name).await.map_err(|error| error.to_string())
        };
        let hosts = ask(bucket(HOSTS, LEASE)).await.map_err(refused)?;
        let claims = Claims(ask(bucket("sandbox-claims", Duration::ZERO)).await.map_err(refused)?);
        let queue = stream::Config {
            name: RUNS.into(),
            subjects: vec!["sbx.*.queue".into()],
            retention: stream::RetentionPolicy::WorkQueue,
            max_age: settings.claim_timeout.max(Duration::from_secs(3600)),
            max_messages: MAX_QUEUED,
            num_replicas,
            ..Default::default()
        };
        ask(jetstream.get_or_create_stream(queue)).await.map_err(refused)?;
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
            tokio::join!(this.presence.keep_up(&hosts, &this.name), ledger, this.open_pools(), this.forget_lost());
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
            head.run = Some((run, claim.holder.is_some().then_some(claim.epoch)));
            place = claim.holder.map(|(place, _)| place);
        }
        let place = place.or_else(|| Some(self.presence.hosts().into_iter().next()?.0));
        self.call(&place.ok_or_else(|| unavailable("no host is reporting in"))?, head, body).await
    }

    pub async fn call(self: &Arc<Self>, place: &Place, head: Ask, body: Chunks) -> Result<(Answer, Chunks)> {
        let lost =
            || ErrorKind::Unavailable.error("the run's host is lost: create the run again").with_code("HOST_LOST");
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
        let name = claims::of_key(key);
        let before = self.claims.get(&name).await?;
        let claim = match self.free_key(key).await {
            // The deletion will reach the host on which it waits.
            Err(error) if error.code() == Some(crate::sandbox::SAVE_PENDING) => before,
            claim => claim?,
        };
        if let Some(holder) = &claim.holder {
            self.disown_if_lost(holder).await?;
        }
        self.claims.remove(&name, claim.epoch).await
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

    /// Gives each pool that has a host its consumer of the queue.
    async fn open_pools(&self) {
        let mut opened = HashSet::new();
        loop {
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
