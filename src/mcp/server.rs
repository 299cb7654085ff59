//! The protocol's side: calls of tools on stdin and stdout.

use super::{
    arguments::parse,
    instructions::Instructions,
    jobs::{Content, Job, JobNumber, Jobs},
    render::percent_done,
    tools::{self, Tools},
};
use crate::{
    error::{Doing, Error, ErrorKind, Result},
    model::Progress,
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject,
        ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use std::{sync::Arc, time::Duration};
use tokio::sync::watch;

struct Server {
    tools: Arc<Tools>,
    jobs: Jobs,
    instructions: Instructions,
}

/// Answers the client until it leaves or `stop` completes, and then ends its sandbox.
pub async fn serve(tools: Tools, max_call_time: Duration, stop: impl Future<Output = ()>) -> Result<()> {
    let tools = Arc::new(tools);
    let answer = async {
        let server = Server {
            tools: tools.clone(),
            jobs: Jobs::new(max_call_time),
            instructions: Instructions::gather(tools.run.client()).await,
        };
        let service = server.serve((tokio::io::stdin(), tokio::io::stdout())).await;
        let service = service.map_err(|error| ErrorKind::Invalid.error(format!("no MCP client on stdin: {error}")))?;
        service.waiting().await.doing("serve the client").map(drop)
    };
    let served = tokio::select! {
        served = answer => served,
        () = stop => Ok(()),
        () = tools.run.keep_alive() => Ok(()),
    };
    tools.run.end().await.and(served)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sandbox-executor", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions.text)
    }

    async fn list_tools(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list()))
    }

    /// Every failure is a result, because a model reads those and may never see an error of the protocol.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = self.call(&request.name, request.arguments.unwrap_or_default(), &context);
        // Dropping a call that is no job yet closes the stream of its command, which cancels that.
        let outcome = context.ct.run_until_cancelled(call).await;
        let mut result = match outcome.ok_or_else(|| ErrorData::internal_error("the call was cancelled", None))? {
            Ok(content) => CallToolResult::success(content),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(describe(&error))]),
        };
        result
            .content
            .extend(self.instructions.take_late_part().map(ContentBlock::text));
        Ok(result.into())
    }
}

impl Server {
    async fn call(&self, name: &str, arguments: JsonObject, context: &RequestContext<RoleServer>) -> Result<Content> {
        let (job, number) = match name {
            "cancel" => {
                let JobNumber { job } = parse(arguments)?;
                return Ok(vec![ContentBlock::text(self.jobs.cancel(job).await?)]);
            }
            "wait" => {
                let JobNumber { job } = parse(arguments)?;
                (self.jobs.find(job)?, Some(job))
            }
            _ => {
                let work = |reporter| self.tools.clone().call(name.to_owned(), arguments, reporter);
                (Job::start(name, work), None)
            }
        };
        tokio::select! {
            outcome = self.jobs.wait_for(&job, number) => outcome,
            () = report_progress(context, job.follow_progress()) => unreachable!("the job holds the sender"),
        }
    }
}

fn describe(error: &Error) -> String {
    let message = error.to_string();
    let parts = [error.output(), Some(&message), error.hint()];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

/// The protocol wants a number that only grows, so the stages share one scale.
async fn report_progress(context: &RequestContext<RoleServer>, mut updates: watch::Receiver<Option<Progress>>) {
    let mut reported = 0.0;
    while updates.changed().await.is_ok() {
        let progress = *updates.borrow_and_update();
        let (Some(progress), Some(token)) = (progress, context.meta.get_progress_token()) else {
            continue;
        };
        let percent = percent_done(progress);
        if percent > reported {
            reported = percent;
            let message = format!("{:?} {}/{}", progress.stage, progress.done, progress.total);
            let notification = ProgressNotificationParam::new(token, percent)
                .with_total(100.0)
                .with_message(message);
            // A client that has left ends the whole server.
            let _ = context.peer.notify_progress(notification).await;
        }
    }
}
