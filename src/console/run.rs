//! The page of one run.

use super::{
    format,
    page::{Page, Visit, render},
    workspace::WorkspaceView,
};
use crate::history::{Happening, RunEvent, RunOutcome, RunRecord, RunningCommand, Timeline};
use askama::Template;
use futures::future::join_all;
use std::collections::HashSet;

const USUAL_EVENTS: u64 = 200;
const MOST_EVENTS: u64 = 1000;

#[derive(Template)]
#[template(path = "run.html")]
struct RunPage {
    run: RunRecord,
    is_live: bool,
    running: Vec<CommandView>,
    /// The end of the output of the command that failed last.
    failure_output: Option<String>,
    /// The newest is first.
    events: Vec<RunEvent>,
    earlier_events: u64,
    shows_most_events: bool,
    /// It changes whenever a command or the API may have changed the files.
    files_version: String,
    /// There is none if the browser has this version already.
    workspace: Option<WorkspaceView>,
}

struct CommandView {
    command: RunningCommand,
    output: String,
}

pub async fn show(visit: Visit) -> Page {
    let client = &visit.client;
    let id = visit.run_id()?;
    let created_at = Some(visit.get("created")).filter(|time| !time.is_empty());
    let shows_most_events = !visit.get("more").is_empty();
    let count = if shows_most_events { MOST_EVENTS } else { USUAL_EVENTS };
    let Timeline { mut run, events } = client.end_of_timeline(id, created_at, count).await?;
    let is_live = run.outcome == RunOutcome::Running;

    // A command can be forgotten at any moment, and the rest of the page is still of use then.
    let with_output = async |command: RunningCommand| CommandView {
        output: client.output_tail(id, &command.id).await.unwrap_or_default(),
        command,
    };
    let running = join_all(std::mem::take(&mut run.running).into_iter().map(with_output)).await;
    let mut failure_output = recorded_output_of_failure(&run, &events);
    if let Some(failure) = run
        .last_failure
        .as_ref()
        .filter(|_| is_live && failure_output.is_none())
    {
        failure_output = client.output_tail(id, &failure.id).await.ok();
    }

    // Listing files restarts the idle time, so a page that is left open must not do it while nothing happens.
    let changes_files = |event: &&RunEvent| {
        matches!(
            event.what,
            Happening::Exit(_) | Happening::Files { .. } | Happening::Resumed
        )
    };
    let files_version = events
        .iter()
        .rfind(changes_files)
        .map_or(0, |event| event.number)
        .to_string();
    let mut workspace = None;
    if is_live && visit.get("known") != files_version {
        workspace = Some(WorkspaceView::read(client, id, visit.get("folder")).await);
    }
    Ok(render(&RunPage {
        earlier_events: events.first().map_or(0, |event| event.number - 1),
        events: for_display(events),
        run,
        is_live,
        running,
        failure_output,
        shows_most_events,
        files_version,
        workspace,
    }))
}

fn recorded_output_of_failure(run: &RunRecord, events: &[RunEvent]) -> Option<String> {
    let failure = run.last_failure.as_ref()?;
    events.iter().rev().find_map(|event| match &event.what {
        Happening::Exit(exit) if exit.id == failure.id => exit.output.clone(),
        _ => None,
    })
}

/// Puts the newest first, and shows a command that has ended only once.
fn for_display(mut events: Vec<RunEvent>) -> Vec<RunEvent> {
    events.reverse();
    let mut ended = HashSet::new();
    events.retain(|event| match &event.what {
        Happening::Exit(exit) => {
            ended.insert(exit.id.clone());
            true
        }
        Happening::Command { id, .. } => !ended.remove(id),
        _ => true,
    });
    events
}
