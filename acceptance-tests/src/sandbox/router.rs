//! Makes a cluster look like OKD, and plays its router. No traffic flows.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::crds::{self, Crd};
use super::stand_in::StandIn;
use crate::kubectl::{Kubectl, kind, name_of, namespace_of, uid_of};
use crate::text;

/// The domain of the hosts that the router assigns.
pub const APPS_DOMAIN: &str = "apps.east.example.test";

/// Creation is not admission: a client that does not wait sees no status.
const ADMISSION_DELAY: Duration = Duration::from_millis(700);

pub(super) const ROUTE: Crd = Crd {
    group: "route.openshift.io",
    kind: "Route",
    plural: "routes",
    scope: "Namespaced",
};

const CRDS: &[Crd] = &[
    Crd {
        group: "config.openshift.io",
        kind: "ClusterVersion",
        plural: "clusterversions",
        scope: "Cluster",
    },
    Crd {
        group: "config.openshift.io",
        kind: "Ingress",
        plural: "ingresses",
        scope: "Cluster",
    },
    Crd {
        group: "security.openshift.io",
        kind: "SecurityContextConstraints",
        plural: "securitycontextconstraints",
        scope: "Cluster",
    },
];

pub(super) fn start_okd(kubectl: &Kubectl) -> Result<StandIn> {
    crds::install(kubectl, CRDS)?;
    kubectl.apply_yaml(&include_str!("okd.yaml").replace("APPS_DOMAIN", APPS_DOMAIN))?;
    start(kubectl)
}

pub(super) fn start(kubectl: &Kubectl) -> Result<StandIn> {
    crds::install(kubectl, &[ROUTE])?;
    let kubectl = kubectl.clone();
    let mut arrivals: Vec<String> = Vec::new();
    Ok(StandIn::start(
        kubectl.watch(kind::ROUTE),
        move |route, memory, routes| {
            // Creation times are whole seconds, too coarse to tell which of two Routes is older.
            if !arrivals.iter().any(|uid| uid == uid_of(route)) {
                arrivals.push(uid_of(route).to_owned());
            }
            let (namespace, name, host) = (
                namespace_of(route),
                name_of(route),
                text(&route["spec"]["host"]),
            );
            if host.is_empty() {
                let patch = json!({
                    "metadata": {
                        "resourceVersion": route["metadata"]["resourceVersion"],
                        "annotations": { "openshift.io/host.generated": "true" },
                    },
                    "spec": { "host": format!("{name}-{namespace}.{APPS_DOMAIN}") },
                });
                return kubectl
                    .patch(kind::ROUTE, namespace, name, &patch)
                    .map(drop);
            }
            if memory.since.elapsed() < ADMISSION_DELAY {
                return Ok(());
            }
            let rank = |route: &Value| {
                arrivals
                    .iter()
                    .position(|uid| uid == uid_of(route))
                    .unwrap_or(usize::MAX)
            };
            let holder = routes
                .all()
                .into_iter()
                .find(|other| clash(route, other) && rank(other) < rank(route));
            let refusal = match holder {
                Some(holder) => Some((
                    "HostAlreadyClaimed",
                    format!(
                        "route {} already exposes {host} and is older",
                        name_of(&holder)
                    ),
                )),
                None if host.split('.').any(|label| label.len() > 63) => Some((
                    "InvalidHost",
                    format!(
                        "host name validation errors: {host}: must be no more than 63 characters"
                    ),
                )),
                None => None,
            };
            let mut condition = json!({ "type": "Admitted", "status": "True", "lastTransitionTime": memory.timestamp });
            if let Some((reason, message)) = refusal {
                (
                    condition["status"],
                    condition["reason"],
                    condition["message"],
                ) = ("False".into(), reason.into(), message.into());
            }
            let ingress = json!({
                "host": host, "routerName": "default", "wildcardPolicy": "None", "conditions": [condition],
                "routerCanonicalHostname": format!("router-default.{APPS_DOMAIN}"),
            });
            memory.report(&kubectl, route, json!({ "ingress": [ingress] }))
        },
    ))
}

/// A host belongs to one namespace, inside which Routes may share it by path.
fn clash(a: &Value, b: &Value) -> bool {
    a["spec"]["host"] == b["spec"]["host"]
        && (namespace_of(a) != namespace_of(b) || a["spec"]["path"] == b["spec"]["path"])
}
