//! Decides whose commands to stop when the disk is below its floor.

/// Less than this is a log or a rounding error, and never the cause.
pub const NOTABLE_BYTES: u64 = 1 << 20;

/// What is known of a sandbox in which commands are running.
#[derive(Clone, Copy, Debug, Default)]
pub struct Suspect {
    /// What it has come to hold since those commands began, deleted but open files included.
    pub taken: u64,
    /// How much less free space the file system has than it had then.
    pub lost_meanwhile: u64,
    /// What it has written since the last look at it.
    pub just_written: u64,
    /// Whether it keeps the daemon from asking, as by filling its process table.
    pub is_silent: bool,
}

#[derive(Clone, Copy)]
pub struct Shortage {
    /// How far free space is below the floor.
    pub missing: u64,
    /// What the file system has lost since the last look.
    pub just_lost: u64,
}

/// The index of the one to stop. There is none if the cause lies elsewhere, or can't be undone by stopping anyone.
pub fn culprit(suspects: &[Suspect], shortage: Shortage) -> Option<usize> {
    let heaviest = |weight: &dyn Fn(&Suspect) -> u64| {
        let weights = suspects.iter().map(weight).enumerate();
        weights.filter(|(_, weight)| *weight >= NOTABLE_BYTES).max_by_key(|(_, weight)| *weight).map(|(index, _)| index)
    };
    let explains_it = |suspect: &Suspect| suspect.taken > suspect.lost_meanwhile.max(shortage.missing) / 2;
    let has_taken_most = heaviest(&|suspect| if explains_it(suspect) { suspect.taken } else { 0 });
    if has_taken_most.is_some() || shortage.just_lost < NOTABLE_BYTES {
        return has_taken_most;
    }
    let just_written = suspects.iter().fold(0u64, |sum, suspect| sum.saturating_add(suspect.just_written));
    let silent =
        suspects.iter().position(|suspect| suspect.is_silent).filter(|_| just_written < shortage.just_lost / 2);
    silent.or_else(|| heaviest(&|suspect| suspect.just_written))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_is_always_found_and_an_idle_run_never_pays_for_it() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..5000 {
            let lost_meanwhile = random.u64(200..2000) << 20;
            let idle = |taken| Suspect { taken, lost_meanwhile, ..Suspect::default() };
            let mut suspects: Vec<Suspect> =
                (0..random.usize(..6)).map(|_| idle(random.u64(..lost_meanwhile / 2))).collect();
            let steady = Shortage { missing: random.u64(100 << 20..=lost_meanwhile), just_lost: 0 };
            let falling = Shortage { just_lost: 100 << 20, ..steady };
            // This one began below the floor, and holds all of the little that was lost since.
            suspects.push(Suspect { lost_meanwhile: 2 << 20, ..idle(2 << 20) });
            assert_eq!([culprit(&suspects, steady), culprit(&suspects, falling)], [None, None]);

            let writer = match random.u8(..3) {
                0 => idle(random.u64(lost_meanwhile / 2 + 1..=lost_meanwhile)),
                1 => Suspect { just_written: random.u64(NOTABLE_BYTES..1 << 30), ..idle(0) },
                _ => Suspect { is_silent: true, ..idle(0) },
            };
            let index = random.usize(..=suspects.len());
            suspects.insert(index, writer);
            assert_eq!(culprit(&suspects, falling), Some(index));
            assert_eq!(culprit(&suspects, steady), Some(index).filter(|_| writer.taken > 0));

            // A small writer is not stopped for a silent one.
            suspects.push(Suspect { just_written: NOTABLE_BYTES, ..idle(0) });
            assert!(!writer.is_silent || culprit(&suspects, falling) == Some(index));
        }
    }
}
