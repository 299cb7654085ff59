//! `studio`: a local project in Remotion Studio, inside a sandbox.

use super::{
    forward::Forwarder,
    process::{INTERRUPTED, interruption_or_hang_up},
    project::{Project, Remote, packages},
    text::{print, printable},
};
use crate::{Client, Command, Error, ErrorKind, ExecutionId, RemoteEvent, Result, error::ErrorCode, remotion};
use std::{
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};
use tokio::time::sleep;

const STUDIO_PORT: u16 = 3000;
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// In a large project, the pause between two searches for edits is this many times as long as a search.
const PAUSE_FACTOR: u32 = 4;

#[derive(clap::Args)]
pub struct Arguments {
    /// The project's folder, with its package.json. What git would track is sent
    dir: PathBuf,
    /// The file that calls registerRoot, if Remotion does not find it
    #[arg(long, value_name = "FILE")]
    entry: Option<PathBuf>,
    /// Also send this file or folder of the project, which would be skipped
    #[arg(long, value_name = "PATH")]
    include: Vec<PathBuf>,
    /// The port on this machine [default: 3000 if it is free, and otherwise any]
    #[arg(long, value_name = "PORT")]
    local: Option<u16>,
    /// The pool of a fleet
    #[arg(long)]
    pool: Option<String>,
    /// More options for Remotion
    #[arg(last = true)]
    options: Vec<String>,
}

impl Arguments {
    fn read_project(&self) -> Result<Project> {
        Project::read(&self.dir, self.entry.as_deref(), &self.include)
    }
}

pub async fn run(client: &Client, asked: Arguments) -> Result<ExitCode> {
    let project = asked.read_project()?;
    let forwarder = Forwarder::listen(STUDIO_PORT, asked.local).await?;
    let remote = Remote::new(client, ExecutionId::random(), true);
    let interrupted = interruption_or_hang_up()?;
    let result = tokio::select! {
        result = serve(&remote, &asked, project, &forwarder) => result.map(|()| ExitCode::SUCCESS),
        () = interrupted => Ok(INTERRUPTED.into()),
    };
    remote.destroy(result.is_ok()).await;
    result
}

/// Returns when Studio has ended.
async fn serve(remote: &Remote<'_>, asked: &Arguments, project: Project, forwarder: &Forwarder) -> Result<()> {
    remote.create(asked.pool.clone()).await?;
    project.files.send(remote).await?;
    packages::provide(remote, &project).await?;
    let command_id = start_studio(remote, &project, &asked.options).await?;
    let forward = async {
        wait_for_port(remote).await?;
        remote.say(&format!(
            "Studio runs in the sandbox {}. What it saves or renders stays there, until Ctrl-C.",
            remote.id
        ));
        print(format_args!("http://{}", forwarder.address));
        Err(forwarder.serve(remote.client, remote.id).await)
    };
    tokio::select! {
        result = show_output(remote, &command_id) => result,
        result = forward => result,
        never = keep_sending_edits(remote, asked, project) => never,
    }
}

async fn start_studio(remote: &Remote<'_>, project: &Project, options: &[String]) -> Result<String> {
    let mut arguments = vec!["remotion".to_owned(), "studio".to_owned()];
    arguments.extend(project.entry.clone());
    arguments.push(format!("--port={STUDIO_PORT}"));
    arguments.push(format!("--browser-executable={}", remotion::BROWSER));
    arguments.push("--no-open".into());
    arguments.extend_from_slice(options);
    let explain = |error: Error| match error.kind() {
        ErrorKind::Invalid if error.hint().is_some() => {
            error.with_hint("start the daemon with SANDBOX_EXEC_ALLOW='npx remotion studio'".into())
        }
        _ => error,
    };
    remote
        .client
        .start(remote.id, &Command::new("npx", arguments).service())
        .await
        .map_err(explain)
}

/// The open connection also keeps the sandbox from expiring.
async fn show_output(remote: &Remote<'_>, command_id: &str) -> Result<()> {
    let (_input, mut events) = remote.client.attach(remote.id, command_id).await?;
    while let Some(event) = events.next().await? {
        match event {
            RemoteEvent::Stdout(bytes) => eprint!("{}", printable(&String::from_utf8_lossy(&bytes))),
            RemoteEvent::Exit(exit) => return exit.error.map_or(Ok(()), |why| Err(ErrorKind::Failed.error(why))),
            _ => {}
        }
    }
    Ok(())
}

async fn wait_for_port(remote: &Remote<'_>) -> Result<()> {
    loop {
        match remote.client.connect(remote.id, STUDIO_PORT).await {
            Err(error) if error.has_code(ErrorCode::PortClosed) => sleep(CHECK_INTERVAL).await,
            connected => return connected.map(drop),
        }
    }
}

/// It never returns.
async fn keep_sending_edits<T>(remote: &Remote<'_>, asked: &Arguments, mut sent: Project) -> T {
    let mut last_problem = None;
    loop {
        let started = Instant::now();
        let found = asked.read_project();
        let pause = CHECK_INTERVAL.max(started.elapsed() * PAUSE_FACTOR);
        let result = match found {
            Ok(found) => send_edits(remote, &mut sent, found).await,
            Err(error) => Err(error),
        };
        let problem = result.err().map(|error| error.to_string());
        if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
            remote.say(&format!("warning: can't send an edit yet: {problem}"));
        }
        last_problem = problem;
        sleep(pause).await;
    }
}

async fn send_edits(remote: &Remote<'_>, sent: &mut Project, found: Project) -> Result<()> {
    sent.files.send_edits(remote, &found.files).await?;
    if sent.dependencies != found.dependencies {
        packages::provide(remote, &found).await?;
        sent.dependencies = found.dependencies;
    }
    Ok(())
}
