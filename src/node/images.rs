//! Finds images, and pulls them when the operator's policy says so.

use super::shared_lookup::SharedLookup;
use crate::{
    engine::{Engine, Image},
    error::{Error, ErrorCode, ErrorKind, Result},
    model::ImageName,
    task::{SharedTask, Tasks, lock},
};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tracing::Instrument;

/// How long a registry may be silent if there is a local copy to fall back on.
const TIMEOUT_WITH_LOCAL_COPY: Duration = Duration::from_secs(20);
const TIMEOUT_WITHOUT_LOCAL_COPY: Duration = Duration::from_secs(120);
/// Runs that have a local copy reuse a failed pull for this long, so that they don't each wait for the registry.
const FAILURE_CACHE_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct ImageSettings {
    pub default: ImageName,
    pub pull: PullPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullPolicy {
    /// Pulls every time, except for a local image that was named by its digest or was built here.
    Auto,
    Always,
    Missing,
    Never,
}

pub struct CurrentImage {
    pub image: Image,
    /// Says that the pull failed, so that this local copy may be out of date.
    pub warning: Option<String>,
}

pub struct Images {
    settings: ImageSettings,
    engine: Arc<dyn Engine>,
    tasks: Tasks,
    /// Callers that need the same image share one pull.
    pulls: Mutex<HashMap<ImageName, SharedTask<()>>>,
    /// Each create looks its image up. Podman takes about 10 ms for that, which would be most of a burst from the pool.
    default_lookup: SharedLookup<Option<Image>>,
}

impl Images {
    pub fn new(settings: ImageSettings, engine: Arc<dyn Engine>, tasks: Tasks) -> Arc<Self> {
        Arc::new(Self {
            settings,
            engine,
            tasks,
            pulls: Mutex::default(),
            default_lookup: SharedLookup::new(),
        })
    }

    pub fn default_name(&self) -> &ImageName {
        &self.settings.default
    }

    /// Returns the local copy of `SANDBOX_IMAGE`.
    pub async fn local_default(&self) -> Result<Image> {
        self.local(self.default_name()).await
    }

    /// Returns the local copy of an image, and never pulls.
    pub async fn local(&self, name: &ImageName) -> Result<Image> {
        self.look_up(name).await?.ok_or_else(|| missing(name, "pull it"))
    }

    async fn look_up(&self, name: &ImageName) -> Result<Option<Image>> {
        if name == self.default_name() {
            self.default_lookup.run(self.engine.image(name)).await
        } else {
            self.engine.image(name).await
        }
    }

    /// Returns an image, after pulling it if the policy says so.
    pub async fn current(self: &Arc<Self>, name: &ImageName) -> Result<CurrentImage> {
        let without_warning = |image| CurrentImage { image, warning: None };
        let local = match (self.settings.pull, self.look_up(name).await?) {
            (PullPolicy::Missing | PullPolicy::Never, Some(local)) => return Ok(without_warning(local)),
            (PullPolicy::Auto, Some(local)) if name.digest().is_some() || local.digest.is_none() => {
                return Ok(without_warning(local));
            }
            (PullPolicy::Never, None) => return Err(missing(name, "pull it, since SANDBOX_PULL is never")),
            (PullPolicy::Auto, None) if name.tag() == "local" => return Err(missing(name, "load it")),
            (_, local) => local,
        };
        let Err(error) = self.join_pull(name, local.is_some()).await else {
            return self.local(name).await.map(without_warning);
        };
        if error.kind() == ErrorKind::Unavailable {
            return Err(error);
        }
        let image = local.ok_or_else(|| missing(name, &format!("see why it can't be pulled ({error})")))?;
        let warning = format!(
            "using the local copy of {}, which can't be pulled: {error}",
            name.as_str()
        );
        tracing::warn!("{}", warning.escape_debug());
        Ok(CurrentImage {
            image,
            warning: Some(warning),
        })
    }

    /// Returns the pull of that image that is under way, or starts one.
    fn join_pull(self: &Arc<Self>, name: &ImageName, has_local_copy: bool) -> SharedTask<()> {
        let start = || {
            self.tasks
                .spawn_shared(self.clone().pull(name.clone(), has_local_copy).in_current_span())
        };
        lock(&self.pulls).entry(name.clone()).or_insert_with(start).clone()
    }

    async fn pull(self: Arc<Self>, name: ImageName, has_local_copy: bool) -> Result<()> {
        let timeout = if has_local_copy {
            TIMEOUT_WITH_LOCAL_COPY
        } else {
            TIMEOUT_WITHOUT_LOCAL_COPY
        };
        let finished = self
            .tasks
            .stopping
            .run_until_cancelled(self.engine.pull(&name, timeout))
            .await;
        let result = finished.unwrap_or_else(|| Err(Error::stopping()));
        tracing::info!(image = name.as_str(), succeeded = result.is_ok(), "pull ended");

        let registry_failed = result
            .as_ref()
            .is_err_and(|error| error.kind() != ErrorKind::Unavailable);
        if has_local_copy && registry_failed {
            tokio::spawn(async move {
                tokio::time::sleep(FAILURE_CACHE_TIME).await;
                lock(&self.pulls).remove(&name);
            });
        } else {
            lock(&self.pulls).remove(&name);
        }
        result
    }
}

fn missing(name: &ImageName, advice: &str) -> Error {
    let name = name.as_str();
    let message = format!("the engine has no image {name}: build it with `sandbox-executor image build`, or {advice}");
    ErrorKind::Setup.error(message).with_code(ErrorCode::NoImage)
}
