//! Finds a host for a create.
//!
//! The gateway queues the run's id and waits. A host with room takes the id and sends an offer. The
//! gateway then writes the claims, tells the host their epochs in a grant, and only then sends the request.
//! A fork is not queued: the gateway asks its source's host for an offer.

use super::{
    claim::Claim,
    claims::{self, Claims},
    host_caller::HostCaller,
    keys::Keys,
    presence::Presence,
};
use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    fleet::{
        calls::Chunks,
        messages::{Grant, HostAddress, Purpose, QueuedRun, RequestHead, ResponseHead, encode},
        nats::{HEARTBEAT_INTERVAL, is_pool_name, new_name, reply_to_host, unavailable, with_timeout},
    },
    model::ExecutionId,
};
use async_nats::{Client, Message, Subscriber, jetstream};
use futures::StreamExt;
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// A gateway that has an offer has usually written the claims within this time.
const CLAIM_WRITING_TIME: Duration = Duration::from_millis(250);

pub struct Placement {
    pub client: Client,
    pub claims: Claims,
    pub presence: Arc<Presence>,
    pub caller: Arc<HostCaller>,
    pub keys: Keys,
    /// How long a create may wait for a host.
    pub timeout: Duration,
    pub waiting: AtomicUsize,
}

#[derive(Clone, Copy)]
pub struct NewRun<'a> {
    pub id: ExecutionId,
    pub key: Option<&'a str>,
    pub pool: &'a str,
    /// The run that it is to be a fork of.
    pub source: Option<ExecutionId>,
}

/// One attempt to place a run. It is given up if the run's claim changes, because then another create was faster.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    run: NewRun<'a>,
    claim_revision: u64,
    deadline: Instant,
}

struct Placed {
    host: HostAddress,
    epoch: u64,
}

/// Counts a create as waiting until it is dropped.
struct WaitingCreate<'a>(&'a AtomicUsize);

impl Placement {
    pub fn waiting_creates(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }

