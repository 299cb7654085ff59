//! The manager's front: what embedders, the HTTP routes and a fleet's host call.

use super::{
    adoption::record_last_activity,
    network_variables::proxy_variables,
    options::RunOptions,
    registry::Created,
    saved_workspaces::SavedWorkspaces,
    settings::Settings,
    startup::{ManagerParts, Startup},
};
use crate::{
    egress::Rule,
    engine::EngineClient,
    error::{Doing, Error, ErrorKind, Result},
    history::History,
    model::ExecutionId,
    node::{Root, TrialFindings},
    persist::SaveLedger,
    sandbox::Sandbox,
};
use ipnet::IpNet;
use std::sync::Arc;

/// All sandboxes of one host. Clones share them.
#[derive(Clone)]
pub struct Sandboxes {
    parts: Arc<ManagerParts>,
}

impl Sandboxes {
    /// Locks the root, connects to the engine, and checks that sandboxes work. It adopts, saves or removes
    /// what an earlier daemon left. Call [`Sandboxes::shutdown`] when done.
    pub async fn start(settings: Settings) -> Result<Self> {
        Self::start_with_ledger(settings, None).await
    }

    /// A fleet's host passes the ledger in which it records its saves.
    pub(crate) async fn start_with_ledger(settings: Settings, ledger: Option<Arc<dyn SaveLedger>>) -> Result<Self> {
        let root = Root::open(&settings.root)?;
        let engine = EngineClient::connect(settings.engine.clone(), root.host_id.clone()).await?;
        let startup = Startup::new(settings, root, Arc::new(engine));
        let machine = startup.check_machine().await?;
        Ok(Self::new(startup.finish(machine, ledger).await?))
    }

    pub(super) fn new(parts: ManagerParts) -> Self {
        Self { parts: Arc::new(parts) }
    }

    /// The sandbox of that id, which is made if there is none. Creates that race give the same one.
    pub async fn create(&self, id: ExecutionId) -> Result<Created> {
        self.create_with(id, &RunOptions::default()).await
    }

    /// The options have no effect if the sandbox exists already, but an adopted one takes its lost values from them.
    pub(crate) async fn create_with(&self, id: ExecutionId, options: &RunOptions) -> Result<Created> {
        self.parts.options_checker.check(options)?;
        let created = self.parts.registry.create(id, options).await?;
        created.sandbox.supply_again(&options.env, &options.secrets).await?;
        Ok(created)
    }

    /// With no rules, the run may reach all that the operator allows.
    pub(crate) async fn set_egress(
        &self,
        sandbox: Sandbox,
        rules: Option<Vec<Rule>>,
        denied: Vec<IpNet>,
    ) -> Result<()> {
        let checker = &self.parts.options_checker;
        checker.check_egress(rules.as_deref().unwrap_or_default(), &denied)?;
        if sandbox.has_open_network() {
            return Err(
                ErrorKind::Conflict.error("with SANDBOX_NETWORK_EGRESS, no rule narrows what a sandbox reaches")
            );
        }
        // It gets a task of its own, so that a caller who hangs up can't leave the proxy stopped.
        let replace = async move { sandbox.replace_egress(rules, denied, proxy_variables()).await };
        self.parts
            .tasks
            .spawn(replace)
            .await
            .doing("replace the egress rules")?
    }

    /// The sandbox of that id, if it is live.
    pub fn get(&self, id: ExecutionId) -> Result<Sandbox> {
        self.parts.registry.get_live(id)
    }

    /// The live sandboxes, oldest first.
    pub fn list(&self) -> Vec<Sandbox> {
        self.parts.registry.list_live()
    }

    /// Ends its commands, and returns once its container and workspace are gone. If the workspace
    /// was to be saved and could not be, it is kept, and the error has the code `SAVE_PENDING`.
    /// A create that is under way is cancelled.
    pub async fn destroy(&self, id: ExecutionId) -> Result<()> {
        self.parts.registry.destroy(id).await
    }

    /// Refuses new sandboxes. It saves the others under their ids and destroys them, or leaves them for the next
    /// start to adopt.
    pub async fn shutdown(&self) -> Result<()> {
        let ManagerParts {
            registry,
            sweeper,
            engine,
            templates,
            tasks,
            ..
        } = &*self.parts;
        let leaves_runs_for_adoption = registry.settings.adopt_on_restart;
        record_last_activity(registry);
        tasks.stopping.cancel();
        if !leaves_runs_for_adoption {
            registry.end_all_for_shutdown();
        }
        tasks.wait_for_all().await;
        let swept = sweeper.sweep_all_now().await;
        registry.history.write().await;
        swept?;
        if leaves_runs_for_adoption {
            return Ok(());
        }
        engine.purge().await?;
        templates.release_images().await;
        Ok(())
    }

    /// Adds to a "sandbox not found" that a restart has ended the run, if that is so.
    pub(crate) async fn explain(&self, id: ExecutionId, error: Error) -> Error {
        if error.kind() != ErrorKind::NotFound || error.hint().is_some() {
            return error;
        }
        match self.parts.saved_workspaces.hint_for(id).await {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }

    /// If the run is ending, waits until it has ended.
    pub(crate) async fn wait_while_ending(&self, id: ExecutionId) {
        self.parts.registry.wait_while_ending(id).await;
    }

    /// Whether the run is starting, live or ending.
    pub(crate) fn has_run(&self, id: ExecutionId) -> bool {
        self.parts.registry.contains(id)
    }

    /// How many runs are starting, live or ending.
    pub(crate) fn run_count(&self) -> usize {
        let counts = self.parts.registry.counts();
        counts.starting + counts.live + counts.ending
    }

    pub(crate) fn capacity(&self) -> usize {
        self.parts.registry.settings.max_sandboxes
    }

    /// Whether a create could succeed now, if there is capacity.
    pub(crate) async fn is_ready(&self) -> bool {
        let ManagerParts {
            tasks,
            free_space,
            engine,
            ..
        } = &*self.parts;
        !tasks.stopping.is_cancelled() && free_space.check_minimum().is_ok() && engine.ping().await.is_ok()
    }

    pub(crate) fn saved_workspaces(&self) -> &Arc<SavedWorkspaces> {
        &self.parts.saved_workspaces
    }

    pub(crate) fn history(&self) -> &Arc<History> {
        &self.parts.registry.history
    }

    pub(crate) fn host_id(&self) -> &str {
        &self.parts.host_id
    }

    pub(crate) fn engine_name(&self) -> &'static str {
        self.parts.engine.name()
    }

    pub(crate) fn trial_findings(&self) -> &TrialFindings {
        &self.parts.findings
    }

    /// Why the disk limit is not a quota, if it is not.
    pub(crate) fn quota_problem(&self) -> Option<&str> {
        self.parts.quota_problem.as_deref()
    }

    /// Returns all metrics in Prometheus's text format.
    pub(crate) fn metrics_text(&self) -> String {
        let ManagerParts {
            registry,
            pool,
            reservations,
            metrics,
            ..
        } = &*self.parts;
        let runs = registry.counts();
        let unsaved = reservations
            .all()
            .values()
            .filter(|reservation| reservation.is_unsaved())
            .count();
        let counts = [
            ("starting", runs.starting),
            ("live", runs.live),
            ("ending", runs.ending),
            ("pooled", pool.size()),
            ("unsaved", unsaved),
        ];
        for (state, count) in counts {
            metrics.sandboxes.with_label_values(&[state]).set(count as i64);
        }
        metrics.text()
    }
}
