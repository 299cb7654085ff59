//! The protocol's side: the list of tools, and calls of them on stdin and stdout.

use super::{commands, files, output_folder::OutputFolder, run::Run, video};
use crate::{
    api::lenient,
    error::{Doing, Error, ErrorKind, Result},
    model::Progress,
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject,
        ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, Tool,
        ToolAnnotations,
    },
    service::RequestContext,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::sync::Arc;
use tokio::sync::watch;

const INSTRUCTIONS: &str = "These tools work in one Linux container of your own, and not on the user's machine. \
    Commands and relative paths start in the project's folder. You are not root, the system is read-only, and there \
    is no network unless the user has allowed some hosts. If the folder holds a Remotion project, its compositions \
    are in src/root.tsx: edit them, run `npm run typecheck`, check frames with `look`, and only then `render`.";

struct Server {
    run: Arc<Run>,
    output_folder: Option<OutputFolder>,
}

/// Answers the client until it leaves or `stop` completes, and then ends its sandbox.
pub async fn serve(run: Run, output_folder: Option<OutputFolder>, stop: impl Future<Output = ()>) -> Result<()> {
    let run = Arc::new(run);
    let server = Server {
        run: run.clone(),
        output_folder,
    };
    let answer = async {
        let service = server.serve((tokio::io::stdin(), tokio::io::stdout())).await;
        let service = service.map_err(|error| ErrorKind::Invalid.error(format!("no MCP client on stdin: {error}")))?;
        service.waiting().await.doing("serve the client").map(drop)
    };
    let served = tokio::select! {
        served = answer => served,
        () = stop => Ok(()),
        () = run.keep_alive() => Ok(()),
    };
    run.end().await.and(served)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sandbox-executor", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let read_only = || ToolAnnotations::new().read_only(true);
        Ok(ListToolsResult::with_all_items(vec![
            tool::<commands::RunCommand>("run_command", commands::RUN_COMMAND),
            tool::<files::ReadFile>("read_file", files::READ_FILE).annotate(read_only()),
            tool::<files::WriteFile>("write_file", files::WRITE_FILE),
            tool::<files::EditFile>("edit_file", files::EDIT_FILE),
            tool::<files::ListFiles>("list_files", files::LIST_FILES).annotate(read_only()),
            tool::<video::Look>("look", video::LOOK),
            tool::<video::Render>("render", video::RENDER),
        ]))
    }

    /// Every failure is a result, because a model reads those and may never see an error of the protocol.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (progress_tx, progress_rx) = watch::channel(None);
        let arguments = request.arguments.unwrap_or_default();
        // Dropping the call closes the stream of its command, which cancels that.
        let outcome = tokio::select! {
            outcome = self.call(&request.name, arguments, &progress_tx) => outcome,
            () = context.ct.cancelled() => Err(ErrorKind::Failed.error("the call was cancelled")),
            () = report_progress(&context, progress_rx) => unreachable!("the sender outlives this"),
        };
        let result = match outcome {
            Ok(content) => CallToolResult::success(content),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(describe(&error))]),
        };
        Ok(result.into())
    }
}

impl Server {
    async fn call(
        &self,
        name: &str,
        arguments: JsonObject,
        progress: &watch::Sender<Option<Progress>>,
    ) -> Result<Vec<ContentBlock>> {
        let run = &self.run;
        let text = match name {
            "run_command" => commands::run_command(run, parse(arguments)?).await?,
            "read_file" => return Ok(vec![files::read_file(run, parse(arguments)?).await?]),
            "write_file" => files::write_file(run, parse(arguments)?).await?,
            "edit_file" => files::edit_file(run, parse(arguments)?).await?,
            "list_files" => files::list_files(run, parse(arguments)?).await?,
            "look" => return video::look(run, parse(arguments)?).await,
            "render" => video::render(run, parse(arguments)?, self.output_folder.as_ref(), progress).await?,
            _ => return Err(ErrorKind::Invalid.error(format!("there is no tool named {name:?}"))),
        };
        Ok(vec![ContentBlock::text(text)])
    }
}

fn tool<Arguments: JsonSchema + 'static>(name: &'static str, description: &'static str) -> Tool {
    Tool::new(name, description, JsonObject::new()).with_input_schema::<Arguments>()
}

fn parse<Arguments: DeserializeOwned>(arguments: JsonObject) -> Result<Arguments> {
    let mut arguments = Value::Object(arguments);
    turn_whole_floats_into_integers(&mut arguments);
    serde_path_to_error::deserialize(arguments)
        .map_err(|error| ErrorKind::Invalid.error(format!("invalid arguments: {error}")))
}

fn turn_whole_floats_into_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(turn_whole_floats_into_integers),
        Value::Object(members) => members.values_mut().for_each(turn_whole_floats_into_integers),
        _ => {
            if let Some(whole) = value.as_f64().and_then(lenient::as_whole_number) {
                *value = whole.into();
            }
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
        let (Some(progress), Some(token)) = (*updates.borrow_and_update(), context.meta.get_progress_token()) else {
            continue;
        };
        let percent = video::percent_done(progress);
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

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn whole_floats_are_integers_and_nulls_stay_null() {
        let sent = json!({"frames": [30.0], "props": {"title": null, "sizes": [1.5, null]}});
        let parsed: Value = parse(sent.as_object().unwrap().clone()).unwrap();
        assert_eq!(parsed["frames"][0].as_u64(), Some(30));
        assert_eq!(parsed["props"], sent["props"]);
    }
}
