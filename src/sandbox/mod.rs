//! Sandboxes and their lives: what embedders use.

mod archives;
mod cell;
mod checkout;
mod disk;
mod exec;
mod execution;
mod files;
mod gate;
mod host;
mod images;
mod job;
mod journal;
mod keeper;
mod launch;
mod lease;
mod manifest;
mod observe;
mod oom;
mod options;
mod pool;
mod probe;
mod records;
mod registry;
mod root;
mod saved;
mod sweeper;
mod templates;
#[cfg(test)]
mod tests;
mod tokens;
mod upkeep;

pub use archives::{Export, Import, Imported};
pub use checkout::Checkout;
pub use disk::DiskLimits;
pub use execution::{Event, Execution, Output};
pub use files::{Download, Upload};
pub use images::Pull;
pub use journal::Gap;
pub use keeper::{Hold, Ledger};
pub use observe::HostInfo;
pub use options::{KeyClaim, Options};
pub use records::{Followed, Record};
pub use registry::{Created, Sandboxes};
pub use saved::Saved;
pub use tokens::{hash, run_of_token};

use crate::{
    egress::{Decision, Policy},
    engine,
    error::{ErrorKind, Result},
    model::{Allowlist, Command, ExecutionId, ImageName, Limits, Patterns},
    remotion, store,
    task::{blocking, lock},
    workspace::archive,
};
use cell::Cell;
use lease::Activity;
use manifest::Manifest;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, atomic::AtomicBool},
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
    pub(crate) image: ImageName,
    pub(crate) image_allow: Patterns,
    pub(crate) pull: Pull,
    pub(crate) git_allow: Patterns,
    pub(crate) git_image: ImageName,
    pub(crate) mirror_ttl: Duration,
    pub(crate) egress: Policy,
    pub(crate) npm_registry: Option<String>,
    pub(crate) extra_ca: Option<PathBuf>,
    pub(crate) store: store::Settings,
    pub(crate) retain: Option<Duration>,
    pub(crate) save_limits: archive::Limits,
    pub(crate) disk: DiskLimits,
    pub(crate) adopt: bool,
    pub(crate) limits: Limits,
    pub(crate) allow_unenforced_limits: bool,
    pub(crate) copy_modules: bool,
    pub(crate) max_sandboxes: usize,
    pub(crate) pool_size: usize,
    pub(crate) ttl: Duration,
    pub(crate) status_is_activity: bool,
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
            let hint = format!("a command must start with one of: {}. SANDBOX_EXEC_ALLOW adds others", self.allowlist);
            return Err(ErrorKind::Invalid.error("command not allowed").with_output(String::new()).with_hint(hint));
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
    ends_at: Option<SystemTime>,
    manifest: Mutex<Manifest>,
    /// Held while the manifest is written.
    writing: Mutex<()>,
    /// For its commands. It may hold secrets, so it is in memory alone.
    env: BTreeMap<String, String>,
    warning: Option<String>,
    activity: Activity,
    /// Cancelled when teardown or shutdown begins, which ends commands and transfers.
    ended: CancellationToken,
    command_slots: Arc<Semaphore>,
    /// Stills wait for one of these, since too many at once would use up the memory and all stall.
    preview_slots: Semaphore,
    transfers: Arc<Semaphore>,
    records: records::Records,
    disk: disk::Disk,
    oom: oom::OomTracker,
    /// Whether a killed command may have left files in `TMPDIR`.
    littered: AtomicBool,
    span: tracing::Span,
}

/// What a run started with.
pub struct Origin {
    pub image: String,
    pub image_digest: String,
    pub commit: Option<String>,
    pub key: Option<String>,
    pub warning: Option<String>,
}

impl Sandbox {
    fn new(cell: Arc<Cell>, manifest: Manifest, env: BTreeMap<String, String>, warning: Option<String>) -> Self {
        Self(Arc::new(Run {
            execution_id: manifest.execution_id,
            created_at: manifest.created_at,
            ends_at: manifest.ends_at,
            span: span_of(manifest.execution_id),
            manifest: Mutex::new(manifest),
            writing: Mutex::default(),
            env,
            warning,
            activity: Activity::new(),
            ended: cell.host.ground.stopping.child_token(),
            command_slots: Arc::new(Semaphore::new(exec::MAX_RUNNING)),
            preview_slots: Semaphore::new(remotion::previews_at_once(cell.container.limits.memory.0)),
            transfers: Arc::new(Semaphore::new(lease::MAX_TRANSFERS_EACH)),
            records: records::Records::default(),
            disk: disk::Disk::default(),
            oom: oom::OomTracker::default(),
            littered: AtomicBool::new(false),
            cell,
        }))
    }

    /// The sandbox's own id, which no other sandbox ever has.
    pub fn id(&self) -> &str {
        self.0.cell.folders.id()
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

    pub(crate) fn origin(&self) -> Origin {
        let Manifest { image, image_digest, commit, key, .. } = &*lock(&self.0.manifest);
        let warning = self.0.warning.clone();
        Origin {
            image: image.clone(),
            image_digest: image_digest.clone(),
            commit: commit.clone(),
            key: key.clone(),
            warning,
        }
    }

    /// Oldest first.
    pub(crate) fn egress_decisions(&self) -> Vec<(SystemTime, Decision)> {
        self.0.cell.gate.as_ref().map(gate::Gate::decisions).unwrap_or_default()
    }

    /// Writes the manifest, if a later daemon would have a use for it.
    async fn persist(&self, is_teardown: bool) -> Result<()> {
        if !self.host().ground.settings.adopt && lock(&self.0.manifest).names().is_empty() {
            return Ok(());
        }
        let run = self.0.clone();
        blocking(move || {
            let _only_writer = lock(&run.writing);
            let manifest = lock(&run.manifest).clone();
            // Only the teardown itself writes once it has begun, or a removed manifest could come back.
            if manifest.ended && !is_teardown {
                Err(crate::Error::no_sandbox())
            } else {
                manifest.write(&run.cell.folders)
            }
        })
        .await
    }

    fn host(&self) -> &Arc<host::Host> {
        &self.0.cell.host
    }
}

/// Puts the execution id on log lines. At the highest level, so that no filter takes it off them.
fn span_of(id: ExecutionId) -> tracing::Span {
    tracing::error_span!(parent: None, "run", execution = %id)
}
