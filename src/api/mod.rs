//! The wire format of the HTTP API: its paths and its JSON bodies. The server, the client and the gateway all use it.
//!
//! The names in `#[schema(as = ...)]` are those of the released OpenAPI document, and must not change.

pub mod base64_text;
mod common;
mod create;
mod error;
pub mod events;
mod exec;
mod files;
mod hosts;
pub mod lenient;
mod lifetime;
pub mod paths;
mod runs;
mod sandboxes;
mod secrets;
pub mod websocket;
mod workspaces;

pub use common::{Binary, Done, optional_text};
pub use create::{CheckoutRequest, CreateRequest, Credential, EgressRequest, LimitsRequest, Memory, SetupRequest};
pub use error::{ErrorBody, kind_of_status, status_of_kind};
pub use exec::{
    ExecId, ExecRequest, ExecResult, ExecState, OutputTail, PackagesRequest, RemoteExit, SignalRequest, SizeRequest,
    TtyRequest,
};
pub use files::{
    FileContent, FileEntry, FileInfo, ImportResult, MkdirRequest, MoveRequest, WatchRequest, WatchStarted, WriteRequest,
};
pub use hosts::{DEFAULT_POOL, Health, HostInfo};
pub use lifetime::{PauseRequest, TimeLimitRequest};
pub use runs::{RunPage, running_commands};
pub use sandboxes::{DestroyResult, EgressDecision, SandboxDescription, SandboxInfo, Stats, Status, Token};
pub use secrets::{SecretOptions, SecretValueRequest};
pub use workspaces::StoredWorkspace;
