//! The steps of a create: image, instance, restore, checkout or fork, assembly and setup.

use super::{
    assembly::{Assembler, Confidential},
    fork,
    options::{RunOptions, check_secret_hosts},
    pool::Pool,
};
use crate::{
    checkout::{Checkout, Git, check_restored},
    egress::SecretValue,
    engine::Image,
    error::{Error, ErrorCode, ErrorKind, Result},
    history::Recorder,
    instance::{Instance, InstanceFactory, declared_writable},
    model::{Command, ContainerPath, ExecutionId, RequestedLimits, Scope},
    node::{CurrentImage, Images},
    persist::{CheckoutNote, FoundSaves, Manifest, RestoreRequest, SaveNote, SaveStore, apply_folder_changes},
    sandbox::Sandbox,
    store::Version,
    task::{blocking, catch_panic},
};
use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};
use tokio_util::sync::CancellationToken;

pub struct Launcher {
    pub images: Arc<Images>,
    pub pool: Arc<Pool>,
    pub instances: Arc<InstanceFactory>,
    pub saves: Arc<SaveStore>,
    pub git: Git,
    pub assembler: Arc<Assembler>,
    pub default_setup_timeout: Duration,
}

/// Where the files of a new workspace came from, beside the template.
#[derive(Default)]
struct WorkspaceOrigin {
    restored: Option<Version>,
    commit: Option<String>,
    checkout_ref: Option<String>,
    checkout: Option<CheckoutNote>,
    /// How that differs from what the create has asked for.
    warnings: Vec<String>,
}

impl Launcher {
    /// Makes a sandbox that is ready for use, which is a fork if there is a source. After a failure, nothing is left of it.
    pub async fn launch(
        &self,
        id: ExecutionId,
        mut options: RunOptions,
        source: Option<Sandbox>,
        recorder: &Recorder,
        cancel: &CancellationToken,
    ) -> Result<Sandbox> {
        let image = match &source {
            Some(source) => inherit_from(source, &mut options)?,
            None => self.find_image(&options).await?,
        };
        if let Some(source) = &source {
            recorder.mask.add_all_of(&source.recorder().mask);
        }
        if options.writable.is_none() {
            options.writable = Some(declared_writable(&image.image)?);
        }
        let instance = self.get_instance(&image.image, &options).await?;
        let prepare = async {
            let mut origin = match source {
                Some(source) => self.fill_from_source(&instance, id, &options, &source).await?,
                None => self.fill_workspace(&instance, id, &image.image, &options).await?,
            };
            let warnings: Vec<String> = image.warning.into_iter().chain(origin.warnings.drain(..)).collect();
            let warning = (!warnings.is_empty()).then(|| warnings.join("; "));
            let manifest = self.new_manifest(&instance, id, &image.image, &options, origin)?;
            self.prepare_sandbox(&instance, manifest, warning, options, recorder, cancel)
                .await
        };
        let prepared = catch_panic(prepare).await;
        if let Err(error) = &prepared {
            // The failure may have come halfway through writing the manifest.
            let _ = Manifest::remove(&instance.folders);
            self.instances.discard_after(instance, error).await;
        }
        prepared
    }

    async fn find_image(&self, options: &RunOptions) -> Result<CurrentImage> {
        match self
            .images
            .current(options.image.as_ref().unwrap_or(self.images.default_name()))
            .await
        {
            Err(error) if error.has_code(ErrorCode::NoImage) => {
                Err(error.with_code(ErrorCode::PullFailed).context("pull failed"))
            }
            found => found,
        }
    }

    /// The pool has only instances with the default image, limits and writable folders.
    async fn get_instance(&self, image: &Image, options: &RunOptions) -> Result<Arc<Instance>> {
        let is_default_image = match (&options.image, options.from) {
            (Some(name), _) => name == self.images.default_name(),
            // The source may have another image, or an earlier build of the default one.
            (None, Some(_)) => self
                .images
                .local_default()
                .await
                .is_ok_and(|default| default.id == image.id),
            (None, None) => true,
        };
        let has_default_folders = options.writable == declared_writable(image).ok();
        if is_default_image && has_default_folders && options.limits == RequestedLimits::default() {
            self.pool.take_or_create(image).await
        } else {
            let limits = self.instances.settings.limits.lowered(options.limits);
            self.instances
                .create(image, limits, options.writable.clone().unwrap_or_default())
                .await
        }
    }

