//! The state of each execution id, and every change of that state. `docs/architecture.md` has the diagram.
//!
//! Starting and ending are background tasks, so a caller who hangs up can't leave either half done.

use super::{
    admission::{self, CreateDecision, KnownRun},
    expired_runs::ExpiredRuns,
    launcher::{Launcher, create_cancelled},
    options::RunOptions,
    recording,
    teardown::Teardown,
};
use crate::{
    disk::FreeSpace,
    error::{Error, ErrorKind, Result},
    history::{History, RunOutcome},
    metrics::Metrics,
    model::{AtTimeLimit, ExecutionId},
    persist::{Manifest, Reservations},
    sandbox::Sandbox,
    store::SaveName,
    task::{SharedTask, Tasks, catch_panic, lock},
};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

#[derive(Clone, Copy, Debug)]
pub struct RegistrySettings {
    pub max_sandboxes: usize,
    /// How long a sandbox may be idle.
    pub ttl: Duration,
    /// How long it may be paused.
    pub keep_paused: Duration,
    /// Whether runs outlive the daemon, for the next one to adopt.
    pub adopt_on_restart: bool,
}

pub struct Registry {
    pub settings: RegistrySettings,
    pub launcher: Arc<Launcher>,
    pub teardown: Arc<Teardown>,
    pub reservations: Arc<Reservations>,
    pub free_space: Arc<FreeSpace>,
    pub metrics: Arc<Metrics>,
    pub history: Arc<History>,
    pub tasks: Tasks,
    pub runs: Runs,
    pub expired: ExpiredRuns,
}

/// The table of runs. Only the registry can look into it.
#[derive(Default)]
pub struct Runs(Mutex<RunTable>);

type RunTable = HashMap<ExecutionId, RunState>;

#[derive(Clone)]
enum RunState {
    Starting {
        task: SharedTask<Sandbox>,
        cancel: CancellationToken,
    },
    Live(Sandbox),
    Ending {
        task: SharedTask<()>,
        key: Option<String>,
    },
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum EndReason {
    Requested,
    Idle,
    TimeLimit,
    LongPause,
    Shutdown,
}

#[derive(Default)]
pub struct RunCounts {
    pub starting: usize,
    pub live: usize,
    pub ending: usize,
}

/// What [`Sandboxes::create`](crate::Sandboxes::create) gives.
#[non_exhaustive]
pub struct Created {
    /// The sandbox. Its restore, checkout and setup have finished.
    pub sandbox: Sandbox,
    /// False if the id had it already.
    pub is_new: bool,
}

/// The run that a create has to wait for.
struct RunToAwait {
    state: RunState,
    is_new: bool,
}

impl Registry {
    /// Returns the sandbox of that id, and starts one if there is none. The options must have been checked.
    pub async fn create(self: &Arc<Self>, id: ExecutionId, options: &RunOptions) -> Result<Created> {
        loop {
            let RunToAwait { state, is_new } = self.admit(id, options)?;
            match state {
                RunState::Starting { task, .. } => {
                    return Ok(Created {
                        sandbox: task.await?,
                        is_new,
                    });
                }
                RunState::Live(sandbox) => return Ok(Created { sandbox, is_new }),
                RunState::Ending { task, .. } => {
                    // Whether the teardown succeeded is for its own caller to hear.
                    let _ = task.await;
                }
            }
        }
    }

    fn admit(self: &Arc<Self>, id: ExecutionId, options: &RunOptions) -> Result<RunToAwait> {
        let mut runs = lock(&self.runs.0);
        if self.tasks.stopping.is_cancelled() {
            return Err(Error::stopping());
        }
        let known = runs.iter().map(|(&id, state)| KnownRun {
            id,
            key_being_saved: state.key_being_saved(),
        });
        match admission::decide(id, options.key.as_deref(), known, self.settings.max_sandboxes) {
            CreateDecision::JoinExisting => {
                if let RunState::Live(sandbox) = &runs[&id] {
                    sandbox.activity().touch();
                }
                Ok(RunToAwait {
                    state: runs[&id].clone(),
                    is_new: false,
                })
            }
            CreateDecision::WaitFor(other) => Ok(RunToAwait {
                state: runs[&other].clone(),
                is_new: false,
            }),
            CreateDecision::Refuse => Err(ErrorKind::Busy.error("sandbox limit reached")),
            CreateDecision::StartNew => {
                let find_source = |id| {
                    runs.get(&id)
                        .and_then(RunState::live_sandbox)
                        .ok_or_else(Error::no_fork_source)
                };
                let source = options.from.map(find_source).transpose()?;
                self.free_space.check_minimum()?;
                let save_names = SaveName::all_of(options.key.as_deref(), Some(id));
                self.reservations.reserve(&save_names, Some(id))?;
                self.expired.forget(id);
                let cancel = CancellationToken::new();
                let task = self.spawn_for(
                    id,
                    self.clone()
                        .start_run(id, options.clone(), source, save_names, cancel.clone()),
                );
                let state = RunState::Starting { task, cancel };
                runs.insert(id, state.clone());
                Ok(RunToAwait { state, is_new: true })
            }
        }
    }

