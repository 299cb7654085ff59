//! When an image is pulled.

use super::host::Ground;
use crate::{
    engine::Image,
    error::{Doing, Error, ErrorCode, ErrorKind, Result},
    model::ImageName,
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

/// For a registry's first answer, with and without a local copy to fall back on.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(20), Duration::from_secs(120));
/// How long a failure stands for later runs that have a local copy, so that not each of them waits for it.
const FAILURE_MEMORY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pull {
    /// Always, but for an image that is here and was named by its digest or built here.
    Auto,
    Always,
    Missing,
    Never,
}

#[derive(Default)]
pub struct Pulls(Mutex<HashMap<ImageName, Shared<BoxFuture<'static, Result<()>>>>>);

impl Ground {
    pub async fn local_image(&self, name: &ImageName) -> Result<Image> {
        self.engine.image(name).await?.ok_or_else(|| missing(name, "pull it"))
    }

    /// The image as it is now, and a warning if that could not be found out.
    pub async fn current_image(self: &Arc<Self>, name: &ImageName) -> Result<(Image, Option<String>)> {
        let local = self.engine.image(name).await?;
        match (self.settings.pull, local) {
            (Pull::Missing | Pull::Never, Some(local)) => Ok((local, None)),
            (Pull::Auto, Some(local)) if name.digest().is_some() || local.digest.is_none() => Ok((local, None)),
            (Pull::Never, None) => Err(missing(name, "pull it, since SANDBOX_PULL is never")),
            (Pull::Auto, None) if name.tag() == "local" => Err(missing(name, "load it")),
            (_, local) => match (self.pull(name, local.is_some()).await, local) {
                (Ok(()), _) => Ok((self.local_image(name).await?, None)),
                (Err(error), _) if error.kind() == ErrorKind::Unavailable => Err(error),
                (Err(error), Some(local)) => {
                    let warning = format!("using the local copy of {}, which can't be pulled: {error}", name.as_str());
                    tracing::warn!("{}", warning.escape_debug());
                    Ok((local, Some(warning)))
                }
                (Err(error), None) => Err(missing(name, &format!("see why it can't be pulled ({error})"))),
            },
        }
    }

    async fn pull(self: &Arc<Self>, name: &ImageName, has_copy: bool) -> Result<()> {
        let begin = || {
            let (ground, name) = (self.clone(), name.clone());
            let pull = async move {
                let pull = ground.engine.pull(&name, if has_copy { PATIENCE.0 } else { PATIENCE.1 });
                let result = ground.stopping.run_until_cancelled(pull).await.unwrap_or_else(|| Err(Error::stopping()));
                tracing::info!(image = name.as_str(), succeeded = result.is_ok(), "pull ended");
                let remember = has_copy && result.as_ref().is_err_and(|error| error.kind() != ErrorKind::Unavailable);
                let forget = move || drop(lock(&ground.pulls.0).remove(&name));
                if remember {
                    drop(tokio::spawn(tokio::time::sleep(FAILURE_MEMORY).map(move |()| forget())))
                } else {
                    forget()
                }
                result
            };
            self.tasks.spawn(pull.in_current_span()).map(|joined| joined.doing("pull")?).boxed().shared()
        };
        let pull = lock(&self.pulls.0).entry(name.clone()).or_insert_with(begin).clone();
        pull.await
    }
}

fn missing(name: &ImageName, advice: &str) -> Error {
    let name = name.as_str();
    ErrorKind::Setup
        .error(format!("the engine has no image {name}: build it with `sandbox-executor image build`, or {advice}"))
        .with_code(ErrorCode::NoImage)
}