    async fn prepare_sandbox(
        &self,
        instance: &Arc<Instance>,
        manifest: Manifest,
        warning: Option<String>,
        options: RunOptions,
        recorder: &Recorder,
        cancel: &CancellationToken,
    ) -> Result<Sandbox> {
        let has_added_files = manifest.began_from_a_save() || options.checkout.is_some() || options.from.is_some();
        let values = options.secrets.into_iter().map(|secret| SecretValue {
            name: secret.rule.name,
            value: secret.value,
        });
        let confidential = Confidential {
            env: options.env,
            secret_values: values.collect(),
        };
        let sandbox = self
            .assembler
            .assemble(
                instance.clone(),
                manifest,
                Some(confidential),
                warning,
                recorder.clone(),
            )
            .await?;
        if has_added_files {
            // Otherwise the first command would be blamed for writing all of them.
            sandbox.disk().measure().await;
        }
        if options
            .workdir
            .is_some_and(|workdir| workdir != ContainerPath::default())
        {
            check_workdir(&sandbox).await?;
        }
        if let Some(setup) = options.setup {
            // Dropping the command cancels it. The earlier steps can't be cancelled, and end by themselves.
            let run = catch_panic(self.run_setup(&sandbox, setup, options.time_limit));
            let result = cancel.run_until_cancelled(run).await.ok_or_else(create_cancelled)?;
            result.map_err(|error| error.at_step("setup", ErrorCode::SetupFailed))?;
        }
        sandbox.manifest().write().await?;
        Ok(sandbox)
    }

    async fn find_saves(&self, id: ExecutionId, options: &RunOptions) -> Result<FoundSaves> {
        let request = RestoreRequest {
            execution_id: id,
            key: options.key.as_deref(),
            claim: options.claim,
        };
        self.saves.find_saves(request).await.map_err(restore_failed)
    }

    async fn fill_from_source(
        &self,
        instance: &Instance,
        id: ExecutionId,
        options: &RunOptions,
        source: &Sandbox,
    ) -> Result<WorkspaceOrigin> {
        if self.find_saves(id, options).await?.to_restore.is_some() {
            let advice = "choose another, delete that work first, or leave out from to go on from it";
            return Err(ErrorKind::Conflict.error(format!(
                "the fork would replace the saved work of its key or id: {advice}"
            )));
        }
        let copied = fork::copy_workspace(source, instance, self.saves.floor()).await;
        if copied.is_err() && source.activity().lease().is_err_and(|error| error.is_no_sandbox()) {
            return Err(Error::no_fork_source());
        }
        copied.map_err(|error| error.at_step("fork", ErrorCode::ForkFailed))?;
        let manifest = source.manifest().lock();
        Ok(WorkspaceOrigin {
            commit: manifest.commit.clone(),
            checkout_ref: manifest.checkout_ref.clone(),
            checkout: manifest.checkout.clone(),
            ..WorkspaceOrigin::default()
        })
    }

    async fn fill_workspace(
        &self,
        instance: &Arc<Instance>,
        id: ExecutionId,
        image: &Image,
        options: &RunOptions,
    ) -> Result<WorkspaceOrigin> {
        let found = self.find_saves(id, options).await?;
        let mut origin = WorkspaceOrigin::default();
        if found.passes_over_interrupted_run {
            origin.warnings.push(format!(
                "the key's saved work is restored, and not what a restart has kept of this id: GET /api/v1/workspaces/{id} has that"
            ));
        }
        let mut note = None;
        if let Some(stored) = &found.to_restore {
            let note = note.insert(self.saves.restore(stored, instance).await.map_err(restore_failed)?);
            origin.restored = Some(stored.version);
            origin.checkout_ref = note.checkout_ref.clone();
            origin.checkout = note.checkout.clone();
        }
        if let Some(checkout) = &options.checkout {
            let checked_out = self.check_out(instance, checkout, note.as_ref(), &mut origin).await;
            checked_out.map_err(|error| error.at_step("checkout", ErrorCode::CheckoutFailed))?;
        }
        let Some(note) = note else { return Ok(origin) };
        let changes = apply_folder_changes(instance, self.saves.floor()).await;
        let changes = changes.map_err(restore_failed)?;
        if let Some(warning) = note.image_warning(image.digest_or_id()) {
            origin.warnings.push(warning);
            if changes.has_applied_modules {
                let advice = "install the project's packages again if they don't fit";
                let warning = format!("its changes to node_modules now lie on this image's packages: {advice}");
                origin.warnings.push(warning);
            }
        }
        if !changes.not_applied.is_empty() {
            let folders = format!("{:.1000}", changes.not_applied.join(", "));
            origin.warnings.push(format!(
                "the saved changes to {folders} are kept but not applied: name them in writable"
            ));
        }
        Ok(origin)
    }

    /// There is a note if the workspace has been restored. A checkout that this has already is left as it is.
    async fn check_out(
        &self,
        instance: &Instance,
        checkout: &Checkout,
        note: Option<&SaveNote>,
        origin: &mut WorkspaceOrigin,
    ) -> Result<()> {
        let workspace = instance.workspace_on_host()?;
        if let Some(note) = note.filter(|_| workspace.has(&checkout.dir)) {
            let recorded = note
                .checkout
                .as_ref()
                .filter(|saved| saved.dir == checkout.dir.as_str());
            let recorded_url = recorded.map(|saved| saved.url.clone());
            let asked = checkout.clone();
            origin.commit = blocking(move || check_restored(&workspace, &asked, recorded_url.as_deref())).await?;
            origin.warnings.extend(note.ref_warning(&checkout.reference));
        } else {
            origin.commit = self.git.check_out(instance, checkout, note.is_some()).await?;
            origin.checkout_ref = Some(checkout.reference.clone());
        }
        origin.checkout = Some(CheckoutNote {
            url: checkout.url.to_string(),
            dir: checkout.dir.as_str().into(),
        });
        Ok(())
    }

