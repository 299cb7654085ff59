//! The handle of one sandbox, which is the front of its parts.

use super::{
    connections::Connections, container_files::ListOptions, download::Download, files::Files, lifetime::Lifetime,
    ports::Ports, tokens::RunTokens, upload::Upload, watches::Watches,
};
use crate::{
    activity::Activity,
    disk::DiskAccount,
    egress::{Rule, Secret, SecretValue},
    error::{ErrorCode, ErrorKind, Result},
    exec::{Execution, Executor, Output, TrackedCommands},
    history::Recorder,
    instance::{Instance, no_egress},
    model::{Command, Exclusions, ExecutionId, Scope},
    persist::LiveManifest,
    remotion,
    workspace::{Entry, MAX_LISTED, Workspace},
};
use bytes::Bytes;
use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::SystemTime,
};

/// The largest `package.json` or lockfile that is read for its version of Remotion.
const MAX_PROJECT_FILE_BYTES: u64 = 8 << 20;

/// One run's container and workspace. Clones refer to the same sandbox. Dropping them does not end
/// it: [`Sandboxes::destroy`](crate::Sandboxes::destroy) and idleness do.
#[derive(Clone)]
pub struct Sandbox {
    parts: Arc<SandboxParts>,
}

/// What a sandbox consists of. `manager/assembly.rs` makes the parts.
pub struct SandboxParts {
    pub instance: Arc<Instance>,
    pub activity: Arc<Activity>,
    pub manifest: Arc<LiveManifest>,
    pub disk: Arc<DiskAccount>,
    pub executor: Arc<Executor>,
    pub tracked_commands: Arc<TrackedCommands>,
    pub files: Files,
    pub watches: Watches,
    pub lifetime: Arc<Lifetime>,
    pub connections: Connections,
    pub ports: Ports,
    pub tokens: RunTokens,
    pub recorder: Recorder,
    /// Whether an earlier daemon created it.
    pub is_adopted: bool,
    /// Whether its egress proxy has been started.
    pub has_proxy: AtomicBool,
    /// Whether it has a network that leads outside, which no egress rule narrows.
    pub has_open_network: bool,
    /// Says that the image could not be pulled, so that the local copy is used.
    pub warning: Option<String>,
}

impl Sandbox {
    pub(crate) fn new(parts: SandboxParts) -> Self {
        Self { parts: Arc::new(parts) }
    }

    /// The sandbox's own id, which no other sandbox ever has.
    pub fn id(&self) -> &str {
        self.parts.instance.folders.id()
    }

    /// The id that it was created under.
    pub fn execution_id(&self) -> ExecutionId {
        self.parts.manifest.lock().execution_id
    }

    /// The container's name on the engine.
    pub fn container_name(&self) -> &str {
        &self.parts.instance.spec.name
    }

    /// The workspace on the host. Untrusted code controls what is in it, and its `node_modules` may
    /// look empty from there, so use this type's own file methods.
    pub fn workspace_path(&self) -> &Path {
        &self.parts.instance.folders.workspace
    }

    /// When it was handed to its run.
    pub fn created_at(&self) -> SystemTime {
        self.parts.manifest.lock().created_at
    }

    /// When a create, command or file operation was last carried out.
    pub fn last_activity(&self) -> SystemTime {
        self.parts.activity.last()
    }

    /// Runs a command to its end. Dropping the future cancels it.
    pub async fn exec(&self, command: Command) -> Result<Output> {
        let (_, output) = self.parts.tracked_commands.run(command).await?;
        Ok(output)
    }

    /// Starts a command whose output is read as it comes.
    pub fn spawn(&self, command: Command) -> Result<Execution> {
        self.parts.tracked_commands.spawn(command)
    }

    /// Adds npm packages to the project.
    pub async fn install(&self, packages: &[String]) -> Result<Output> {
        let read_project = |workspace: &Arc<Workspace>| {
            Ok(remotion::Project::read(|path| {
                workspace.text(path, MAX_PROJECT_FILE_BYTES)
            }))
        };
        let project = self.parts.instance.with_workspace(read_project).await?;
        let command = remotion::install_command(packages, &project)?;
        if !self.parts.has_proxy.load(Ordering::Relaxed) && !self.parts.has_open_network {
            let advice = "this sandbox has no way out to a registry: add the package to template/package.json and \
                          rebuild the runtime image, or allow egress with SANDBOX_NPM_REGISTRY or SANDBOX_NETWORK_EGRESS=true";
            return Err(ErrorKind::Conflict.error(advice).with_code(ErrorCode::NoEgress));
        }
        let (_, output) = self.parts.tracked_commands.run_unchecked(command).await?;
        Ok(output)
    }

    /// The entries of a folder, by name.
    pub async fn list(&self, path: &str) -> Result<Vec<Entry>> {
        self.list_all(path, false).await
    }

    /// All entries below a folder, by path. It goes into no link and no `node_modules`.
    pub async fn list_tree(&self, path: &str) -> Result<Vec<Entry>> {
        self.list_all(path, true).await
    }

    async fn list_all(&self, path: &str, is_recursive: bool) -> Result<Vec<Entry>> {
        let options = ListOptions {
            is_recursive,
            exclusions: Exclusions::default(),
            max_entries: MAX_LISTED,
        };
        self.parts.files.list(Scope::Workspace, path, options).await
    }

    /// Removes a file, link or tree. It is no error if there is none.
    pub async fn remove(&self, path: &str) -> Result<()> {
        self.parts.files.remove(Scope::Workspace, path).await
    }

    /// Opens a file of up to `SANDBOX_MAX_RENDER_BYTES` for reading.
    pub async fn download(&self, path: &str) -> Result<Download> {
        self.parts.files.download(Scope::Workspace, path).await
    }