    /// Returns the response of the host that has the run already, or of the one that makes it.
    pub async fn create(&self, run: NewRun<'_>, head: RequestHead, body: Chunks) -> Result<(ResponseHead, Chunks)> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let claim = self.claims.get(&claims::name_of_run(run.id)).await?;
            if let Some((host, _)) = &claim.holder
                && !self.presence.is_lost(host)
            {
                let run = Some((run.id, Some(claim.epoch())));
                let rejoin = RequestHead {
                    run,
                    purpose: Purpose::Rejoin,
                    ..head.clone()
                };
                let (response_head, response_body) = self.caller.call_without_body(host, rejoin).await?;
                let has_ended = response_head.status == 404;
                if !has_ended {
                    return Ok((response_head, response_body));
                }
            }
            if let Some(placed) = self
                .find_host(Attempt {
                    run,
                    claim_revision: claim.revision,
                    deadline,
                })
                .await?
            {
                let create = RequestHead {
                    run: Some((run.id, Some(placed.epoch))),
                    purpose: Purpose::Create,
                    ..head
                };
                return self.caller.call(&placed.host, create, body).await;
            }
        }
    }

    /// Returns `None` if the attempt was given up.
    async fn find_host(&self, attempt: Attempt<'_>) -> Result<Option<Placed>> {
        let run = attempt.run;
        if let Some(key) = run.key
            && let Err(error) = self.keys.check_free(key).await
        {
            return if self.was_overtaken(attempt).await? {
                Ok(None)
            } else {
                Err(error)
            };
        }
        let _waiting = WaitingCreate::new(&self.waiting);
        let (pool, mut offers) = match run.source {
            Some(source) => match self.ask_host_of_source(run.id, source).await {
                // A host refuses a second offer for a run that a faster create is placing there.
                Err(error) if error.kind() == ErrorKind::Busy && self.is_overtaken_soon(attempt).await? => {
                    return Ok(None);
                }
                asked => asked?,
            },
            None => (run.pool.to_owned(), self.enqueue(run).await?),
        };
        let Some(offer) = self.wait_for_offer(&mut offers, attempt).await? else {
            return Ok(None);
        };

        let host = HostAddress {
            pool,
            host: String::from_utf8_lossy(&offer.payload).into(),
        };
        // The host's name goes into subjects, so it must be as plain as a pool's.
        let grant = if is_pool_name(&host.host) {
            self.write_claims(attempt, &host).await
        } else {
            Ok(None)
        };
        let answer: Option<&Grant> = grant.as_ref().ok().and_then(Option::as_ref);
        reply_to_host(&self.client, &offer, &host.pool, &answer).await;
        Ok(grant?.map(|grant| Placed {
            host,
            epoch: grant.epoch,
        }))
    }

    async fn was_overtaken(&self, attempt: Attempt<'_>) -> Result<bool> {
        Ok(self.claims.get(&claims::name_of_run(attempt.run.id)).await?.revision != attempt.claim_revision)
    }

    async fn is_overtaken_soon(&self, attempt: Attempt<'_>) -> Result<bool> {
        sleep(CLAIM_WRITING_TIME).await;
        self.was_overtaken(attempt).await
    }

    /// Returns that host's pool, and the subscription on which its offer arrives.
    async fn ask_host_of_source(&self, fork: ExecutionId, source: ExecutionId) -> Result<(String, Subscriber)> {
        let claim = self.claims.get(&claims::name_of_run(source)).await?;
        let (host, _) = claim.holder.as_ref().ok_or_else(Error::no_fork_source)?;
        let ticket = new_name();
        let offers = self.subscribe_to_offers(&host.pool, &ticket).await?;
        let request = RequestHead {
            run: Some((source, Some(claim.epoch()))),
            purpose: Purpose::OfferFork(QueuedRun { run: fork, ticket }),
            ..RequestHead::default()
        };
        match self.caller.call_without_body(host, request).await?.0.status {
            202 => Ok((host.pool.clone(), offers)),
            404 => Err(Error::no_fork_source()),
            _ => Err(ErrorKind::Busy.error("sandbox limit reached on the host of the sandbox to fork")),
        }
    }

    async fn subscribe_to_offers(&self, pool: &str, ticket: &str) -> Result<Subscriber> {
        with_timeout(self.client.subscribe(format!("sbx.{pool}.up.offer.{ticket}"))).await
    }

    /// Puts the run on its pool's queue, and returns the subscription on which offers arrive.
    async fn enqueue(&self, run: NewRun<'_>) -> Result<Subscriber> {
        let pool = run.pool;
        let ticket = new_name();
        let offers = self.subscribe_to_offers(pool, &ticket).await?;
        let jetstream = jetstream::new(self.client.clone());
        let queued = encode(&QueuedRun { run: run.id, ticket });
        with_timeout(async { jetstream.publish(format!("sbx.{pool}.queue"), queued).await?.await }).await?;
        Ok(offers)
    }

    /// Returns `None` if the attempt was given up.
    async fn wait_for_offer(&self, offers: &mut Subscriber, attempt: Attempt<'_>) -> Result<Option<Message>> {
        loop {
            let Ok(next) = timeout_at(attempt.deadline, timeout(HEARTBEAT_INTERVAL, offers.next())).await else {
                let waited = humantime::format_duration(self.timeout);
                let message = format!("no host of the pool {} had room within {waited}", attempt.run.pool);
                return Err(ErrorKind::Unavailable.error(message).with_code(ErrorCode::NoHost));
            };
            match next {
                Ok(Some(offer)) => return Ok(Some(offer)),
                Ok(None) => return Err(unavailable("the connection is closed")),
                // A faster create of the same run may have taken the last free place, so no offer would ever come.
                Err(_) if self.was_overtaken(attempt).await.unwrap_or(false) => return Ok(None),
                Err(_) => {}
            }
        }
    }

    /// Claims the run, and its key, for that host. Returns `None` if the attempt was given up.
    async fn write_claims(&self, attempt: Attempt<'_>, host: &HostAddress) -> Result<Option<Grant>> {
        let run = attempt.run;
        let name = claims::name_of_run(run.id);
        let holder = (host.clone(), run.id);
        let claim = Claim {
            holder: Some(holder.clone()),
            revision: attempt.claim_revision,
            ..Claim::default()
        };
        let Some(epoch) = self.claims.replace(&name, &claim).await? else {
            return Ok(None);
        };
        let Some(key) = run.key else {
            return Ok(Some(Grant { epoch, key: None }));
        };
        match self.keys.claim(key, holder).await {
            Ok(key_claim) => Ok(Some(Grant {
                epoch,
                key: Some((key.into(), key_claim)),
            })),
            Err(error) => {
                // If this fails too, the next create learns from the host that the run does not exist.
                let _ = self.claims.remove(&name, epoch).await;
                Err(error)
            }
        }
    }
}

impl<'a> WaitingCreate<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for WaitingCreate<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
