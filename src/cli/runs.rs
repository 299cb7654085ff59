//! `runs` and `logs`, which print the history.

use super::{
    table::{table, to_the_second},
    text::{Format, print, printable},
};
use crate::{
    Client, CommandExit, ExecutionId, Happening, Progress, Result, RunQuery, RunRecord, RunningCommand, Timeline,
    model::Labels,
};
use serde_json::json;
use std::time::Duration;

const RUNS_PER_PAGE: usize = 200;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Runs {
    /// List only the runs with this label
    #[arg(short, long, value_name = "KEY[=VALUE]")]
    label: Vec<String>,
    /// List only the runs with this workspace key
    #[arg(long)]
    key: Option<String>,
    /// One of starting, running, completed, expired, interrupted and failed
    #[arg(long)]
    outcome: Option<String>,
    /// List only the runs that were created since this time in UTC, or within an age such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// List only the runs that were created before then
    #[arg(long, value_name = "TIME")]
    before: Option<String>,
    /// How many runs to list
    #[arg(short = 'n', long, default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Logs {
    id: ExecutionId,
    /// Go on until the run ends
    #[arg(short, long)]
    follow: bool,
    /// Print an earlier run with this id: the one whose createdAt `runs --json` gives as this
    #[arg(long, value_name = "TIME")]
    created_at: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn list(client: &Client, asked: Runs) -> Result<()> {
    let query = RunQuery {
        labels: asked.label,
        workspace_key: asked.key.unwrap_or_default(),
        outcome: asked.outcome.unwrap_or_default(),
        since: asked.since.unwrap_or_default(),
        before: asked.before.unwrap_or_default(),
        limit: None,
    };
    let runs = fetch(client, query, asked.limit).await?;
    let head = [
        "ID", "CREATED", "OUTCOME", "COMMANDS", "FAILED", "KEY", "LABELS", "RUNNING",
    ];
    table(asked.format, &runs, head, |run| {
        [
            run.workflow_execution_id.to_string(),
            to_the_second(&run.created_at),
            run.outcome.to_string(),
            run.commands.to_string(),
            run.failed_commands.to_string(),
            run.workspace_key.clone().unwrap_or_default(),
            labels_cell(&run.labels),
            running_cell(&run.running),
        ]
    });
    Ok(())
}

/// Reads pages until it has that many runs, or all of them.
pub async fn fetch(client: &Client, mut query: RunQuery, count: usize) -> Result<Vec<RunRecord>> {
    let mut runs = Vec::new();
    while runs.len() < count {
        query.limit = Some((count - runs.len()).min(RUNS_PER_PAGE) as u32);
        let page = client.runs(&query).await?;
        for host in &page.silent_hosts {
            eprintln!(
                "warning: the host {} did not answer, so its runs are missing",
                printable(host)
            );
        }
        runs.extend(page.runs);
        let Some(next) = page.next else { break };
        query.before = next;
    }
    Ok(runs)
}

pub fn labels_cell(labels: &Labels) -> String {
    let pairs: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    format!("{:.60}", pairs.join(","))
}

pub fn running_cell(running: &[RunningCommand]) -> String {
    let Some(latest) = running.last() else {
        return String::new();
    };
    let mut cell = format!("{:.60}", latest.line);
    if let Some(Progress { stage, done, total }) = latest.progress {
        cell += &format!(" ({stage:?} {done}/{total})");
    }
    if running.len() > 1 {
        cell += &format!(", and {} more", running.len() - 1);
    }
    cell
}

pub async fn logs(client: &Client, asked: Logs) -> Result<()> {
    let mut created_at = asked.created_at;
    let mut last_printed = 0;
    loop {
        let Timeline { run, events } = client.timeline(asked.id, created_at.as_deref(), last_printed).await?;
        for event in &events {
            if asked.format.json {
                print(json!(event));
            } else {
                if event.number > last_printed + 1 {
                    print(format_args!(
                        "[{} events were dropped]",
                        event.number - last_printed - 1
                    ));
                }
                // Further lines are indented, so that a sandbox's text can't look like an event.
                let text = printable(&describe(&event.what, &run)).replace('\n', "\n    ");
                print(format_args!("{}  {text}", to_the_second(&event.time)));
            }
            last_printed = event.number;
        }
        if events.is_empty() || last_printed >= run.last_event {
            if !asked.follow || run.ended_at.is_some() {
                return Ok(());
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
        created_at = Some(run.created_at);
    }
}

fn describe(what: &Happening, run: &RunRecord) -> String {
    match what {
        Happening::Created => format!(
            "created on {}, from {}",
            run.host,
            run.image.as_deref().unwrap_or_default()
        ),
        Happening::Command { line, .. } => format!("started  {line}"),
        Happening::Exit(exit) => describe_exit(exit),
        Happening::Files { action, count, paths } => format!("files {action} ({count})  {}", paths.join(", ")),
        Happening::Egress {
            host,
            port,
            allowed,
            reason,
            count,
        } => {
            let verdict = if *allowed { "allowed" } else { "refused" };
            format!("{verdict}  {host}:{port} ({count}x): {reason}")
        }
        Happening::Restart { reason } => format!("restarted: {reason}"),
        Happening::Paused { keeps_processes: true } => "paused".into(),
        Happening::Paused { keeps_processes: false } => "paused, without its processes".into(),
        Happening::Resumed => "resumed".into(),
        Happening::Ended { outcome, reason } => match run.saved {
            Some(true) => format!("{outcome}: {reason}; its work is saved"),
            Some(false) => format!("{outcome}: {reason}; its work is not saved"),
            None => format!("{outcome}: {reason}"),
        },
        Happening::Other => "an event that a later release knows".into(),
    }
}

fn describe_exit(exit: &CommandExit) -> String {
    let verdict = if exit.error.is_some() { "failed " } else { "exited " };
    let head = format!(
        "{verdict}  {} (code {}, {} ms)",
        exit.line, exit.exit_code, exit.duration_ms
    );
    let details = [&exit.error, &exit.hint, &exit.output].into_iter().flatten();
    details.fold(head, |text, detail| format!("{text}\n{}", detail.trim_end()))
}
