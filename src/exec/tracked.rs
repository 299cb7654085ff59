//! Starts every command of a sandbox, gives it an id, remembers it, and notes it in the run's history.

use super::{
    event::{Event, Output},
    execution::Execution,
    executor::{ExecOptions, Executor},
    journal::{Journal, Journals},
    pacer::Pacer,
    record::{ExecRecord, TAIL_BYTES},
    settings::{refuse_open_stdin, refuse_service},
    throttle::Throttle,
};
use crate::{
    error::{Doing, ErrorCode, ErrorKind, Result},
    history::{Mask, Recorder},
    model::{Command, Exit, Tail, check_label},
    runner::control_channel,
    task::{Tasks, lock},
};
use futures::future::join_all;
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
/// Plain execs are counted apart, so that they never push out a command whose result a caller may still ask for.
const MAX_PLAIN_RECORDS: usize = 64;
/// These hold no secret, and their values are common words of command lines.
const PUBLIC_VARIABLES: [&str; 3] = ["HOME", "USER", "LOGNAME"];

pub struct TrackedCommands {
    executor: Arc<Executor>,
    journals: Arc<Journals>,
    recorder: Recorder,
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
    New(Box<Execution>),
    /// The same command was started under this id before.
    Earlier(Arc<ExecRecord>),
}

impl TrackedCommands {
    pub fn new(executor: Arc<Executor>, journals: Arc<Journals>, recorder: Recorder, tasks: Tasks) -> Arc<Self> {
        Arc::new(Self {
            executor,
            journals,
            recorder,
            tasks,
            oldest_first: Mutex::default(),
            hasher: RandomState::new(),
        })
    }

    /// Runs a caller's command to its end. Dropping the future cancels it.
    pub async fn run(&self, command: Command) -> Result<(Arc<ExecRecord>, Output)> {
        self.executor.settings.check(&command)?;
        self.run_unchecked(command).await
    }

    /// Runs a command that the daemon has put together itself, and that need not be on the allowlist.
    pub async fn run_unchecked(&self, command: Command) -> Result<(Arc<ExecRecord>, Output)> {
        refuse_service(&command)?;
        refuse_open_stdin(&command)?;
        let execution = self.start_for_caller(command, Destination::Reply)?;
        Ok((execution.record.clone(), execution.collect().await?))
    }

    /// Starts a command whose output is read as it comes, for a caller who does not learn its id.
    pub fn spawn(&self, command: Command) -> Result<Execution> {
        self.executor.settings.check(&command)?;
        refuse_service(&command)?;
        refuse_open_stdin(&command)?;
        self.start_for_caller(command, Destination::Stream)
    }

    /// Starts a command whose caller reads it, and which others can see and cancel by its id.
    pub async fn start_streamed(&self, command: Command) -> Result<Execution> {
        refuse_service(&command)?;
        self.executor.settings.check(&command)?;
        let mut execution = self.start_for_caller(command, Destination::Stream)?;
        let started = execution.wait_until_started().await;
        started.inspect_err(|_| self.forget(&execution.record))?;
        Ok(execution)
    }

    fn start_for_caller(&self, command: Command, destination: Destination) -> Result<Execution> {
        match self.start(None, command, destination)? {
            Registration::New(execution) => Ok(*execution),
            Registration::Earlier(_) => Err(ErrorKind::Failed.error("the generated command id is already in use")),
        }
    }

    /// Starts a command that runs with no reader, unless the same command has this id already.
    pub async fn start_detached(self: &Arc<Self>, id: Option<String>, command: Command) -> Result<Arc<ExecRecord>> {
        if let Some(id) = &id {
            check_label("id", id)?;
        }
        self.executor.settings.check(&command)?;
        match self.start(id, command, Destination::Journal(self.journals.open()))? {
            Registration::Earlier(record) => Ok(record),
            Registration::New(execution) => {
                let record = execution.record.clone();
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
        let mut pacer = Pacer::new(record.pace.subscribe());
        while let Some(event) = execution.next().await {
            if let Some(journal) = &record.journal {
                record
                    .cancel
                    .run_until_cancelled(pacer.wait_for_follower(journal))
                    .await;
            }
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
        // Only a command with an id of the caller's own can be a repeat.
        let fingerprint = id.as_ref().map_or(0, |_| self.hasher.hash_one(&command));
        let mask = self.recorder.mask.clone();
        let private = command
            .env
            .iter()
            .filter(|(name, _)| !PUBLIC_VARIABLES.contains(&name.as_str()));
        mask.add(private.map(|(_, value)| value.as_str()));
        let line = mask.command_line(&command.argv);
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
            line,
            started_at: SystemTime::now(),
            is_known_to_caller: !merge_output || command.keeps_children,
            tail: Tail::new(TAIL_BYTES + Mask::MARGIN),
            mask,
            pid: watch::Sender::default(),
            pace: watch::Sender::default(),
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
        self.recorder.note_command(record.id.clone(), record.line.clone());
        let options = ExecOptions {
            merge_output,
            record: record.clone(),
            on_exit: Box::new(self.exit_handler(record.clone())),
            controls: control_queue,
        };
        let execution = match self.executor.start(command, options) {
            Ok(execution) => Box::new(execution),
            Err(error) => {
                record.note_exit_in(&self.recorder, &Err(error.clone()));
                return Err(error);
            }
        };
        make_room_for(&record, &mut records);
        records.push_back(record);
        Ok(Registration::New(execution))
    }

    fn exit_handler(&self, record: Arc<ExecRecord>) -> impl FnOnce(&Result<Exit>) + Send + use<> {
        let recorder = self.recorder.clone();
        move |result| {
            record.note_exit_in(&recorder, result);
            // A detached command counts as ended only once its journal is complete, so `fill_record` finishes that.
            if !record.is_detached() {
                record.finish(result.clone());
            }
        }
    }

    fn forget(&self, record: &Arc<ExecRecord>) {
        lock(&self.oldest_first).retain(|other| !Arc::ptr_eq(other, record));
    }

    /// Returns the records, oldest first. Of plain execs, it has only those that are running.
    pub fn list(&self) -> Vec<Arc<ExecRecord>> {
        let records = lock(&self.oldest_first);
        records
            .iter()
            .filter(|record| record.is_known_to_caller || !record.has_ended())
            .cloned()
            .collect()
    }

    /// Returns once none of their processes is left.
    pub async fn cancel_all(&self) {
        join_all(self.list().iter().map(|record| record.cancel())).await;
    }

    pub fn find(&self, id: &str) -> Result<Arc<ExecRecord>> {
        let found = lock(&self.oldest_first).iter().find(|record| record.id == id).cloned();
        found.ok_or_else(|| ErrorKind::NotFound.error("command not found"))
    }
}

fn make_room_for(new: &ExecRecord, records: &mut VecDeque<Arc<ExecRecord>>) {
    let is_of_its_kind = |record: &ExecRecord| record.is_known_to_caller == new.is_known_to_caller;
    let max_records = if new.is_known_to_caller {
        MAX_RECORDS
    } else {
        MAX_PLAIN_RECORDS
    };
    let is_over =
        |record: &Arc<ExecRecord>| is_of_its_kind(record) && record.has_ended() && !record.has_running_children();
    if records.iter().filter(|record| is_of_its_kind(record)).count() >= max_records
        && let Some(oldest) = records.iter().position(is_over)
    {
        records.remove(oldest);
    }
}
