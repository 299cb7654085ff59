//! The named network, for operators who give sandboxes one.

use super::{EngineClient, Kind, Network, connection::found, lockdown::map};
use crate::error::{ErrorKind, Result};
use bollard::models::NetworkCreateRequest;

impl EngineClient {
    /// Asked at each start, because another daemon that shared the network may have removed it.
    pub(super) async fn network_id(&self, network: &Network) -> Result<String> {
        let api = &self.connection.api;
        let Network { name, internal } = network;
        let _only_creator = self.creating_network.lock().await;
        if let Some(existing) = found(
            self.connection
                .call("inspect the network", api.inspect_network(name, None))
                .await,
        )? {
            if existing.internal.unwrap_or(false) != *internal {
                return Err(ErrorKind::Setup.error(format!(
                    "the network {name} exists with Internal={}, but SANDBOX_NETWORK_EGRESS is {}: remove the \
                     network, name another in SANDBOX_NETWORK, or change the setting",
                    !internal, !internal
                )));
            }
            return Ok(existing.id.unwrap_or_else(|| name.clone()));
        }

        // Being internal keeps neither neighbours nor the host out of reach; these options do.
        let mut options = Vec::new();
        if self.connection.facts.kind == Kind::Docker {
            options.push(("com.docker.network.bridge.enable_icc", "false"));
            options.extend(internal.then_some(("com.docker.network.bridge.inhibit_ipv4", "true")));
        }
        let request = NetworkCreateRequest {
            name: name.clone(),
            driver: Some("bridge".into()),
            internal: Some(*internal),
            options: Some(map(options)),
            labels: Some(self.labels()),
            ..NetworkCreateRequest::default()
        };
        Ok(self
            .connection
            .call("create the network", api.create_network(request))
            .await?
            .id)
    }
}
