//! Sandboxes and their lives: what embedders use.

mod archives;
mod cell;
mod exec;
mod execution;
mod files;
mod host;
mod job;
mod journal;
mod lease;
mod pool;
mod probe;
mod records;
mod registry;
mod root;
mod templates;

pub use archives::{Export, Import, Imported};
pub use execution::{Event, Execution, Output};
pub use files::{Download, Upload};
pub use journal::Gap;
pub use records::{Followed, Record};
pub use registry::{Created, Sandboxes};

use crate::{
    engine,
    error::{ErrorKind, Result},
    model::{Allowlist, Command, ExecutionId, Limits},
    workspace::archive,
};
use cell::Cell;
use lease::Activity;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// How sandboxes are made and limited. `docs/settings.md` lists the variables that it is read from.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) engine: engine::Settings,
    pub(crate) root: PathBuf,
    pub(crate) host_id: Option<String>,
    pub(crate) image: String,
    pub(crate) limits: Limits,
    pub(crate) allow_unenforced_limits: bool,
    pub(crate) copy_modules: bool,
    pub(crate) max_sandboxes: usize,
    pub(crate) pool_size: usize,
    pub(crate) ttl: Duration,
    pub(crate) exec_timeout: Duration,
    pub(crate) exec_max_timeout: Duration,
    pub(crate) allowlist: Allowlist,
    pub(crate) max_file_bytes: u64,
    pub(crate) exec_buffer_bytes: usize,
    pub(crate) archive_limits: archive::Limits,
}

impl Settings {
    fn permit(&self, command: &Command) -> Result<()> {
        if !self.allowlist.allows(&command.argv) {
            return Err(ErrorKind::Invalid.error("command not allowed").with_output(String::new()));
        }
        command.check()
    }
}

/// One run's container and workspace. Clones refer to the same sandbox, and dropping them does not
/// end it: [`Sandboxes::destroy`] and idleness do.
#[derive(Clone)]
pub struct Sandbox(Arc<Run>);

/// A cell that has been given to a run.
struct Run {
    execution_id: ExecutionId,
    cell: Arc<Cell>,
    created_at: SystemTime,
    activity: Activity,
    /// Cancelled when teardown begins, which ends commands and transfers.
    ended: CancellationToken,
    command_slots: Arc<Semaphore>,
    records: records::Records,
    span: tracing::Span,
}

impl Sandbox {
    fn new(execution_id: ExecutionId, cell: Arc<Cell>) -> Self {
        Self(Arc::new(Run {
            execution_id,
            cell,
            created_at: SystemTime::now(),
            activity: Activity::new(),
            ended: CancellationToken::new(),
            command_slots: Arc::new(Semaphore::new(exec::MAX_RUNNING)),
            records: records::Records::default(),
            span: span_of(execution_id),
        }))
    }

    /// The sandbox's own id, which no other sandbox ever has.
    pub fn id(&self) -> &str {
        &self.0.cell.id
    }

    /// The id that it was created under.
    pub fn execution_id(&self) -> ExecutionId {
        self.0.execution_id
    }

    /// The container's name on the engine.
    pub fn container_name(&self) -> &str {
        &self.0.cell.container.name
    }

    /// The workspace on the host. Untrusted code controls what is in it, and its `node_modules` may
    /// look empty from there, so use this type's own file methods.
    pub fn workspace_path(&self) -> &Path {
        &self.0.cell.folders.workspace
    }

    /// When it was handed to its run.
    pub fn created_at(&self) -> SystemTime {
        self.0.created_at
    }

    /// When a create, command or file operation was last carried out.
    pub fn last_activity(&self) -> SystemTime {
        self.0.activity.last()
    }

    fn host(&self) -> &Arc<host::Host> {
        &self.0.cell.host
    }
}

/// Puts the execution id on log lines. At the highest level, so that no filter takes it off them.
fn span_of(id: ExecutionId) -> tracing::Span {
    tracing::error_span!(parent: None, "run", execution = %id)
}
