//! Commands that have an id: streamed ones, and detached ones, which outlive their caller.

use super::{
    Event, Execution, Sandbox,
    exec::Manner,
    journal::{Gap, Journal},
};
use crate::{
    error::{Doing, ErrorCode, ErrorKind, Result},
    model::{Command, Exit, Progress, check_label},
    task::lock,
};
use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex},
    time::SystemTime,
};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

/// Commands of one sandbox. Past this, the oldest that has ended is forgotten.
const MAX_REMEMBERED: usize = 256;

#[derive(Default)]
pub struct Records {
    oldest_first: Mutex<VecDeque<Arc<Record>>>,
    hasher: RandomState,
}

pub struct Record {
    pub id: String,
    pub started_at: SystemTime,
    pub as_text: bool,
    /// Tells a retry from another command under the same id, without keeping the command.
    fingerprint: u64,
    cancel: CancellationToken,
    /// Also signalled whenever the journal grows.
    state: watch::Sender<State>,
    journal: Option<Journal>,
}

#[derive(Clone, Default)]
pub struct State {
    pub progress: Option<Progress>,
    pub result: Option<Result<Exit>>,
}

/// What a follower of a detached command is told next.
pub enum Followed {
    Events(Option<Gap>, Vec<(u64, Event)>),
    /// The number of this last event, and the result.
    End(u64, Result<Exit>),
}

impl Sandbox {
    /// Starts a command whose caller reads it, and which others can see and cancel by its id.
    pub(crate) async fn stream(&self, command: Command) -> Result<(Arc<Record>, Execution)> {
        let (record, execution) = self.record(None, self.allowed(command)?, None)?;
        let mut execution = execution.ok_or_else(|| ErrorKind::Failed.error("a new id was taken"))?;
        execution.started().await.inspect_err(|_| self.forget(&record))?;
        Ok((record, execution))
    }

    /// Starts a command that runs with no reader, unless that very command has this id already.
    pub(crate) async fn detach(&self, id: Option<String>, command: Command) -> Result<Arc<Record>> {
        id.iter().try_for_each(|id| check_label("id", id))?;
        let (record, execution) = self.record(id, self.allowed(command)?, Some(self.host().journals.open()))?;
        let Some(mut execution) = execution else { return Ok(record) };

        let ((has_started, started), sandbox, kept) = (oneshot::channel(), self.clone(), record.clone());
        self.host().ground.tasks.spawn(async move {
            let _ = has_started.send(execution.started().await.inspect_err(|_| sandbox.forget(&kept)));
            while let Some(event) = execution.next().await {
                match event {
                    Ok(Event::Exit(exit)) => kept.finish(Ok(exit)),
                    Ok(event) => kept.note(event),
                    Err(error) => kept.finish(Err(error)),
                }
            }
        });
        started.await.map_err(std::io::Error::other).doing("start the command")?.map(|()| record)
    }

    /// There is no execution if the id has been started before.
    fn record(
        &self,
        id: Option<String>,
        command: Command,
        journal: Option<Journal>,
    ) -> Result<(Arc<Record>, Option<Execution>)> {
        let fingerprint = self.0.records.hasher.hash_one(&command);
        let id = id.unwrap_or_else(|| Uuid::new_v4().to_string());
        let mut records = lock(&self.0.records.oldest_first);
        if let Some(known) = records.iter().find(|record| record.id == id) {
            let taken = || ErrorKind::Conflict.error("another command has this id").with_code(ErrorCode::ExecIdTaken);
            return if known.fingerprint == fingerprint { Ok((known.clone(), None)) } else { Err(taken()) };
        }
        let (cancel, as_text, state) = (self.0.ended.child_token(), command.as_text, watch::Sender::default());
        let record =
            Arc::new(Record { id, started_at: SystemTime::now(), as_text, fingerprint, cancel, state, journal });
        let mut manner = Manner { cancel: Some(record.cancel.clone()), ..Manner::default() };
        // A detached command counts as ended only once its journal is complete.
        if record.journal.is_none() {
            let record = record.clone();
            manner.on_end = Some(Box::new(move |result| record.finish(result.clone())));
        }
        let execution = self.start(command, manner)?;
        if records.len() >= MAX_REMEMBERED
            && let Some(oldest) = records.iter().position(|record| record.state.borrow().result.is_some())
        {
            records.remove(oldest);
        }
        records.push_back(record.clone());
        Ok((record, Some(execution)))
    }

    fn forget(&self, record: &Arc<Record>) {
        lock(&self.0.records.oldest_first).retain(|other| !Arc::ptr_eq(other, record));
    }

    pub(crate) fn records(&self) -> Vec<Arc<Record>> {
        lock(&self.0.records.oldest_first).iter().cloned().collect()
    }

    pub(crate) fn find_record(&self, id: &str) -> Result<Arc<Record>> {
        let found = lock(&self.0.records.oldest_first).iter().find(|record| record.id == id).cloned();
        found.ok_or_else(|| ErrorKind::NotFound.error("command not found"))
    }
}

impl Record {
    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// Returns once none of its processes is left.
    pub async fn cancel(&self) {
        self.cancel.cancel();
        let _ = self.state.subscribe().wait_for(|state| state.result.is_some()).await;
    }

    pub fn note(&self, event: Event) {
        let progress = if let Event::Progress(progress) = event { Some(progress) } else { None };
        if let Some(journal) = &self.journal {
            journal.push(event);
        }
        self.state.send_modify(|state| state.progress = progress.or(state.progress));
    }

    fn finish(&self, result: Result<Exit>) {
        self.state.send_modify(|state| state.result = Some(result));
    }

    pub fn journal(&self) -> Result<&Journal> {
        let streamed = || ErrorKind::Conflict.error("this command's output went to its caller, and was not kept");
        self.journal.as_ref().ok_or_else(streamed)
    }

    /// Waits for what comes after event number `seen`. It is cancel-safe.
    pub async fn follow(&self, seen: u64) -> Result<Followed> {
        let (journal, mut changes) = (self.journal()?, self.state.subscribe());
        loop {
            // Read first: the journal is complete once there is a result.
            let result = changes.borrow_and_update().result.clone();
            match (journal.after(seen), result) {
                ((gap, events), _) if gap.is_some() || !events.is_empty() => return Ok(Followed::Events(gap, events)),
                (_, Some(result)) => return Ok(Followed::End(journal.last_number() + 1, result)),
                (_, None) => drop(changes.changed().await),
            }
        }
    }
}
