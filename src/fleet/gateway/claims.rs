//! Reads and writes the claims in JetStream. Every change is a compare-and-set, and a claim's revision is its epoch.

use super::claim::{Claim, HoldVerdict, Holder, SaveVerdict};
use crate::{
    error::Result,
    fleet::{
        messages::{HeldRun, HostAddress, LedgerRequest, encode},
        nats::{NATS_TIMEOUT, is_pool_name, unavailable, with_timeout},
    },
    model::{ExecutionId, sha256},
    persist::KeyClaim,
};
use async_nats::jetstream::{
    self, ErrorCode,
    kv::{Store, UpdateError},
};
use futures::{StreamExt, TryStreamExt, stream};
use std::time::{Duration, SystemTime};

#[derive(Clone)]
pub struct Claims {
    bucket: Store,
}

pub fn name_of_run(id: ExecutionId) -> String {
    format!("run.{id}")
}

pub fn name_of_key(key: &str) -> String {
    format!("key.{}", sha256(key.as_bytes()))
}

impl Claims {
    pub fn new(bucket: Store) -> Self {
        Self { bucket }
    }

    pub async fn get(&self, name: &str) -> Result<Claim> {
        let Some(entry) = with_timeout(self.bucket.entry(name)).await? else {
            return Ok(Claim::default());
        };
        Ok(Claim {
            revision: entry.revision,
            ..serde_json::from_slice(&entry.value).unwrap_or_default()
        })
    }

    /// Gives the new revision, or none if the claim is no longer at `claim.revision`.
    pub async fn replace(&self, name: &str, claim: &Claim) -> Result<Option<u64>> {
        let update = async {
            match self.bucket.update(name, encode(claim), claim.revision).await {
                Err(error) if lost_the_race(&error) => Ok(None),
                updated => updated.map(Some),
            }
        };
        with_timeout(update).await
    }

    /// Removes the claim of that revision, and no later one. Unlike a deletion, this leaves no marker behind.
    pub async fn remove(&self, name: &str, revision: u64) -> Result<()> {
        // There was no claim. NATS would read a purge up to sequence 1 as one of everything, a new claim included.
        if revision == 0 {
            return Ok(());
        }
        with_timeout(
            self.bucket
                .stream
                .purge()
                .filter(format!("{}{name}", self.bucket.prefix))
                .sequence(revision + 1),
        )
        .await
        .map(drop)
    }

    /// Removes a run's claim, if it still names that host.
    pub async fn remove_run_of(&self, (address, run): &Holder) -> Result<()> {
        let claim = self.get(&name_of_run(*run)).await?;
        if claim.holder.is_some_and(|(owner, _)| owner == *address) {
            self.remove(&name_of_run(*run), claim.revision).await
        } else {
            Ok(())
        }
    }

    /// Answers a host of that pool, which learns and changes nothing of another pool's claims.
    pub async fn answer(&self, pool: &str, request: LedgerRequest) -> Result<Vec<bool>> {
        match request {
            LedgerRequest::Confirm { host, runs } if is_pool_name(&host) => {
                let address = HostAddress {
                    pool: pool.into(),
                    host,
                };
                stream::iter(runs)
                    .map(|run| self.confirm(&address, run))
                    .buffered(16)
                    .try_collect()
                    .await
            }
            LedgerRequest::Confirm { .. } => Err(unavailable("that is no host's name")),
            LedgerRequest::ReleaseRun(id, epoch) => {
                let claim = self.get(&name_of_run(id)).await?;
                if claim.is_of(pool, epoch) {
                    self.remove(&name_of_run(id), claim.revision).await?;
                }
                Ok(Vec::new())
            }
            LedgerRequest::ReleaseKey(key, epoch) => {
                let claim = self.get(&name_of_key(&key)).await?;
                if claim.is_of(pool, epoch) {
                    self.replace_or_fail(&name_of_key(&key), &claim.released(pool, None))
                        .await?;
                }
                Ok(Vec::new())
            }
            LedgerRequest::Record(key, version) => {
                match self.get(&name_of_key(&key)).await?.judge_save(pool, version) {
                    SaveVerdict::Counts(Some(claim)) => self
                        .replace_or_fail(&name_of_key(&key), &claim)
                        .await
                        .map(|()| vec![true]),
                    SaveVerdict::Counts(None) => Ok(vec![true]),
                    SaveVerdict::Undecided => Err(unavailable("the run that has the key now may yet fail")),
                    SaveVerdict::Superseded => Ok(vec![false]),
                }
            }
        }
    }

    /// Whether the run is still that host's. Its claims are written again if nobody has them.
    async fn confirm(&self, address: &HostAddress, HeldRun { run, grant }: HeldRun) -> Result<bool> {
        let mut granted_claims = Vec::new();
        if let Some((key, claim)) = grant.key {
            granted_claims.push((name_of_key(&key), claim));
        }
        granted_claims.push((
            name_of_run(run),
            KeyClaim {
                epoch: grant.epoch,
                saved: None,
            },
        ));
        let mut missing = Vec::new();
        for (name, granted) in granted_claims {
            match self.get(&name).await?.judge_hold((address.clone(), run), granted) {
                HoldVerdict::Holds => {}
                HoldVerdict::Reclaims(claim) => missing.push((name, claim)),
                HoldVerdict::Lost => return Ok(false),
            }
        }
        for (name, claim) in missing {
            self.replace_or_fail(&name, &claim).await?;
        }
        Ok(true)
    }

    /// If another write came between, the host asks again.
    async fn replace_or_fail(&self, name: &str, claim: &Claim) -> Result<()> {
        self.replace(name, claim)
            .await?
            .map(drop)
            .ok_or_else(|| unavailable("the claim changed"))
    }

    /// Removes the claims of runs that are older than `age` and whose host is lost.
    pub async fn remove_old_lost_runs(&self, age: Duration, is_lost: impl Fn(&HostAddress) -> bool) -> Result<()> {
        let mut entries = with_timeout(self.bucket.watch_with_history("run.*")).await?;
        while let Ok(Some(Ok(entry))) = tokio::time::timeout(NATS_TIMEOUT, entries.next()).await {
            let claim: Claim = serde_json::from_slice(&entry.value).unwrap_or_default();
            let is_old = SystemTime::from(entry.created)
                .elapsed()
                .is_ok_and(|elapsed| elapsed > age);
            if is_old && claim.holder.is_none_or(|(address, _)| is_lost(&address)) {
                self.remove(&entry.key, entry.revision).await?;
            }
            if entry.delta == 0 {
                break;
            }
        }
        Ok(())
    }
}

/// A replicated stream has a second code for a failed compare-and-set, which the library does not know as one.
fn lost_the_race(error: &UpdateError) -> bool {
    let codes = [
        ErrorCode::STREAM_WRONG_LAST_SEQUENCE,
        ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT,
    ];
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes
        .filter_map(|cause| cause.downcast_ref::<jetstream::Error>())
        .any(|cause| codes.contains(&cause.error_code()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use jetstream::context::{PublishError, PublishErrorKind};

    #[test]
    fn both_codes_of_a_failed_compare_and_set_are_a_lost_race() {
        let is_lost = |code: u32| {
            let answer: jetstream::Error =
                serde_json::from_value(serde_json::json!({"code": 400, "err_code": code})).unwrap();
            lost_the_race(&PublishError::with_source(PublishErrorKind::Other, answer).into())
        };
        assert_eq!([10071, 10164, 10077].map(is_lost), [true, true, false]);
    }
}
