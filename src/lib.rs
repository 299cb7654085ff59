//! A fresh, locked-down container and a workspace for every run, on Docker or Podman.
//!
//! [`serve`] is the whole daemon, and [`Client`] talks to one. To embed sandboxes without HTTP, start from [`Sandboxes`]:
//!
//! ```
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
//! Imports point one way: `http` → `sandbox` → `engine`, `workspace`, `runner` → `model`, `error`.
//! `docs/architecture.md` has the map.

mod cli;
mod client;
mod config;
mod daemon;
mod egress;
mod engine;
mod error;
mod fleet;
mod http;
mod metrics;
mod model;
#[cfg_attr(not(test), expect(dead_code, reason = "the helper uses the other half"))]
mod protocol;
mod remotion;
mod runner;
mod sandbox;
mod store;
mod task;
mod vars;
mod workspace;

#[doc(hidden)]
pub use cli::main;
pub use client::{Client, CreateOptions, FileInfo, RemoteEvent, RemoteExecution, RemoteExit, SandboxInfo};
pub use daemon::{check_health, serve};
pub use egress::serve_egress;
pub use error::{Error, ErrorKind, Result};
pub use model::{Command, ExecutionId, Exit, Outcome, Progress, Stage};
pub use sandbox::{Created, Download, Event, Execution, HostInfo, Output, Sandbox, Sandboxes, Settings, Upload};
pub use workspace::Entry;
