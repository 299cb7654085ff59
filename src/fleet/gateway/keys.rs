//! Gives each workspace key to one run at a time, across the whole fleet.

use super::{
    claim::{Claim, Holder},
    claims::{self, Claims},
    host_caller::HostCaller,
    presence::Presence,
};
use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    fleet::{
        messages::{Purpose, RequestHead},
        nats::unavailable,
    },
    model::ExecutionId,
    persist::{KeyClaim, Reservation},
};
use std::sync::Arc;

#[derive(Clone)]
pub struct Keys {
    claims: Claims,
    presence: Arc<Presence>,
    caller: Arc<HostCaller>,
}

impl Keys {
    pub fn new(claims: Claims, presence: Arc<Presence>, caller: Arc<HostCaller>) -> Self {
        Self {
            claims,
            presence,
            caller,
        }
    }

    /// Returns the key's claim, or fails if a host is still using the key.
    pub async fn check_free(&self, key: &str) -> Result<Claim> {
        let name = claims::name_of_key(key);
        let claim = self.claims.get(&name).await?;
        let Some((host, run)) = claim.holder.as_ref().filter(|(host, _)| !self.presence.is_lost(host)) else {
            return Ok(claim);
        };
        // The claim may be out of date, so its host is asked.
        let question = RequestHead {
            run: Some((*run, Some(claim.epoch()))),
            purpose: Purpose::Holds(key.into()),
            ..RequestHead::default()
        };
        let (answer, _) = self.caller.call_without_body(host, question).await?;
        match answer.status {
            404 => {
                // Meanwhile the run's save may have been recorded, or another run may have taken the key.
                let current = self.claims.get(&name).await?;
                let is_free = current.revision == claim.revision || current.holder.is_none();
                if is_free {
                    Ok(current)
                } else {
                    Err(in_use(current.holder.map(|(_, run)| run)))
                }
            }
            409 => Err(in_use(Some(*run))),
            423 => Err(ErrorKind::Conflict
                .error("this workspace is not saved yet")
                .with_code(ErrorCode::SavePending)),
            _ => Err(unavailable("the key's host does not answer")),
        }
    }

    /// Claims the key for a run, and takes it from a lost host if need be.
    pub async fn claim(&self, key: &str, holder: Holder) -> Result<KeyClaim> {
        let name = claims::name_of_key(key);
        let mut current = self.claims.get(&name).await?;
        // A host that offers to take a run has no earlier run of that id, so it need not be asked.
        if current.holder.as_ref() != Some(&holder) {
            current = self.check_free(key).await?;
        }
        let (_, new_run) = holder;
        if let Some(former @ (_, former_run)) = &current.holder
            && *former_run != new_run
        {
            self.take_run_from_lost_host(former).await?;
        }
        let saved = current.saved;
        let epoch = self.claims.replace(&name, &current.given_to(holder)).await?;
        Ok(KeyClaim {
            epoch: epoch.ok_or_else(|| in_use(None))?,
            saved,
        })
    }

    /// Removes the key's claim. It fails while a run holds the key.
    pub async fn remove_claim(&self, key: &str) -> Result<()> {
        let name = claims::name_of_key(key);
        let before = self.claims.get(&name).await?;
        let claim = match self.check_free(key).await {
            // The deletion that follows also reaches the host on which that work waits.
            Err(error) if error.has_code(ErrorCode::SavePending) => before,
            claim => claim?,
        };
        if let Some(holder) = &claim.holder {
            self.take_run_from_lost_host(holder).await?;
        }
        self.claims.remove(&name, claim.revision).await
    }

    /// A run that loses its key must not go on if its host comes back.
    async fn take_run_from_lost_host(&self, holder: &Holder) -> Result<()> {
        let (host, _) = holder;
        if self.presence.is_lost(host) {
            self.claims.remove_run_of(holder).await
        } else {
            Ok(())
        }
    }
}

fn in_use(holder: Option<ExecutionId>) -> Error {
    Reservation::Live { holder }.to_error()
}
