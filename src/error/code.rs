//! The stable names of failures, which callers match on.

use strum::IntoStaticStr;

/// On the wire, a code is its variant's name in capitals, such as `SAVE_PENDING`. Released codes must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorCode {
    /// An archive is damaged, or holds something that is not allowed.
    ArchiveInvalid,
    /// An archive is past one of its limits.
    ArchiveTooLarge,
    /// A command was cancelled, or its sandbox was ended.
    Cancelled,
    /// The checkout of a create failed.
    CheckoutFailed,
    /// The sandbox was deleted while it was being created.
    CreateCancelled,
    /// The host has less free disk than its minimum.
    DiskFull,
    /// A sandbox has used up its share of the disk.
    DiskLimit,
    /// The egress proxy did not start.
    EgressFailed,
    /// Docker or Podman does not answer.
    EngineUnavailable,
    /// A command takes no more input or signals, because it has ended.
    ExecEnded,
    /// Another command has the requested id.
    ExecIdTaken,
    /// A command ended by itself with a status other than 0.
    ExitStatus,
    /// NATS or a host does not answer.
    FleetUnavailable,
    /// The workspace that a create was to fork could not be copied.
    ForkFailed,
    /// The host of a run has stopped reporting.
    HostLost,
    /// The container was restarted while a command ran.
    Interrupted,
    /// A read or write inside the container names a folder.
    IsFolder,
    /// The sandbox has no way to reach a package registry.
    NoEgress,
    /// No host of the pool had room in time.
    NoHost,
    /// The trial container failed at start-up, because the engine lacks a controller of control groups.
    NoController,
    /// The engine does not have an image.
    NoImage,
    /// A container is up, but no runner can be started in it.
    NoRunner,
    /// A command failed at the memory limit.
    OutOfMemory,
    /// The daemon can not change the files that sandboxes write.
    Ownership,
    /// The run is paused.
    Paused,
    /// Nothing accepts connections on a port of the sandbox.
    PortClosed,
    /// A command failed at the limit on processes and threads.
    ProcessLimit,
    /// The image of a create could not be pulled.
    PullFailed,
    /// The saved work of a create could not be restored.
    RestoreFailed,
    /// The trial container failed at start-up, for a reason within the engine or its runtime.
    RuntimeFailed,
    /// The container is down, and could not be restarted.
    SandboxNotRunning,
    /// The workspace of an ended run is still waiting on its host to be saved.
    SavePending,
    /// The setup command of a create failed.
    SetupFailed,
    /// A command's stdin has been closed, or was never open.
    StdinClosed,
    /// The store of saved workspaces does not answer.
    StoreUnavailable,
    /// A command reached its deadline.
    Timeout,
    /// A sandbox is running as many commands as it may.
    TooManyCommands,
    /// A sandbox, host or gateway has as many WebSockets as it may.
    TooManyConnections,
    /// A listing has too many entries.
    TooManyEntries,
    /// Too many large transfers are under way.
    TooManyTransfers,
    /// The trial container failed at start-up, as it does if the engine sees another `SANDBOX_ROOT`.
    TrialFailed,
    /// A live run has the workspace key.
    WorkspaceInUse,
}

impl ErrorCode {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
