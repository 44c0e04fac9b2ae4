//! What rendering a gateway needs to know beyond its arguments.

use super::spec::{Gateway, ServedModel};
use crate::vllm::Endpoint;
use futures::future::try_join_all;
use harmony_kubernetes::Session;
use harmony_kubernetes::backend::{Address, Served};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Path};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Whether the cluster has OKD's security context constraints.
    #[serde(rename = "security.openshift.io")]
    pub okd: Option<Served>,
    /// The cluster's version at create, if that is too old for a `sleep` hook.
    pub version_without_sleep_hook: Option<String>,
    /// The [`Endpoint`] of each model by its address, as JSON.
    pub models: Option<String>,
}

/// A `model` block, and what is known of its model.
pub struct Backend<'a> {
    /// The position of the block.
    pub index: usize,
    pub block: &'a ServedModel,
    pub endpoint: Endpoint,
}

impl Backend<'_> {
    pub fn address(&self) -> &Address {
        &self.block.deployment.address
    }
}

pub fn deployment_argument(index: usize) -> Path {
    Path::from("model").index(index).attribute("deployment")
}

impl Facts {
    fn endpoints(&self) -> BTreeMap<String, Endpoint> {
        serde_json::from_str(self.models.as_deref().unwrap_or_default()).unwrap_or_default()
    }

    /// Reads the models. One that has gone stays as it was last seen, since its own resource is about to make it again,
    /// and the others must go on being served. Returns an error for each that was never seen.
    pub async fn learn_models(
        &mut self,
        models: &[ServedModel],
        session: &Session,
    ) -> Result<Vec<Diagnostic>, Diagnostic> {
        let cluster = session.cluster_name();
        for (index, model) in models.iter().enumerate() {
            if let Some(other) = model
                .deployment
                .cluster
                .as_ref()
                .filter(|it| *it != cluster)
            {
                let detail = format!(
                    "The model is on cluster {other:?}, and the gateway on {cluster:?}. Give each cluster its own gateway."
                );
                Diagnostic::invalid(deployment_argument(index), detail)?;
            }
        }
        let addresses = || models.iter().map(|it| &it.deployment.address);
        let found = try_join_all(addresses().map(|it| Endpoint::read(session, it))).await?;
        let (mut earlier, mut endpoints, mut unknown) =
            (self.endpoints(), BTreeMap::new(), Vec::new());
        for (index, (address, endpoint)) in addresses().zip(found).enumerate() {
            match endpoint.or_else(|| earlier.remove(&address.to_string())) {
                Some(endpoint) => drop(endpoints.insert(address.to_string(), endpoint)),
                None => {
                    let detail = "`deployment` must be the `id` of a harmony_vllm_deployment. Nothing was changed.";
                    let error = Diagnostic::error(
                        format!("There is no model {address} on cluster {cluster:?}"),
                        detail,
                    );
                    unknown.push(error.at(deployment_argument(index)));
                }
            }
        }
        self.models = serde_json::to_string(&endpoints).ok();
        Ok(unknown)
    }
}

impl Gateway {
    /// Those of its models that the facts know. They are sorted, so that the order of the blocks restarts no pod.
    pub(super) fn backends(&self, facts: &Facts) -> Vec<Backend<'_>> {
        let mut endpoints = facts.endpoints();
        let known = self.model.iter().enumerate().filter_map(|(index, block)| {
            let endpoint = endpoints.remove(&block.deployment.address.to_string())?;
            Some(Backend {
                index,
                block,
                endpoint,
            })
        });
        let mut backends: Vec<_> = known.collect();
        backends.sort_by_key(|it| it.address().to_string());
        backends
    }
}
