//! The one owner of a container's state. It makes each step wait until the rules in `state.rs` let it begin.

use super::state::{ContainerState, Generation, Refusal, Step};
use tokio::sync::watch;

#[derive(Default)]
pub struct Lifecycle(watch::Sender<ContainerState>);

/// A step that is under way. Dropping this ends it, also after an error or a panic.
pub struct StepGuard<'a> {
    pub generation: Generation,
    pub has_succeeded: bool,
    step: Step,
    lifecycle: &'a Lifecycle,
}

impl Lifecycle {
    pub fn state(&self) -> watch::Ref<'_, ContainerState> {
        self.0.borrow()
    }

    /// The refusal is never [`Refusal::Wait`].
    pub async fn begin(&self, step: Step) -> Result<StepGuard<'_>, Refusal> {
        let mut changes = self.0.subscribe();
        loop {
            let mut answer = Err(Refusal::Wait);
            // Nobody waits for a step to begin, so this wakes nobody.
            self.0.send_if_modified(|state| {
                answer = state.begin(step).map(|()| state.generation());
                false
            });
            if answer != Err(Refusal::Wait) {
                return answer.map(|generation| StepGuard {
                    generation,
                    has_succeeded: false,
                    step,
                    lifecycle: self,
                });
            }
            let _ = changes.changed().await;
        }
    }

    pub fn set_stopped_processes(&self, are_stopped: bool) {
        self.0.send_modify(|state| state.has_stopped_processes = are_stopped);
    }

    pub async fn wait_for_end_of_long_pause(&self) {
        let _ = self.0.subscribe().wait_for(|state| !state.is_in_long_pause()).await;
    }

    pub async fn wait_for_starting_runners(&self) {
        let _ = self.0.subscribe().wait_for(|state| !state.has_starting_runners()).await;
    }
}

impl Drop for StepGuard<'_> {
    fn drop(&mut self) {
        self.lifecycle
            .0
            .send_modify(|state| state.end(self.step, self.has_succeeded));
    }
}
