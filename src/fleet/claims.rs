//! Who owns a run or a key. Every change is a compare-and-set, and a claim's revision is its epoch.

use super::{
    ask,
    messages::{Entry, Place, encode},
    unavailable,
};
use crate::{ExecutionId, error::Result, sandbox::hash, store::Version};
use async_nats::jetstream::kv::{Store, UpdateErrorKind};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Claim {
    /// A key has none between its runs.
    pub holder: Option<(Place, ExecutionId)>,
    /// A key's save that counts.
    pub saved: Option<Version>,
    /// The pool and epoch of a lost host's hold on the key. Its save still counts until another has.
    pub displaced: Option<(String, u64)>,
    /// Its revision, or 0 if there is no such claim.
    #[serde(skip)]
    pub epoch: u64,
}

impl Claim {
    fn is_of(&self, pool: &str, epoch: u64) -> bool {
        self.epoch == epoch && self.holder.as_ref().is_some_and(|(place, _)| place.pool == pool)
    }
}

pub struct Claims(pub Store);

pub fn of_run(id: ExecutionId) -> String {
    format!("run.{id}")
}

pub fn of_key(key: &str) -> String {
    format!("key.{}", hash(key.as_bytes()))
}

impl Claims {
    pub async fn get(&self, name: &str) -> Result<Claim> {
        let Some(entry) = ask(self.0.entry(name)).await? else { return Ok(Claim::default()) };
        Ok(Claim { epoch: entry.revision, ..serde_json::from_slice(&entry.value).unwrap_or_default() })
    }

    /// Gives the new epoch, or none if the claim is no longer at `claim.epoch`.
    pub async fn replace(&self, name: &str, claim: &Claim) -> Result<Option<u64>> {
        let update = async {
            match self.0.update(name, encode(claim), claim.epoch).await {
                Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => Ok(None),
                updated => updated.map(Some),
            }
        };
        ask(update).await
    }

    /// Removes the claim of that epoch, and no later one. Unlike a deletion, this leaves no marker behind.
    pub async fn remove(&self, name: &str, epoch: u64) -> Result<()> {
        ask(self.0.stream.purge().filter(format!("{}{name}", self.0.prefix)).sequence(epoch + 1)).await.map(drop)
    }

    /// Takes a run from its host, if that one still has it.
    pub async fn disown(&self, (place, run): &(Place, ExecutionId)) -> Result<()> {
        let claim = self.get(&of_run(*run)).await?;
        if claim.holder.is_some_and(|(owner, _)| owner == *place) {
            self.remove(&of_run(*run), claim.epoch).await
        } else {
            Ok(())
        }
    }

    /// Answers a host of that pool, which learns and changes nothing of another pool's claims.
    pub async fn answer(&self, pool: &str, entry: Entry) -> Result<Vec<bool>> {
        let (key, epoch, version) = match entry {
            Entry::Check(runs) => {
                let check = |(id, epoch): (ExecutionId, u64)| async move {
                    Ok(self.get(&of_run(id)).await?.is_of(pool, epoch))
                };
                return stream::iter(runs).map(check).buffered(16).try_collect().await;
            }
            Entry::ReleaseRun(id, epoch) => {
                if self.get(&of_run(id)).await?.is_of(pool, epoch) {
                    self.remove(&of_run(id), epoch).await?;
                }
                return Ok(Vec::new());
            }
            Entry::ReleaseKey(key, epoch) => (of_key(&key), epoch, None),
            Entry::Record(key, version) => (of_key(&key), version.epoch, Some(version)),
        };
        let claim = self.get(&key).await?;
        let was_displaced = claim.displaced == Some((pool.into(), epoch));
        if was_displaced && claim.holder.is_some() && version.is_some() {
            return Err(unavailable("the run that has the key now may yet fail"));
        }
        if claim.is_of(pool, epoch) || was_displaced && version.is_some() {
            let displaced = claim.displaced.filter(|_| version.is_none());
            let released = Claim { holder: None, saved: version.or(claim.saved), displaced, epoch: claim.epoch };
            // If another write came between, the host asks again.
            return self
                .replace(&key, &released)
                .await?
                .map(|_| vec![true])
                .ok_or_else(|| unavailable("the claim changed"));
        }
        // The answer to an earlier attempt may have been lost.
        Ok(vec![claim.saved == version])
    }

    /// Removes the claims of runs that are older than `age` and whose host is lost.
    pub async fn forget_lost(&self, age: Duration, is_lost: impl Fn(&Place) -> bool) -> Result<()> {
        let mut entries = ask(self.0.watch_with_history("run.*")).await?;
        while let Ok(Some(Ok(entry))) = tokio::time::timeout(super::PATIENCE, entries.next()).await {
            let claim: Claim = serde_json::from_slice(&entry.value).unwrap_or_default();
            let is_old = SystemTime::from(entry.created).elapsed().is_ok_and(|elapsed| elapsed > age);
            if is_old && claim.holder.is_none_or(|(place, _)| is_lost(&place)) {
                self.remove(&entry.key, entry.revision).await?;
            }
            if entry.delta == 0 {
                break;
            }
        }
        Ok(())
    }
}
