//! A fresh, locked-down container and a workspace for every run, on Docker or Podman.
//!
//! [`serve`] is the whole daemon, and [`Client`] talks to one. To embed sandboxes without HTTP, start from [`Sandboxes`]:
//!
//! ```ignore,standalone_crate
//! use sandbox_executor::{Command, ExecutionId, Sandboxes, Settings};
//!
//! # #[tokio::main]
//! # async fn main() -> sandbox_executor::Result<()> {
//! let sandboxes = Sandboxes::start(Settings::from_env()?).await?;
//! let sandbox = sandboxes.create(ExecutionId::random()).await?.sandbox;
//!
//! sandbox.write("src/answer.ts", "export const answer: number = 42;").await?;
//! let output = sandbox.exec(Command::new("npm", ["run", "typecheck"])).await?;
//! assert!(output.exit.success(), "{}", output.text);
//!
//! sandboxes.shutdown().await
//! # }
//! ```
//!
//! `docs/architecture.md` has a map of the modules.

mod activity;
mod api;
mod checkout;
mod cli;
mod client;
mod config;
mod console;
mod daemon;
mod disk;
mod e2b;
mod egress;
mod engine;
mod error;
mod exec;
mod fleet;
mod history;
mod http;
mod instance;
#[cfg(test)]
mod layers;
mod manager;
mod mcp;
mod metrics;
mod model;
mod node;
mod persist;
#[cfg_attr(not(test), expect(dead_code, reason = "the helper uses the other half"))]
mod protocol;
mod remotion;
mod runner;
mod sandbox;
mod store;
mod task;
#[cfg(test)]
mod testing;
mod vars;
mod workspace;

pub use api::{ExecState, FileInfo, HostInfo, RemoteExit, RunPage, SandboxInfo, SecretOptions};
#[doc(hidden)]
pub use cli::main;
pub use client::{
    AttachedInput, AttachedOutput, Client, CreateOptions, PortConnection, RemoteEvent, RemoteExecution, RunQuery,
};
pub use daemon::{check_health, serve};
pub use egress::serve_egress;
pub use error::{Error, ErrorKind, Result};
pub use exec::{Event, Execution, Output};
pub use history::{
    CommandExit, FileAction, Happening, RunEvent, RunLimits, RunOutcome, RunRecord, RunUsage, RunningCommand, Timeline,
};
pub use manager::{Created, Sandboxes, Settings};
pub use model::{AtTimeLimit, Command, ExecutionId, Exit, Outcome, Progress, Stage};
pub use sandbox::{Download, Sandbox, Upload};
pub use workspace::Entry;
