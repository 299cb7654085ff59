//! Turns a started instance into a sandbox, for a new run or for an adopted one.

use super::{
    network_variables::{Variables, offline_variables, proxy_variables, secret_variables},
    recording,
};
use crate::{
    activity::Activity,
    disk::DiskWatcher,
    egress::SecretValue,
    error::{ErrorCode, Result},
    exec::{ExecSettings, Executor, Journals, PreviewServer, RemotionTools, RunEnvironment, TrackedCommands},
    history::Recorder,
    instance::Instance,
    metrics::Metrics,
    node::ProjectQuotas,
    persist::{LiveManifest, Manifest},
    sandbox::{
        ConnectionLimit, Connections, ContainerFiles, FileSettings, Files, HostTransfers, Lifetime, Ports, RunTokens,
        Sandbox, SandboxParts, Transfers, Watches, add_token,
    },
    task::{Tasks, run_span},
};
use secrecy::ExposeSecret;
use std::sync::Arc;

/// A quota lies this far above the disk limit. A sandbox that has filled it is then past its limit, so the
/// watchdog stops it with `DISK_LIMIT`.
const QUOTA_MARGIN: u64 = 1 << 20;

/// What a caller gives a run that is never written to disk. An adopted run has none of it.
#[derive(Default)]
pub struct Confidential {
    pub env: Variables,
    pub secret_values: Vec<SecretValue>,
}

pub struct Assembler {
    pub exec_settings: Arc<ExecSettings>,
    pub file_settings: FileSettings,
    /// Whether the operator gives sandboxes a network.
    pub has_network: bool,
    /// Whether that network leads outside.
    pub has_open_network: bool,
    pub disk_watcher: Arc<DiskWatcher>,
    pub quotas: Option<Arc<ProjectQuotas>>,
    pub journals: Arc<Journals>,
    pub transfers: HostTransfers,
    pub connections: ConnectionLimit,
    pub metrics: Arc<Metrics>,
    pub tasks: Tasks,
}

impl Assembler {
    /// Starts the run's egress proxy, and makes the parts of its sandbox.
    pub async fn assemble(
        &self,
        instance: Arc<Instance>,
        mut manifest: Manifest,
        confidential: Option<Confidential>,
        warning: Option<String>,
        recorder: Recorder,
    ) -> Result<Sandbox> {
        recording::attach(&recorder, &instance, &manifest);
        let is_adopted = confidential.is_none();
        let confidential = confidential.unwrap_or_default();
        let secret_names = manifest.secrets.iter().map(|rule| &rule.name);
        let given_names = manifest.env_names.iter().flatten().chain(secret_names);
        let missing_names = given_names.filter(|_| is_adopted).cloned().collect();
        let mut has_proxy = false;
        if let Some(proxy) = &instance.egress_proxy {
            let enabled = proxy.enable(
                manifest.egress.clone(),
                manifest.denied_ranges.clone(),
                manifest.secrets.clone(),
                confidential.secret_values,
            );
            let enabled = enabled.await;
            has_proxy = enabled.map_err(|error| error.at_step("starting the egress proxy", ErrorCode::EgressFailed))?;
        }
        let mut env = if has_proxy { proxy_variables() } else { Variables::new() };
        // An internal network may have a registry on it.
        let is_offline = !has_proxy && !self.has_network;
        if is_offline {
            env.extend(offline_variables());
        }
        if has_proxy && !manifest.secrets.is_empty() {
            env.extend(secret_variables(&manifest.secrets));
        }
        env.extend(confidential.env);
        if manifest.inject_token {
            let token = add_token(&mut manifest);
            recorder.mask.add([token.expose_secret()]);
            env.insert("SANDBOX_RUN_TOKEN".into(), token);
        }

        let workdir = manifest.workdir.clone();
        let span = run_span(manifest.execution_id);
        let manifest = LiveManifest::new(manifest, instance.folders.clone());
        let activity = Activity::new(self.tasks.stopping.child_token());
        let disk = self
            .disk_watcher
            .open_account(instance.clone(), activity.ended.clone(), span.clone());
        // The limit is set after the restore, which may exceed it.
        if let Some(quotas) = &self.quotas {
            quotas.set_limit(&instance.folders.workspace, disk.limits.bytes + QUOTA_MARGIN)?;
        }
        let preview_server = PreviewServer::of(&instance, &disk, &activity, &self.tasks)
            .filter(|_| self.exec_settings.uses_preview_server);
        let executor = Arc::new(Executor {
            tools: RemotionTools::new(instance.clone(), disk.clone(), preview_server, self.metrics.clone()),
            settings: self.exec_settings.clone(),
            environment: RunEnvironment::new(env, missing_names),
            workdir: workdir.clone(),
            is_offline,
            instance: instance.clone(),
            activity: activity.clone(),
            disk: disk.clone(),
            metrics: self.metrics.clone(),
            tasks: self.tasks.clone(),
            span,
        });
        let container_files = ContainerFiles {
            instance: instance.clone(),
            disk: disk.clone(),
            sandbox_ended: activity.ended.clone(),
        };
        let watches = Watches {
            container: container_files.clone(),
            workdir: workdir.clone(),
            activity: activity.clone(),
            by_id: Default::default(),
        };
        let files = Files {
            settings: self.file_settings,
            workdir,
            container: container_files,
            instance: instance.clone(),
            activity: activity.clone(),
            disk: disk.clone(),
            transfers: Transfers::new(self.transfers.clone()),
            metrics: self.metrics.clone(),
        };
        let connections = Connections::new(activity.clone(), self.connections.clone());
        let tracked_commands = TrackedCommands::new(
            executor.clone(),
            self.journals.clone(),
            recorder.clone(),
            self.tasks.clone(),
        );
        Ok(Sandbox::new(SandboxParts {
            lifetime: Arc::new(Lifetime {
                instance: instance.clone(),
                activity: activity.clone(),
                manifest: manifest.clone(),
                commands: tracked_commands.clone(),
                disk: disk.clone(),
                tasks: self.tasks.clone(),
                current_pause: Default::default(),
            }),
            tracked_commands,
            watches,
            ports: Ports {
                instance: instance.clone(),
                connections: connections.clone(),
                sandbox_ended: activity.ended.clone(),
            },
            connections,
            tokens: RunTokens::new(manifest.clone()),
            recorder,
            is_adopted,
            has_proxy: has_proxy.into(),
            has_open_network: self.has_open_network,
            instance,
            activity,
            manifest,
            disk,
            executor,
            files,
            warning,
        }))
    }
}
