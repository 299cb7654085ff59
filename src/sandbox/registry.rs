//! Which sandbox an execution id has, and every way in which that changes.
//!
//! ```text
//!          create            ready          destroy, expiry, shutdown        gone
//! (none) ---------> Starting -----> Live ------------------------> Ending -------> (none)
//!    ^                 | failed
//!    +-----------------+
//! ```
//!
//! Starting and ending are tasks of their own, so a caller who hangs up can't leave either half done.

use super::{
    Sandbox, Settings,
    host::{Ground, Host},
    keeper::{Hold, Ledger},
    launch::{cancelled, launch},
    manifest::Manifest,
    options::Options,
    pool::Pool,
    root::Root,
};
use crate::{
    engine::Client,
    error::{Doing, Error, ErrorKind, Result},
    model::ExecutionId,
    store::Name,
    task::{blocking, catching, lock},
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

type Pending<T> = Shared<BoxFuture<'static, Result<T>>>;
type Slots = HashMap<ExecutionId, Slot>;

#[derive(Clone)]
enum Slot {
    Starting { started: Pending<Sandbox>, cancel: CancellationToken },
    Live(Sandbox),
    Ending { ended: Pending<()>, key: Option<String> },
}

/// All sandboxes of one host. Clones share them.
#[derive(Clone)]
pub struct Sandboxes {
    pub(super) host: Arc<Host>,
    pool: Arc<Pool>,
    slots: Arc<Mutex<Slots>>,
}

/// What [`Sandboxes::create`] gives.
#[non_exhaustive]
pub struct Created {
    /// The sandbox, all of it usable.
    pub sandbox: Sandbox,
    /// False if the id had it already.
    pub is_new: bool,
}

impl Sandboxes {
    /// Takes the root, connects to the engine, removes what earlier runs left and checks that
    /// sandboxes work. Call [`Sandboxes::shutdown`] when done.
    pub async fn start(settings: Settings) -> Result<Self> {
        Self::start_with(settings, None).await
    }

    pub(crate) async fn start_with(settings: Settings, ledger: Option<Arc<dyn Ledger>>) -> Result<Self> {
        let root = Root::open(&settings.root, settings.host_id.clone())?;
        let engine = Client::connect(settings.engine.clone(), root.host_id.clone()).await?;
        let host = Host::start(Ground::new(settings, Arc::new(engine), root)).await?;
        ledger.into_iter().for_each(|ledger| drop(host.keeper.ledger.set(ledger)));
        Self::on(host).await
    }

    pub(super) async fn on(host: Arc<Host>) -> Result<Self> {
        let sandboxes = Self { pool: Pool::new(host.clone()), host, slots: Arc::default() };
        sandboxes.take_over().await?;
        sandboxes.host.ground.tasks.spawn(sandboxes.pool.clone().keep_full());
        sandboxes.host.ground.tasks.spawn(sandboxes.clone().keep_house());
        Ok(sandboxes)
    }

    /// The sandbox of that id, which is made if there is none. Creates that race give the same one.
    pub async fn create(&self, id: ExecutionId) -> Result<Created> {
        self.create_with(id, &Options::default()).await
    }

    /// The options count only if the sandbox is made.
    pub(crate) async fn create_with(&self, id: ExecutionId, options: &Options) -> Result<Created> {
        options.check(&self.host.ground.settings)?;
        loop {
            match self.find_or_begin(id, options)? {
                (Slot::Starting { started, .. }, is_new) => return Ok(Created { sandbox: started.await?, is_new }),
                (Slot::Live(sandbox), is_new) => return Ok(Created { sandbox, is_new }),
                (Slot::Ending { ended, .. }, _) => drop(ended.await),
            }
        }
    }

    fn find_or_begin(&self, id: ExecutionId, options: &Options) -> Result<(Slot, bool)> {
        let (ground, mut slots) = (&self.host.ground, lock(&self.slots));
        if ground.stopping.is_cancelled() {
            return Err(Error::stopping());
        }
        if let Some(slot) = slots.get(&id) {
            if let Slot::Live(sandbox) = slot {
                sandbox.0.activity.touch();
            }
            return Ok((slot.clone(), false));
        }
        // No list shows a run that is ending, so its key is waited for and not refused.
        let is_saving_the_key =
            |slot: &&Slot| matches!(slot, Slot::Ending { key: key @ Some(_), .. } if *key == options.key);
        if let Some(slot) = slots.values().find(is_saving_the_key) {
            return Ok((slot.clone(), false));
        }
        if slots.len() >= ground.settings.max_sandboxes {
            return Err(ErrorKind::Busy.error("sandbox limit reached"));
        }
        self.host.space.check_floor()?;
        let retained = ground.settings.retain.map(|_| Name::Run(id));
        let names: Vec<Name> = options.key.iter().cloned().map(Name::Key).chain(retained).collect();
        self.host.keeper.hold(&names)?;
        let cancel = CancellationToken::new();
        let started = self.spawn(id, self.clone().begin(id, options.clone(), names, cancel.clone()));
        let slot = Slot::Starting { started, cancel };
        slots.insert(id, slot.clone());
        Ok((slot, true))
    }

    async fn begin(
        self,
        id: ExecutionId,
        options: Options,
        held: Vec<Name>,
        cancel: CancellationToken,
    ) -> Result<Sandbox> {
        let ground = &self.host.ground;
        let started = std::time::Instant::now();
        let made = catching(launch(&self.host, &self.pool, id, options, &cancel)).await;
        let result = if made.is_ok() { "created" } else { "failed" };
        ground.metrics.creates.with_label_values(&[result]).observe(started.elapsed().as_secs_f64());
        let mut slots = lock(&self.slots);
        match &made {
            Ok(sandbox) => {
                tracing::info!(container = sandbox.container_name(), "sandbox created");
                slots.insert(id, Slot::Live(sandbox.clone()));
                if cancel.is_cancelled() {
                    self.end(&mut slots, sandbox.clone(), "requested");
                    return Err(cancelled());
                }
                if ground.stopping.is_cancelled() && !ground.settings.adopt {
                    self.end(&mut slots, sandbox.clone(), "shutdown");
                }
            }
            Err(error) => {
                tracing::error!(error = error.to_string(), "can't create the sandbox");
                self.host.keeper.release(&held);
                slots.remove(&id);
            }
        }
        made
    }

    pub(super) fn insert(&self, sandbox: Sandbox) {
        lock(&self.slots).insert(sandbox.execution_id(), Slot::Live(sandbox));
    }

    /// Waits out an ending that is under way.
    pub(crate) async fn settled(&self, id: ExecutionId) {
        let slot = lock(&self.slots).get(&id).cloned();
        if let Some(Slot::Ending { ended, .. }) = slot {
            let _ = ended.await;
        }
    }

    /// The sandbox that a create of this id would find, if there is one.
    pub(crate) async fn rejoin(&self, id: ExecutionId) -> Option<Sandbox> {
        self.settled(id).await;
        self.get(id).ok().inspect(|sandbox| sandbox.0.activity.touch())
    }

    /// Whether it is starting, live or ending.
    pub(crate) fn knows(&self, id: ExecutionId) -> bool {
        lock(&self.slots).contains_key(&id)
    }

    /// How many are starting, live, ending and pooled.
    pub(crate) fn census(&self) -> [usize; 4] {
        let mut counts = [0, 0, 0, self.pool.size()];
        for slot in lock(&self.slots).values() {
            counts[match slot {
                Slot::Starting { .. } => 0,
                Slot::Live(_) => 1,
                Slot::Ending { .. } => 2,
            }] += 1;
        }
        counts
    }

    /// Whether a create could succeed now.
    pub(crate) async fn is_ready(&self) -> bool {
        let ground = &self.host.ground;
        !ground.stopping.is_cancelled() && self.host.space.check_floor().is_ok() && ground.engine.ping().await.is_ok()
    }

    /// The sandbox of that id, if it is live.
    pub fn get(&self, id: ExecutionId) -> Result<Sandbox> {
        lock(&self.slots).get(&id).and_then(Slot::live).ok_or_else(Error::no_sandbox)
    }

    /// The live sandboxes, oldest first.
    pub fn list(&self) -> Vec<Sandbox> {
        let mut live: Vec<Sandbox> = lock(&self.slots).values().filter_map(Slot::live).collect();
        live.sort_by_key(Sandbox::created_at);
        live
    }

    /// Ends its commands, and returns once its container and workspace are gone. If the workspace
    /// was to be saved and could not be, it is kept, and the error has the code `SAVE_PENDING`.
    /// A create that is under way is cancelled.
    pub async fn destroy(&self, id: ExecutionId) -> Result<()> {
        let mut has_cancelled = false;
        loop {
            let slot = {
                let mut slots = lock(&self.slots);
                match slots.get(&id).cloned() {
                    Some(Slot::Live(sandbox)) => self.end(&mut slots, sandbox, "requested"),
                    // Under the lock, so that the create can't become live without seeing it.
                    Some(Slot::Starting { cancel, .. }) => cancel.cancel(),
                    _ => {}
                }
                slots.get(&id).cloned()
            };
            match slot {
                Some(Slot::Ending { ended, .. }) => return ended.await,
                Some(Slot::Starting { started, .. }) => drop(started.await),
                _ if has_cancelled => return Ok(()),
                _ => return Err(Error::no_sandbox()),
            }
            has_cancelled = true;
        }
    }

    /// Refuses new sandboxes and destroys the others, or leaves them for the next start to adopt.
    pub async fn shutdown(&self) -> Result<()> {
        let ground = &self.host.ground;
        self.note_activity();
        ground.stopping.cancel();
        self.end_all("shutdown", |_| !ground.settings.adopt);
        ground.tasks.close();
        ground.tasks.wait().await;
        self.host.sweeper_turn().await.clear();
        self.host.sweep().await?;
        if ground.settings.adopt { Ok(()) } else { ground.engine.purge().await }
    }

    /// The one teardown. What it can't finish is the sweeper's.
    fn end(&self, slots: &mut Slots, sandbox: Sandbox, reason: &'static str) {
        let (id, all) = (sandbox.execution_id(), self.slots.clone());
        self.host.ground.metrics.endings.with_label_values(&[reason]).inc();
        sandbox.0.activity.close();
        sandbox.0.ended.cancel();
        let key = lock(&sandbox.0.manifest).key.clone();
        let teardown = async move {
            let result = catching(tear_down(&sandbox)).await;
            sandbox.0.cell.folders.release();
            lock(&all).remove(&id);
            match &result {
                Ok(()) => tracing::info!(reason, "sandbox destroyed"),
                Err(error) => tracing::error!(reason, %error, "can't finish the sandbox's ending, and will try again"),
            }
            result
        };
        slots.insert(id, Slot::Ending { ended: self.spawn(id, teardown), key });
    }

    pub(super) fn end_all(&self, reason: &'static str, is_due: impl Fn(&Sandbox) -> bool) {
        let mut slots = lock(&self.slots);
        for sandbox in slots.values().filter_map(Slot::live).filter(is_due).collect::<Vec<_>>() {
            self.end(&mut slots, sandbox, reason);
        }
    }

    /// Work that runs to its end even if its caller hangs up.
    pub(super) async fn spawn_once<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.host.ground.tasks.spawn(work.in_current_span()).await.doing("finish a background task")?
    }

    fn spawn<T: Clone + Send + 'static>(
        &self,
        id: ExecutionId,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Pending<T> {
        let task = self.host.ground.tasks.spawn(work.instrument(tracing::error_span!("run", execution = %id)));
        async { task.await.doing("finish a background task")? }.boxed().shared()
    }
}

async fn tear_down(sandbox: &Sandbox) -> Result<()> {
    let (cell, names) = (&sandbox.0.cell, lock(&sandbox.0.manifest).names());
    lock(&sandbox.0.manifest).ended = true;
    // So that no later daemon adopts it. With a full disk this fails, and the ending must go on.
    let _ = sandbox.persist(true).await;
    if names.is_empty() && cell.host.ground.settings.adopt {
        let folders = cell.folders.clone();
        let _ = blocking(move || Manifest::remove(&folders)).await;
    }
    if let Err(cause) = catching(cell.close()).await {
        cell.host.keeper.set(&names, &Hold::Unsaved { id: cell.folders.id().into(), cause: cause.clone() });
        return Err(cause);
    }
    cell.host.lay_to_rest(&cell.folders).await
}

impl Slot {
    fn live(&self) -> Option<Sandbox> {
        if let Self::Live(sandbox) = self { Some(sandbox.clone()) } else { None }
    }
}
