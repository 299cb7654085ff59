//! The `run_command` tool, and running a command for any tool.

use super::{
    run::{Run, RunSandbox},
    text::MAX_REPLY_BYTES,
};
use crate::{
    client::RemoteEvent,
    error::Result,
    model::{Command, Progress, Transcript},
};
use futures::stream;
use schemars::JsonSchema;
use serde::Deserialize;
use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
/// Long outputs take turns in this many files, of up to 8 MiB each, because `/tmp` is small.
const OUTPUT_FILES: usize = 8;

pub const RUN_COMMAND: &str = "Runs a shell command in the sandbox, and returns its stdout and stderr. Each call is a \
    new `sh`, so `cd` and variables don't last. A server that is started with `>log 2>&1 &` keeps running. Long output \
    is shortened, and the result names a file that has more of it.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCommand {
    /// A command line, such as `npm run typecheck`.
    command: String,
    /// The folder to run it in. By default the project's.
    cwd: Option<String>,
    /// The command is killed after this time. By default 120.
    timeout_seconds: Option<u64>,
}

pub async fn run_command(run: &Run, arguments: RunCommand) -> Result<String> {
    let seconds = arguments.timeout_seconds.filter(|&seconds| seconds > 0);
    let command = Command::new("sh", ["-c".into(), arguments.command])
        .cwd_in_container(arguments.cwd.unwrap_or_default())
        .timeout(Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS)))
        .keep_children();
    let output = run_to_end(&run.sandbox().await?, &command, drop).await?;
    Ok(if output.is_empty() {
        "The command succeeded, with no output.".into()
    } else {
        output
    })
}

/// Gives as much of the output as a model should read at once. A failure of the command is an error that has it.
pub async fn run_to_end(sandbox: &RunSandbox, command: &Command, on_progress: impl Fn(Progress)) -> Result<String> {
    let mut execution = sandbox.client.exec(sandbox.id, command).await?;
    let mut shown = Transcript::with_limit(MAX_REPLY_BYTES);
    let mut kept = Transcript::with_limit(8 << 20);
    let mut failure = None;
    while let Some(event) = execution.next().await? {
        match event {
            RemoteEvent::Stdout(bytes) | RemoteEvent::Stderr(bytes) => {
                shown.push(&bytes);
                kept.push(&bytes);
            }
            RemoteEvent::Progress(progress) => on_progress(progress),
            RemoteEvent::Gap => {}
            RemoteEvent::Exit(exit) => failure = exit.error.is_some().then(|| exit.into_error()),
        }
    }

    let is_shortened = shown.is_truncated();
    let mut output = shown.into_text();
    if is_shortened {
        output += &save_output(sandbox, kept).await;
    }
    match failure {
        Some(error) => Err(error.with_output(output)),
        None => Ok(output),
    }
}

/// Gives a note that says where the output is.
async fn save_output(sandbox: &RunSandbox, output: Transcript) -> String {
    static SAVED: AtomicUsize = AtomicUsize::new(0);
    let number = SAVED.fetch_add(1, Ordering::Relaxed) % OUTPUT_FILES;
    let path = format!("/tmp/output-{number}.txt");
    let extent = if output.is_truncated() { "8 MiB" } else { "All" };
    let content = stream::iter([Ok(output.into_text().into())]);
    match sandbox.client.upload(sandbox.id, &path, content).await {
        Ok(()) => format!("\n[The output was shortened. {extent} of it is in {path}: use read_file or grep.]"),
        Err(error) => format!("\n[The output was shortened, and could not be saved: {error}]"),
    }
}
