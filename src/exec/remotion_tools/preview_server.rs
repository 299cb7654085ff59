//! The server that an image may declare, to answer some commands faster than they would run.
//!
//! It is the sandbox's own code, with no more rights than a command. It starts with the first command that is for it,
//! and ends by itself when idle. Like a service, it holds no lease.

use crate::{
    activity::Activity,
    disk::DiskAccount,
    engine::Image,
    instance::{Instance, Process, Role},
    model::Allowlist,
    protocol::{HELPER, NO_TIMEOUT_MS, PREVIEW_REPORT, PREVIEW_SOCKET, Request, WORKSPACE},
    runner::Streams,
    task::Tasks,
};
use std::{sync::Arc, time::Duration};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// Its value is the server's command line, with spaces between the words.
const SERVER_LABEL: &str = "sandbox-executor.preview.server";
/// Its value is the commands to offer, written as in `SANDBOX_EXEC_ALLOW`.
const COMMANDS_LABEL: &str = "sandbox-executor.preview.commands";
/// Its value is words with commas between them. A command that has one may start a tool that asks the server itself.
const WORDS_LABEL: &str = "sandbox-executor.preview.words";
/// The image's tools read this, and a run or a command can set it to `off`.
pub(super) const SWITCH: &str = "SANDBOX_PREVIEW";
const MAX_START_TIME: Duration = Duration::from_secs(10);

/// What an image's labels say.
struct Declaration {
    argv: Vec<String>,
    commands: Allowlist,
    words: Vec<String>,
}

impl Declaration {
    fn of(image: &Image) -> Option<Self> {
        let server = image.labels.get(SERVER_LABEL)?;
        let commands = image.labels.get(COMMANDS_LABEL)?;
        let words = image.labels.get(WORDS_LABEL).map_or("", String::as_str);
        let argv: Vec<String> = server.split_whitespace().map(str::to_owned).collect();
        (!argv.is_empty()).then(|| Self {
            argv,
            commands: Allowlist::new(commands.split(',')),
            words: words_of(words).map(str::to_owned).collect(),
        })
    }

    fn is_named_in(&self, argv: &[String]) -> bool {
        let mut words = argv.iter().flat_map(|argument| words_of(argument));
        self.commands.allows(argv) || words.any(|word| self.words.iter().any(|own| own == word))
    }
}

/// An argument may be a whole shell script. Of a path, only the last part counts.
fn words_of(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|character: char| !character.is_alphanumeric() && !"-_./".contains(character));
    let names = words.filter_map(|path| path.rsplit('/').next());
    names.filter(|name| !name.is_empty())
}

pub struct PreviewServer {
    declaration: Declaration,
    instance: Arc<Instance>,
    disk: Arc<DiskAccount>,
    sandbox_ended: CancellationToken,
    tasks: Tasks,
    /// The process that was started last.
    process: Mutex<Option<ServerProcess>>,
}

#[derive(Clone)]
struct ServerProcess {
    /// Cancelled by the server's first output, and at its end.
    is_listening: CancellationToken,
    has_ended: CancellationToken,
}

impl PreviewServer {
    /// There is none unless the instance's image declares one.
    pub fn of(instance: &Arc<Instance>, disk: &Arc<DiskAccount>, activity: &Activity, tasks: &Tasks) -> Option<Self> {
        Some(Self {
            declaration: Declaration::of(&instance.spec.image)?,
            instance: instance.clone(),
            disk: disk.clone(),
            sandbox_ended: activity.ended.clone(),
            tasks: tasks.clone(),
            process: Mutex::default(),
        })
    }

    /// Whether the server must be running for the command.
    pub fn is_wanted_by(&self, request: &Request) -> bool {
        let switch = request
            .env
            .iter()
            .rev()
            .find_map(|pair| pair.strip_prefix(SWITCH)?.strip_prefix('='));
        switch == Some("on") && request.terminal.is_none() && self.declaration.is_named_in(&request.argv)
    }

    /// Returns the request that offers the whole command to the server, if it is one to offer.
    pub fn offer_of(&self, request: &Request) -> Option<Request> {
        let has_input = request.keep_stdin_open || !request.stdin.is_empty();
        let may_live_on = request.keep_children || request.timeout_ms == NO_TIMEOUT_MS;
        if has_input || may_live_on || !self.declaration.commands.allows(&request.argv) {
            return None;
        }
        Some(Request {
            argv: [&[HELPER.to_owned(), "ask".to_owned()], &request.argv[..]].concat(),
            shortcut: Vec::new(),
            ..request.clone()
        })
    }

    /// Starts the server unless it is running, and waits until it listens. If it fails, the command runs as usual.
    pub async fn start_for(&self, command: &Request) {
        let mut latest = self.process.lock().await;
        latest.take_if(|process| process.has_ended.is_cancelled());
        let process = latest.get_or_insert_with(|| self.spawn(command)).clone();
        drop(latest);
        let time_limit = MAX_START_TIME.min(Duration::from_millis(command.timeout_ms));
        let _ = tokio::time::timeout(time_limit, process.is_listening.cancelled()).await;
    }

    fn spawn(&self, command: &Request) -> ServerProcess {
        // Without a report to write to, the server's own tools don't ask the server.
        let own_variables = [
            format!("SANDBOX_PREVIEW_SOCKET={PREVIEW_SOCKET}"),
            format!("{PREVIEW_REPORT}="),
        ];
        let request = Request {
            argv: self.declaration.argv.clone(),
            env: [&command.env[..], &own_variables].concat(),
            cwd: WORKSPACE.into(),
            timeout_ms: NO_TIMEOUT_MS,
            max_file_bytes: command.max_file_bytes,
            ..Request::default()
        };
        let has_ended = CancellationToken::new();
        let process = ServerProcess {
            is_listening: has_ended.child_token(),
            has_ended,
        };
        let (mut streams, mut output_rx) = Streams::new(None, self.sandbox_ended.child_token());
        let instance = self.instance.clone();
        let disk = self.disk.clone();
        let run = async move {
            let mut server = Process::reserve(&instance, Role::Server).ok()?;
            // The server could write to the workspace at any time, so the disk limit treats it as a command.
            server.admission = Some(disk.admit_command().await?);
            server.run(request, &mut streams).await.ok()
        };
        let is_listening = process.is_listening.clone();
        let reports_the_end = process.has_ended.clone().drop_guard();
        // What the server prints is the sandbox's text, and may hold its secrets, so it is dropped.
        let read_output = async move {
            let _reports_the_end = reports_the_end;
            while output_rx.recv().await.is_some() {
                is_listening.cancel();
            }
        };
        self.tasks
            .spawn(futures::future::join(run, read_output).in_current_span());
        process
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_counts_anywhere_in_a_script_but_not_inside_another_word() {
        let declaration = Declaration {
            argv: vec!["server".into()],
            commands: Allowlist::new(["make look"]),
            words: words_of("tsc, typecheck").map(str::to_owned).collect(),
        };
        let is_named_in = |argv: &[&str]| {
            let argv: Vec<String> = argv.iter().map(|word| word.to_string()).collect();
            declaration.is_named_in(&argv)
        };
        assert!(is_named_in(&["make", "look", "again"]));
        assert!(is_named_in(&["sh", "-c", "cd app&&npm run 'typecheck'|tail"]));
        assert!(is_named_in(&["node_modules/.bin/tsc"]));
        assert!(!is_named_in(&[
            "cat",
            "tsconfig.json",
            "typecheck.log",
            "tsc/a",
            "look",
            ""
        ]));
    }
}
