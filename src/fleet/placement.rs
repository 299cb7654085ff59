//! A create's way to a host.
//!
//! The gateway queues the run's id and waits. A host with room takes the id and offers itself. The
//! gateway then writes the claims, tells the host their epochs, and only then sends the request.

use super::{
    Gateway, ask,
    calls::Chunks,
    claim::Claim,
    claims,
    messages::{Answer, Ask, Grant, Place, Purpose, Queued, encode},
    new_name, unavailable,
};
use crate::{
    ExecutionId,
    error::{ErrorCode, ErrorKind, Result},
    persist::{KeyClaim, Reservation},
};
use futures::{StreamExt, stream};
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};
use tokio::time::{Instant, sleep, timeout_at};

impl Gateway {
    /// Gives the reply of the host that has the run, or that makes it.
    pub async fn create(
        self: &Arc<Self>,
        run: ExecutionId,
        key: Option<&str>,
        pool: &str,
        head: Ask,
        body: Chunks,
    ) -> Result<(Answer, Chunks)> {
        self.check_contact()?;
        self.check_claims_are_whole()?;
        let deadline = Instant::now() + self.claim_timeout;
        loop {
            let claim = self.claims.get(&claims::of_run(run)).await?;
            if let Some((place, _)) = claim.holder.as_ref().filter(|(place, _)| !self.presence.is_lost(place)) {
                let rejoin = Ask { run: Some((run, Some(claim.epoch()))), purpose: Purpose::Rejoin, ..head.clone() };
                let reply = self.call(place, rejoin, stream::empty().boxed()).await?;
                if reply.0.status != 404 {
                    return Ok(reply);
                }
            }
            if let Some((place, epoch)) = self.find_host(run, &claim, key, pool, deadline).await? {
                return self
                    .call(&place, Ask { run: Some((run, Some(epoch))), purpose: Purpose::Create, ..head }, body)
                    .await;
            }
        }
    }

    /// `stale` is the run's claim, which no host stands behind. There is no host if another create was faster.
    async fn find_host(
        self: &Arc<Self>,
        run: ExecutionId,
        stale: &Claim,
        key: Option<&str>,
        pool: &str,
        deadline: Instant,
    ) -> Result<Option<(Place, u64)>> {
        let was_overtaken =
            async || Ok::<_, crate::Error>(self.claims.get(&claims::of_run(run)).await?.revision != stale.revision);
        if let Some(key) = key
            && let Err(error) = self.free_key(key).await
        {
            return if was_overtaken().await? { Ok(None) } else { Err(error) };
        }
        let (ticket, _counted) = (new_name(), Waiting::among(&self.waiting));
        let mut offers = ask(self.client.subscribe(format!("sbx.{pool}.up.offer.{ticket}"))).await?;
        ask(async {
            self.jetstream.publish(format!("sbx.{pool}.queue"), encode(&Queued { run, ticket })).await?.await
        })
        .await?;

        // While it waits, the create that was faster may be filling the last place.
        let offer = loop {
            let next = timeout_at(deadline, async {
                tokio::select! {
                    offer = offers.next() => Some(offer),
                    () = sleep(super::BEAT) => None,
                }
            });
            let late = |_| {
                let why = format!(
                    "no host of the pool {pool} had room within {}",
                    humantime::format_duration(self.claim_timeout)
                );
                ErrorKind::Unavailable.error(why).with_code(ErrorCode::NoHost)
            };
            match next.await.map_err(late)? {
                Some(offer) => break offer.ok_or_else(|| unavailable("the connection is closed"))?,
                None if was_overtaken().await.unwrap_or(false) => return Ok(None),
                None => {}
            }
        };
        let place = Place { pool: pool.into(), host: String::from_utf8_lossy(&offer.payload).into() };
        let grant = if super::is_pool_name(&place.host) {
            self.grant(run, stale.revision, key, &place).await
        } else {
            Ok(None)
        };
        self.reply(&offer, pool, &grant.as_ref().ok().and_then(Option::as_ref)).await;
        Ok(grant?.map(|grant| (place, grant.epoch)))
    }

    async fn grant(
        self: &Arc<Self>,
        run: ExecutionId,
        stale_revision: u64,
        key: Option<&str>,
        place: &Place,
    ) -> Result<Option<Grant>> {
        let (name, holder) = (claims::of_run(run), Some((place.clone(), run)));
        let Some(epoch) = self
            .claims
            .replace(&name, &Claim { holder: holder.clone(), revision: stale_revision, ..Claim::default() })
            .await?
        else {
            return Ok(None);
        };
        let Some(key) = key else { return Ok(Some(Grant { epoch, key: None })) };
        let take = async {
            // A host that offers itself for a run has no earlier one of that id, and need not be asked.
            let own = self.claims.get(&claims::of_key(key)).await?;
            let free = if own.holder == holder { own } else { self.free_key(key).await? };
            if let Some(former) = free.holder.as_ref().filter(|(_, former)| *former != run) {
                self.disown_if_lost(former).await?;
            }
            let saved = free.saved;
            let displaced = free.holder.as_ref().map(|(place, _)| (place.pool.clone(), free.epoch()));
            let claim = Claim { holder, displaced: displaced.or(free.displaced), granted: None, ..free };
            let taken = self.claims.replace(&claims::of_key(key), &claim).await?;
            Ok(KeyClaim { epoch: taken.ok_or_else(|| Reservation::Live.to_error())?, saved })
        };
        let taken = take.await;
        if taken.is_err() {
            let _ = self.claims.remove(&name, epoch).await;
        }
        taken.map(|claim| Some(Grant { epoch, key: Some((key.into(), claim)) }))
    }

    /// A run that loses its key must not come back with its host.
    pub(super) async fn disown_if_lost(&self, holder: &(Place, ExecutionId)) -> Result<()> {
        if self.presence.is_lost(&holder.0) { self.claims.disown(holder).await } else { Ok(()) }
    }

    /// The key's claim, if no host stands behind it.
    pub(super) async fn free_key(self: &Arc<Self>, key: &str) -> Result<Claim> {
        let claim = self.claims.get(&claims::of_key(key)).await?;
        let Some((place, run)) = claim.holder.as_ref().filter(|(place, _)| !self.presence.is_lost(place)) else {
            return Ok(claim);
        };
        let question =
            Ask { run: Some((*run, Some(claim.epoch()))), purpose: Purpose::Holds(key.into()), ..Ask::default() };
        match self.call(place, question, stream::empty().boxed()).await?.0.status {
            // Its save may have been recorded meanwhile.
            404 => Ok(self.claims.get(&claims::of_key(key)).await?).and_then(|now| {
                if now.revision == claim.revision || now.holder.is_none() {
                    Ok(now)
                } else {
                    Err(Reservation::Live.to_error())
                }
            }),
            409 => Err(Reservation::Live.to_error()),
            423 => Err(ErrorKind::Conflict.error("this workspace is not saved yet").with_code(ErrorCode::SavePending)),
            _ => Err(unavailable("the key's host does not answer")),
        }
    }
}

struct Waiting<'a>(&'a AtomicUsize);

impl<'a> Waiting<'a> {
    fn among(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
