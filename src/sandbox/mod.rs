//! One run: the [`Sandbox`] handle that embedders hold, with its files, transfers and tokens.

mod connections;
mod container_files;
mod download;
mod export;
mod files;
mod handle;
mod import;
mod lifetime;
mod misplaced;
mod ports;
mod tokens;
mod transfers;
mod upload;
mod watches;

pub use connections::{ConnectionLimit, Connections};
pub use container_files::{ContainerFiles, ListOptions};
pub use download::Download;
pub use export::Export;
pub use files::{FileSettings, Files, ProjectStatus};
pub use handle::{Sandbox, SandboxParts};
pub use import::{Import, Imported};
pub use lifetime::Lifetime;
pub use ports::Ports;
pub use tokens::{RunTokens, add_token, run_of_token};
pub use transfers::{HostTransfers, Transfers};
pub use upload::Upload;
pub use watches::Watches;
