//! `exec`.

use super::{
    output,
    process::{INTERRUPTED, interruption},
    session,
    text::variable,
};
use crate::{Client, Command, ExecutionId, Result, error::Doing, error::ErrorCode};
use std::{process::ExitCode, time::Duration};
use tokio::io::AsyncReadExt;

/// The most of stdin that goes into one request. The daemon reads this much of a body even if it refuses it, so a
/// refusal arrives as a reply, and not as a broken connection.
const INPUT_CHUNK_BYTES: usize = 256 << 10;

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
    /// Pass stdin on to the command
    #[arg(short = 'i', long, alias = "interactive")]
    stdin: bool,
    /// Run it on a terminal
    #[arg(short, long)]
    tty: bool,
    /// Let the processes that it starts live on after it has exited
    #[arg(long)]
    keep_children: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub async fn run(client: &Client, asked: Arguments) -> Result<ExitCode> {
    let command = Command {
        argv: asked.command,
        timeout: asked.timeout,
        env: asked.env.into_iter().collect(),
        cwd: asked.cwd,
        keeps_stdin_open: asked.stdin,
        keeps_children: asked.keep_children,
        ..Command::default()
    };
    if asked.tty {
        return session::run_on_terminal(client, asked.id, command, asked.stdin).await;
    }
    let mut execution = client.exec(asked.id, &command).await?;
    let command_id = execution.id().to_owned();
    let interrupted = interruption()?;
    let code = tokio::select! {
        exit = output::relay(async || execution.next().await) => output::exit_code(exit?),
        Err(error) = send_stdin(client, asked.id, &command_id), if asked.stdin => return Err(error),
        () = interrupted => {
            // Hanging up would cancel it too, but this returns only once it has ended.
            session::give_up(client, asked.id, &command_id).await;
            INTERRUPTED
        }
    };
    Ok(code.into())
}

async fn send_stdin(client: &Client, id: ExecutionId, command_id: &str) -> Result<()> {
    let mut stdin = tokio::io::stdin();
    let mut buffer = vec![0; INPUT_CHUNK_BYTES];
    while let count @ 1.. = stdin.read(&mut buffer).await.doing("read stdin")? {
        match client.write_stdin(id, command_id, buffer[..count].to_vec()).await {
            // A command need not read all of its input.
            Err(error) if error.has_code(ErrorCode::ExecEnded) => return Ok(()),
            written => written?,
        }
    }
    client.close_stdin(id, command_id).await
}
