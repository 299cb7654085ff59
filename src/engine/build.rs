//! Builds and names images, for the command line.

use super::{EngineClient, connection::translate, images::credentials};
use crate::{
    error::{ErrorKind, Result},
    model::ImageName,
};
use bollard::query_parameters::{BuildImageOptions, TagImageOptions};
use futures::StreamExt;
use std::{collections::HashMap, time::Duration};

pub struct Build<'a> {
    /// A tar.
    pub context: Vec<u8>,
    pub dockerfile: &'a str,
    pub name: &'a ImageName,
    pub base: Option<&'a ImageName>,
    pub network: Option<&'a str>,
    pub arguments: HashMap<String, String>,
}

impl EngineClient {
    /// `show` gets what the build prints.
    pub async fn build(&self, build: Build<'_>, mut show: impl FnMut(&str)) -> Result<()> {
        let Build {
            context,
            dockerfile,
            name,
            base,
            network,
            mut arguments,
        } = build;
        arguments.extend(base.map(|base| ("BASE_IMAGE".into(), base.as_str().into())));
        let options = BuildImageOptions {
            dockerfile: dockerfile.into(),
            t: Some(format!("{}:{}", name.full_repository(), name.tag())),
            buildargs: Some(arguments),
            networkmode: network.map(Into::into),
            rm: true,
            forcerm: true,
            ..BuildImageOptions::default()
        };
        let login = base.and_then(|base| credentials(&self.settings.auth_files, &base.full_repository()));
        let logins = login.and_then(|login| Some([(login.serveraddress.clone()?, login)].into()));
        let api = self.connection.api.clone().with_timeout(Duration::from_secs(3600));
        let mut messages = api.build_image(options, logins, Some(bollard::body_full(context.into())));
        while let Some(message) = messages.next().await {
            let message = message.map_err(translate)?;
            if let Some(error) = message.error_detail {
                return Err(ErrorKind::Failed.error(error.message.unwrap_or_default().trim()));
            }
            if let Some(text) = &message.stream {
                show(text);
            }
        }
        Ok(())
    }

    pub async fn tag(&self, image: &ImageName, name: &ImageName) -> Result<()> {
        let options = TagImageOptions {
            repo: Some(name.full_repository()),
            tag: Some(name.tag().into()),
        };
        self.connection
            .call(
                "name the image",
                self.connection.api.tag_image(image.as_str(), Some(options)),
            )
            .await
    }
}
