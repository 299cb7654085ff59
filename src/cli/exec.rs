//! `exec`.

use super::{
    process::{INTERRUPTED, interruption},
    text::{printable, variable},
};
use crate::{Client, Command, ErrorKind, ExecutionId, RemoteEvent, Result, error::Doing, error::ErrorCode};
use std::{
    io::{self, Read, Write},
    process::ExitCode,
    time::Duration,
};

/// What fits a request as base64, with room to spare.
const MAX_STDIN: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    id: ExecutionId,
    /// A variable. A name alone takes its value from here
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
    /// The folder of the workspace to run in
    #[arg(long, default_value = "", hide_default_value = true)]
    cwd: String,
    /// Such as 90s or 10m
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Read stdin to its end first, and give it to the command
    #[arg(short = 'i', long)]
    stdin: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub async fn run(client: &Client, asked: Arguments) -> Result<ExitCode> {
    let mut stdin = Vec::new();
    if asked.stdin
        && io::stdin()
            .take(MAX_STDIN + 1)
            .read_to_end(&mut stdin)
            .doing("read stdin")? as u64
            > MAX_STDIN
    {
        return Err(ErrorKind::TooLarge.error("stdin is over 64 MiB: copy it in as a file"));
    }
    let env = asked.env.into_iter().collect();
    let command = Command {
        argv: asked.command,
        timeout: asked.timeout,
        env,
        cwd: asked.cwd,
        stdin,
        ..Command::default()
    };
    let mut execution = client.exec(asked.id, &command).await?;
    let command_id = execution.id().to_owned();
    let interrupted = interruption()?;

    let relay = async {
        while let Some(event) = execution.next().await? {
            let written = match event {
                RemoteEvent::Stdout(bytes) => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()),
                RemoteEvent::Stderr(bytes) => io::stderr().write_all(&bytes),
                RemoteEvent::Progress(_) | RemoteEvent::Gap => Ok(()),
                RemoteEvent::Exit(exit) => {
                    let is_its_own = exit.code.as_deref() == Some(ErrorCode::ExitStatus.as_str());
                    if !is_its_own && let Some(why) = &exit.error {
                        eprintln!("error: {}", printable(why));
                    }
                    return Ok(u8::try_from(exit.exit_code).unwrap_or(1));
                }
            };
            match written {
                // As if by SIGPIPE.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(141),
                written => written.doing("pass the output on")?,
            }
        }
        Ok(1)
    };
    let code = tokio::select! {
        code = relay => code?,
        () = interrupted => {
            // Hanging up would cancel it too, but this returns only once it has ended.
            let _ = tokio::time::timeout(Duration::from_secs(10), client.cancel(asked.id, &command_id)).await;
            INTERRUPTED
        }
    };
    Ok(code.into())
}
