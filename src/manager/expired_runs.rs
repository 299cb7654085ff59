//! Remembers the runs that have just expired, so that a caller who asks for one learns why it is gone.

use crate::{model::ExecutionId, task::lock};
use std::{collections::VecDeque, sync::Mutex, time::SystemTime};

const MAX_REMEMBERED: usize = 1000;

#[derive(Default)]
pub struct ExpiredRuns {
    hints: Mutex<VecDeque<(ExecutionId, String)>>,
}

impl ExpiredRuns {
    pub fn remember(&self, id: ExecutionId, cause: &str, key: Option<&str>) {
        let time = humantime::format_rfc3339_seconds(SystemTime::now());
        let work = match key {
            Some(key) => format!("a create with the workspaceKey {key} goes on from its work"),
            None => "it had no workspaceKey".into(),
        };
        let mut hints = lock(&self.hints);
        if hints.len() == MAX_REMEMBERED {
            hints.pop_front();
        }
        hints.push_back((id, format!("it expired at {time}, {cause}; {work}")));
    }

    pub fn forget(&self, id: ExecutionId) {
        lock(&self.hints).retain(|(expired, _)| *expired != id);
    }

    pub fn hint_for(&self, id: ExecutionId) -> Option<String> {
        let hints = lock(&self.hints);
        hints
            .iter()
            .find(|(expired, _)| *expired == id)
            .map(|(_, hint)| hint.clone())
    }
}
