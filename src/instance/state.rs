//! The state of a sandbox's container, and the rules for what may begin in each. There is no I/O here.
//!
//! ```text
//! Paused ◄──► Running ◄──► Restarting ◄──► Down
//!                └────────► Removed ◄───────┘
//! ```

/// Counts a container's restarts, so that a restart that several commands ask for happens once.
pub type Generation = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Running,
    Paused,
    Restarting,
    /// The last restart failed, so whatever container exists must not be given a command.
    Down,
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Any number of these may be under way at once.
    StartRunner,
    Pause,
    /// Replaces the container of that generation.
    Restart(Generation),
    Remove,
}

/// Why a step has not begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A pause or a restart is under way. Ask again when it has ended.
    Wait,
    Down,
    Removed,
    AlreadyRestarted,
}

#[derive(Debug, Default)]
pub struct ContainerState {
    phase: Phase,
    generation: Generation,
    starting_runners: usize,
}

impl ContainerState {
    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn is_down(&self) -> bool {
        self.phase == Phase::Down
    }

    /// Docker can't undo a pause that has caught an exec at its start, so a pause waits until this is false.
    pub fn has_starting_runners(&self) -> bool {
        self.starting_runners > 0
    }

    /// Each step that has begun must be passed to [`Self::end`].
    pub fn begin(&mut self, step: Step) -> Result<(), Refusal> {
        match (self.phase, step) {
            (Phase::Paused | Phase::Restarting, _) => return Err(Refusal::Wait),
            (_, Step::Remove) => self.phase = Phase::Removed,
            (Phase::Removed, _) => return Err(Refusal::Removed),
            (_, Step::Restart(generation)) if generation != self.generation => return Err(Refusal::AlreadyRestarted),
            (_, Step::Restart(_)) => {
                self.phase = Phase::Restarting;
                self.generation += 1;
            }
            (Phase::Down, _) => return Err(Refusal::Down),
            (Phase::Running, Step::Pause) => self.phase = Phase::Paused,
            (Phase::Running, Step::StartRunner) => self.starting_runners += 1,
        }
        Ok(())
    }

    pub fn end(&mut self, step: Step, has_succeeded: bool) {
        match step {
            Step::StartRunner => self.starting_runners -= 1,
            Step::Restart(_) if !has_succeeded => self.phase = Phase::Down,
            Step::Restart(_) | Step::Pause => self.phase = Phase::Running,
            Step::Remove => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    #[derive(Clone, Debug)]
    enum Event {
        Begin(Step),
        End { index: usize, has_succeeded: bool },
    }

    fn event() -> impl Strategy<Value = Event> {
        prop_oneof![
            8 => Just(Event::Begin(Step::StartRunner)),
            5 => Just(Event::Begin(Step::Pause)),
            8 => (0..4_u64).prop_map(|generation| Event::Begin(Step::Restart(generation))),
            1 => Just(Event::Begin(Step::Remove)),
            20 => (0..3_usize, any::<bool>()).prop_map(|(index, has_succeeded)| Event::End { index, has_succeeded }),
        ]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn in_any_interleaving_nothing_begins_beside_a_pause_or_restart_and_nothing_waits_in_vain(
            events in prop::collection::vec(event(), 0..80),
        ) {
            let mut state = ContainerState::default();
            let mut under_way: Vec<Step> = Vec::new();
            let mut begun: Vec<Step> = Vec::new();
            let mut last_restart_failed = false;
            for event in events {
                match event {
                    Event::Begin(step) => {
                        let must_wait = under_way.iter().any(|other| matches!(other, Step::Pause | Step::Restart(_)));
                        let answer = state.begin(step);
                        prop_assert_eq!(answer == Err(Refusal::Wait), must_wait);
                        let is_open = !must_wait && !begun.contains(&Step::Remove);
                        let restarts = begun.iter().filter(|other| matches!(other, Step::Restart(_))).count();
                        let may_begin = match step {
                            Step::StartRunner | Step::Pause => is_open && !last_restart_failed,
                            Step::Restart(generation) => is_open && generation == restarts as u64,
                            Step::Remove => !must_wait,
                        };
                        prop_assert_eq!(answer.is_ok(), may_begin);
                        under_way.extend(may_begin.then_some(step));
                        begun.extend(may_begin.then_some(step));
                    }
                    Event::End { index, has_succeeded } if index < under_way.len() => {
                        let step = under_way.remove(index);
                        state.end(step, has_succeeded);
                        if let Step::Restart(_) = step {
                            last_restart_failed = !has_succeeded;
                        }
                    }
                    Event::End { .. } => {}
                }
                prop_assert_eq!(state.has_starting_runners(), under_way.contains(&Step::StartRunner));
            }
        }
    }
}
