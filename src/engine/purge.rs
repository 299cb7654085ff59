//! Removes what carries this host's label, and nothing else.

use super::{Engine, EngineClient, client::HOST_LABEL, connection::found};
use crate::error::{ErrorKind, Result};
use bollard::query_parameters::{
    ListContainersOptions, ListNetworksOptions, ListVolumesOptions, PruneContainersOptions, RemoveVolumeOptions,
};
use futures::{StreamExt, TryStreamExt, stream};
use std::{collections::HashMap, time::Duration};
use tokio::time::{Instant, sleep};

const PURGE_TIMEOUT: Duration = Duration::from_secs(30);

impl EngineClient {
    /// The engine may still be creating a container for a daemon that was killed. That container is
    /// in no list yet, but it keeps its volume in use, so a failed purge is repeated for a while.
    pub(super) async fn purge_all(&self) -> Result<()> {
        let deadline = Instant::now() + PURGE_TIMEOUT;
        loop {
            match self.purge_listed().await {
                Err(error) if error.kind() != ErrorKind::Unavailable && Instant::now() < deadline => {
                    tracing::debug!(%error, "repeating the purge");
                    sleep(Duration::from_millis(100)).await;
                }
                result => return result,
            }
        }
    }

    async fn purge_listed(&self) -> Result<()> {
        let connection = &self.connection;
        let api = &self.connection.api;
        let containers = stream::iter(self.own_containers().await?).map(Ok);
        containers
            .try_for_each_concurrent(8, |name| async move { self.remove(&name).await })
            .await?;

        let volumes = api.list_volumes(Some(ListVolumesOptions {
            filters: self.filters(),
        }));
        for volume in connection
            .call("list volumes", volumes)
            .await?
            .volumes
            .unwrap_or_default()
        {
            found(
                connection
                    .call(
                        "remove a volume",
                        api.remove_volume(&volume.name, None::<RemoveVolumeOptions>),
                    )
                    .await,
            )?;
        }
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

    fn filters(&self) -> Option<HashMap<String, Vec<String>>> {
        Some([("label".to_owned(), vec![format!("{HOST_LABEL}={}", self.host_id)])].into())
    }
}
