//! What a claim says, and what a host's report changes about it. These rules do no I/O.
//!
//! JetStream can lose its last two minutes in a crash, or all of its data. So a claim that is
//! missing, or that has no holder, never means that a host has lost what it holds. Only another
//! holder or a later save does.

use crate::{ExecutionId, fleet::messages::HostAddress, persist::KeyClaim, store::Version};
use serde::{Deserialize, Serialize};

/// A host and one of its runs. It is a tuple because claims are stored in that form.
pub type Holder = (HostAddress, ExecutionId);

/// Says who has a run or a workspace key. Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// A key has none between its runs.
    pub holder: Option<Holder>,
    /// A key's latest save.
    pub saved: Option<Version>,
    /// The pool and epoch of the last lost host that had the key.
    pub displaced: Option<(String, u64)>,
    /// The pool of the key's last holder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_pool: Option<String>,
    /// The epoch that the holder was granted, if the claim was lost and has been written again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub granted: Option<u64>,
    /// JetStream's revision of the entry, or 0 if there is no such claim.
    #[serde(skip)]
    pub revision: u64,
}

/// The answer to a host that has saved a key's work.
#[derive(Debug, PartialEq)]
pub enum SaveVerdict {
    /// It is the key's latest work. The claim is to be replaced with this one, if there is one.
    Counts(Option<Claim>),
    /// The run that has the key now may yet fail, so the host must ask again.
    Undecided,
    /// The host sets it aside.
    Superseded,
}

/// The answer to a host that says that it holds a run or a key.
#[derive(Debug, PartialEq)]
pub enum HoldVerdict {
    Holds,
    /// Nobody has it, so the claim is to be replaced with this one.
    Reclaims(Claim),
    Lost,
}

impl Claim {
    /// The number by which the holder identifies this claim. It is the revision at which the claim was granted.
    pub fn epoch(&self) -> u64 {
        self.granted.unwrap_or(self.revision)
    }

    pub fn is_of(&self, pool: &str, epoch: u64) -> bool {
        self.epoch() == epoch && self.holder.as_ref().is_some_and(|(host, _)| host.pool == pool)
    }

    /// A host may not change the claim of a key that only other pools have had.
    fn is_open_to(&self, pool: &str) -> bool {
        self.last_pool.as_ref().is_none_or(|last| last == pool)
            || self.displaced.as_ref().is_some_and(|(displaced, _)| displaced == pool)
    }

    /// The claim after a new run has taken it. A holder that it still had is noted as displaced.
    pub fn given_to(self, holder: Holder) -> Self {
        let displaced = self.holder.as_ref().map(|(host, _)| (host.pool.clone(), self.epoch()));
        Self {
            holder: Some(holder),
            displaced: displaced.or(self.displaced),
            granted: None,
            ..self
        }
    }

    pub fn released(self, pool: &str, saved: Option<Version>) -> Self {
        Self {
            holder: None,
            granted: None,
            last_pool: Some(pool.into()),
            saved: saved.max(self.saved),
            ..self
        }
    }

    pub fn judge_save(self, pool: &str, version: Version) -> SaveVerdict {
        if self.saved > Some(version) {
            SaveVerdict::Superseded
        } else if self.is_of(pool, version.epoch) {
            SaveVerdict::Counts(Some(self.released(pool, Some(version))))
        } else if self.saved == Some(version) || self.revision == 0 {
            // Either the answer to an earlier attempt was lost, or the claim was. Without a claim, the store decides.
            SaveVerdict::Counts(None)
        } else if self.holder.is_some() {
            SaveVerdict::Undecided
        } else if self.is_open_to(pool) {
            SaveVerdict::Counts(Some(self.released(pool, Some(version))))
        } else {
            SaveVerdict::Superseded
        }
    }

