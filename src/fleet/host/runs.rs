//! The runs that this host has offered to take or has claims for.

use crate::{
    fleet::{
        messages::{Grant, HeldRun, LedgerRequest},
        nats::HOST_TIMEOUT,
    },
    manager::Sandboxes,
    model::ExecutionId,
    task::lock,
};
use std::{collections::HashMap, sync::Mutex, time::Duration};
use tokio::time::{Instant, sleep};

pub struct ClaimedRuns {
    sandboxes: Sandboxes,
    /// Once a run has left this table, a create with its epoch is refused.
    phases: Mutex<HashMap<ExecutionId, Phase>>,
}

/// A run passes through these in order.
enum Phase {
    Offered,
    /// The host is waiting for the create's request.
    Granted {
        grant: Grant,
        since: Instant,
    },
    Creating(Grant),
    /// The create has been answered. The run may have failed or ended since.
    Created(Grant),
}

impl Phase {
    fn grant(&self) -> Option<&Grant> {
        match self {
            Self::Offered => None,
            Self::Granted { grant, .. } | Self::Creating(grant) | Self::Created(grant) => Some(grant),
        }
    }

    fn is_created(&self) -> bool {
        matches!(self, Self::Created(_))
    }
}

impl ClaimedRuns {
    pub fn new(sandboxes: Sandboxes) -> Self {
        Self {
            sandboxes,
            phases: Mutex::default(),
        }
    }

    /// How many runs count against the host's capacity.
    pub fn active_count(&self) -> usize {
        self.count_active(&lock(&self.phases))
    }

    /// A run that has ended keeps its claim while its save is pending, but it does not count.
    fn count_active(&self, phases: &HashMap<ExecutionId, Phase>) -> usize {
        phases
            .iter()
            .filter(|(id, phase)| !phase.is_created() || self.sandboxes.has_run(**id))
            .count()
    }

    pub fn free_capacity(&self) -> usize {
        self.sandboxes.capacity().saturating_sub(self.active_count())
    }

    pub fn epoch_of(&self, id: ExecutionId) -> Option<u64> {
        Some(lock(&self.phases).get(&id)?.grant()?.epoch)
    }

    /// Reserves capacity for an offer. Returns false if the host is full or has a run of that id.
    pub fn begin_offer(&self, id: ExecutionId) -> bool {
        let mut phases = lock(&self.phases);
        if phases.contains_key(&id) || self.count_active(&phases) >= self.sandboxes.capacity() {
            return false;
        }
        phases.insert(id, Phase::Offered);
        true
    }

    /// There is no grant if the offer was not accepted.
    pub fn finish_offer(&self, id: ExecutionId, grant: Option<Grant>) {
        let mut phases = lock(&self.phases);
        match grant {
            Some(grant) => phases.insert(
                id,
                Phase::Granted {
                    grant,
                    since: Instant::now(),
                },
            ),
            None => phases.remove(&id),
        };
    }

    /// Returns the run's grant, if it has one of that epoch that is still waiting for its create.
    pub async fn begin_create(&self, id: ExecutionId, epoch: Option<u64>) -> Option<Grant> {
        // The gateway's answer to the offer may arrive a moment after its request.
        self.wait_while(id, |phase| matches!(phase, Phase::Offered)).await;
        let mut phases = lock(&self.phases);
        let grant = match phases.get(&id)? {
            Phase::Granted { grant, .. } if Some(grant.epoch) == epoch => grant.clone(),
            _ => return None,
        };
        phases.insert(id, Phase::Creating(grant.clone()));
        Some(grant)
    }

    pub fn finish_create(&self, id: ExecutionId, grant: Grant) {
        lock(&self.phases).insert(id, Phase::Created(grant));
    }

    /// Whether the run's create is still to come, or is under way.
    pub fn is_create_pending(&self, id: ExecutionId) -> bool {
        lock(&self.phases).get(&id).is_some_and(|phase| !phase.is_created())
    }

    pub async fn wait_for_create(&self, id: ExecutionId) {
        self.wait_while(id, |phase| !phase.is_created()).await;
    }

    async fn wait_while(&self, id: ExecutionId, condition: impl Fn(&Phase) -> bool) {
        while lock(&self.phases).get(&id).is_some_and(&condition) {
            sleep(Duration::from_millis(2)).await;
        }
    }

    /// Lists the runs whose claims must exist: those that have not ended, and those whose key still waits to be saved.
    pub fn needing_claims(&self) -> Vec<HeldRun> {
        let mut held = Vec::new();
        for (&run, phase) in lock(&self.phases).iter() {
            let Some(grant) = phase.grant() else { continue };
            let has_ended = phase.is_created() && self.sandboxes.get(run).is_err();
            if !has_ended || grant.key.as_ref().is_some_and(|(key, _)| self.is_key_reserved(key)) {
                held.push(HeldRun {
                    run,
                    grant: grant.clone(),
                });
            }
        }
        held
    }

    /// Removes the runs that have ended or never began, and returns the requests that release their claims.
    pub fn take_finished(&self) -> Vec<LedgerRequest> {
        let is_finished = |id: ExecutionId, phase: &Phase| match phase {
            Phase::Granted { since, .. } => since.elapsed() > HOST_TIMEOUT,
            Phase::Created(_) => {
                !self.sandboxes.has_run(id) && self.sandboxes.saved_workspaces().check_retained_is_saved(id).is_ok()
            }
            Phase::Offered | Phase::Creating(_) => false,
        };
        let mut releases = Vec::new();
        for (id, phase) in lock(&self.phases).extract_if(|id, phase| is_finished(*id, phase)) {
            let Some(grant) = phase.grant() else { continue };
            // A key that is still waiting to be saved is released when that save is recorded.
            if let Some((key, claim)) = &grant.key
                && !self.is_key_reserved(key)
            {
                releases.push(LedgerRequest::ReleaseKey(key.clone(), claim.epoch));
            }
            releases.push(LedgerRequest::ReleaseRun(id, grant.epoch));
        }
        releases
    }

    fn is_key_reserved(&self, key: &str) -> bool {
        self.sandboxes.saved_workspaces().reservation_of_key(key).is_some()
    }
}
