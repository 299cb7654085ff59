//! Makes instances, and removes those whose workspace nobody wants.

use super::{
    container::{Instance, MAX_FILE_THREADS},
    egress_proxy::EgressProxies,
    writable::{WritablePlan, make_layers},
};
use crate::{
    engine::{ContainerSpec, Image, Mount, NetworkAccess, Overlay},
    error::{Doing, Error, ErrorCode, Result},
    model::{Limits, WritableFolders},
    node::{
        ExtraCa, FolderRemover, Folders, HelperContainers, Images, ProjectQuotas, Root, SANDBOX_PREFIX, Template,
        Templates, make_folder,
    },
    protocol::{EGRESS_FOLDER, HANDOFF_FOLDER, HOME, WORKSPACE},
    task::{Tasks, blocking},
    workspace::{DiskFloor, MODULES, Owner, copy::TreeCopier},
};
use std::sync::Arc;
use tokio::sync::Semaphore;

/// Part of every sandbox's environment. `docs/runs.md` lists it.
const ENVIRONMENT: [&str; 8] = [
    // Chrome overflows the small /tmp on real footage.
    "TMPDIR=/workspace/.sandbox-tmp",
    // Otherwise Python holds its output back, and a timeout loses it.
    "PYTHONUNBUFFERED=1",
    // These caches would make every save larger.
    "PIP_CACHE_DIR=/workspace/.sandbox-tmp/.pip",
    "npm_config_cache=/workspace/.sandbox-tmp/.npm",
    "PIP_DISABLE_PIP_VERSION_CHECK=1",
    "npm_config_update_notifier=false",
    "npm_config_audit=false",
    "npm_config_fund=false",
];
const GIT_CONFIG_IN_CONTAINER: &str = "/.sandbox/gitconfig";

#[derive(Clone, Debug)]
pub struct InstanceSettings {
    /// The most that a container may use. A run may ask for less.
    pub limits: Limits,
    pub npm_registry: Option<String>,
    pub floor: DiskFloor,
}

pub struct InstanceFactory {
    pub settings: InstanceSettings,
    pub owner: Owner,
    /// Whether new instances get `node_modules` as an overlay, and not as a copy.
    pub use_overlay: bool,
    pub root: Arc<Root>,
    pub containers: HelperContainers,
    pub images: Arc<Images>,
    pub templates: Arc<Templates>,
    pub extra_ca: Option<ExtraCa>,
    /// There are none if the operator allows no egress.
    pub egress_proxies: Option<Arc<EgressProxies>>,
    pub quotas: Option<Arc<ProjectQuotas>>,
    pub folder_remover: FolderRemover,
    pub tasks: Tasks,
}

impl InstanceFactory {
    /// Starts a container on a fresh workspace. If this fails it leaves nothing behind, provided
    /// that the future is not dropped halfway.
    pub async fn create(&self, image: &Image, limits: Limits, writable: WritableFolders) -> Result<Arc<Instance>> {
        let writable = WritablePlan {
            folders: writable,
            is_copy: !self.use_overlay,
        };
        let instance = self
            .prepare(self.root.new_folders(), image, limits, self.use_overlay, &writable)
            .await?;
        let start = async {
            let to_fill = instance.clone();
            let quotas = self.quotas.clone();
            let floor = self.settings.floor;
            blocking(move || fill_from_template(&to_fill, quotas.as_deref(), floor)).await?;
            instance.start().await
        };
        if let Err(error) = start.await {
            self.discard_after(instance, &error).await;
            return Err(error);
        }
        Ok(instance)
    }

