//! Plays a Gateway API controller. No traffic flows.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::crds::{self, Crd};
use super::stand_in::StandIn;
use crate::kubectl::{Kubectl, kind, namespace_of};
use crate::{items, text};

const GROUP: &str = "gateway.networking.k8s.io";
const DELAY: Duration = Duration::from_millis(700);

const CRDS: &[Crd] = &[
    Crd {
        group: GROUP,
        kind: "Gateway",
        plural: "gateways",
        scope: "Namespaced",
    },
    Crd {
        group: GROUP,
        kind: "HTTPRoute",
        plural: "httproutes",
        scope: "Namespaced",
    },
    Crd {
        group: GROUP,
        kind: "TLSRoute",
        plural: "tlsroutes",
        scope: "Namespaced",
    },
];

pub(super) fn start(kubectl: &Kubectl) -> Result<[StandIn; 2]> {
    crds::install(kubectl, CRDS)?;
    kubectl.apply_yaml(include_str!("gateway.yaml"))?;
    Ok([kind::HTTP_ROUTE, kind::TLS_ROUTE].map(|routes| answer(kubectl, routes)))
}

fn answer(kubectl: &Kubectl, routes: &str) -> StandIn {
    let (kubectl, gateways, services) = (
        kubectl.clone(),
        kubectl.watch(kind::GATEWAY),
        kubectl.watch(kind::SERVICE),
    );
    StandIn::start(kubectl.watch(routes), move |route, memory, _| {
        if memory.since.elapsed() < DELAY {
            return Ok(());
        }
        let namespace = namespace_of(route);
        let condition = |kind: &str, reason: &str| {
            json!({
                "type": kind, "status": if reason == kind { "True" } else { "False" }, "reason": reason, "message": "",
                "observedGeneration": route["metadata"]["generation"], "lastTransitionTime": memory.timestamp,
            })
        };
        let mut backends =
            items(&route["spec"]["rules"]).flat_map(|rule| items(&rule["backendRefs"]));
        let resolved =
            backends.all(|backend| services.get(namespace, text(&backend["name"])).is_some());
        // No controller answers for a Gateway that does not exist.
        let parents = items(&route["spec"]["parentRefs"]).filter_map(|parent| {
            let gateway = gateways.get(parent["namespace"].as_str().unwrap_or(namespace), text(&parent["name"]))?;
            let conditions = [
                condition("Accepted", verdict(&gateway, parent, namespace)),
                condition("ResolvedRefs", if resolved { "ResolvedRefs" } else { "BackendNotFound" }),
            ];
            Some(json!({ "parentRef": parent, "controllerName": "harmony.test/sandbox", "conditions": conditions }))
        });
        let status = json!({ "parents": parents.collect::<Vec<_>>() });
        memory.report(&kubectl, route, status)
    })
}

fn verdict(gateway: &Value, parent: &Value, namespace: &str) -> &'static str {
    let named = |listener: &&Value| {
        parent
            .get("sectionName")
            .is_none_or(|name| *name == listener["name"])
    };
    let listeners: Vec<_> = items(&gateway["spec"]["listeners"]).filter(named).collect();
    let open = |listener: &&Value| listener["allowedRoutes"]["namespaces"]["from"] == "All";
    if listeners.is_empty() {
        "NoMatchingParent"
    } else if namespace_of(gateway) == namespace || listeners.iter().any(open) {
        "Accepted"
    } else {
        "NotAllowedByListeners"
    }
}
