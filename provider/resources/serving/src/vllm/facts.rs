//! What rendering a model needs to know beyond its arguments.

use super::cache::first_claim;
use super::import::{cache_volume, has_applied_class, server};
use super::render::selector;
use crate::publishing::PORT;
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::Address;
use harmony_kubernetes::backend::Served;
use harmony_workload::settings::PodDefaults;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Whether the cluster has OKD's security context constraints.
    #[serde(rename = "security.openshift.io")]
    pub okd: Option<Served>,
    /// An imported Deployment's selector, as JSON. A selector cannot change.
    pub selector: Option<String>,
    /// The name of its container. Under our usual name, the container would be a second one.
    pub container: Option<String>,
    /// The same for its cache volume.
    pub cache_volume: Option<String>,
    /// The same for its port, which Services of others may name.
    pub port_name: Option<String>,
    /// The name of the cache's claim, if that is not its first.
    pub cache_claim: Option<String>,
    /// The access mode of the claim, once that is bound.
    pub cache_access_mode: Option<String>,
    /// The class of the claim, once that is bound.
    pub storage_class: Option<String>,
    /// The same, if we have ever named it. The field can then not be taken back.
    pub applied_storage_class: Option<String>,
    /// The cluster's version when the pods got their defaults, if that is too old for a `sleep` hook.
    pub version_without_sleep_hook: Option<String>,
    /// See [`harmony_workload::job::done_and_gone`].
    pub job_done_and_gone: Option<String>,
    #[serde(flatten)]
    pub pod_defaults: PodDefaults,
}

impl Facts {
    /// Notes how an existing Deployment differs from ours in what cannot change.
    pub fn learn_deployment(&mut self, deployment: &Json) {
        let unusual = |found: &str, usual: &str| {
            (!found.is_empty() && found != usual).then(|| found.to_owned())
        };
        let labels = deployment.pointer("/spec/selector/matchLabels");
        self.selector = labels
            .filter(|labels| **labels != selector(deployment.name()))
            .map(Json::to_string);
        self.container = unusual(server(deployment).text("/name"), "vllm");
        self.cache_volume = unusual(cache_volume(deployment).text("/name"), "cache");
        let mut ports = server(deployment).items("/ports").iter();
        let port = ports.find(|port| port["containerPort"] == PORT);
        self.port_name = port.and_then(|port| unusual(port.text("/name"), "http"));
    }

    /// `is_named` tells whether the arguments name a class.
    pub fn learn_claim(&mut self, address: &Address, name: String, claim: &Json, is_named: bool) {
        let is_bound = !claim.text("/spec/volumeName").is_empty();
        self.cache_claim = Some(name).filter(|name| *name != first_claim(address).name);
        self.cache_access_mode = is_bound.then(|| claim.text("/spec/accessModes/0").to_owned());
        self.storage_class = is_bound.then(|| claim.text("/spec/storageClassName").to_owned());
        self.applied_storage_class = if is_named || has_applied_class(claim) {
            self.storage_class.clone()
        } else {
            None
        };
    }
}
