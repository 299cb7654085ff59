//! All that is particular to Remotion's commands, as a wrapper around [`Process::run`].

mod preview_report;
mod preview_server;
mod temp_cleaner;

use crate::{
    disk::DiskAccount,
    error::Result,
    instance::{Instance, Process},
    metrics::Metrics,
    model::{Exit, Outcome},
    protocol::{NO_TIMEOUT_MS, PREVIEW_REPORT, Request, STEPPED_ASIDE},
    remotion,
    runner::Streams,
};
use preview_report::PreviewReport;
pub use preview_server::PreviewServer;
use preview_server::SWITCH;
use std::{sync::Arc, time::Duration};
use temp_cleaner::TempCleaner;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

pub struct RemotionTools {
    pub(super) temp_cleaner: Arc<TempCleaner>,
    preview_server: Option<PreviewServer>,
    /// Stills and listings wait for one another, because too many at once would use up the memory.
    still_slots: Semaphore,
    instance: Arc<Instance>,
    metrics: Arc<Metrics>,
}

impl RemotionTools {
    pub fn new(
        instance: Arc<Instance>,
        disk: Arc<DiskAccount>,
        preview_server: Option<PreviewServer>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            temp_cleaner: TempCleaner::new(instance.clone(), disk),
            preview_server,
            still_slots: Semaphore::new(remotion::previews_at_once(instance.spec.limits.memory.0)),
            instance,
            metrics,
        }
    }

    pub(super) async fn run(&self, process: &mut Process, mut request: Request, streams: &mut Streams) -> Result<Exit> {
        remotion::adapt(&mut request);
        if self.preview_server.is_some() {
            // A later value, of the run or of the command, takes the place of this one.
            request.env.insert(0, format!("{SWITCH}=on"));
        }
        let time_limit = Duration::from_millis(request.timeout_ms);
        let memory_hint = remotion::memory_hint(&request.argv);
        let mut exit = match &self.preview_server {
            Some(server) if server.is_wanted_by(&request) => {
                let report = PreviewReport::new();
                request.env.push(report.variable());
                let result = self.run_with_server(server, process, request, streams).await;
                let warning = report.close(&self.instance, &self.metrics).await;
                Exit { warning, ..result? }
            }
            _ => self.run_in_turn(process, request, streams).await?,
        };
        match exit.outcome {
            Outcome::OutOfMemory(_) => exit.hint = memory_hint,
            // The request may have had only what was left of this time.
            Outcome::TimedOut(_) => exit.outcome = Outcome::TimedOut(time_limit),
            _ => {}
        }
        Ok(exit)
    }

    /// The server's start, and an offer from which it steps aside, count toward the command's timeout.
    async fn run_with_server(
        &self,
        server: &PreviewServer,
        process: &mut Process,
        mut request: Request,
        streams: &mut Streams,
    ) -> Result<Exit> {
        let started = Instant::now();
        let timeout_ms = request.timeout_ms;
        let time_left_ms = || match timeout_ms {
            NO_TIMEOUT_MS => NO_TIMEOUT_MS,
            _ => timeout_ms.saturating_sub(started.elapsed().as_millis() as u64),
        };
        streams.cancel.run_until_cancelled(server.start_for(&request)).await;
        request.timeout_ms = time_left_ms();
        if let Some(offer) = server.offer_of(&request) {
            let exit = process.run(offer, streams).await?;
            if exit.exit_code != i32::from(STEPPED_ASIDE) {
                return Ok(exit);
            }
            // Without a report to write to, the tool does not ask a second time.
            request.env.push(format!("{PREVIEW_REPORT}="));
            request.timeout_ms = time_left_ms();
        }
        self.run_in_turn(process, request, streams).await
    }

    async fn run_in_turn(&self, process: &mut Process, request: Request, streams: &mut Streams) -> Result<Exit> {
        if !remotion::is_preview(&request.argv) {
            return process.run(request, streams).await;
        }
        let time_limit = Duration::from_millis(request.timeout_ms);
        let turn = timeout(time_limit, self.still_slots.acquire());
        match streams.cancel.run_until_cancelled(turn).await {
            Some(Ok(_slot)) => process.run(request, streams).await,
            Some(Err(_)) => Ok(Exit::never_started(Outcome::TimedOut(time_limit))),
            None => Ok(Exit::never_started(Outcome::Cancelled)),
        }
    }
}
