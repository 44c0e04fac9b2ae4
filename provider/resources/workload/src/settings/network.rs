//! `allow_from`.

use super::PodSettings;
use crate::exposure::Expose;
use harmony_kubernetes::backend::{Address, Desired};
use harmony_kubernetes::types::DnsLabel;
use harmony_kubernetes::{Object, kinds};
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;
use tfplugin::{Diagnostic, Model};

/// The labels by which OKD lets a policy name its routers: those in the pod network, and those in the nodes' own.
const OKD_ROUTERS: [&str; 2] = [
    "policy-group.network.openshift.io/ingress",
    "policy-group.network.openshift.io/host-network",
];
const OKD_POLICY_GROUP: &str = "network.openshift.io/policy-group";

/// Limits who may connect to the pods, with a NetworkPolicy. Their own namespace always may. On OKD so may its
/// monitoring and, if the pods are exposed through it, its router. The cluster's network plugin must enforce policies.
#[derive(Model)]
pub struct AllowFrom {
    /// Further namespaces whose pods may connect. Include that of any other ingress controller or gateway.
    pub namespaces: Vec<DnsLabel>,
}

impl AllowFrom {
    /// The policy for the pods with the labels in `selector`.
    pub fn render(
        &self,
        address: &Address,
        selector: &Json,
        on_okd: bool,
        is_behind_okd_router: bool,
    ) -> Desired {
        let mut peers = vec![json!({"podSelector": {}})];
        if !self.namespaces.is_empty() {
            let names = BTreeSet::from_iter(&self.namespaces);
            let listed =
                json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": names});
            peers.push(json!({"namespaceSelector": {"matchExpressions": [listed]}}));
        }
        let labelled =
            |key: &str, value: &str| json!({"namespaceSelector": {"matchLabels": {key: value}}});
        if on_okd {
            peers.push(labelled(OKD_POLICY_GROUP, "monitoring"));
        }
        if is_behind_okd_router {
            peers.extend(OKD_ROUTERS.map(|key| labelled(key, "")));
        }
        let spec = json!({"podSelector": {"matchLabels": selector}, "policyTypes": ["Ingress"], "ingress": [{"from": peers}]});
        let reference = kinds::NETWORK_POLICY.named(&address.namespace, &address.name);
        Desired::new(reference, "allow_from", json!({"spec": spec}))
    }

    /// The inverse of [`AllowFrom::render`].
    pub fn import(policy: &Json) -> Option<Json> {
        let listed = "/spec/ingress/0/from/1/namespaceSelector/matchExpressions/0/values";
        (!policy.is_null()).then(|| json!({"namespaces": policy.at(listed)}))
    }
}

/// Who may connect to a resource's pods, and whether a router has to be among them.
pub struct Access<'a> {
    allow_from: Option<&'a AllowFrom>,
    /// Whether it is exposed through a router whose namespace only the user knows.
    has_unknown_router: bool,
}

impl<'a> Access<'a> {
    /// From the resource's arguments.
    pub fn new(settings: &'a PodSettings, expose: Option<&Expose>, on_okd: bool) -> Self {
        Self {
            allow_from: settings.allow_from.as_ref(),
            has_unknown_router: expose.is_some_and(|it| !it.is_for_okd_router(on_okd)),
        }
    }

    /// For an update that may shut the router out.
    pub fn warning(&self, prior: &Access<'_>) -> Option<Diagnostic> {
        let allowed = &self.allow_from?.namespaces;
        let is_narrower = (prior.allow_from)
            .is_none_or(|old| old.namespaces.iter().any(|it| !allowed.contains(it)));
        (self.has_unknown_router && (is_narrower || !prior.has_unknown_router)).then(|| {
            let detail = "The site stops answering unless `namespaces` has the one in which the ingress controller's or \
                          the gateway's pods run.";
            Diagnostic::warning("allow_from may shut out the router", detail).at("allow_from")
        })
    }
}
