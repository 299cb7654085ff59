//! Looks at images and pulls them.

use super::{
    EngineClient, Image,
    connection::{found, translate},
    facts::Facts,
};
use crate::{
    error::{ErrorKind, Result},
    model::{ImageName, sha256},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bollard::{
    auth::DockerCredentials,
    models::ImageInspect,
    query_parameters::{CreateImageOptions, RemoveImageOptions, TagImageOptions},
};
use futures::StreamExt;
use serde::Deserialize;
use std::{collections::HashMap, path::PathBuf, time::Duration};
use tokio::time::{Instant, timeout};

const IN_USE_REPOSITORY: &str = "sandbox-executor-in-use";
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);
/// Once data flows, a long silence is more likely the unpacking of a large layer.
const UNPACK_TIMEOUT: Duration = Duration::from_secs(600);

impl EngineClient {
    pub(super) async fn inspect_image(&self, name: &ImageName) -> Result<Option<Image>> {
        let inspect = self.connection.api.inspect_image(name.as_str());
        let Some(image) = found(self.connection.call("inspect the image", inspect).await)? else {
            return Ok(None);
        };
        let digest = registry_digest(name, &image, &self.connection.facts);
        let config = image.config.unwrap_or_default();
        Ok(image.id.map(|id| Image {
            id,
            name: name.as_str().into(),
            digest,
            has_healthcheck: config.healthcheck.is_some(),
            has_locale: config.env.iter().flatten().any(|pair| pair.starts_with("LANG=")),
            volumes: config.volumes.unwrap_or_default(),
            workdir: config.working_dir.unwrap_or_default(),
            labels: config.labels.unwrap_or_default(),
        }))
    }

    /// containerd's store drops an image that has lost its last name, even while containers run on it. Their
    /// sandboxes could then not be restarted or adopted, so such an image gets a name of this host's own.
    pub(super) async fn add_in_use_tag(&self, id: &str) -> Result<()> {
        if !self.connection.facts.has_containerd_store {
            return Ok(());
        }
        // If this tag were the image's only name, removing it later would delete the operator's image.
        let inspect = self.connection.api.inspect_image(id);
        let image = self.connection.call("inspect the image", inspect).await?;
        if image.repo_tags.unwrap_or_default().is_empty() {
            return Ok(());
        }
        let options = TagImageOptions {
            repo: Some(IN_USE_REPOSITORY.into()),
            tag: Some(self.in_use_tag(id)),
        };
        let tag = self.connection.api.tag_image(id, Some(options));
        self.connection.call("name the image", tag).await
    }

    pub(super) async fn remove_in_use_tag(&self, id: &str) -> Result<()> {
        if !self.connection.facts.has_containerd_store {
            return Ok(());
        }
        let name = format!("{IN_USE_REPOSITORY}:{}", self.in_use_tag(id));
        let remove = self
            .connection
            .api
            .remove_image(&name, None::<RemoveImageOptions>, None);
        found(self.connection.call("remove the image's name", remove).await).map(drop)
    }

    /// A tag has at most 128 characters, so the host id is hashed.
    fn in_use_tag(&self, id: &str) -> String {
        format!(
            "{}-{}",
            id.trim_start_matches("sha256:"),
            sha256(self.host_id.as_bytes())
        )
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

/// The image's digest in the registry that its name points to, if it came from there.
pub(super) fn registry_digest(name: &ImageName, image: &ImageInspect, facts: &Facts) -> Option<String> {
    if let Some(digest) = name.digest() {
        return Some(digest.into());
    }
    // Podman gives what it has built a digest too, under `localhost/`.
    let is_as_named = |repository: &str| {
        let is_same = repository == name.full_repository()
            || format!("/{repository}").ends_with(&format!("/{}", name.repository()));
        is_same && !repository.starts_with("localhost/")
    };
    // containerd's store gives every image a digest under each of its names.
    let may_be_pulled = match &image.identity {
        _ if !facts.has_containerd_store => true,
        Some(identity) => {
            let mut sources = identity.pull.iter().flatten();
            sources.any(|source| source.repository.as_deref().is_some_and(is_as_named))
        }
        // Nothing tells where it is from. With a short name, a pull could replace it with a stranger's image.
        None => name.repository() == name.full_repository(),
    };
    let entries = image.repo_digests.iter().flatten();
    let (_, digest) = entries
        .filter_map(|entry| entry.split_once('@'))
        .find(|(repository, _)| is_as_named(repository))?;
    (may_be_pulled && name.tag() != "local").then(|| digest.into())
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
