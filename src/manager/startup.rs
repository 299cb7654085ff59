//! Start-up: checks the machine, makes each part with what it needs, and takes over from an earlier daemon.

use super::{
    adoption::Adoption,
    assembly::Assembler,
    housekeeping::Housekeeping,
    launcher::Launcher,
    options::OptionsChecker,
    pool::Pool,
    registry::{Registry, Runs},
    saved_workspaces::SavedWorkspaces,
    settings::Settings,
    sweeper::Sweeper,
    teardown::Teardown,
};
use crate::{
    checkout::{Git, Mirrors},
    disk::{DiskWatcher, FreeSpace},
    egress::Program,
    engine::{Engine, Image},
    error::{ErrorKind, Result},
    exec::Journals,
    history::History,
    instance::{EgressProxies, InstanceFactory},
    metrics::Metrics,
    node::{
        ExtraCa, FolderRemover, HelperContainers, Images, Jobs, ProjectQuotas, Root, TemplateSettings, Templates,
        Trial, TrialFindings,
    },
    persist::{FolderChanges, Reservations, SaveLedger, SaveStore},
    sandbox::{ConnectionLimit, HostTransfers},
    task::{Tasks, blocking},
    workspace::{self, Owner},
};
use std::sync::Arc;

/// What start-up has made so far. It is dropped once the parts exist, so no part can reach the others through it.
pub struct Startup {
    settings: Settings,
    root: Arc<Root>,
    containers: HelperContainers,
    images: Arc<Images>,
    jobs: Jobs,
    metrics: Arc<Metrics>,
    tasks: Tasks,
}

/// What the checks of the machine give.
pub struct CheckedMachine {
    pub findings: TrialFindings,
    pub extra_ca: Option<ExtraCa>,
    pub templates: Arc<Templates>,
    pub egress_proxies: Option<Arc<EgressProxies>>,
    /// The error says why there are none.
    pub quotas: Result<Arc<ProjectQuotas>, String>,
}

/// The parts that the methods of [`Sandboxes`](crate::Sandboxes) call.
pub struct ManagerParts {
    pub options_checker: OptionsChecker,
    pub registry: Arc<Registry>,
    pub pool: Arc<Pool>,
    pub sweeper: Arc<Sweeper>,
    pub saved_workspaces: Arc<SavedWorkspaces>,
    pub reservations: Arc<Reservations>,
    pub engine: Arc<dyn Engine>,
    pub free_space: Arc<FreeSpace>,
    pub templates: Arc<Templates>,
    pub findings: TrialFindings,
    /// Why the disk limit is not a quota, if it is not.
    pub quota_problem: Option<String>,
    pub host_id: String,
    pub metrics: Arc<Metrics>,
    pub tasks: Tasks,
}

impl Startup {
    pub fn new(settings: Settings, root: Root, engine: Arc<dyn Engine>) -> Self {
        let root = Arc::new(root);
        let tasks = Tasks::default();
        let containers = HelperContainers::new(engine.clone(), &root, settings.instances.limits);
        Self {
            images: Images::new(settings.images.clone(), engine, tasks.clone()),
            jobs: Jobs::new(containers.clone(), root.clone(), tasks.stopping.clone()),
            metrics: Arc::new(Metrics::new()),
            settings,
            root,
            containers,
            tasks,
        }
    }

    /// Removes an earlier daemon's containers, but not their folders, and checks that containers work here.
    pub async fn check_machine(&self) -> Result<CheckedMachine> {
        if !workspace::can_confine() {
            return Err(ErrorKind::Setup.error("openat2 is missing or blocked: Linux 5.6 or later is needed"));
        }
        if self.containers.engine.uses_gvisor() {
            self.root.make_helper_readable()?;
        }
        self.containers.engine.purge().await?;
        let checked = self.run_trials().await;
        if checked.is_err() {
            let _ = self.containers.engine.purge().await;
        }
        checked
    }

