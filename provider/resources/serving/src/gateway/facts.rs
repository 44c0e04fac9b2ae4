//! What rendering a gateway needs to know beyond its arguments.

use super::spec::{Gateway, ServedModel};
use crate::vllm::Endpoint;
use futures::future::try_join_all;
use harmony_engine::Goal;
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
    /// Each [`KnownModel`] by its address, as JSON.
    pub models: Option<String>,
}

/// What a gateway remembers of one model.
#[derive(Serialize, Deserialize)]
pub struct KnownModel {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// Those of its names that another model had first. A new alias must not draw another team's prompts.
    #[serde(default)]
    pub taken_names: Vec<String>,
    /// Whether it was missing at the last change, so that nothing is made in its namespace, which may be gone too.
    #[serde(default)]
    pub is_gone: bool,
}

impl KnownModel {
    /// The names whose requests it gets.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.endpoint
            .names
            .iter()
            .filter(|it| !self.taken_names.contains(it))
    }
}

/// A `model` block, and what is known of its model.
pub struct Backend<'a> {
    /// The position of the block.
    pub index: usize,
    pub block: &'a ServedModel,
    pub model: KnownModel,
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
    fn known_models(&self) -> BTreeMap<String, KnownModel> {
        serde_json::from_str(self.models.as_deref().unwrap_or_default()).unwrap_or_default()
    }

    /// Reads the models. One that has gone stays as it was last seen, since the others must go on being served. Only an
    /// update notes that it has gone, because the same apply may make it again. Returns an error for each that was never seen.
    pub async fn learn_models(
        &mut self,
        models: &[ServedModel],
        session: &Session,
        goal: Goal,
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
        let earlier = self.known_models();
        let last_seen = |address: &Address| earlier.get(&address.to_string());
        let read =
            |address| Endpoint::read(session, address, last_seen(address).map(|it| &it.endpoint));
        let found = try_join_all(addresses().map(read)).await?;
        let (mut known, mut unknown) = (BTreeMap::new(), Vec::new());
        for (index, (address, endpoint)) in addresses().zip(found).enumerate() {
            let old = last_seen(address);
            let is_gone =
                endpoint.is_none() && (goal == Goal::Update || old.is_some_and(|it| it.is_gone));
            match endpoint.or(old.map(|it| it.endpoint.clone())) {
                Some(endpoint) => drop(known.insert(
                    address.to_string(),
                    KnownModel {
                        endpoint,
                        taken_names: Vec::new(),
                        is_gone,
                    },
                )),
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
        share_out_names(&mut known, &earlier);
        self.models = serde_json::to_string(&known).ok();
        Ok(unknown)
    }
}

/// Gives each name to one model: the one that had it, or else the first.
fn share_out_names(
    known: &mut BTreeMap<String, KnownModel>,
    earlier: &BTreeMap<String, KnownModel>,
) {
    let mut owners = BTreeMap::new();
    for (address, model) in &*known {
        for name in &model.endpoint.names {
            let had_it = earlier
                .get(address)
                .is_some_and(|old| old.names().any(|it| it == name));
            if had_it || !owners.contains_key(name) {
                owners.insert(name.clone(), address.clone());
            }
        }
    }
    for (address, model) in known {
        let taken = model
            .endpoint
            .names
            .iter()
            .filter(|it| owners.get(*it) != Some(address));
        model.taken_names = taken.cloned().collect();
    }
}

impl Gateway {
    /// Those of its models that the facts know. They are sorted, so that the order of the blocks restarts no pod.
    pub(super) fn backends(&self, facts: &Facts) -> Vec<Backend<'_>> {
        let mut models = facts.known_models();
        let known = self.model.iter().enumerate().filter_map(|(index, block)| {
            let model = models.remove(&block.deployment.address.to_string())?;
            Some(Backend {
                index,
                block,
                model,
            })
        });
        let mut backends: Vec<_> = known.collect();
        backends.sort_by_key(|it| it.address().to_string());
        backends
    }
}
