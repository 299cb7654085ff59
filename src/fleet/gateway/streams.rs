//! Makes what the fleet needs in JetStream, at a gateway's start and again if NATS has lost it.

use super::presence::Presence;
use crate::{
    error::Result,
    fleet::nats::{
        HOST_TIMEOUT, HOSTS_BUCKET, NATS_TIMEOUT, RUNS_STREAM, Settings, connection_count, unavailable, with_timeout,
    },
    task::lock,
};
use async_nats::{
    Client,
    jetstream::{self, Context, consumer::pull, stream},
};
use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};
use tokio::time::{Instant, sleep};

pub const CLAIMS_BUCKET: &str = "sandbox-claims";
const MAX_QUEUED: i64 = 1_000_000;
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The servers of a cluster give creation times that differ a little.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);

pub struct Streams {
    client: Client,
    jetstream: Context,
    queue: stream::Config,
    hosts: stream::Config,
    claims: stream::Config,
    /// When NATS was last found to have lost the claims.
    claims_lost_at: Mutex<Option<Instant>>,
}

impl Streams {
    pub fn new(client: Client, settings: &Settings) -> Self {
        // Buckets are made as streams, because the library's own way fails on NATS 2.9.
        let bucket = |name: &str, max_age| stream::Config {
            name: format!("KV_{name}"),
            subjects: vec![format!("$KV.{name}.>")],
            max_age,
            num_replicas: settings.replicas,
            max_messages_per_subject: 1,
            ..Default::default()
        };
        let queue = stream::Config {
            name: RUNS_STREAM.into(),
            subjects: vec!["sbx.*.queue".into()],
            retention: stream::RetentionPolicy::WorkQueue,
            max_age: settings.claim_timeout.max(Duration::from_secs(3600)),
            max_messages: MAX_QUEUED,
            num_replicas: settings.replicas,
            ..Default::default()
        };
        Self {
            jetstream: jetstream::new(client.clone()),
            client,
            queue,
            hosts: bucket(HOSTS_BUCKET, HOST_TIMEOUT),
            claims: bucket(CLAIMS_BUCKET, Duration::ZERO),
            claims_lost_at: Mutex::default(),
        }
    }

    /// Makes the streams that are missing, and returns the time at which the claims' stream was made.
    pub async fn create_missing(&self) -> Result<SystemTime> {
        let get_or_create = |config: &stream::Config| with_timeout(self.jetstream.get_or_create_stream(config.clone()));
        get_or_create(&self.queue).await?;
        get_or_create(&self.hosts).await?;
        Ok(get_or_create(&self.claims).await?.cached_info().created.into())
    }

    /// After NATS has lost the claims, hosts get some time to make theirs again. Until then this fails,
    /// because a missing claim does not mean that a run has ended or that a key is free.
    pub fn check_claims_are_complete(&self) -> Result<()> {
        match *lock(&self.claims_lost_at) {
            Some(time) if time.elapsed() < HOST_TIMEOUT => Err(unavailable("hosts are claiming their runs again")),
            _ => Ok(()),
        }
    }

    /// Makes the streams again whenever NATS has lost them, and makes a consumer for each pool that has a host.
    pub async fn maintain(self: Arc<Self>, presence: Arc<Presence>, mut claims_created: SystemTime) {
        let mut pools_with_consumer = HashSet::new();
        let mut checked_connection = connection_count(&self.client);
        let mut checked_at = Instant::now();
        loop {
            let connection = connection_count(&self.client);
            let is_due =
                connection != checked_connection || !presence.has_contact() || checked_at.elapsed() > HOST_TIMEOUT;
            if is_due && let Ok(created) = self.create_missing().await {
                if created > claims_created + CLOCK_TOLERANCE {
                    tracing::warn!("NATS has lost the claims, so hosts will claim their runs again");
                    *lock(&self.claims_lost_at) = Some(Instant::now());
                    pools_with_consumer.clear();
                }
                claims_created = created;
                checked_connection = connection;
                checked_at = Instant::now();
            }
            let pools: HashSet<String> = presence.hosts().into_iter().map(|(host, _)| host.pool).collect();
            for pool in &pools - &pools_with_consumer {
                if let Err(error) = self.create_consumer(&pool).await {
                    tracing::warn!(pool, %error, "can't open the pool's queue");
                } else {
                    pools_with_consumer.insert(pool);
                }
            }
            sleep(CHECK_INTERVAL).await;
        }
    }

    async fn create_consumer(&self, pool: &str) -> Result<()> {
        let config = pull::Config {
            durable_name: Some(pool.into()),
            filter_subject: format!("sbx.{pool}.queue"),
            ack_wait: NATS_TIMEOUT * 2,
            max_waiting: 65_536,
            max_ack_pending: 65_536,
            ..Default::default()
        };
        with_timeout(self.jetstream.create_consumer_on_stream(config, RUNS_STREAM)).await?;
        Ok(())
    }
}
