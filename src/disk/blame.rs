//! Decides whose commands to stop when free space is below the minimum. There is no I/O here.

/// Less than this is a log file or a rounding error, and is never the cause.
pub const NOTABLE_BYTES: u64 = 1 << 20;

/// What is known of a sandbox in which commands are running.
#[derive(Clone, Copy, Debug, Default)]
pub struct Suspect {
    /// How much it has grown since those commands began, deleted but open files included.
    pub taken: u64,
    /// How much free space the file system has lost since those commands began.
    pub lost_meanwhile: u64,
    /// What it has written since the last round.
    pub just_written: u64,
    /// Whether it keeps the daemon from getting a report, for example by filling its process table.
    pub is_unresponsive: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Shortage {
    /// How far free space is below the minimum.
    pub missing: u64,
    /// What the file system has lost since the last round.
    pub just_lost: u64,
}

/// Returns the index of the sandbox to stop. There is none if stopping a sandbox would not help.
pub fn find_culprit(suspects: &[Suspect], shortage: Shortage) -> Option<usize> {
    // Space may have come back during the inspection, and the little that a sandbox holds would then explain all.
    if shortage.missing == 0 {
        return None;
    }
    // First choice: a sandbox that has taken more than half of what is gone.
    let explains_shortage = |suspect: &Suspect| suspect.taken > suspect.lost_meanwhile.max(shortage.missing) / 2;
    let largest_taker = largest(
        suspects,
        |suspect| if explains_shortage(suspect) { suspect.taken } else { 0 },
    );
    let is_still_falling = shortage.just_lost >= NOTABLE_BYTES;
    if largest_taker.is_some() || !is_still_falling {
        return largest_taker;
    }
    // Second choice: an unresponsive sandbox, if the reported writes don't explain the loss.
    let reported_writes = suspects
        .iter()
        .fold(0u64, |sum, suspect| sum.saturating_add(suspect.just_written));
    if reported_writes < shortage.just_lost / 2 {
        return suspects.iter().position(|suspect| suspect.is_unresponsive);
    }
    largest(suspects, |suspect| suspect.just_written)
}

/// Returns the index of the suspect with the most bytes, if those are notable.
fn largest(suspects: &[Suspect], bytes_of: impl Fn(&Suspect) -> u64) -> Option<usize> {
    let (index, bytes) = suspects
        .iter()
        .map(bytes_of)
        .enumerate()
        .max_by_key(|(_, bytes)| *bytes)?;
    (bytes >= NOTABLE_BYTES).then_some(index)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::{prelude::*, sample::Index};

    const LOST: u64 = 1000 << 20;

    fn idle(taken: u64) -> Suspect {
        Suspect {
            taken,
            lost_meanwhile: LOST,
            ..Suspect::default()
        }
    }

    fn bystanders() -> impl Strategy<Value = Vec<Suspect>> {
        // This one began during the shortage, and holds all of the little that has been lost since.
        let latecomer = Suspect {
            lost_meanwhile: 2 << 20,
            ..idle(2 << 20)
        };
        prop::collection::vec(prop_oneof![(0..LOST / 2).prop_map(idle), Just(latecomer)], 0..7)
    }

    fn writer() -> impl Strategy<Value = Suspect> {
        prop_oneof![
            (LOST / 2 + 1..=LOST).prop_map(idle),
            (50u64 << 20..1 << 30).prop_map(|just_written| Suspect {
                just_written,
                ..idle(0)
            }),
            Just(Suspect {
                is_unresponsive: true,
                ..idle(0)
            }),
        ]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_run_that_is_not_writing_is_never_stopped(
            suspects in bystanders(),
            missing in 100 << 20..=LOST,
            just_lost in 0..LOST,
        ) {
            prop_assert_eq!(find_culprit(&suspects, Shortage { missing, just_lost }), None);
        }

        #[test]
        fn a_small_writer_is_not_stopped_for_a_loss_that_it_does_not_explain(
            just_written in 0..50u64 << 20,
            missing in 0..=LOST,
        ) {
            let small_writer = Suspect { just_written, ..idle(20 << 20) };
            prop_assert_eq!(find_culprit(&[small_writer], Shortage { missing, just_lost: 100 << 20 }), None);

            let once_space_is_back = Suspect { lost_meanwhile: 20 << 20, ..small_writer };
            prop_assert_eq!(find_culprit(&[once_space_is_back], Shortage { missing: 0, just_lost: 100 << 20 }), None);
        }

        #[test]
        fn a_writer_among_bystanders_is_found(
            mut suspects in bystanders(),
            writer in writer(),
            position in any::<Index>(),
            missing in 100 << 20..=LOST,
        ) {
            let index = position.index(suspects.len() + 1);
            suspects.insert(index, writer);
            let falling = Shortage { missing, just_lost: 100 << 20 };
            prop_assert_eq!(find_culprit(&suspects, falling), Some(index));

            // While free space stands still, only a run that holds the space is stopped.
            let steady = Shortage { missing, just_lost: 0 };
            prop_assert_eq!(find_culprit(&suspects, steady), (writer.taken > 0).then_some(index));

            if writer.is_unresponsive {
                let small_writer = Suspect { just_written: NOTABLE_BYTES, ..idle(0) };
                suspects.push(small_writer);
                prop_assert_eq!(find_culprit(&suspects, falling), Some(index));
            }
        }
    }
}
