//! Runs git for a checkout, in two short-lived containers.
//!
//! The fetch job has the network, the credential and the mirror. The clone job has the mirror
//! read-only, and a folder that no run has touched.

use super::{mirrors::Mirrors, request::Checkout};
use crate::{
    disk::{DiskLimits, FreeSpace, run_within_limits},
    engine::{Image, Mount, NetworkAccess},
    error::Result,
    instance::Instance,
    model::ImageName,
    node::{ExtraCa, Images, Job, Jobs},
    task::blocking,
    workspace::{Modules, Workspace},
};
use secrecy::{ExposeSecret, SecretString};
use std::{path::Path, sync::Arc, time::Duration};

const MIRROR_IN_CONTAINER: &str = "/.sandbox/mirror";
const OUTPUT_IN_CONTAINER: &str = "/.sandbox/out";

const GIT_CONFIG: [(&str, &str); 8] = [
    ("core.hooksPath", "/dev/null"),
    // A redirect would lead past the allowlist, and take the credential along.
    ("http.followRedirects", "false"),
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "120"),
    ("gc.autoDetach", "false"),
    // Each thread counts against the limit on processes.
    ("pack.threads", "2"),
    ("init.defaultBranch", "main"),
    ("advice.detachedHead", "false"),
];

#[derive(Clone, Debug)]
pub struct GitSettings {
    pub image: ImageName,
    pub mirror_ttl: Duration,
    /// The URL of the operator's upstream proxy, which may hold a login.
    pub proxy_url: Option<SecretString>,
}

pub struct Git {
    pub settings: GitSettings,
    pub mirrors: Arc<Mirrors>,
    pub images: Arc<Images>,
    pub jobs: Jobs,
    pub extra_ca: Option<ExtraCa>,
    pub disk_limits: DiskLimits,
    pub free_space: Arc<FreeSpace>,
}

/// What the fetch found under the requested ref. Both are empty for a repository with no commit.
struct Fetched {
    commit: String,
    branch: String,
}

impl Git {
    /// Checks the repository out. Returns its commit, if it has one.
    /// Nothing may have run in the instance yet.
    pub async fn check_out(
        &self,
        instance: &Instance,
        checkout: &Checkout,
        is_restored: bool,
    ) -> Result<Option<String>> {
        let workspace = instance.workspace_on_host()?;
        let git_folder = format!("./{}/.git", checkout.dir);
        let image = self.images.current(&self.settings.image).await?.image;
        let mirror = self.mirrors.lock_for_writing(checkout.url.as_str()).await?;
        let fetch_job = self.fetch_job(&image, checkout, &mirror.folder)?;
        let mut clone_job = self.clone_job(&image, &mirror.folder)?;

        // A checkout that came with the image is updated where it is. A new one is staged, and then moved in.
        let is_in_image = !is_restored && workspace.has(&git_folder.parse()?);
        let staging = clone_job.folders.private.join("out");
        instance
            .folders
            .make_folder_like_workspace(&staging, 0o755, Some(instance.owner))?;
        let output = if is_in_image {
            &instance.folders.workspace
        } else {
            &staging
        };
        clone_job.spec.mounts.push(Mount::writable(output, OUTPUT_IN_CONTAINER));

        // To save time, each container is started or removed while the other one works.
        let (fetched, clone_job_started) =
            tokio::join!(self.fetch(&fetch_job, checkout, &mirror.folder), clone_job.start());
        if fetched.is_err() {
            // Git may still be writing to the mirror.
            let _ = fetch_job.remove_container().await;
        }
        let _read_lock = mirror.finish_writing(fetched.as_ref().err()).await;
        let clone = async {
            clone_job_started?;
            let fetched = fetched?;
            self.clone_into(&clone_job, checkout, &fetched, output).await?;
            let staged = Workspace::open(&staging, instance.owner, Modules::Plain)?;
            blocking(move || workspace.apply(&staged, None)).await?;
            Ok(Some(fetched.commit).filter(|commit| !commit.is_empty()))
        };
        let ((), commit) = tokio::join!(fetch_job.finish(), clone);
        clone_job.finish().await;
        commit
    }

    fn fetch_job(&self, image: &Image, checkout: &Checkout, mirror: &Path) -> Result<Job> {
        let mut job = self.jobs.create(image)?;
        job.spec.network = NetworkAccess::Outside;
        job.spec.mounts.push(Mount::writable(mirror, MIRROR_IN_CONTAINER));
        if let Some(extra_ca) = &self.extra_ca {
            extra_ca.add_to(&mut job.spec);
        }
        let authorization = checkout.authorization_header();
        let mut config = GIT_CONFIG.to_vec();
        if let Some(header) = &authorization {
            config.push(("http.extraHeader", header));
        }
        if let Some(url) = &self.settings.proxy_url {
            config.push(("http.proxy", url.expose_secret()));
        }
        job.env = git_environment(&config);
        job.max_file_bytes = self.disk_limits.bytes;
        Ok(job)
    }

    fn clone_job(&self, image: &Image, mirror: &Path) -> Result<Job> {
        let mut job = self.jobs.create(image)?;
        job.spec.mounts.push(Mount::read_only(mirror, MIRROR_IN_CONTAINER));
        job.env = git_environment(&GIT_CONFIG);
        job.max_file_bytes = self.disk_limits.bytes;
        Ok(job)
    }

    async fn fetch(&self, job: &Job, checkout: &Checkout, mirror: &Path) -> Result<Fetched> {
        job.start().await?;
        let script = include_str!("fetch.sh");
        let argv = [
            "sh",
            "-c",
            script,
            "fetch",
            MIRROR_IN_CONTAINER,
            checkout.url.as_str(),
            &checkout.reference,
        ];
        let output = run_within_limits(&self.free_space, self.disk_limits, mirror, job.run(&argv)).await;
        let output = output.map_err(|error| checkout.explain(error))?;
        let (commit, branch) = output
            .lines()
            .next_back()
            .and_then(|line| line.split_once(' '))
            .unwrap_or_default();
        Ok(Fetched {
            commit: commit.into(),
            branch: branch.into(),
        })
    }

    async fn clone_into(&self, job: &Job, checkout: &Checkout, fetched: &Fetched, output: &Path) -> Result<()> {
        let script = include_str!("clone.sh");
        let url = checkout.url.as_str();
        let target = format!("{OUTPUT_IN_CONTAINER}/{}", checkout.dir);
        let argv = [
            "sh",
            "-c",
            script,
            "clone",
            MIRROR_IN_CONTAINER,
            url,
            &target,
            &fetched.commit,
            &fetched.branch,
        ];
        run_within_limits(&self.free_space, self.disk_limits, output, job.run(&argv)).await?;
        Ok(())
    }
}

/// The configuration goes into variables, so that the credential is in no file and on no command line.
fn git_environment(config: &[(&str, &str)]) -> Vec<String> {
    let mut env = vec![format!("GIT_CONFIG_COUNT={}", config.len())];
    env.extend(
        [
            "HOME=/tmp",
            "GIT_TERMINAL_PROMPT=0",
            "GIT_ALLOW_PROTOCOL=http:https:file",
        ]
        .map(str::to_owned),
    );
    for (index, (key, value)) in config.iter().enumerate() {
        env.push(format!("GIT_CONFIG_KEY_{index}={key}"));
        env.push(format!("GIT_CONFIG_VALUE_{index}={value}"));
    }
    env
}
