//! The state of a sandbox's container, and the rules for what may begin in each. There is no I/O here.
//!
//! ```text
//!                ┌──────► LongPause ◄───────┐
//!                ▼                          ▼
//! Paused ◄──► Running ◄──► Restarting ◄──► Down
//!                └────────► Removed ◄───────┘
//! ```

/// Counts a container's restarts, so that a restart that several commands ask for happens once.
pub type Generation = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Running,
    /// For as long as a fork takes.
    Paused,
    /// Until the run is resumed, which may be days later. The container is frozen if it keeps its processes, and else removed.
    LongPause {
        keeps_processes: bool,
    },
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
    /// A pause that removes the container also starts a new generation.
    LongPause {
        keeps_processes: bool,
    },
    /// Replaces the container of that generation.
    Restart(Generation),
    Remove,
}

/// Why a step has not begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A pause or a restart is under way. Ask again when it has ended.
    Wait,
    /// The run is paused, and the step must not wait for its resume.
    LongPause,
    Down,
    Removed,
    AlreadyRestarted,
}

#[derive(Debug, Default)]
pub struct ContainerState {
    phase: Phase,
    generation: Generation,
    starting_runners: usize,
    /// Whether a long pause has the container frozen or removed now. The engine can take seconds to do or undo that.
    pub has_stopped_processes: bool,
}

impl ContainerState {
    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn is_down(&self) -> bool {
        self.phase == Phase::Down
    }

    pub fn is_in_long_pause(&self) -> bool {
        matches!(self.phase, Phase::LongPause { .. })
    }

    /// Docker can't undo a pause that has caught an exec at its start, so a pause waits until this is false.
    pub fn has_starting_runners(&self) -> bool {
        self.starting_runners > 0
    }

    /// Each step that has begun must be passed to [`Self::end`].
    pub fn begin(&mut self, step: Step) -> Result<(), Refusal> {
        match self.phase {
            Phase::Paused | Phase::Restarting => return Err(Refusal::Wait),
            Phase::LongPause { keeps_processes } => return Err(self.refusal_in_long_pause(step, keeps_processes)),
            Phase::Running | Phase::Down | Phase::Removed => {}
        }
        match step {
            Step::Remove => self.phase = Phase::Removed,
            _ if self.phase == Phase::Removed => return Err(Refusal::Removed),
            Step::Restart(generation) if generation != self.generation => return Err(Refusal::AlreadyRestarted),
            Step::Restart(_) => {
                self.phase = Phase::Restarting;
                self.generation += 1;
            }
            Step::LongPause { keeps_processes: false } => {
                self.phase = Phase::LongPause { keeps_processes: false };
                self.generation += 1;
            }
            _ if self.phase == Phase::Down => return Err(Refusal::Down),
            Step::LongPause { keeps_processes: true } => self.phase = Phase::LongPause { keeps_processes: true },
            Step::Pause => self.phase = Phase::Paused,
            Step::StartRunner => self.starting_runners += 1,
        }
        Ok(())
    }

    /// Runner starts and restarts wait for a frozen container's resume. The removal waits too, because ending the
    /// sandbox ends the pause. Other steps are refused.
    fn refusal_in_long_pause(&self, step: Step, keeps_processes: bool) -> Refusal {
        match step {
            Step::Restart(generation) if generation != self.generation => Refusal::AlreadyRestarted,
            Step::StartRunner | Step::Restart(_) if keeps_processes => Refusal::Wait,
            Step::Remove => Refusal::Wait,
            _ => Refusal::LongPause,
        }
    }

    pub fn end(&mut self, step: Step, has_succeeded: bool) {
        match step {
            Step::StartRunner => self.starting_runners -= 1,
            Step::Restart(_) | Step::LongPause { keeps_processes: false } if !has_succeeded => self.phase = Phase::Down,
            Step::Restart(_) | Step::Pause | Step::LongPause { .. } => self.phase = Phase::Running,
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
            3 => any::<bool>().prop_map(|keeps_processes| Event::Begin(Step::LongPause { keeps_processes })),
            8 => (0..4_u64).prop_map(|generation| Event::Begin(Step::Restart(generation))),
            1 => Just(Event::Begin(Step::Remove)),
            20 => (0..3_usize, any::<bool>()).prop_map(|(index, has_succeeded)| Event::End { index, has_succeeded }),
        ]
    }

    const FREEZE: Step = Step::LongPause { keeps_processes: true };
    const PAUSE_OF_FILES: Step = Step::LongPause { keeps_processes: false };

    fn replaces_container(step: &Step) -> bool {
        matches!(*step, Step::Restart(_) | PAUSE_OF_FILES)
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
                        let restarts = begun.iter().filter(|other| replaces_container(other)).count() as u64;
                        let sole_step = under_way.iter().find(|other| !matches!(other, Step::StartRunner | Step::Remove));
                        let must_wait = match sole_step.copied() {
                            None => false,
                            Some(FREEZE) => [Step::StartRunner, Step::Restart(restarts), Step::Remove].contains(&step),
                            Some(PAUSE_OF_FILES) => step == Step::Remove,
                            Some(_) => true,
                        };
                        let answer = state.begin(step);
                        prop_assert_eq!(answer == Err(Refusal::Wait), must_wait);
                        let is_open = sole_step.is_none() && !begun.contains(&Step::Remove);
                        let may_begin = match step {
                            Step::StartRunner | Step::Pause | FREEZE => is_open && !last_restart_failed,
                            PAUSE_OF_FILES => is_open,
                            Step::Restart(generation) => is_open && generation == restarts,
                            Step::Remove => sole_step.is_none(),
                        };
                        prop_assert_eq!(answer.is_ok(), may_begin);
                        under_way.extend(may_begin.then_some(step));
                        begun.extend(may_begin.then_some(step));
                    }
                    Event::End { index, has_succeeded } if index < under_way.len() => {
                        let step = under_way.remove(index);
                        state.end(step, has_succeeded);
                        if replaces_container(&step) {
                            last_restart_failed = !has_succeeded;
                        }
                    }
                    Event::End { .. } => {}
                }
                prop_assert_eq!(state.has_starting_runners(), under_way.contains(&Step::StartRunner));
                let is_in_long_pause = under_way.contains(&FREEZE) || under_way.contains(&PAUSE_OF_FILES);
                prop_assert_eq!(state.is_in_long_pause(), is_in_long_pause);
                if is_in_long_pause {
                    prop_assert_eq!(state.begin(Step::Pause), Err(Refusal::LongPause));
                }
            }
        }
    }
}