    fn new_manifest(
        &self,
        instance: &Instance,
        id: ExecutionId,
        image: &Image,
        options: &RunOptions,
        origin: WorkspaceOrigin,
    ) -> Result<Manifest> {
        let writable = options.writable.clone().unwrap_or_default();
        let has_own_workdir = !writable.paths().is_empty() && image.workdir != "/";
        let default_workdir = if has_own_workdir {
            image.workdir.parse()?
        } else {
            ContainerPath::default()
        };
        let now = SystemTime::now();
        let now_in_micros = now
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros() as u64;
        // This run's save must count as newer than the one that it began from, even if a clock is wrong.
        let stamp = now_in_micros.max(origin.restored.map_or(0, |version| version.stamp + 1));
        Ok(Manifest {
            execution_id: id,
            created_at: now,
            ends_at: options.time_limit.and_then(|limit| now.checked_add(limit)),
            time_limit: options.time_limit,
            at_time_limit: options.at_time_limit,
            ignores_idleness: options.ignores_idleness,
            pause: None,
            image: image.name.clone(),
            image_id: image.id.clone(),
            image_digest: image.digest_or_id().into(),
            overlay: instance.spec.overlay.is_some(),
            writable,
            copies_writable: instance.spec.writable.iter().any(|folder| folder.is_copy),
            workdir: options.workdir.clone().unwrap_or(default_workdir),
            checkout_ref: origin.checkout_ref,
            checkout: origin.checkout,
            env_names: Some(options.env.keys().cloned().collect()),
            limits: options.limits,
            egress: options.egress.clone(),
            denied_ranges: options.denied_ranges.clone(),
            secrets: options.secrets.iter().map(|secret| secret.rule.clone()).collect(),
            commit: origin.commit,
            key: options.key.clone(),
            retain: self.saves.settings.retain.is_some(),
            version: Version {
                stamp,
                epoch: options.claim.map_or(0, |claim| claim.epoch),
            },
            restored: Some(origin.restored.unwrap_or_default()),
            labels: options.labels.clone(),
            inject_token: options.inject_token,
            token_hashes: Vec::new(),
            ended: false,
        })
    }

    async fn run_setup(&self, sandbox: &Sandbox, setup: Command, run_time_limit: Option<Duration>) -> Result<()> {
        let timeout = setup
            .timeout
            .unwrap_or(self.default_setup_timeout)
            .min(run_time_limit.unwrap_or(Duration::MAX));
        let output = sandbox.exec(setup.timeout(timeout)).await?;
        match output.exit.failure() {
            Some(failure) => Err(ErrorKind::Failed.error(failure.message).with_output(output.text)),
            None => Ok(()),
        }
    }
}

async fn check_workdir(sandbox: &Sandbox) -> Result<()> {
    let is_about_the_path = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::Invalid | ErrorKind::Forbidden);
    match sandbox.files().describe(Scope::Container, "").await {
        Ok(entry) if entry.is_dir => Ok(()),
        Err(error) if !is_about_the_path(error.kind()) => Err(error),
        _ => Err(ErrorKind::Invalid.error("invalid workdir: the sandbox has no such folder")),
    }
}

/// Gives a fork the limits and the egress rules that it does not name itself, and returns its image.
fn inherit_from(source: &Sandbox, options: &mut RunOptions) -> Result<CurrentImage> {
    source.activity().check_not_paused()?;
    if options.inherits_env {
        for (name, value) in source.own_env() {
            options.env.entry(name).or_insert(value);
        }
    }
    let manifest = source.manifest().lock();
    if options.denied_ranges.is_empty() {
        options.denied_ranges = manifest.denied_ranges.clone();
    }
    options.limits = RequestedLimits {
        memory: options.limits.memory.or(manifest.limits.memory),
        cpus: options.limits.cpus.or(manifest.limits.cpus),
        pids: options.limits.pids.or(manifest.limits.pids),
    };
    options.writable = Some(manifest.writable.clone());
    options.workdir.get_or_insert_with(|| manifest.workdir.clone());
    options.egress = options.egress.take().or_else(|| manifest.egress.clone());
    if let Some(rules) = &options.egress {
        check_secret_hosts(&options.secrets, rules)?;
    }
    // An adopted run's container knows its image only by id.
    let image = Image {
        name: manifest.image.clone(),
        digest: Some(manifest.image_digest.clone()).filter(|digest| *digest != manifest.image_id),
        ..source.instance().spec.image.clone()
    };
    Ok(CurrentImage { image, warning: None })
}

fn restore_failed(error: Error) -> Error {
    error.at_step("restore", ErrorCode::RestoreFailed)
}

pub fn create_cancelled() -> Error {
    let error = ErrorKind::Conflict.error("the sandbox was deleted while it was being created");
    error.with_code(ErrorCode::CreateCancelled)
}
