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

/// The index of the one to stop. There is none if the cause lies elsewhere, or can't be undone by stopping anyone.
pub fn culprit(suspects: &[Suspect], is_falling: bool) -> Option<usize> {
    let heaviest = |weight: &dyn Fn(&Suspect) -> u64| {
        let weights = suspects.iter().map(weight).enumerate();
        weights.filter(|(_, weight)| *weight >= NOTABLE_BYTES).max_by_key(|(_, weight)| *weight).map(|(index, _)| index)
    };
    let has_taken_most =
        heaviest(&|suspect| if suspect.taken > suspect.lost_meanwhile / 2 { suspect.taken } else { 0 });
    if has_taken_most.is_some() || !is_falling {
        return has_taken_most;
    }
    heaviest(&|suspect| suspect.just_written).or_else(|| suspects.iter().position(|suspect| suspect.is_silent))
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
            assert_eq!(culprit(&suspects, random.bool()), None);

            let writer = match random.u8(..3) {
                0 => idle(random.u64(lost_meanwhile / 2 + 1..=lost_meanwhile)),
                1 => Suspect { just_written: random.u64(NOTABLE_BYTES..1 << 30), ..idle(0) },
                _ => Suspect { is_silent: true, ..idle(0) },
            };
            let index = random.usize(..=suspects.len());
            suspects.insert(index, writer);
            assert_eq!(culprit(&suspects, true), Some(index));
            assert_eq!(culprit(&suspects, false), Some(index).filter(|_| writer.taken > 0));
        }
    }
}