    async fn run_trials(&self) -> Result<CheckedMachine> {
        let image = self.images.current(self.images.default_name()).await?.image;
        self.containers.engine.prepare().await?;
        let extra_ca_file = self.settings.extra_ca_file.as_deref();
        let extra_ca = extra_ca_file
            .map(|file| ExtraCa::install(file, &self.root))
            .transpose()?;
        let trial = Trial {
            settings: self.settings.trial,
            jobs: &self.jobs,
            image: &image,
            root: &self.root.path,
            uses_gvisor: self.containers.engine.uses_gvisor(),
        };
        let findings = trial.run().await?;
        let templates = self.open_templates(&image, findings.owner).await?;
        let egress_proxies = self.set_up_egress(&image, findings.owner, extra_ca.clone()).await?;
        let quotas = ProjectQuotas::open(&self.root.path);
        if quotas.is_ok() {
            tracing::info!("the disk limit is held by project quotas");
        }
        Ok(CheckedMachine {
            quotas,
            findings,
            extra_ca,
            templates,
            egress_proxies,
        })
    }

    /// Also unpacks the default image's template, so that the first create need not.
    pub async fn open_templates(&self, image: &Image, owner: Owner) -> Result<Arc<Templates>> {
        let settings = TemplateSettings {
            default_image: self.images.default_name().clone(),
            cache_bytes: self.settings.image_cache_bytes,
            floor: self.settings.floor,
        };
        let engine = self.containers.engine.clone();
        let templates = Templates::new(self.root.templates(), settings, engine, self.jobs.clone(), owner);
        templates.get(image).await?;
        Ok(templates)
    }

    async fn set_up_egress(
        &self,
        image: &Image,
        owner: Owner,
        extra_ca: Option<ExtraCa>,
    ) -> Result<Option<Arc<EgressProxies>>> {
        if self.settings.egress.allow.is_empty() {
            return Ok(None);
        }
        let program_folder = self.root.state_path("proxy");
        let proxies = Arc::new(EgressProxies {
            policy: self.settings.egress.clone(),
            program: blocking(move || Program::install(program_folder)).await?,
            extra_ca,
            containers: self.containers.clone(),
            refusals: self.metrics.egress_refusals.clone(),
            stopping: self.tasks.stopping.clone(),
        });
        proxies.run_trial(self.root.new_folders(), image, owner).await?;
        Ok(Some(proxies))
    }

    /// Makes the remaining parts, deals with what an earlier daemon left, and starts the background tasks.
    pub async fn finish(self, machine: CheckedMachine, ledger: Option<Arc<dyn SaveLedger>>) -> Result<ManagerParts> {
        let settings = &self.settings;
        let owner = machine.findings.owner;
        let engine = self.containers.engine.clone();
        let free_space = FreeSpace::new(self.root.path.clone(), settings.floor.0);
        let disk_watcher = DiskWatcher::new(settings.disk, free_space.clone());
        let saves = Arc::new(SaveStore::open(&settings.saves, owner, ledger, self.metrics.clone())?);
        let reservations = Arc::new(Reservations::default());
        let history = History::new(
            settings.history,
            self.root.host_id.clone(),
            self.root.state_path("history.db"),
        );
        let mirrors = Mirrors::new(self.root.mirrors(), owner, settings.git.mirror_ttl);
        let instances = self.instance_factory(&machine);
        let assembler = self.assembler(&machine, disk_watcher.clone());
        let pool = Pool::new(
            settings.pool,
            instances.clone(),
            self.images.clone(),
            self.metrics.clone(),
        );
        let launcher = Arc::new(Launcher {
            images: self.images.clone(),
            pool: pool.clone(),
            instances: instances.clone(),
            saves: saves.clone(),
            git: self.git(&machine, mirrors.clone(), free_space.clone()),
            assembler: assembler.clone(),
            default_setup_timeout: settings.exec.default_timeout,
        });
        let teardown = Arc::new(Teardown {
            saves: saves.clone(),
            reservations: reservations.clone(),
            folder_changes: FolderChanges {
                images: self.images.clone(),
                templates: machine.templates.clone(),
                jobs: self.jobs.clone(),
                quotas: machine.quotas.clone().ok(),
                owner,
                floor: settings.floor,
                held_originals: Default::default(),
            },
            folder_remover: self.folder_remover(&machine),
            save_failures: self.metrics.save_failures.clone(),
            history: history.clone(),
        });
        let sweeper = Sweeper::new(self.root.clone(), engine.clone(), teardown.clone());
        let registry = Arc::new(Registry {
            settings: settings.registry,
            launcher,
            teardown,
            reservations: reservations.clone(),
            free_space: free_space.clone(),
            metrics: self.metrics.clone(),
            tasks: self.tasks.clone(),
            history,
            runs: Runs::default(),
            expired: Default::default(),
        });
        let saved_workspaces = Arc::new(SavedWorkspaces {
            saves: saves.clone(),
            reservations: reservations.clone(),
            sweeper: sweeper.clone(),
            root: self.root.clone(),
            owner,
            free_space: free_space.clone(),
            archive_limits: settings.files.archive_limits,
            tasks: self.tasks.clone(),
        });

        let adoption = Adoption {
            root: &self.root,
            images: &self.images,
            instances: &instances,
            assembler: &assembler,
            reservations: &reservations,
            registry: &registry,
        };
        adoption.take_over().await?;
        sweeper.sweep().await?;
        machine.templates.remove_unused().await?;

        let housekeeping = Housekeeping {
            registry: registry.clone(),
            sweeper: sweeper.clone(),
            templates: machine.templates.clone(),
            mirrors,
            mirror_ttl: settings.git.mirror_ttl,
            saves,
            disk_watcher,
            stopping: self.tasks.stopping.clone(),
        };
        self.tasks.spawn(pool.clone().keep_full(self.tasks.stopping.clone()));
        self.tasks.spawn(housekeeping.run());
        Ok(ManagerParts {
            options_checker: self.options_checker(),
            registry,
            pool,
            sweeper,
            saved_workspaces,
            reservations,
            engine,
            free_space,
            templates: machine.templates,
            findings: machine.findings,
            quota_problem: machine.quotas.err(),
            host_id: self.root.host_id.clone(),
            metrics: self.metrics,
            tasks: self.tasks,
        })
    }

