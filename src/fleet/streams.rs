//! Makes what the fleet needs in JetStream, at a gateway's start and again if NATS has lost it.

use super::{HOSTS, LEASE, RUNS, Settings, ask};
use crate::error::Result;
use async_nats::jetstream::{Context, stream};
use std::time::{Duration, SystemTime};

pub const CLAIMS: &str = "sandbox-claims";
const MAX_QUEUED: i64 = 1_000_000;

pub struct Streams {
    jetstream: Context,
    /// The claims' stream is the last.
    configs: [stream::Config; 3],
}

impl Streams {
    pub fn new(jetstream: Context, settings: &Settings) -> Self {
        // Buckets are made as streams, since the library's own way fails on NATS 2.9.
        let bucket = |name: &str, max_age| stream::Config {
            name: format!("KV_{name}"),
            subjects: vec![format!("$KV.{name}.>")],
            max_age,
            num_replicas: settings.replicas,
            max_messages_per_subject: 1,
            ..Default::default()
        };
        let queue = stream::Config {
            name: RUNS.into(),
            subjects: vec!["sbx.*.queue".into()],
            retention: stream::RetentionPolicy::WorkQueue,
            max_age: settings.claim_timeout.max(Duration::from_secs(3600)),
            max_messages: MAX_QUEUED,
            num_replicas: settings.replicas,
            ..Default::default()
        };
        Self { jetstream, configs: [queue, bucket(HOSTS, LEASE), bucket(CLAIMS, Duration::ZERO)] }
    }

    /// Makes those that are missing, and tells when the claims' stream was made.
    pub async fn ensure(&self) -> Result<SystemTime> {
        let mut created = SystemTime::UNIX_EPOCH;
        for config in &self.configs {
            created = ask(self.jetstream.get_or_create_stream(config.clone())).await?.cached_info().created.into();
        }
        Ok(created)
    }
}
