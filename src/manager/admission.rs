//! Decides what a create does, given the runs that exist. There is no I/O here.

use crate::model::ExecutionId;

/// What the rule needs to know of a run that is starting, live or ending.
#[derive(Clone, Copy, Debug)]
pub struct KnownRun<'a> {
    pub id: ExecutionId,
    /// The workspace key that it is about to save, if it is ending and has one.
    pub key_being_saved: Option<&'a str>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum CreateDecision {
    /// The id has a run, so the create gives that run, or waits for it to end.
    JoinExisting,
    /// Another run is still saving the requested key. The API no longer lists that run, so the create
    /// waits for it instead of failing, and is then decided again.
    WaitFor(ExecutionId),
    /// The host has as many runs as it may.
    Refuse,
    StartNew,
}

pub fn decide<'a>(
    id: ExecutionId,
    key: Option<&str>,
    runs: impl Iterator<Item = KnownRun<'a>>,
    max_runs: usize,
) -> CreateDecision {
    let mut count = 0;
    let mut saving_the_key = None;
    for run in runs {
        if run.id == id {
            return CreateDecision::JoinExisting;
        }
        if key.is_some() && run.key_being_saved == key {
            saving_the_key = Some(run.id);
        }
        count += 1;
    }
    match saving_the_key {
        Some(other) => CreateDecision::WaitFor(other),
        None if count >= max_runs => CreateDecision::Refuse,
        None => CreateDecision::StartNew,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    #[derive(Clone, Copy, Debug)]
    enum Step {
        Create { id: usize, key: Option<&'static str> },
        BeginEnding { id: usize },
        FinishEnding { id: usize },
    }

    struct Run {
        id: ExecutionId,
        key: Option<&'static str>,
        is_ending: bool,
    }

    fn step() -> impl Strategy<Value = Step> {
        let key = prop::sample::select(vec![None, Some("a"), Some("b")]);
        prop_oneof![
            2 => (0..6usize, key).prop_map(|(id, key)| Step::Create { id, key }),
            1 => (0..6usize).prop_map(|id| Step::BeginEnding { id }),
            1 => (0..6usize).prop_map(|id| Step::FinishEnding { id }),
        ]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_id_gets_two_runs_no_limit_is_passed_and_no_key_is_taken_during_its_save(
            max_runs in 1..5usize,
            steps in prop::collection::vec(step(), 0..60),
        ) {
            let ids = [(); 6].map(|()| ExecutionId::random());
            let mut runs: Vec<Run> = Vec::new();
            for step in steps {
                match step {
                    Step::Create { id, key } => {
                        let id = ids[id];
                        let exists = runs.iter().any(|run| run.id == id);
                        let saves_the_key = |run: &Run| run.is_ending && run.key.is_some() && run.key == key;
                        let is_key_being_saved = runs.iter().any(saves_the_key);
                        let known = runs
                            .iter()
                            .map(|run| KnownRun { id: run.id, key_being_saved: run.key.filter(|_| run.is_ending) });
                        match decide(id, key, known, max_runs) {
                            CreateDecision::JoinExisting => prop_assert!(exists),
                            CreateDecision::WaitFor(other) => {
                                prop_assert!(!exists && runs.iter().any(|run| run.id == other && saves_the_key(run)));
                            }
                            CreateDecision::Refuse => prop_assert!(!exists && !is_key_being_saved && runs.len() == max_runs),
                            CreateDecision::StartNew => {
                                prop_assert!(!exists && !is_key_being_saved && runs.len() < max_runs);
                                runs.push(Run { id, key, is_ending: false });
                            }
                        }
                    }
                    Step::BeginEnding { id } => {
                        if let Some(run) = runs.iter_mut().find(|run| run.id == ids[id]) {
                            run.is_ending = true;
                        }
                    }
                    Step::FinishEnding { id } => runs.retain(|run| !(run.id == ids[id] && run.is_ending)),
                }
            }
        }
    }
}