    /// The task of a run that is starting. It leaves the run live, ending, or out of the table.
    async fn start_run(
        self: Arc<Self>,
        id: ExecutionId,
        options: RunOptions,
        source: Option<Sandbox>,
        save_names: Vec<SaveName>,
        cancel: CancellationToken,
    ) -> Result<Sandbox> {
        let started = Instant::now();
        let recorder = recording::begin(&self.history, id, &options);
        let launched = catch_panic(self.launcher.launch(id, options, source, &recorder, &cancel)).await;
        self.metrics.count_create(launched.is_ok(), started.elapsed());
        let mut runs = lock(&self.runs.0);
        let sandbox = match launched {
            Ok(sandbox) => sandbox,
            Err(error) => {
                tracing::error!(error = error.to_string(), "can't create the sandbox");
                recorder.end(RunOutcome::Failed, &error.to_string(), None);
                self.reservations.release(&save_names);
                runs.remove(&id);
                return Err(error);
            }
        };
        tracing::info!(container = sandbox.container_name(), "sandbox created");
        recorder.note_created();
        runs.insert(id, RunState::Live(sandbox.clone()));
        if cancel.is_cancelled() {
            self.begin_ending(&mut runs, sandbox, EndReason::Requested);
            return Err(create_cancelled());
        }
        if self.tasks.stopping.is_cancelled() && !self.settings.adopt_on_restart {
            self.begin_ending(&mut runs, sandbox.clone(), EndReason::Shutdown);
        }
        Ok(sandbox)
    }

    pub fn insert_adopted(&self, sandbox: Sandbox) {
        lock(&self.runs.0).insert(sandbox.execution_id(), RunState::Live(sandbox));
    }

    /// Ends a run, or cancels its create, and returns once it is out of the table.
    pub async fn destroy(self: &Arc<Self>, id: ExecutionId) -> Result<()> {
        let mut was_starting = false;
        loop {
            match self.request_ending(id) {
                Some(RunState::Ending { task, .. }) => return task.await,
                Some(RunState::Starting { task, .. }) => {
                    let _ = task.await;
                    was_starting = true;
                }
                _ if was_starting => return Ok(()),
                _ => return Err(self.not_found(id)),
            }
        }
    }

    /// Returns the run's state after the request.
    fn request_ending(self: &Arc<Self>, id: ExecutionId) -> Option<RunState> {
        let mut runs = lock(&self.runs.0);
        match runs.get(&id)?.clone() {
            RunState::Live(sandbox) => self.begin_ending(&mut runs, sandbox, EndReason::Requested),
            // This happens under the lock, so that the create can't become live without seeing it.
            RunState::Starting { cancel, .. } => cancel.cancel(),
            RunState::Ending { .. } => {}
        }
        runs.get(&id).cloned()
    }

    /// Begins to end or pause the runs that have reached their time limit, or have been idle or paused for too long.
    pub fn end_expired(self: &Arc<Self>) {
        self.end_where(EndReason::TimeLimit, |sandbox| {
            sandbox.lifetime().pause_if_due();
            sandbox.lifetime().due_action() == Some(AtTimeLimit::End)
        });
        self.end_where(EndReason::LongPause, |sandbox| {
            let pause = sandbox.manifest().lock().pause;
            pause.is_some_and(|pause| pause.since.elapsed().unwrap_or_default() > self.settings.keep_paused)
        });
        self.end_where(EndReason::Idle, |sandbox| {
            let may_expire =
                !sandbox.manifest().lock().ignores_idleness && sandbox.activity().check_not_paused().is_ok();
            may_expire && sandbox.activity().expire_if_idle_for(self.settings.ttl)
        });
    }

    pub fn end_all_for_shutdown(self: &Arc<Self>) {
        self.end_where(EndReason::Shutdown, |_| true);
    }

    fn end_where(self: &Arc<Self>, reason: EndReason, is_due: impl Fn(&Sandbox) -> bool) {
        let mut runs = lock(&self.runs.0);
        let due: Vec<Sandbox> = runs
            .values()
            .filter_map(RunState::live_sandbox)
            .filter(is_due)
            .collect();
        for sandbox in due {
            self.begin_ending(&mut runs, sandbox, reason);
        }
    }

