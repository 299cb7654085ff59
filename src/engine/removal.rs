//! Removes containers with their volumes, and all that carries this host's label.

use super::{Engine, EngineClient, Kind, client::HOST_LABEL, connection::found};
use crate::{
    error::{ErrorKind, Result},
    task::lock,
};
use bollard::query_parameters::{
    ListContainersOptions, ListNetworksOptions, ListVolumesOptions, PruneContainersOptions, RemoveContainerOptions,
    RemoveVolumeOptions,
};
use futures::{StreamExt, stream};
use std::{collections::HashMap, time::Duration};
use tokio::time::{Instant, sleep, timeout};

const PURGE_TIMEOUT: Duration = Duration::from_secs(30);
/// Docker never finishes removing a container that is stuck in a pause.
const MAX_REMOVAL_TIME: Duration = Duration::from_secs(30);
/// The engine goes on with a removal that was given up, so a later attempt only has to see whether it has finished.
const MAX_REPEATED_REMOVAL_TIME: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(100);
const REMOVAL_ATTEMPTS: usize = 20;

type Filters = Option<HashMap<String, Vec<String>>>;

impl EngineClient {
    pub(super) async fn remove_in_time(&self, container: &str) -> Result<()> {
        let was_stuck = lock(&self.stuck).remove(container);
        let limit = if was_stuck {
            MAX_REPEATED_REMOVAL_TIME
        } else {
            MAX_REMOVAL_TIME
        };
        timeout(limit, self.remove_with_retries(container)).await.map_err(|_| {
            lock(&self.stuck).insert(container.into());
            ErrorKind::Failed.error("the engine does not finish removing it")
        })?
    }

    /// A removal may be under way elsewhere, and Podman has a race with a runner that is just exiting.
    async fn remove_with_retries(&self, container: &str) -> Result<()> {
        for _ in 1..REMOVAL_ATTEMPTS {
            match self.remove_once(container).await {
                Err(error) if error.kind() != ErrorKind::Unavailable => sleep(RETRY_DELAY).await,
                result => return result,
            }
        }
        self.remove_once(container).await
    }

    async fn remove_once(&self, container: &str) -> Result<()> {
        let options = RemoveContainerOptions {
            force: true,
            v: true,
            ..Default::default()
        };
        let remove = self.connection.api.remove_container(container, Some(options));
        found(self.connection.call("remove the container", remove).await)?;
        if self.connection.facts.kind == Kind::Docker {
            // The name of each of its volumes starts with its own.
            self.remove_volumes(filter_by("name", container.into()), &[]).await?;
        }
        Ok(())
    }

    async fn remove_volumes(&self, filters: Filters, spared_containers: &[String]) -> Result<()> {
        let api = &self.connection.api;
        let list = api.list_volumes(Some(ListVolumesOptions { filters }));
        let listed = self.connection.call("list volumes", list).await?;
        for volume in listed.volumes.unwrap_or_default() {
            if !spared_containers.iter().any(|name| volume.name.starts_with(name)) {
                let remove = api.remove_volume(&volume.name, None::<RemoveVolumeOptions>);
                found(self.connection.call("remove a volume", remove).await)?;
            }
        }
        Ok(())
    }

    /// The engine may still be creating a container for a daemon that was killed. That container is
    /// in no list yet, but it keeps its volume in use, so a failed purge is repeated for a while.
    pub(super) async fn purge_all(&self) -> Result<()> {
        let deadline = Instant::now() + PURGE_TIMEOUT;
        loop {
            match self.purge_listed().await {
                Err(error) if error.kind() != ErrorKind::Unavailable && Instant::now() < deadline => {
                    tracing::debug!(%error, "repeating the purge");
                    sleep(RETRY_DELAY).await;
                }
                result => return result,
            }
        }
    }

    async fn purge_listed(&self) -> Result<()> {
        let connection = &self.connection;
        let api = &self.connection.api;
        let remove = |name: String| async move { (self.remove(&name).await, name) };
        let mut removals = stream::iter(self.own_containers().await?)
            .map(remove)
            .buffer_unordered(8);
        let mut stuck = Vec::new();
        while let Some((removed, name)) = removals.next().await {
            match removed {
                Err(error) if error.kind() != ErrorKind::Unavailable => {
                    tracing::warn!(%error, "going on without removing a container, which will be tried again");
                    stuck.push(name);
                }
                removed => removed?,
            }
        }
        self.remove_volumes(self.filters(), &stuck).await?;
        let networks = api.list_networks(Some(ListNetworksOptions {
            filters: self.filters(),
        }));
        for id in connection
            .call("list networks", networks)
            .await?
            .into_iter()
            .filter_map(|network| network.id)
        {
            // It stays while someone else's containers use it.
            if let Err(error) = connection.call("remove a network", api.remove_network(&id)).await {
                tracing::info!(%error, "keeping the network");
            }
        }
        Ok(())
    }

    pub(super) async fn own_containers(&self) -> Result<Vec<String>> {
        let connection = &self.connection;
        let api = &self.connection.api;
        let options = ListContainersOptions {
            all: true,
            filters: self.filters(),
            ..Default::default()
        };
        let list = || connection.call("list containers", api.list_containers(Some(options.clone())));
        let containers = match list().await {
            // One container in a state that bollard has no name for, such as Podman's `stopped`,
            // fails the whole list. None of those is running, so pruning takes them.
            Err(error) if error.kind() == ErrorKind::Failed => {
                let prune = api.prune_containers(Some(PruneContainersOptions {
                    filters: self.filters(),
                }));
                connection.call("prune containers", prune).await?;
                list().await?
            }
            containers => containers?,
        };
        let names = containers.into_iter().filter_map(|container| container.names?.pop());
        Ok(names.map(|name| name.trim_start_matches('/').to_owned()).collect())
    }

    fn filters(&self) -> Filters {
        filter_by("label", format!("{HOST_LABEL}={}", self.host_id))
    }
}

fn filter_by(field: &str, value: String) -> Filters {
    Some([(field.to_owned(), vec![value])].into())
}
