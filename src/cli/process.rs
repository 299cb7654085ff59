//! Logging, signals and limits of this process.

use crate::{
    error::{Doing, ErrorKind, Result},
    vars::Vars,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io::{self, IsTerminal};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

/// Libraries whose finer log lines may hold secrets, whatever `RUST_LOG` says.
const QUIET: [&str; 5] = ["async_nats", "object_store", "reqwest", "hyper_util", "rmcp"];

pub fn start_logging() -> Result<()> {
    // The library below would read quotes as part of a module's name, and log nothing.
    Vars::from_env().text("RUST_LOG")?;
    let invalid =
        |error: &dyn std::fmt::Display| ErrorKind::Setup.error(format!("RUST_LOG is not a valid filter: {error}"));
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .from_env();
    let quiet = QUIET
        .iter()
        .filter_map(|library| format!("{library}=warn").parse().ok());
    let filter = quiet.fold(filter.map_err(|error| invalid(&error))?, EnvFilter::add_directive);
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        // It would report a failed write on stderr too, and panic there if the log's disk is full.
        .log_internal_errors(false)
        .with_writer(io::stderr);
    match Vars::from_env().choice("SANDBOX_LOG_FORMAT", &[("text", false), ("json", true)])? {
        true => log.json().flatten_event(true).with_current_span(false).init(),
        false => log.with_ansi(io::stderr().is_terminal()).init(),
    }
    Ok(())
}

/// Sets a long-running process up, and gives the signal to stop.
pub fn become_service() -> Result<impl Future<Output = ()>> {
    prepare_service()?;
    interruption()
}

pub fn prepare_service() -> Result<()> {
    start_logging()?;
    // The daemon's image sets it from its VERSION build argument.
    let version = std::env::var("SANDBOX_VERSION")
        .ok()
        .filter(|version| !version.is_empty());
    tracing::info!(
        version = version.as_deref().unwrap_or(env!("CARGO_PKG_VERSION")),
        "sandbox-executor starting"
    );

    // Each sandbox and connection holds a few descriptors, and the usual soft limit is 1024.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most,
            maximum: most,
        },
    );
    Ok(())
}

pub fn has_one_thread() -> bool {
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

/// By itself, glibc keeps for good most of the memory that a burst of requests has taken. Call it
/// before there are threads.
#[cfg(target_env = "gnu")]
pub fn return_free_memory() {
    unsafe extern "C" {
        safe fn malloc_trim(keep: usize) -> std::ffi::c_int;
        safe fn mallopt(option: std::ffi::c_int, value: std::ffi::c_int) -> std::ffi::c_int;
    }
    // Set by hand, these also stop the guessing that maps and unmaps each chunk of a download.
    let trim_threshold = (-1, 8 << 20);
    let map_threshold = (-3, 1 << 20);
    let arenas = (-8, 1);
    for (option, value) in [trim_threshold, map_threshold, arenas] {
        mallopt(option, value);
    }
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(5));
            malloc_trim(0);
        }
    });
}

/// Completes at Ctrl-C or SIGTERM, which from now on no longer end the process.
pub fn interruption() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).doing("listen for signals");
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Also completes when the terminal is closed, and at SIGQUIT.
pub fn interruption_or_hang_up() -> Result<impl Future<Output = ()>> {
    let interrupted = interruption()?;
    let mut hang_up = signal(SignalKind::hangup()).doing("listen for signals")?;
    let mut quit = signal(SignalKind::quit()).doing("listen for signals")?;
    Ok(async move {
        tokio::select! {
            () = interrupted => {}
            _ = hang_up.recv() => {}
            _ = quit.recv() => {}
        }
    })
}

/// A shell's code for a program that Ctrl-C has ended.
pub const INTERRUPTED: u8 = 130;
