//! Calls that outlast the time for which a host waits, and the tools `wait` and `cancel`.
//!
//! Every call runs as a task. If it has not finished in time, its reply names it as a job, and the task goes on.

use crate::{
    error::{Doing, ErrorKind, Result},
    model::{Progress, Tail},
    task::lock,
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use rmcp::model::ContentBlock;
use schemars::JsonSchema;
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

/// Past this, the oldest job that has finished is forgotten.
const MAX_JOBS: usize = 64;
const MAX_RECENT_OUTPUT_BYTES: usize = 2000;

pub const WAIT: &str = "Waits for a job, which is a call that has said that it is still running, and returns its \
    result. If it still needs longer, this says how far it is: call it again.";
pub const CANCEL: &str = "Stops a job, which is a call that has said that it is still running.";

pub type Content = Vec<ContentBlock>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobNumber {
    /// The number that the unfinished call has returned.
    pub job: u64,
}

/// By this a call tells how far it has come.
#[derive(Clone)]
pub struct Reporter {
    pub progress: watch::Sender<Option<Progress>>,
    pub recent_output: Tail,
}

/// Dropping the last reference to it stops its work.
pub struct Job {
    tool: String,
    started: Instant,
    reporter: Reporter,
    result: Shared<BoxFuture<'static, Result<Content>>>,
    task: tokio::task::AbortHandle,
}

pub struct Jobs {
    max_call_time: Duration,
    table: Mutex<JobTable>,
}

#[derive(Default)]
struct JobTable {
    last_number: u64,
    by_number: BTreeMap<u64, Arc<Job>>,
}

impl Default for Reporter {
    fn default() -> Self {
        Self {
            progress: watch::Sender::default(),
            recent_output: Tail::new(MAX_RECENT_OUTPUT_BYTES),
        }
    }
}

impl Job {
    pub fn start<F>(tool: &str, work: impl FnOnce(Reporter) -> F) -> Arc<Self>
    where
        F: Future<Output = Result<Content>> + Send + 'static,
    {
        let reporter = Reporter::default();
        let task = AbortOnDropHandle::new(tokio::spawn(work(reporter.clone())));
        Arc::new(Self {
            tool: tool.into(),
            started: Instant::now(),
            reporter,
            task: task.abort_handle(),
            result: async { task.await.doing("finish the call")? }.boxed().shared(),
        })
    }

    pub fn follow_progress(&self) -> watch::Receiver<Option<Progress>> {
        self.reporter.progress.subscribe()
    }

    fn describe(&self, number: u64) -> String {
        let recent_output = self.reporter.recent_output.to_vec();
        let so_far = match *self.reporter.progress.borrow() {
            Some(Progress { stage, done, total }) => format!(" {stage:?}: {done} of {total}."),
            None if recent_output.is_empty() => String::new(),
            None => format!(" Its latest output:\n{}", String::from_utf8_lossy(&recent_output)),
        };
        format!(
            "This {} is still running after {} s, as job {number}. Call `wait` with job {number} for its result, or \
             `cancel` to stop it. You can use other tools meanwhile.{so_far}",
            self.tool,
            self.started.elapsed().as_secs()
        )
    }
}

impl Jobs {
    pub fn new(max_call_time: Duration) -> Self {
        Self {
            max_call_time,
            table: Mutex::default(),
        }
    }

    /// Gives the job's result, or else keeps the job and says how far it is. The number is there if it is kept already.
    pub async fn wait_for(&self, job: &Arc<Job>, number: Option<u64>) -> Result<Content> {
        if let Ok(result) = timeout(self.max_call_time, job.result.clone()).await {
            return result;
        }
        let number = number.map_or_else(|| self.keep(job), Ok)?;
        Ok(vec![ContentBlock::text(job.describe(number))])
    }

    /// A job that has finished stays too, because the reply with its result may not have reached the model.
    pub fn find(&self, number: u64) -> Result<Arc<Job>> {
        let table = lock(&self.table);
        table.by_number.get(&number).cloned().ok_or_else(|| {
            let known: Vec<&u64> = table.by_number.keys().collect();
            ErrorKind::NotFound.error(format!("there is no job {number}: the jobs are {known:?}"))
        })
    }

    pub async fn cancel(&self, number: u64) -> Result<String> {
        let job = self.find(number)?;
        if job.task.is_finished() {
            return Ok(format!("Job {number} has finished already: `wait` returns its result."));
        }
        job.task.abort();
        lock(&self.table).by_number.remove(&number);
        let _ = job.result.clone().await;
        Ok(format!("Job {number} is cancelled."))
    }

    fn keep(&self, job: &Arc<Job>) -> Result<u64> {
        let mut table = lock(&self.table);
        if table.by_number.len() == MAX_JOBS {
            let finished = table.by_number.iter().find(|(_, job)| job.task.is_finished());
            let too_many =
                || ErrorKind::Busy.error(format!("this call was stopped, since {MAX_JOBS} jobs are running"));
            let oldest_finished = *finished.ok_or_else(too_many)?.0;
            table.by_number.remove(&oldest_finished);
        }
        table.last_number += 1;
        let number = table.last_number;
        table.by_number.insert(number, job.clone());
        Ok(number)
    }
}
