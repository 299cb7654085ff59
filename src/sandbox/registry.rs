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
    pool::Pool,
    root::Root,
    span_of,
};
use crate::{
    engine::Client,
    error::{Doing, Error, ErrorKind, Result},
    model::ExecutionId,
    task::lock,
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tracing::Instrument;

type Pending<T> = Shared<BoxFuture<'static, Result<T>>>;
type Slots = HashMap<ExecutionId, Slot>;

#[derive(Clone)]
enum Slot {
    Starting(Pending<Sandbox>),
    Live(Sandbox),
    Ending(Pending<()>),
}

/// All sandboxes of one host. Clones share them.
#[derive(Clone)]
pub struct Sandboxes {
    host: Arc<Host>,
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
        let root = Root::open(&settings.root, settings.host_id.clone())?;
        let engine = Client::connect(settings.engine.clone(), root.host_id.clone()).await?;
        Ok(Self::on(Host::start(Ground::new(settings, Arc::new(engine), root)).await?))
    }

    pub(super) fn on(host: Arc<Host>) -> Self {
        let sandboxes = Self { pool: Pool::start(host.clone()), host, slots: Arc::default() };
        sandboxes.host.ground.tasks.spawn(sandboxes.clone().keep_house());
        sandboxes
    }

    /// The sandbox of that id, which is made if there is none. Creates that race give the same one.
    pub async fn create(&self, id: ExecutionId) -> Result<Created> {
        loop {
            match self.find_or_begin(id)? {
                (Slot::Starting(started), is_new) => return Ok(Created { sandbox: started.await?, is_new }),
                (Slot::Live(sandbox), is_new) => return Ok(Created { sandbox, is_new }),
                (Slot::Ending(ended), _) => drop(ended.await),
            }
        }
    }

    fn find_or_begin(&self, id: ExecutionId) -> Result<(Slot, bool)> {
        let (ground, mut slots) = (&self.host.ground, lock(&self.slots));
        if ground.stopping.is_cancelled() {
            return Err(ErrorKind::Unavailable.error("the service is stopping"));
        }
        if let Some(slot) = slots.get(&id) {
            if let Slot::Live(sandbox) = slot {
                sandbox.0.activity.touch();
            }
            return Ok((slot.clone(), false));
        }
        if slots.len() >= ground.settings.max_sandboxes {
            return Err(ErrorKind::Busy.error("sandbox limit reached"));
        }
        let slot = Slot::Starting(self.spawn(id, self.clone().begin(id)));
        slots.insert(id, slot.clone());
        Ok((slot, true))
    }

    async fn begin(self, id: ExecutionId) -> Result<Sandbox> {
        let ground = &self.host.ground;
        let made = async { self.pool.claim(&ground.image(&ground.settings.image).await?).await };
        let made = made.await.map(|cell| Sandbox::new(id, cell));
        let mut slots = lock(&self.slots);
        match &made {
            Ok(sandbox) => {
                tracing::info!(container = sandbox.container_name(), "sandbox created");
                slots.insert(id, Slot::Live(sandbox.clone()));
                if ground.stopping.is_cancelled() {
                    self.end(&mut slots, sandbox.clone(), "shutdown");
                }
            }
            Err(error) => {
                tracing::error!(%error, "can't create the sandbox");
                slots.remove(&id);
            }
        }
        made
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

    /// Ends its commands, and returns once its container and workspace are gone.
    pub async fn destroy(&self, id: ExecutionId) -> Result<()> {
        loop {
            let slot = {
                let mut slots = lock(&self.slots);
                if let Some(sandbox) = slots.get(&id).and_then(Slot::live) {
                    self.end(&mut slots, sandbox, "requested");
                }
                slots.get(&id).cloned()
            };
            match slot {
                Some(Slot::Ending(ended)) => return ended.await,
                Some(Slot::Starting(started)) => drop(started.await),
                _ => return Err(Error::no_sandbox()),
            }
        }
    }

    /// Destroys every sandbox, and refuses new ones.
    pub async fn shutdown(&self) -> Result<()> {
        let ground = &self.host.ground;
        ground.stopping.cancel();
        self.end_all("shutdown", |_| true);
        ground.tasks.close();
        ground.tasks.wait().await;
        ground.purge().await
    }

    /// The one teardown.
    fn end(&self, slots: &mut Slots, sandbox: Sandbox, reason: &'static str) {
        let (id, all) = (sandbox.execution_id(), self.slots.clone());
        sandbox.0.activity.close();
        sandbox.0.ended.cancel();
        let teardown = async move {
            let result = sandbox.0.cell.destroy().await;
            lock(&all).remove(&id);
            match &result {
                Ok(()) => tracing::info!(reason, "sandbox destroyed"),
                Err(error) => tracing::error!(reason, %error, "can't destroy the sandbox"),
            }
            result
        };
        slots.insert(id, Slot::Ending(self.spawn(id, teardown)));
    }

    fn end_all(&self, reason: &'static str, is_due: impl Fn(&Sandbox) -> bool) {
        let mut slots = lock(&self.slots);
        for sandbox in slots.values().filter_map(Slot::live).filter(is_due).collect::<Vec<_>>() {
            self.end(&mut slots, sandbox, reason);
        }
    }

    async fn keep_house(self) {
        let (stopping, ttl) = (&self.host.ground.stopping, self.host.ground.settings.ttl);
        let interval = (ttl / 4).min(Duration::from_secs(2));
        let expiry = async {
            while stopping.run_until_cancelled(tokio::time::sleep(interval)).await.is_some() {
                self.end_all("idle", |sandbox| sandbox.0.activity.close_if_idle_for(ttl));
            }
        };
        let templates = async {
            while stopping.run_until_cancelled(tokio::time::sleep(Duration::from_secs(2))).await.is_some() {
                if let Err(error) = self.host.templates.collect_garbage().await {
                    tracing::warn!(%error, "can't remove unused templates");
                }
            }
        };
        tokio::join!(expiry, templates);
    }

    fn spawn<T: Clone + Send + 'static>(
        &self,
        id: ExecutionId,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Pending<T> {
        let task = self.host.ground.tasks.spawn(work.instrument(span_of(id)));
        async { task.await.doing("finish a background task")? }.boxed().shared()
    }
}

impl Slot {
    fn live(&self) -> Option<Sandbox> {
        if let Self::Live(sandbox) = self { Some(sandbox.clone()) } else { None }
    }
}
