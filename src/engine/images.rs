//! Looks at images and pulls them.

use super::{
    EngineClient, Image,
    connection::{found, translate},
};
use crate::{
    error::{ErrorKind, Result},
    model::ImageName,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bollard::{auth::DockerCredentials, query_parameters::CreateImageOptions};
use futures::StreamExt;
use serde::Deserialize;
use std::{collections::HashMap, path::PathBuf, time::Duration};
use tokio::time::{Instant, timeout};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);
/// Once data flows, a long silence is more likely the unpacking of a large layer.
const UNPACK_TIMEOUT: Duration = Duration::from_secs(600);

impl EngineClient {
    pub(super) async fn inspect_image(&self, name: &ImageName) -> Result<Option<Image>> {
        let inspect = self.connection.api.inspect_image(name.as_str());
        let Some(image) = found(self.connection.call("inspect the image", inspect).await)? else {
            return Ok(None);
        };
        // Podman gives what it has built a digest too, under `localhost/`.
        let is_pulled_as_named = |repository: &str| {
            let is_same = repository == name.full_repository()
                || format!("/{repository}").ends_with(&format!("/{}", name.repository()));
            is_same && !repository.starts_with("localhost/")
        };
        let digests = image
            .repo_digests
            .iter()
            .flatten()
            .filter_map(|entry| entry.split_once('@'));
        let digest = digests
            .filter(|(repository, _)| is_pulled_as_named(repository))
            .map(|(_, digest)| digest)
            .next();
        Ok(image.id.map(|id| Image {
            id,
            name: name.as_str().into(),
            digest: name
                .digest()
                .or(digest.filter(|_| name.tag() != "local"))
                .map(Into::into),
            has_healthcheck: image.config.as_ref().is_some_and(|config| config.healthcheck.is_some()),
            volumes: image.config.and_then(|config| config.volumes).unwrap_or_default(),
        }))
    }

    pub(super) async fn pull_image(&self, name: &ImageName, mut time_limit: Duration) -> Result<()> {
        // An empty tag would pull every tag.
        let from_image = Some(name.repository().into());
        let tag = Some(name.digest().unwrap_or(name.tag()).into());
        let credentials = credentials(&self.settings.auth_files, &name.full_repository());
        let options = CreateImageOptions {
            from_image,
            tag,
            ..CreateImageOptions::default()
        };
        let mut messages = self.connection.api.create_image(Some(options), None, credentials);

        let mut layers = HashMap::new();
        let mut logged = Instant::now();
        let silent = |_| ErrorKind::Failed.error("the registry does not answer");
        while let Some(message) = timeout(time_limit, messages.next()).await.map_err(silent)? {
            let message = message.map_err(translate)?;
            if let Some(error) = message.error_detail {
                return Err(ErrorKind::Failed.error(error.message.unwrap_or_default()));
            }
            if let Some(bytes) = message.progress_detail.and_then(|detail| detail.current) {
                layers.insert(message.id, bytes);
                time_limit = UNPACK_TIMEOUT;
            }
            if logged.elapsed() > PROGRESS_INTERVAL {
                let megabytes = layers.values().sum::<i64>() / 1_000_000;
                tracing::info!(
                    image = name.as_str(),
                    layers = layers.len(),
                    megabytes,
                    status = message.status,
                    "pulling"
                );
                logged = Instant::now();
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct AuthFile {
    auths: HashMap<String, Login>,
}

#[derive(Deserialize)]
struct Login {
    auth: Option<String>,
    identitytoken: Option<String>,
}

/// The most specific login of the first file that has one. Read at each pull, since tokens are renewed.
pub(super) fn credentials(files: &[PathBuf], repository: &str) -> Option<DockerCredentials> {
    let logins_for = |file: &PathBuf| {
        let file: AuthFile = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
        let fitting = file.auths.into_iter().filter(|(place, login)| {
            let place = place.rsplit("://").next().unwrap_or_default().trim_end_matches('/');
            let place = place
                .trim_end_matches("/v1")
                .trim_end_matches("/v2")
                .replace("index.docker.io", "docker.io");
            format!("{repository}/").starts_with(&format!("{place}/"))
                && (login.auth.is_some() || login.identitytoken.is_some())
        });
        fitting.max_by_key(|(place, _)| place.len()).map(|(_, login)| login)
    };
    let Login { auth, identitytoken } = files.iter().find_map(logins_for)?;
    let pair = auth
        .and_then(|auth| String::from_utf8(BASE64_STANDARD.decode(auth).ok()?).ok())
        .unwrap_or_default();
    let (username, password) = pair
        .split_once(':')
        .map(|(user, password)| (user.into(), password.into()))
        .unzip();
    let serveraddress = repository.split('/').next().map(Into::into);
    Some(DockerCredentials {
        username,
        password,
        identitytoken,
        serveraddress,
        ..DockerCredentials::default()
    })
}
