//! The two loops that watch all sandboxes: one for each sandbox's own limit, and one for the host's free space.

use super::{
    account::DiskAccount,
    blame::{self, NOTABLE_BYTES, Shortage, Suspect},
    free_space::{FreeSpace, SAMPLE_INTERVAL},
    state::DiskLimits,
};
use crate::{error::Result, instance::Instance, task::lock};
use futures::future::join_all;
use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

/// How long one round of inspections may take. For a slower sandbox, its earlier figures are used.
const ROUND_TIME: Duration = Duration::from_millis(250);
/// The pause between rounds while free space is below the minimum but is not falling.
const STEADY_PAUSE: Duration = Duration::from_secs(3);

pub struct DiskWatcher {
    limits: DiskLimits,
    free_space: Arc<FreeSpace>,
    accounts: Mutex<Vec<Weak<DiskAccount>>>,
}

impl DiskWatcher {
    pub fn new(limits: DiskLimits, free_space: Arc<FreeSpace>) -> Arc<Self> {
        Arc::new(Self {
            limits,
            free_space,
            accounts: Mutex::default(),
        })
    }

    /// Makes a sandbox's account, which is watched until the sandbox ends or the account is dropped.
    pub fn open_account(
        &self,
        instance: Arc<Instance>,
        sandbox_ended: CancellationToken,
        span: tracing::Span,
    ) -> Arc<DiskAccount> {
        let account = DiskAccount::new(self.limits, instance, self.free_space.clone(), sandbox_ended, span);
        lock(&self.accounts).push(Arc::downgrade(&account));
        account
    }

    fn open_accounts(&self) -> Vec<Arc<DiskAccount>> {
        let mut accounts = lock(&self.accounts);
        accounts.retain(|account| account.strong_count() > 0);
        accounts
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|account| !account.has_ended())
            .collect()
    }

    /// Holds each sandbox to its own limit. It never returns.
    pub async fn watch_sandbox_limits(&self) -> Result<()> {
        loop {
            sleep(SAMPLE_INTERVAL).await;
            let total_lost = self.free_space.sample().total_lost;
            for account in self.open_accounts() {
                account.check_in_background(total_lost);
            }
        }
    }

    /// Stops the commands of whichever sandbox takes free space below the minimum. It never returns.
    pub async fn watch_free_space(&self) -> Result<()> {
        // There is no last round while free space is above the minimum.
        let mut last_round: Option<Instant> = None;
        let mut lost_before = 0;
        loop {
            sleep(SAMPLE_INTERVAL).await;
            let sample = self.free_space.sample();
            if sample.free.bytes >= self.free_space.minimum_bytes {
                last_round = None;
                lost_before = sample.total_lost.bytes;
                continue;
            }
            let is_falling = sample.total_lost.bytes - lost_before >= NOTABLE_BYTES;
            let pause = if is_falling { ROUND_TIME } else { STEADY_PAUSE };
            if last_round.is_some_and(|time| time.elapsed() < pause) {
                continue;
            }
            let mut busy = self.open_accounts();
            busy.retain(|account| account.may_be_writing());
            if last_round.is_none() {
                for account in &busy {
                    account.forget_write_counts();
                }
            }
            last_round = Some(Instant::now());
            lost_before = self.stop_culprit(&busy, lost_before).await;
        }
    }

    /// Inspects the sandboxes, and stops the one that is to blame. Returns the file system's total loss by then.
    async fn stop_culprit(&self, busy: &[Arc<DiskAccount>], lost_before: u64) -> u64 {
        let inspections = busy.iter().map(|account| tokio::spawn(account.clone().inspect()));
        let _ = timeout(ROUND_TIME, join_all(inspections)).await;

        let sample = self.free_space.sample();
        let shortage = Shortage {
            missing: self.free_space.minimum_bytes.saturating_sub(sample.free.bytes),
            just_lost: sample.total_lost.bytes - lost_before,
        };
        let suspects: Vec<Suspect> = busy
            .iter()
            .map(|account| account.next_suspect(sample.free.bytes))
            .collect();
        if let Some(index) = blame::find_culprit(&suspects, shortage) {
            busy[index].stop_commands("the disk is nearly full");
        }
        sample.total_lost.bytes
    }
}