    /// Every ending comes through here, whatever its reason.
    fn begin_ending(self: &Arc<Self>, runs: &mut RunTable, sandbox: Sandbox, reason: EndReason) {
        let id = sandbox.execution_id();
        let key = sandbox.manifest().lock().key.clone();
        match reason {
            EndReason::Idle => self
                .expired
                .remember(id, "after it was idle for SANDBOX_TTL", key.as_deref()),
            EndReason::TimeLimit => self.expired.remember(id, "at its timeLimitSeconds", key.as_deref()),
            EndReason::LongPause => {
                self.expired
                    .remember(id, "after it was paused for SANDBOX_KEEP_PAUSED", key.as_deref())
            }
            EndReason::Requested | EndReason::Shutdown => {}
        }
        // The work of a run that has not ended is saved under its id.
        sandbox.manifest().lock().ended = !matches!(reason, EndReason::Shutdown);
        let (outcome, explanation) = reason.for_history();
        let reason: &'static str = reason.into();
        self.metrics.endings.with_label_values(&[reason]).inc();
        sandbox.activity().end();
        let registry = self.clone();
        let end = async move {
            let result = catch_panic(registry.teardown.tear_down(&sandbox)).await;
            let was_to_be_saved = !sandbox.manifest().lock().save_names().is_empty();
            // The manifest is removed after the save, and only the removal of the folders can fail after that.
            let is_saved = result.is_ok() || matches!(Manifest::read(&sandbox.instance().folders), Ok(None));
            let saved = was_to_be_saved.then_some(is_saved);
            sandbox.recorder().end(outcome, explanation, saved);
            // Whatever the teardown could not finish is now the sweeper's.
            sandbox.instance().folders.release();
            lock(&registry.runs.0).remove(&id);
            match &result {
                Ok(()) => tracing::info!(reason, "sandbox destroyed"),
                Err(error) => tracing::error!(reason, %error, "can't finish the sandbox's ending, and will try again"),
            }
            result
        };
        runs.insert(
            id,
            RunState::Ending {
                task: self.spawn_for(id, end),
                key,
            },
        );
    }

    fn spawn_for<T: Clone + Send + 'static>(
        &self,
        id: ExecutionId,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> SharedTask<T> {
        self.tasks
            .spawn_shared(work.instrument(tracing::error_span!("run", execution = %id)))
    }

    /// If the run is ending, waits until it has ended.
    pub async fn wait_while_ending(&self, id: ExecutionId) {
        let state = lock(&self.runs.0).get(&id).cloned();
        if let Some(RunState::Ending { task, .. }) = state {
            let _ = task.await;
        }
    }

    /// Whether the run is starting, live or ending.
    pub fn contains(&self, id: ExecutionId) -> bool {
        lock(&self.runs.0).contains_key(&id)
    }

    pub fn get_live(&self, id: ExecutionId) -> Result<Sandbox> {
        let live = lock(&self.runs.0).get(&id).and_then(RunState::live_sandbox);
        live.ok_or_else(|| self.not_found(id))
    }

    /// Says why, if the run has expired or if the caller has given a sandbox's own id in the place of its run's.
    fn not_found(&self, id: ExecutionId) -> Error {
        let text = id.to_string();
        let mistaken_for = |sandbox: Sandbox| {
            let run = sandbox.execution_id();
            (sandbox.id() == text)
                .then(|| format!("that is a sandbox's id: routes take its workflowExecutionId, {run}"))
        };
        let mistaken = lock(&self.runs.0)
            .values()
            .filter_map(RunState::live_sandbox)
            .find_map(mistaken_for);
        match mistaken.or_else(|| self.expired.hint_for(id)) {
            Some(hint) => Error::no_sandbox().with_hint(hint),
            None => Error::no_sandbox(),
        }
    }

    /// Returns the live sandboxes, oldest first.
    pub fn list_live(&self) -> Vec<Sandbox> {
        let mut live: Vec<Sandbox> = lock(&self.runs.0).values().filter_map(RunState::live_sandbox).collect();
        live.sort_by_cached_key(Sandbox::created_at);
        live
    }

    pub fn counts(&self) -> RunCounts {
        let mut counts = RunCounts::default();
        for state in lock(&self.runs.0).values() {
            match state {
                RunState::Starting { .. } => counts.starting += 1,
                RunState::Live(_) => counts.live += 1,
                RunState::Ending { .. } => counts.ending += 1,
            }
        }
        counts
    }
}

impl EndReason {
    fn for_history(self) -> (RunOutcome, &'static str) {
        match self {
            Self::Requested => (RunOutcome::Completed, "its caller ended it"),
            Self::Idle => (RunOutcome::Expired, "it was idle for SANDBOX_TTL"),
            Self::TimeLimit => (RunOutcome::Expired, "it reached its time limit"),
            Self::LongPause => (RunOutcome::Expired, "it was paused for SANDBOX_KEEP_PAUSED"),
            Self::Shutdown => (RunOutcome::Interrupted, "the daemon was stopped"),
        }
    }
}

impl RunState {
    fn live_sandbox(&self) -> Option<Sandbox> {
        if let Self::Live(sandbox) = self {
            Some(sandbox.clone())
        } else {
            None
        }
    }

    fn key_being_saved(&self) -> Option<&str> {
        if let Self::Ending { key, .. } = self {
            key.as_deref()
        } else {
            None
        }
    }
}
