//! The command line.

mod console;
mod copy;
mod copy_folder;
mod doctor;
mod exec;
mod forward;
mod git_folders;
mod image;
mod mcp;
mod output;
mod process;
mod project;
mod render;
mod rootless_docker;
mod runs;
mod sandboxes;
mod session;
mod studio;
mod table;
mod terminal;
mod text;

use crate::{
    Client, ExecutionId,
    error::{Doing, Result},
};
use clap::{CommandFactory, Parser, Subcommand};
use std::process::ExitCode;
use text::{Format, print, printable};
use tokio::runtime::Builder;

/// A fresh, locked-down container and a workspace for every AI-agent run.
///
/// With no command it serves the HTTP API. Settings are environment variables, of which only
/// SANDBOX_API_TOKEN is required. The client's commands find the daemon at SANDBOX_URL
/// (http://127.0.0.1:8080), and take the same token.
#[derive(Parser)]
#[command(name = "sandbox-executor", version)]
struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Render a local Remotion project in a fresh sandbox
    Render(render::Arguments),
    /// Open a local project in Remotion Studio inside a fresh sandbox, and keep sending its edits
    Studio(studio::Arguments),
    /// Give an MCP client a sandbox, on stdin and stdout. Without SANDBOX_URL it needs no daemon
    Mcp(mcp::Arguments),
    /// Create a sandbox, and print its id
    Create(Box<sandboxes::Create>),
    /// Run a command in a sandbox, and exit with its code
    Exec(exec::Arguments),
    /// Open a shell in a sandbox
    Shell(session::Shell),
    /// Join this terminal to a detached command, which goes on if you leave
    Attach(session::Attach),
    /// Reach a sandbox's port from this machine's loopback, and print the address
    Forward(forward::Arguments),
    /// Copy a file or folder into or out of a sandbox
    Cp(copy::Arguments),
    /// List sandboxes, or the files of one
    Ls {
        /// List this sandbox's files, or those below one of its folders
        #[arg(value_name = "ID[:FOLDER]")]
        place: Option<String>,
        /// List only the sandboxes with this label
        #[arg(short, long, value_name = "KEY[=VALUE]", conflicts_with = "place")]
        label: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List live and ended runs, newest first
    Runs(runs::Runs),
    /// Print what a live or ended run has done
    Logs(runs::Logs),
    /// Show hosts, runs and saved work in a browser, and print the address
    Console,
    /// End runs
    Rm {
        #[arg(required = true)]
        ids: Vec<ExecutionId>,
    },
    /// List the hosts that are reporting in
    Hosts(Format),
    /// Check this machine by starting a real sandbox
    Doctor(Format),
    /// Build or fetch the images that sandboxes need
    #[command(subcommand)]
    Image(image::Action),
    /// Run sandboxes for a fleet, without listening on any port
    Host,
    /// Serve the HTTP API for a fleet
    Gateway,
    /// Exit with 0 if the daemon on PORT is healthy
    Health,
    /// Print the API's OpenAPI document
    Openapi,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// What the daemon runs in an egress container
    #[command(hide = true)]
    EgressProxy,
}

/// Runs the `sandbox-executor` program.
pub fn main() -> ExitCode {
    let result = start(Arguments::parse().action);
    result.unwrap_or_else(|error| {
        if let Some(output) = error.output().filter(|output| !output.is_empty()) {
            eprintln!("{}", printable(output.trim_end()));
        }
        eprintln!("error: {}", printable(&error.to_string()));
        if let Some(hint) = error.hint() {
            eprintln!("hint: {}", printable(hint));
        }
        ExitCode::FAILURE
    })
}

fn start(action: Option<Action>) -> Result<ExitCode> {
    let runs_sandboxes = match action {
        None | Some(Action::Host | Action::Doctor(_)) => true,
        Some(Action::Mcp(_)) => mcp::starts_own_daemon(),
        _ => false,
    };
    if runs_sandboxes && process::has_one_thread() {
        // SAFETY: there is only this thread.
        unsafe { rootless_docker::join_its_namespace()? };
    }
    #[cfg(target_env = "gnu")]
    process::return_free_memory();
    // These pass keys and output along. With more threads, each piece would also wait for one thread to wake another.
    let mut runtime = match action {
        Some(Action::Exec(_) | Action::Shell(_) | Action::Attach(_)) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = runtime.enable_all().build().doing("start")?;
    let result = runtime.block_on(run(action));
    // A thread may still be reading stdin.
    runtime.shutdown_background();
    result
}

async fn run(action: Option<Action>) -> Result<ExitCode> {
    let client = Client::from_env;
    match action {
        None => crate::serve(process::become_service()?).await?,
        Some(Action::Host) => crate::daemon::serve_host(process::become_service()?).await?,
        Some(Action::Gateway) => crate::daemon::serve_gateway(process::become_service()?).await?,
        Some(Action::Render(arguments)) => return render::run(&client()?, arguments).await,
        Some(Action::Studio(arguments)) => return studio::run(&client()?, arguments).await,
        Some(Action::Mcp(arguments)) => mcp::run(arguments).await?,
        Some(Action::Create(arguments)) => sandboxes::create(&client()?, *arguments).await?,
        Some(Action::Exec(arguments)) => return exec::run(&client()?, arguments).await,
        Some(Action::Shell(arguments)) => return session::shell(&client()?, arguments).await,
        Some(Action::Attach(arguments)) => return session::attach(&client()?, arguments).await,
        Some(Action::Forward(arguments)) => return forward::run(&client()?, arguments).await,
        Some(Action::Cp(arguments)) => copy::run(&client()?, arguments).await?,
        Some(Action::Ls {
            place: None,
            label,
            format,
        }) => sandboxes::list(&client()?, &label, format).await?,
        Some(Action::Ls {
            place: Some(place),
            format,
            ..
        }) => sandboxes::list_files(&client()?, &place, format).await?,
        Some(Action::Runs(arguments)) => runs::list(&client()?, arguments).await?,
        Some(Action::Logs(arguments)) => runs::logs(&client()?, arguments).await?,
        Some(Action::Console) => console::run(client()?).await?,
        Some(Action::Rm { ids }) => return sandboxes::remove(&client()?, ids).await,
        Some(Action::Hosts(format)) => sandboxes::hosts(&client()?, format).await?,
        Some(Action::Doctor(format)) => return doctor::run(format).await,
        Some(Action::Image(action)) => image::run(action).await?,
        Some(Action::Health) => crate::check_health().await?,
        Some(Action::Openapi) => print(format_args!("{:#}", crate::http::openapi_document())),
        Some(Action::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "sandbox-executor", &mut script);
            print(String::from_utf8_lossy(&script));
        }
        Some(Action::EgressProxy) => crate::serve_egress().await?,
    }
    Ok(ExitCode::SUCCESS)
}