    fn folder_remover(&self, machine: &CheckedMachine) -> FolderRemover {
        FolderRemover::new(self.jobs.clone(), self.images.clone(), machine.quotas.clone().ok())
    }

    fn instance_factory(&self, machine: &CheckedMachine) -> Arc<InstanceFactory> {
        Arc::new(InstanceFactory {
            settings: self.settings.instances.clone(),
            owner: machine.findings.owner,
            use_overlay: machine.findings.overlay_problem.is_none(),
            root: self.root.clone(),
            containers: self.containers.clone(),
            images: self.images.clone(),
            templates: machine.templates.clone(),
            extra_ca: machine.extra_ca.clone(),
            egress_proxies: machine.egress_proxies.clone(),
            quotas: machine.quotas.clone().ok(),
            folder_remover: self.folder_remover(machine),
            tasks: self.tasks.clone(),
        })
    }

    fn assembler(&self, machine: &CheckedMachine, disk_watcher: Arc<DiskWatcher>) -> Arc<Assembler> {
        Arc::new(Assembler {
            exec_settings: Arc::new(self.settings.exec.clone()),
            file_settings: self.settings.files,
            has_network: self.settings.engine.network.is_some(),
            has_open_network: self
                .settings
                .engine
                .network
                .as_ref()
                .is_some_and(|network| !network.internal),
            disk_watcher,
            quotas: machine.quotas.clone().ok(),
            journals: Journals::new(self.settings.exec.buffer_bytes),
            transfers: HostTransfers::new(),
            connections: ConnectionLimit::of_server(),
            metrics: self.metrics.clone(),
            tasks: self.tasks.clone(),
        })
    }

    fn git(&self, machine: &CheckedMachine, mirrors: Arc<Mirrors>, free_space: Arc<FreeSpace>) -> Git {
        Git {
            settings: self.settings.git.clone(),
            mirrors,
            images: self.images.clone(),
            jobs: self.jobs.clone(),
            extra_ca: machine.extra_ca.clone(),
            disk_limits: self.settings.disk,
            free_space,
        }
    }

    fn options_checker(&self) -> OptionsChecker {
        OptionsChecker {
            policy: self.settings.policy.clone(),
            default_image: self.settings.images.default.clone(),
            max_limits: self.settings.instances.limits,
            egress: self.settings.egress.clone(),
            exec: self.settings.exec.clone(),
        }
    }
}
