//! Arguments, logging and signals.

use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::{
    error::Error,
    io::{self, IsTerminal},
    process::ExitCode,
};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

/// A fresh, locked-down container and a workspace for every AI-agent run.
///
/// With no command it serves the HTTP API. Settings are environment variables, of which only
/// SANDBOX_API_TOKEN is required.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Exit with 0 if the daemon on PORT is healthy
    Health,
    /// What the daemon runs in an egress container
    #[command(hide = true)]
    EgressProxy,
}

#[tokio::main]
async fn main() -> ExitCode {
    let result = match Arguments::parse().action {
        None => serve().await,
        Some(Action::EgressProxy) => sandbox_executor::serve_egress().await.map_err(Into::into),
        Some(Action::Health) => sandbox_executor::check_health().await.map_err(Into::into),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn serve() -> Result<(), Box<dyn Error>> {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env();
    let filter = filter.map_err(|error| format!("RUST_LOG is not a valid filter: {error}"))?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(io::stderr)
        .init();

    // The daemon's image sets it from its VERSION build argument.
    let version = std::env::var("SANDBOX_VERSION").ok().filter(|version| !version.is_empty());
    tracing::info!(version = version.as_deref().unwrap_or(env!("CARGO_PKG_VERSION")), "sandbox-executor starting");

    // Each sandbox holds a few descriptors, and the usual soft limit is 1024.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    Ok(sandbox_executor::serve(stop).await?)
}
