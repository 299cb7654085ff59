//! One container's idle runners, and the count of the processes that have a slot in it.

use super::state::Generation;
use crate::{
    error::{ErrorCode, ErrorKind, Result},
    runner::Runner,
    task::lock,
};
use std::{sync::Mutex, time::Duration};

const MAX_COMMANDS: usize = 32;
const MAX_IDLE_RUNNERS: usize = 4;
/// An idle runner that takes longer than this to answer is replaced.
const IDLE_RUNNER_TIMEOUT: Duration = Duration::from_secs(2);

/// Whom a process works for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A caller waits for it. If the container gives it no runner, the container is restarted.
    Command,
    /// It runs the sandbox's code in the background, and does not count toward the limit on commands.
    Server,
    /// It only reads, for the daemon, so it does not count as running.
    Inspection,
}

pub struct ReadyRunner {
    pub runner: Runner,
    /// The generation of the container that it runs in.
    pub generation: Generation,
}

#[derive(Default)]
pub struct RunnerPool {
    idle: Mutex<Vec<ReadyRunner>>,
    taken_slots: Mutex<Vec<Role>>,
}

impl RunnerPool {
    /// Counts the processes that may be changing the workspace.
    pub fn running_processes(&self) -> usize {
        lock(&self.taken_slots)
            .iter()
            .filter(|role| **role != Role::Inspection)
            .count()
    }

    pub fn running_commands(&self) -> usize {
        count_commands(&lock(&self.taken_slots))
    }

    pub(super) fn take_slot(&self, role: Role) -> Result<()> {
        let mut slots = lock(&self.taken_slots);
        if role == Role::Command && count_commands(&slots) == MAX_COMMANDS {
            let message = format!("this sandbox already runs {MAX_COMMANDS} commands");
            return Err(ErrorKind::Busy.error(message).with_code(ErrorCode::TooManyCommands));
        }
        slots.push(role);
        Ok(())
    }

    pub(super) fn free_slot(&self, role: Role) {
        let mut slots = lock(&self.taken_slots);
        if let Some(index) = slots.iter().position(|taken| *taken == role) {
            slots.swap_remove(index);
        }
    }

    /// Takes an idle runner of that generation, if there is one that still answers.
    pub(super) async fn take_idle(&self, generation: Generation) -> Option<Runner> {
        lock(&self.idle).retain(|idle| idle.generation == generation);
        let mut runner = lock(&self.idle).pop()?.runner;
        if runner.ping(IDLE_RUNNER_TIMEOUT).await.is_err() {
            // Whatever stopped this runner has probably stopped the others, and each would cost a timeout.
            self.close_idle();
            return None;
        }
        Some(runner)
    }

    pub(super) fn put_back(&self, runner: ReadyRunner) {
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE_RUNNERS {
            idle.push(runner);
        }
    }

    pub(super) fn close_idle(&self) {
        lock(&self.idle).clear();
    }
}

fn count_commands(slots: &[Role]) -> usize {
    slots.iter().filter(|role| **role == Role::Command).count()
}
