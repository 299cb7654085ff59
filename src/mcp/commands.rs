//! The `run_command` tool, and running a command for any tool.

use super::{
    jobs::Reporter,
    run::{Run, RunSandbox},
    text::{MAX_REPLY_BYTES, shorten},
};
use crate::{
    client::RemoteEvent,
    error::{Error, Result},
    model::{Command, Transcript},
};
use futures::stream;
use schemars::JsonSchema;
use serde::Deserialize;
use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

const DEFAULT_TIMEOUT_SECONDS: u64 = 600;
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
    /// The command is killed after this time. By default 600.
    timeout_seconds: Option<u64>,
}

/// A command that has ended.
pub struct Ran {
    /// It has up to 8 MiB.
    pub output: String,
    pub is_truncated: bool,
    pub failure: Option<Error>,
}

pub async fn run_command(run: &Run, arguments: RunCommand, reporter: &Reporter) -> Result<String> {
    let seconds = arguments.timeout_seconds.filter(|&seconds| seconds > 0);
    let command = Command::new("sh", ["-c".into(), arguments.command])
        .cwd_in_container(arguments.cwd.unwrap_or_default())
        .timeout(Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS)))
        .keep_children();
    let sandbox = run.sandbox().await?;
    let output = run_to_end(&sandbox, &command, reporter)
        .await?
        .for_model(&sandbox)
        .await?;
    Ok(if output.is_empty() {
        "The command succeeded, with no output.".into()
    } else {
        output
    })
}

/// Runs one of this server's own scripts, which must succeed, and gives its output.
pub async fn run_script(sandbox: &RunSandbox, script: &str, arguments: &[&str]) -> Result<String> {
    let command = Command::new("sh", [&["-c", script, "sh"], arguments].concat());
    let ran = run_to_end(sandbox, &command, &Reporter::default()).await?;
    match ran.failure {
        Some(error) => Err(error.context(format_args!(
            "{:.300}",
            ran.output.trim().lines().last().unwrap_or("sh")
        ))),
        None => Ok(ran.output),
    }
}

pub async fn run_to_end(sandbox: &RunSandbox, command: &Command, reporter: &Reporter) -> Result<Ran> {
    let mut execution = sandbox.client.exec(sandbox.id, command).await?;
    let mut transcript = Transcript::default();
    let mut failure = None;
    while let Some(event) = execution.next().await? {
        match event {
            RemoteEvent::Stdout(bytes) | RemoteEvent::Stderr(bytes) => {
                transcript.push(&bytes);
                reporter.recent_output.push(&bytes);
            }
            RemoteEvent::Progress(progress) => {
                reporter.progress.send_replace(Some(progress));
            }
            RemoteEvent::Gap => {}
            RemoteEvent::Exit(exit) => failure = exit.error.is_some().then(|| exit.into_error()),
        }
    }
    Ok(Ran {
        is_truncated: transcript.is_truncated(),
        output: transcript.into_text(),
        failure,
    })
}

impl Ran {
    /// Gives as much of the output as a model should read at once. A failure of the command is an error that has it.
    pub async fn for_model(self, sandbox: &RunSandbox) -> Result<String> {
        let mut shown = shorten(&self.output, MAX_REPLY_BYTES);
        if self.output.len() > MAX_REPLY_BYTES {
            shown += &save_output(sandbox, self.output, self.is_truncated).await;
        }
        match self.failure {
            Some(error) => Err(error.with_output(shown)),
            None => Ok(shown),
        }
    }
}

/// Gives a note that says where the output is.
async fn save_output(sandbox: &RunSandbox, output: String, is_truncated: bool) -> String {
    static SAVED: AtomicUsize = AtomicUsize::new(0);
    let number = SAVED.fetch_add(1, Ordering::Relaxed) % OUTPUT_FILES;
    let path = format!("/tmp/output-{number}.txt");
    let extent = if is_truncated { "8 MiB" } else { "All" };
    let content = stream::iter([Ok(output.into())]);
    match sandbox.client.upload(sandbox.id, &path, content).await {
        Ok(()) => format!("\n[The output was shortened. {extent} of it is in {path}: use read_file or grep.]"),
        Err(error) => format!("\n[The output was shortened, and could not be saved: {error}]"),
    }
}