    /// Describes an instance on these folders. It makes no folder and starts no container.
    pub async fn prepare(
        &self,
        folders: Folders,
        image: &Image,
        limits: Limits,
        use_overlay: bool,
        writable: &WritablePlan,
    ) -> Result<Arc<Instance>> {
        let template = self.templates.get(image).await?;
        let mut spec = self.sandbox_spec(&folders, image, limits);
        spec.mounts
            .push(Mount::read_only(template.passwd_file(), "/etc/passwd"));
        let user = template.user_name()?;
        spec.env.extend([format!("USER={user}"), format!("LOGNAME={user}")]);
        let layers = writable.layers(&self.templates, image, &folders).await?;
        spec.writable = layers.folders;
        if use_overlay {
            add_modules_overlay(&mut spec, &folders, &template);
        }
        // The trial has shown that handles work if it has shown that overlays do.
        if self.use_overlay || spec.overlay.is_some() {
            spec.mounts
                .push(Mount::writable(folders.handoff_folder(), HANDOFF_FOLDER));
        }
        let recorder = Arc::default();
        let mut egress_proxy = None;
        if let Some(proxies) = &self.egress_proxies {
            spec.mounts
                .push(Mount::read_only(folders.egress_socket_folder(), EGRESS_FOLDER));
            // The proxy has a network, so it must never run on an image that a caller chose.
            let is_default_image = image.name == self.images.default_name().as_str();
            let trusted_image = if is_default_image {
                image.clone()
            } else {
                self.images.local_default().await?
            };
            egress_proxy = Some(proxies.prepare(&folders, &trusted_image, Arc::clone(&recorder)));
        }
        Ok(Arc::new(Instance {
            spec,
            folders,
            template,
            egress_proxy,
            owner: self.owner,
            runners: Default::default(),
            recorder,
            lifecycle: Default::default(),
            handles: Default::default(),
            file_threads: Arc::new(Semaphore::new(MAX_FILE_THREADS)),
            first_runner: Default::default(),
            is_paused: Default::default(),
            oom: Default::default(),
            containers: self.containers.clone(),
            quotas: self.quotas.clone(),
            tasks: self.tasks.clone(),
            _writable_originals: layers.originals,
            _root: self.root.clone(),
        }))
    }

    fn sandbox_spec(&self, folders: &Folders, image: &Image, limits: Limits) -> ContainerSpec {
        let mut spec = self
            .containers
            .base_spec(format!("{SANDBOX_PREFIX}{}", folders.id()), image);
        spec.limits = limits;
        spec.network = NetworkAccess::SandboxNetwork;
        spec.env = ENVIRONMENT.map(str::to_owned).into();
        spec.env.push(format!("HOME={HOME}"));
        // An `LC_ALL` of the image counts for more than this anyway.
        if !image.has_locale {
            spec.env.push("LANG=C.UTF-8".into());
        }
        if let Some(url) = &self.settings.npm_registry {
            spec.env.push(format!("npm_config_registry={url}"));
        }
        if let Some(extra_ca) = &self.extra_ca {
            extra_ca.add_to(&mut spec);
        }
        spec.env.push(format!("GIT_CONFIG_SYSTEM={GIT_CONFIG_IN_CONTAINER}"));
        spec.mounts
            .push(Mount::read_only(self.root.git_config_file(), GIT_CONFIG_IN_CONTAINER));
        spec.mounts.push(Mount::writable(&folders.workspace, WORKSPACE));
        spec
    }

    /// Removes an instance's containers and folders in the background. What fails is left to the sweeper.
    pub fn discard(&self, instance: Arc<Instance>) -> tokio::task::JoinHandle<()> {
        let folder_remover = self.folder_remover.clone();
        self.tasks.spawn(async move {
            if instance.remove_containers().await.is_ok() {
                let _ = folder_remover.remove(&instance.folders).await;
            }
            instance.folders.release();
        })
    }

    /// Discards the instance of a failed create. It waits for that, unless the engine has just failed to answer.
    pub async fn discard_after(&self, instance: Arc<Instance>, failure: &Error) {
        let discarding = self.discard(instance);
        if !failure.has_code(ErrorCode::EngineUnavailable) {
            let _ = discarding.await;
        }
    }
}

fn add_modules_overlay(spec: &mut ContainerSpec, folders: &Folders, template: &Template) {
    let lower = template.folder.join(MODULES);
    if lower.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        spec.overlay = Some(Overlay {
            lower,
            upper: folders.overlay_upper_folder(),
            work: folders.overlay_work_folder(),
        });
    }
}

fn fill_from_template(instance: &Instance, quotas: Option<&ProjectQuotas>, floor: DiskFloor) -> Result<()> {
    let owner = Some(instance.owner);
    let folders = &instance.folders;
    make_folder(&folders.private, 0o755, None)?;
    make_folder(&folders.workspace, 0o755, owner)?;
    if let Some(quotas) = quotas {
        quotas.assign_new_project(&folders.workspace)?;
    }
    let mut skipped = None;
    if let Some(overlay) = &instance.spec.overlay {
        for folder in [&overlay.upper, &overlay.work] {
            folders.make_folder_like_workspace(folder, 0o755, owner)?;
        }
        skipped = Some(MODULES);
    }
    let copier = TreeCopier { owner, floor };
    make_layers(&instance.spec.writable, folders, copier)?;
    let copied = copier.copy_contents(&instance.template.folder, &folders.workspace, skipped);
    copied.doing("copy the template")
}