    /// Judges a host's statement that it holds this claim. For the claim of a run, `granted.saved` is `None`.
    pub fn judge_hold(self, holder: Holder, granted: KeyClaim) -> HoldVerdict {
        let (own_host, _) = &holder;
        if self.holder.as_ref() == Some(&holder) && self.epoch() == granted.epoch {
            return HoldVerdict::Holds;
        }
        // After NATS has lost its last writes, the claim may name a run whose work this one began from.
        let names_a_predecessor = granted
            .saved
            .is_some_and(|saved| saved.epoch == self.epoch() || saved.epoch > self.epoch() && self.saved.is_some());
        let is_taken = self.holder.as_ref().is_some_and(|(host, _)| host != own_host) && !names_a_predecessor;
        // A run's own save is recorded just before it ends, and then there is nothing to claim again.
        if is_taken || self.saved > granted.saved || !self.is_open_to(&own_host.pool) {
            return HoldVerdict::Lost;
        }
        HoldVerdict::Reclaims(Self {
            holder: Some(holder),
            saved: granted.saved,
            granted: Some(granted.epoch),
            ..self
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::{prelude::*, sample::Index};

    fn holder(pool: &str, host: &str) -> Holder {
        (
            HostAddress {
                pool: pool.into(),
                host: host.into(),
            },
            ExecutionId::random(),
        )
    }

    #[test]
    fn a_claim_in_the_first_format_keeps_its_meaning() {
        let text = r#"{"holder":[{"pool":"p","host":"h"},"0b2e7c4e-6f0a-4a53-9d0e-3c1f6a1c2b77"],
            "saved":{"stamp":5,"epoch":2},"displaced":["p",3]}"#;
        let claim = Claim {
            revision: 7,
            ..serde_json::from_str(text).unwrap()
        };
        assert!(claim.is_of("p", 7) && !claim.is_of("other", 7) && claim.saved == Some(Version { stamp: 5, epoch: 2 }));
    }

    #[test]
    fn a_missing_claim_is_taken_again_under_its_old_epoch_and_a_taken_one_is_not() {
        let own = holder("p", "a");
        let granted = KeyClaim {
            epoch: 40,
            saved: Some(Version { stamp: 5, epoch: 2 }),
        };
        let HoldVerdict::Reclaims(claim) = Claim::default().judge_hold(own.clone(), granted) else {
            panic!()
        };
        let claim = Claim { revision: 1, ..claim };
        assert!(claim.is_of("p", 40) && claim.saved == granted.saved);
        assert_eq!(claim.clone().judge_hold(own.clone(), granted), HoldVerdict::Holds);
        assert_eq!(claim.clone().judge_hold(holder("p", "b"), granted), HoldVerdict::Lost);
        let later = claim.released("p", Some(Version { stamp: 9, epoch: 41 }));
        assert_eq!(later.judge_hold(own, granted), HoldVerdict::Lost);
    }

    #[test]
    fn a_claim_that_went_back_to_an_earlier_run_does_not_end_the_live_one() {
        let earlier = Claim {
            holder: Some(holder("p", "a")),
            revision: 7,
            ..Claim::default()
        };
        let judge = |saved| {
            earlier
                .clone()
                .judge_hold(holder("p", "b"), KeyClaim { epoch: 10, saved })
        };
        assert!(matches!(
            judge(Some(Version { stamp: 5, epoch: 7 })),
            HoldVerdict::Reclaims(_)
        ));
        assert_eq!(judge(Some(Version { stamp: 5, epoch: 3 })), HoldVerdict::Lost);
    }

    #[derive(Clone, Debug)]
    enum Step {
        TakeOver,
        Release,
        /// One of the runs so far reports its save, perhaps for a second time.
        ReportSave(Index),
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![3 => Just(Step::TakeOver), 1 => Just(Step::Release), 5 => any::<Index>().prop_map(Step::ReportSave)]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn after_any_takeovers_only_a_later_save_supersedes_one(steps in prop::collection::vec(step(), 0..40)) {
            let mut claim = Claim::default();
            let mut versions = Vec::new();
            let mut latest_save = None;
            for (revision, step) in (1..).zip(steps) {
                match step {
                    Step::TakeOver => {
                        claim = Claim { revision, ..claim.given_to(holder("p", "a")) };
                        versions.push(Version { stamp: revision, epoch: revision });
                    }
                    Step::Release => claim = Claim { revision, ..claim.released("p", None) },
                    Step::ReportSave(_) if versions.is_empty() => {}
                    Step::ReportSave(index) => {
                        let version = *index.get(&versions);
                        match claim.clone().judge_save("p", version) {
                            SaveVerdict::Counts(next) => {
                                prop_assert!(latest_save <= Some(version));
                                latest_save = Some(version);
                                claim = next.map_or(claim, |next| Claim { revision, ..next });
                            }
                            SaveVerdict::Undecided => prop_assert!(claim.holder.is_some()),
                            SaveVerdict::Superseded => prop_assert!(latest_save > Some(version)),
                        }
                    }
                }
                prop_assert_eq!(claim.saved, latest_save);
            }
        }
    }

    #[test]
    fn a_host_can_not_record_a_save_of_another_pools_key() {
        let claim = Claim {
            revision: 3,
            ..Claim::default()
        }
        .released("p", None);
        assert_eq!(
            claim.judge_save("other", Version { stamp: 9, epoch: 1 }),
            SaveVerdict::Superseded
        );
    }
}
