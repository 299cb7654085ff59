//! Starts and remembers the commands that have an id: streamed ones, and detached ones, which outlive their caller.

use super::{
    event::{Event, Output},
    execution::Execution,
    executor::{ExecOptions, Executor},
    journal::{Journal, Journals},
    record::ExecRecord,
    settings::{refuse_open_stdin, refuse_service},
    throttle::Throttle,
};
use crate::{
    error::{Doing, ErrorCode, ErrorKind, Result},
    model::{Command, check_label},
    runner::control_channel,
    task::{Tasks, lock},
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

/// Past this many records, the oldest command that has no process left is forgotten.
const MAX_RECORDS: usize = 256;

pub struct TrackedCommands {
    executor: Arc<Executor>,
    journals: Arc<Journals>,
    tasks: Tasks,
    oldest_first: Mutex<VecDeque<Arc<ExecRecord>>>,
    hasher: RandomState,
}

/// Where a command's output goes.
enum Destination {
    /// To its caller as one text, when it has ended.
    Reply,
    /// To its caller, as it comes.
    Stream,
    Journal(Journal),
}

enum Registration {
    New {
        record: Arc<ExecRecord>,
        execution: Box<Execution>,
    },
    /// The same command was started under this id before.
    Earlier(Arc<ExecRecord>),
}

impl TrackedCommands {
    pub fn new(executor: Arc<Executor>, journals: Arc<Journals>, tasks: Tasks) -> Arc<Self> {
        Arc::new(Self {
            executor,
            journals,
            tasks,
            oldest_first: Mutex::default(),
            hasher: RandomState::new(),
        })
    }

    /// Runs a command to its end, and gives it an id by which its children can be cancelled later.
    pub async fn run(&self, command: Command) -> Result<(Arc<ExecRecord>, Output)> {
        refuse_open_stdin(&command)?;
        let (record, execution) = self.start_for_caller(command, Destination::Reply)?;
        Ok((record, execution.collect().await?))
    }

    /// Starts a command whose caller reads it, and which others can see and cancel by its id.
    pub async fn start_streamed(&self, command: Command) -> Result<(Arc<ExecRecord>, Execution)> {
        let (record, mut execution) = self.start_for_caller(command, Destination::Stream)?;
        execution
            .wait_until_started()
            .await
            .inspect_err(|_| self.forget(&record))?;
        Ok((record, execution))
    }

    fn start_for_caller(&self, command: Command, destination: Destination) -> Result<(Arc<ExecRecord>, Execution)> {
        refuse_service(&command)?;
        match self.start(None, command, destination)? {
            Registration::New { record, execution } => Ok((record, *execution)),
            Registration::Earlier(_) => Err(ErrorKind::Failed.error("the generated command id is already in use")),
        }
    }

    /// Starts a command that runs with no reader, unless the same command has this id already.
    pub async fn start_detached(self: &Arc<Self>, id: Option<String>, command: Command) -> Result<Arc<ExecRecord>> {
        if let Some(id) = &id {
            check_label("id", id)?;
        }
        match self.start(id, command, Destination::Journal(self.journals.open()))? {
            Registration::Earlier(record) => Ok(record),
            Registration::New { record, execution } => {
                let (started_tx, started_rx) = oneshot::channel();
                self.tasks
                    .spawn(self.clone().fill_record(record.clone(), *execution, started_tx));
                started_rx
                    .await
                    .map_err(std::io::Error::other)
                    .doing("start the command")??;
                Ok(record)
            }
        }
    }

    /// Reads a detached command's events into its record.
    async fn fill_record(
        self: Arc<Self>,
        record: Arc<ExecRecord>,
        mut execution: Execution,
        started_tx: oneshot::Sender<Result<()>>,
    ) {
        let started = execution.wait_until_started().await;
        if started.is_err() {
            self.forget(&record);
        }
        let _ = started_tx.send(started);
        let mut throttle = Throttle::new();
        while let Some(event) = execution.next().await {
            if record.is_service
                && let Ok(Event::Stdout(bytes) | Event::Stderr(bytes)) = &event
            {
                record.cancel.run_until_cancelled(throttle.count(bytes.len())).await;
            }
            match event {
                Ok(Event::Exit(exit)) => record.finish(Ok(exit)),
                Ok(event) => record.add_event(event),
                Err(error) => record.finish(Err(error)),
            }
        }
    }

    fn start(&self, id: Option<String>, command: Command, destination: Destination) -> Result<Registration> {
        self.executor.settings.check(&command)?;
        let fingerprint = self.hasher.hash_one(&command);
        let id = id.unwrap_or_else(|| Uuid::new_v4().to_string());
        let mut records = lock(&self.oldest_first);
        if let Some(earlier) = records.iter().find(|record| record.id == id) {
            if earlier.fingerprint != fingerprint {
                return Err(ErrorKind::Conflict
                    .error("another command has this id")
                    .with_code(ErrorCode::ExecIdTaken));
            }
            return Ok(Registration::Earlier(earlier.clone()));
        }
        let (controls, control_queue) = control_channel(command.takes_input());
        let merge_output = matches!(destination, Destination::Reply);
        let record = Arc::new(ExecRecord {
            id,
            started_at: SystemTime::now(),
            as_text: command.as_text,
            is_service: command.is_service,
            has_terminal: command.terminal.is_some(),
            controls,
            children_ended: CancellationToken::new(),
            fingerprint,
            cancel: self.executor.activity.ended.child_token(),
            state: watch::Sender::default(),
            journal: match destination {
                Destination::Journal(journal) => Some(journal),
                Destination::Reply | Destination::Stream => None,
            },
        });
        let mut options = ExecOptions {
            merge_output,
            cancel: Some(record.cancel.clone()),
            on_exit: None,
            children_ended: record.children_ended.clone(),
            controls: Some(control_queue),
        };
        // A detached command counts as ended only once its journal is complete, so `fill_record` finishes that.
        if record.journal.is_none() {
            let record = record.clone();
            options.on_exit = Some(Box::new(move |result| record.finish(result.clone())));
        }
        let execution = Box::new(self.executor.start(command, options)?);
        if records.len() >= MAX_RECORDS
            && let Some(oldest_ended) = records
                .iter()
                .position(|record| record.has_ended() && !record.has_running_children())
        {
            records.remove(oldest_ended);
        }
        records.push_back(record.clone());
        Ok(Registration::New { record, execution })
    }

    fn forget(&self, record: &Arc<ExecRecord>) {
        lock(&self.oldest_first).retain(|other| !Arc::ptr_eq(other, record));
    }

    /// Returns all records, oldest first.
    pub fn list(&self) -> Vec<Arc<ExecRecord>> {
        lock(&self.oldest_first).iter().cloned().collect()
    }

    pub fn find(&self, id: &str) -> Result<Arc<ExecRecord>> {
        let found = lock(&self.oldest_first).iter().find(|record| record.id == id).cloned();
        found.ok_or_else(|| ErrorKind::NotFound.error("command not found"))
    }
}
