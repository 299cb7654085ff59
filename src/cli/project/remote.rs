//! The sandbox of a local project, and what the user sees of it.

use crate::{
    Client, Command, CreateOptions, ErrorKind, ExecutionId, RemoteEvent, Result,
    cli::{copy::progress_bar, text::printable},
    model::Transcript,
};
use futures::stream;
use indicatif::ProgressBar;
use std::time::Duration;

pub struct Remote<'a> {
    pub client: &'a Client,
    pub id: ExecutionId,
    pub bar: ProgressBar,
    shows_output: bool,
}

impl<'a> Remote<'a> {
    pub fn new(client: &'a Client, id: ExecutionId, shows_output: bool) -> Self {
        let bar = if shows_output {
            ProgressBar::hidden()
        } else {
            progress_bar("{percent:>3}%")
        };
        Self {
            client,
            id,
            bar,
            shows_output,
        }
    }

    pub async fn create(&self, pool: Option<String>) -> Result<()> {
        self.announce("creating");
        let options = CreateOptions {
            pool,
            ..CreateOptions::default()
        };
        self.client.create(self.id, &options).await.map(drop)
    }

    /// After another failure, one to remove the sandbox is not worth a warning.
    pub async fn destroy(&self, warns: bool) {
        let is_gone = match tokio::time::timeout(Duration::from_secs(60), self.client.destroy(self.id)).await {
            Ok(removed) => removed.err().is_none_or(|error| error.kind() == ErrorKind::NotFound),
            Err(_) => false,
        };
        if warns && !is_gone {
            eprintln!(
                "warning: the sandbox {} could not be removed, and is left to expire",
                self.id
            );
        }
    }

    /// With no terminal there is no bar, so each step gets a line.
    pub fn announce(&self, step: &str) {
        if self.bar.message() != step {
            self.bar.set_message(step.to_owned());
            self.bar.update(|state| {
                state.set_pos(0);
                state.set_len(0);
            });
            if self.bar.is_hidden() {
                eprintln!("{step}");
            }
        }
    }

    pub fn say(&self, text: &str) {
        self.bar.suspend(|| eprintln!("{}", printable(text)));
    }

    pub async fn write(&self, path: &str, content: String) -> Result<()> {
        self.client
            .upload(self.id, path, stream::iter([Ok(content.into())]))
            .await
    }

    /// Runs Remotion to its end, and gives its stdout.
    pub async fn remotion(&self, arguments: Vec<String>) -> Result<String> {
        // The daemon cuts this to its own maximum.
        let timeout = Duration::from_secs(7 * 86_400);
        let command = Command::new("npx", ["remotion".to_owned()].into_iter().chain(arguments)).timeout(timeout);
        self.announce("bundling");
        let mut execution = self.client.exec(self.id, &command).await?;
        let mut stdout = Transcript::with_limit(64 << 10);
        let mut unshown = Transcript::with_limit(8 << 10);
        while let Some(event) = execution.next().await? {
            if let RemoteEvent::Stdout(bytes) = &event {
                stdout.push(bytes);
            }
            match event {
                RemoteEvent::Stdout(bytes) | RemoteEvent::Stderr(bytes) if self.shows_output => {
                    eprint!("{}", printable(&String::from_utf8_lossy(&bytes)));
                }
                RemoteEvent::Stdout(bytes) | RemoteEvent::Stderr(bytes) => unshown.push(&bytes),
                RemoteEvent::Progress(_) if self.shows_output => {}
                RemoteEvent::Progress(progress) => {
                    self.announce(&format!("{:?}", progress.stage).to_lowercase());
                    self.bar.set_length(progress.total.into());
                    self.bar.set_position(progress.done.into());
                }
                RemoteEvent::Gap => {}
                RemoteEvent::Exit(exit) => match exit.error {
                    Some(_) => return Err(exit.into_error().with_output(unshown.into_text())),
                    None => break,
                },
            }
        }
        Ok(stdout.into_text())
    }
}