    /// Begins to write a file, and the folders above it. Nothing changes before [`Upload::commit`].
    pub async fn upload(&self, path: &str) -> Result<Upload> {
        self.parts.files.upload(Scope::Workspace, path).await
    }

    /// Writes a whole file, all or nothing.
    pub async fn write(&self, path: &str, content: impl Into<Bytes>) -> Result<()> {
        self.upload(path).await?.write(content.into()).await?.commit().await
    }

    pub(crate) fn timeout_warning(&self, command: &Command) -> Option<String> {
        self.parts.executor.settings.timeout_warning(command)
    }

    /// Replaces the value of one of the run's secrets.
    pub(crate) async fn put_secret(&self, name: &str, value: &SecretString) -> Result<()> {
        let secrets = self.parts.manifest.lock().secrets.clone();
        let rule = secrets.into_iter().find(|rule| rule.name == name);
        let rule = rule.ok_or_else(|| {
            ErrorKind::NotFound.error("secret not found: only those given at the create can be replaced")
        })?;
        let value = rule.parse_value(value);
        let value = value.map_err(|why| ErrorKind::Invalid.error(format!("invalid value: {why}")))?;
        self.send_secret(name, value).await
    }

    async fn send_secret(&self, name: &str, value: SecretString) -> Result<()> {
        self.parts.recorder.mask.add([value.expose_secret()]);
        let proxy = self.parts.instance.egress_proxy.as_ref().ok_or_else(no_egress)?;
        proxy
            .put_secret(SecretValue {
                name: name.into(),
                value,
            })
            .await?;
        self.parts.executor.environment.note_supplied(name);
        Ok(())
    }

    /// The rules must have been checked. Later commands get the variables, unless the run has its own of those names.
    pub(crate) async fn replace_egress(
        &self,
        rules: Option<Vec<Rule>>,
        denied_ranges: Vec<IpNet>,
        proxy_variables: BTreeMap<String, SecretString>,
    ) -> Result<()> {
        let SandboxParts {
            instance,
            activity,
            manifest,
            executor,
            has_proxy,
            ..
        } = &*self.parts;
        let _lease = activity.lease()?;
        // This comes first, so that no fork or later daemon goes by the old rules if the proxy fails to start.
        manifest.lock().egress = rules.clone();
        manifest.lock().denied_ranges = denied_ranges.clone();
        let written = manifest.write().await;
        if let Some(proxy) = &instance.egress_proxy {
            proxy.replace_rules(rules, denied_ranges, &activity.ended).await?;
            has_proxy.store(true, Ordering::Relaxed);
            let environment = &executor.environment;
            for (name, value) in proxy_variables
                .iter()
                .filter(|(name, _)| environment.get(name).is_none())
            {
                environment.set(name, value);
            }
        }
        written
    }

    /// The variables that its create has given it.
    pub(crate) fn own_env(&self) -> Vec<(String, SecretString)> {
        let names = self.parts.manifest.lock().env_names.clone().unwrap_or_default();
        let with_value = |name: String| self.parts.executor.environment.get(&name).map(|value| (name, value));
        names.into_iter().filter_map(with_value).collect()
    }

    pub(crate) fn has_open_network(&self) -> bool {
        self.parts.has_open_network
    }

    pub(crate) fn lifetime(&self) -> &Arc<Lifetime> {
        &self.parts.lifetime
    }

    pub(crate) fn watches(&self) -> &Watches {
        &self.parts.watches
    }

    pub(crate) fn is_adopted(&self) -> bool {
        self.parts.is_adopted
    }

    /// Takes from a repeated create the values that the run has lost in its adoption, and no others.
    pub(crate) async fn supply_again(&self, env: &BTreeMap<String, SecretString>, secrets: &[Secret]) -> Result<()> {
        let environment = &self.parts.executor.environment;
        let own_names = self.parts.manifest.lock().env_names.clone();
        for (name, value) in env {
            let is_awaited = |own_names: &Vec<String>| own_names.contains(name) && environment.is_missing(name);
            if own_names.as_ref().is_none_or(is_awaited) {
                self.parts.recorder.mask.add([value.expose_secret()]);
                environment.set(name, value);
            }
        }
        let own_rules = self.parts.manifest.lock().secrets.clone();
        for Secret { rule, value } in secrets
            .iter()
            .filter(|secret| environment.is_missing(&secret.rule.name))
        {
            // A value must not be used for other requests than those that it has come with.
            if own_rules.iter().any(|own| own.is_for_the_same_use(rule)) {
                self.send_secret(&rule.name, value.clone()).await?;
            }
        }
        Ok(())
    }

    pub(crate) fn instance(&self) -> &Arc<Instance> {
        &self.parts.instance
    }

    pub(crate) fn activity(&self) -> &Arc<Activity> {
        &self.parts.activity
    }

    pub(crate) fn manifest(&self) -> &Arc<LiveManifest> {
        &self.parts.manifest
    }

    pub(crate) fn disk(&self) -> &Arc<DiskAccount> {
        &self.parts.disk
    }

    pub(crate) fn tracked_commands(&self) -> &Arc<TrackedCommands> {
        &self.parts.tracked_commands
    }

    pub(crate) fn files(&self) -> &Files {
        &self.parts.files
    }

    pub(crate) fn connections(&self) -> &Connections {
        &self.parts.connections
    }

    pub(crate) fn ports(&self) -> &Ports {
        &self.parts.ports
    }

    pub(crate) fn tokens(&self) -> &RunTokens {
        &self.parts.tokens
    }

    pub(crate) fn recorder(&self) -> &Recorder {
        &self.parts.recorder
    }

    pub(crate) fn warning(&self) -> Option<&str> {
        self.parts.warning.as_deref()
    }
}
