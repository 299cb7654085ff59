//! `shell`, `attach` and `exec -t`: this terminal, joined to a detached command.

use super::{
    output,
    process::{INTERRUPTED, interruption_or_hang_up},
    terminal::{self, RawMode},
};
use crate::{AttachedInput, Client, Command, ErrorKind, ExecutionId, Result, error::Doing, model::TerminalSize};
use std::{process::ExitCode, time::Duration};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

const BASH_OR_SH: &str = "command -v bash >/dev/null && exec bash; exec sh";

#[derive(clap::Args)]
pub struct Shell {
    id: ExecutionId,
    /// Another program than bash or sh, and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub struct Attach {
    id: ExecutionId,
    /// A detached command's id [default: the newest that is running]
    command_id: Option<String>,
}

struct Session<'a> {
    client: &'a Client,
    id: ExecutionId,
    command_id: String,
    has_terminal: bool,
    sends_input: bool,
    /// If so, the end of stdin ends the command's input, and leaving cancels the command.
    owns_command: bool,
}

pub async fn shell(client: &Client, asked: Shell) -> Result<ExitCode> {
    let command = match asked.command.split_first() {
        Some((program, arguments)) => Command::new(program, arguments),
        None => Command::new("sh", ["-c", BASH_OR_SH]),
    };
    run_on_terminal(client, asked.id, command.service(), true).await
}

pub async fn run_on_terminal(
    client: &Client,
    id: ExecutionId,
    command: Command,
    sends_input: bool,
) -> Result<ExitCode> {
    let size = terminal::size().unwrap_or(TerminalSize::USUAL);
    let interrupted = interruption_or_hang_up()?;
    let session = Session {
        client,
        id,
        command_id: client.start(id, &command.tty(size.cols, size.rows)).await?,
        has_terminal: true,
        sends_input,
        owns_command: true,
    };
    session.run(interrupted).await
}

pub async fn attach(client: &Client, asked: Attach) -> Result<ExitCode> {
    let mut commands = client.commands(asked.id).await?;
    // Only a detached command can be attached to, so those are searched first.
    commands.sort_by_key(|command| command.detached);
    let found = commands.into_iter().rfind(|command| match &asked.command_id {
        Some(wanted) => command.id == *wanted,
        None => command.exit.is_none(),
    });
    let command = found.ok_or_else(|| ErrorKind::NotFound.error("command not found"))?;
    let session = Session {
        client,
        id: asked.id,
        command_id: command.id,
        has_terminal: command.tty,
        sends_input: true,
        owns_command: false,
    };
    session.run(interruption_or_hang_up()?).await
}

/// Cancels a command that its user has given up. A daemon that does not answer is not waited for long.
pub async fn give_up(client: &Client, id: ExecutionId, command_id: &str) {
    let _ = timeout(Duration::from_secs(10), client.cancel(id, command_id)).await;
}

impl Session<'_> {
    async fn run(&self, interrupted: impl Future<Output = ()>) -> Result<ExitCode> {
        let (input, mut events) = self.client.attach(self.id, &self.command_id).await?;
        let raw_mode = if self.has_terminal && self.sends_input {
            RawMode::enter()?
        } else {
            None
        };
        let relayed = tokio::select! {
            relayed = output::relay(async || events.next().await) => Some(relayed),
            Err(error) = self.send_input(input) => Some(Err(error)),
            Err(error) = self.send_sizes(), if self.has_terminal => Some(Err(error)),
            () = interrupted => None,
        };
        drop(raw_mode);

        let hint = format!(
            "`sandbox-executor attach {} {}` returns to it",
            self.id, self.command_id
        );
        let relayed = relayed.transpose().map_err(|error| error.with_hint(hint))?;
        if self.owns_command && !matches!(relayed, Some(Some(_))) {
            give_up(self.client, self.id, &self.command_id).await;
        }
        Ok(relayed.map_or(INTERRUPTED, output::exit_code).into())
    }

    /// A failure to send is not reported here, because the output's side tells why the connection has ended.
    async fn send_input(&self, mut input: AttachedInput) -> Result<()> {
        if !self.sends_input {
            return Ok(());
        }
        let mut stdin = terminal::Input::open();
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = stdin.read(&mut buffer).await.doing("read stdin")?
            && input.write(&buffer[..count]).await.is_ok()
        {}
        if self.owns_command {
            let _ = input.close().await;
        }
        Ok(())
    }

    async fn send_sizes(&self) -> Result<()> {
        let mut changes = signal(SignalKind::window_change()).doing("listen for signals")?;
        loop {
            if let Some(size) = terminal::size() {
                // This fails if the command has just ended.
                let _ = self
                    .client
                    .resize(self.id, &self.command_id, size.cols, size.rows)
                    .await;
            }
            changes.recv().await;
        }
    }
}
