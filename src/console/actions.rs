//! Cancelling a command and ending a run. Each has a page that asks first.

use super::page::{Page, Visit, render};
use crate::{
    error::{ErrorKind, Result},
    history::RunRecord,
    model::ExecutionId,
};
use askama::Template;
use axum::response::{IntoResponse, Redirect};

#[derive(Template)]
#[template(path = "confirm.html")]
struct Question {
    id: ExecutionId,
    question: &'static str,
    subject: String,
    consequence: String,
    button: &'static str,
}

async fn live_run(visit: &Visit) -> Result<RunRecord> {
    let run = visit.client.end_of_timeline(visit.run_id()?, None, 1).await?.run;
    match run.ended_at {
        Some(_) => Err(ErrorKind::Conflict.error("this run has ended already")),
        None => Ok(run),
    }
}

pub async fn ask_to_cancel(visit: Visit) -> Page {
    let run = live_run(&visit).await?;
    let command = run
        .running
        .into_iter()
        .find(|command| command.id == visit.get("command"));
    let command = command.ok_or_else(|| ErrorKind::Conflict.error("this command has ended already"))?;
    Ok(render(&Question {
        id: run.workflow_execution_id,
        question: "Cancel this command?",
        subject: command.line,
        consequence: "Its processes are killed, and its caller is told that it was cancelled. The run goes on.".into(),
        button: "Cancel the command",
    }))
}

pub async fn ask_to_end(visit: Visit) -> Page {
    let run = live_run(&visit).await?;
    let consequence = match &run.workspace_key {
        Some(key) => format!("Its commands are killed, and its work is saved under the key {key}."),
        None => {
            "Its commands are killed. It has no key, so its files are deleted, unless SANDBOX_RETAIN keeps them.".into()
        }
    };
    Ok(render(&Question {
        id: run.workflow_execution_id,
        question: "End this run?",
        subject: run.workflow_execution_id.to_string(),
        consequence,
        button: "End the run",
    }))
}

pub async fn cancel(visit: Visit) -> Page {
    let id = visit.run_id()?;
    visit.client.cancel(id, visit.get("command")).await?;
    back_to(id)
}

pub async fn end(visit: Visit) -> Page {
    let id = visit.run_id()?;
    // The run's page tells if its work could not be saved.
    visit.client.destroy(id).await?;
    back_to(id)
}

fn back_to(id: ExecutionId) -> Page {
    Ok(Redirect::to(&format!("run?id={id}")).into_response())
}
