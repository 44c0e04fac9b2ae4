//! Starts OKD's own operators, and plays the one for monitoring, late. Their pods are the real controllers' and the kubelet stand-in's.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::crds::{self, Crd};
use super::stand_in::{StandIn, condition, now, workload};
use super::{ingress_operator, ingress_to_route};
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of};
use crate::text;

const DELAY: Duration = Duration::from_millis(800);
const PLATFORM: &str = "openshift-monitoring";
const USER: &str = "openshift-user-workload-monitoring";

const CRDS: &[Crd] = &[
    Crd::global("config.openshift.io", "APIServer", "apiservers"),
    Crd::global("config.openshift.io", "ClusterOperator", "clusteroperators"),
    Crd::global("config.openshift.io", "Infrastructure", "infrastructures"),
    Crd::global("config.openshift.io", "Proxy", "proxies"),
    Crd::namespaced(
        "operator.openshift.io",
        "IngressController",
        "ingresscontrollers",
    ),
    Crd::namespaced("monitoring.coreos.com", "ServiceMonitor", "servicemonitors"),
];

pub(super) fn start(kubectl: &Kubectl) -> Result<[StandIn; 3]> {
    crds::install(kubectl, CRDS)?;
    let namespaces = [
        "openshift-config",
        "openshift-ingress",
        "openshift-ingress-operator",
        PLATFORM,
        USER,
    ];
    namespaces
        .into_iter()
        .try_for_each(|name| kubectl.namespace(name))?;
    let spec = json!({ "trustedCA": { "name": "" } });
    kubectl.create(&json!({ "apiVersion": "config.openshift.io/v1", "kind": "Proxy", "metadata": { "name": "cluster" }, "spec": spec }))?;
    Ok([
        ingress_operator::start(kubectl)?,
        ingress_to_route::start(kubectl),
        monitoring(kubectl.clone()),
    ])
}

/// `None` for a text that the operator refuses, as it does any unknown key.
fn config(maps: &Watched, namespace: &str, name: &str, known: &[&str]) -> Option<Value> {
    let map = maps.get(namespace, name).unwrap_or_default();
    let config: Value = serde_saphyr::from_multiple(text(&map["data"]["config.yaml"]))
        .ok()?
        .pop()
        .unwrap_or_default();
    config
        .as_object()
        .into_iter()
        .flatten()
        .all(|(key, _)| known.contains(&key.as_str()))
        .then_some(config)
}

fn monitoring(kubectl: Kubectl) -> StandIn {
    let mut was_refused = None;
    StandIn::start(kubectl.watch(kind::CONFIG_MAP), move |map, memory, maps| {
        // Every namespace has this one, so it gives the loop something to turn on.
        if (namespace_of(map), name_of(map)) != (PLATFORM, "kube-root-ca.crt") {
            return Ok(());
        }
        let platform = config(
            maps,
            PLATFORM,
            "cluster-monitoring-config",
            &["enableUserWorkload", "alertmanagerMain", "prometheusK8s"],
        );
        let user = config(
            maps,
            USER,
            "user-workload-monitoring-config",
            &["alertmanager", "prometheus"],
        );
        let is_refused = platform.is_none() || user.is_none();
        if was_refused.replace(is_refused) != Some(is_refused) {
            let (reason, message) = match is_refused {
                true => (
                    "InvalidConfiguration",
                    "the configuration has an unknown field",
                ),
                false => ("AsExpected", ""),
            };
            kubectl.apply(&json!({
                "apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": { "name": "monitoring" }, "spec": {},
                "status": { "conditions": [condition("Degraded", is_refused, reason, message, &now())] },
            }))?;
        }
        let Some((platform, user)) = platform.zip(user) else {
            return Ok(());
        };
        let is_on = platform["enableUserWorkload"] == true;
        let wanted = json!({ "prometheus": is_on, "alertmanager": is_on && user["alertmanager"]["enabled"] == true });
        if memory.age_of(&wanted) < DELAY || memory.status == wanted {
            return Ok(());
        }
        for server in ["prometheus", "alertmanager"] {
            let name = format!("{server}-user-workload");
            match wanted[server] == true {
                true => drop(kubectl.apply(&workload("StatefulSet", USER, &name, json!({})))?),
                false => kubectl.delete(kind::STATEFUL_SET, USER, &name)?,
            }
        }
        memory.status = wanted;
        Ok(())
    })
}
