//! Plays Traefik, as a controller for Ingresses and for the Gateway API.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::crds::{self, Crd};
use super::front::{self, Site};
use super::stand_in::StandIn;
use crate::https::{Certificates, Server};
use crate::kubectl::{Kubectl, kind, namespace_of};
use crate::{items, text};

const GROUP: &str = "gateway.networking.k8s.io";
const DELAY: Duration = Duration::from_millis(700);

const CRDS: &[Crd] = &[
    Crd::global(GROUP, "GatewayClass", "gatewayclasses"),
    Crd::namespaced(GROUP, "Gateway", "gateways"),
    Crd::namespaced(GROUP, "HTTPRoute", "httproutes"),
    Crd::namespaced(GROUP, "TLSRoute", "tlsroutes"),
];

/// The kinds, the classes, and the Gateway with this certificate.
pub(super) fn prepare(kubectl: &Kubectl, certificate: &Certificates) -> Result<()> {
    crds::install(kubectl, CRDS)?;
    kubectl.apply_yaml(include_str!("gateway.yaml"))?;
    kubectl
        .apply(&certificate.secret("gateways", "wildcard"))
        .map(drop)
}

/// Returns the controllers and the HTTPS port.
pub(super) fn start(
    kubectl: &Kubectl,
    certificate: &Certificates,
) -> Result<([StandIn; 2], Server)> {
    let [ingresses, classes, routes, gateways, secrets, services] = [
        kind::INGRESS,
        kind::INGRESS_CLASS,
        kind::HTTP_ROUTE,
        kind::GATEWAY,
        kind::SECRET,
        kind::SERVICE,
    ]
    .map(|kind| kubectl.watch(kind));
    let front = front::start(
        front::ANY_PORT,
        certificate,
        || false,
        move |host, path| {
            let site = |route: &Value, service: &Value, tls| Site {
                has_service: services
                    .get(namespace_of(route), text(&service["name"]))
                    .is_some(),
                tls,
                allow: Vec::new(),
            };
            let from_ingress = ingresses.all().into_iter().find_map(|ingress| {
                let spec = &ingress["spec"];
                let rule = items(&spec["rules"]).find(|rule| rule["host"] == host)?;
                let is_ours = spec["ingressClassName"]
                    .as_str()
                    .is_none_or(|name| classes.get("", name).is_some());
                // Without a usable Secret it serves with the default certificate.
                let secret =
                    secrets.get(namespace_of(&ingress), text(&spec["tls"][0]["secretName"]));
                let tls = secret.and_then(|secret| front::tls_of(&secret).ok());
                is_ours.then(|| {
                    site(
                        &ingress,
                        &rule["http"]["paths"][0]["backend"]["service"],
                        tls,
                    )
                })
            });
            from_ingress.or_else(|| {
                routes.all().into_iter().find_map(|route| {
                    let (spec, namespace) = (&route["spec"], namespace_of(&route));
                    let (parent, rule) = (&spec["parentRefs"][0], &spec["rules"][0]);
                    let gateway = gateways.get(
                        parent["namespace"].as_str().unwrap_or(namespace),
                        text(&parent["name"]),
                    )?;
                    let serves = verdict(&gateway, parent, &route) == "Accepted"
                        && parent.get("sectionName").is_none_or(|name| name == "https")
                        && items(&spec["hostnames"]).any(|it| it == host)
                        && path.starts_with(text(&rule["matches"][0]["path"]["value"]));
                    serves.then(|| site(&route, &rule["backendRefs"][0], None))
                })
            })
        },
    )?;
    Ok((
        [kind::HTTP_ROUTE, kind::TLS_ROUTE].map(|routes| answer(kubectl, routes)),
        front,
    ))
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
                condition("Accepted", verdict(&gateway, parent, route)),
                condition("ResolvedRefs", if resolved { "ResolvedRefs" } else { "BackendNotFound" }),
            ];
            Some(json!({ "parentRef": parent, "controllerName": "harmony.test/sandbox", "conditions": conditions }))
        });
        let status = json!({ "parents": parents.collect::<Vec<_>>() });
        memory.report(&kubectl, route, status)
    })
}

fn verdict(gateway: &Value, parent: &Value, route: &Value) -> &'static str {
    let named = |listener: &&Value| {
        parent
            .get("sectionName")
            .is_none_or(|name| *name == listener["name"])
    };
    let listeners: Vec<_> = items(&gateway["spec"]["listeners"]).filter(named).collect();
    let allows = |listener: &&Value| {
        let is_open = listener["allowedRoutes"]["namespaces"]["from"] == "All";
        (is_open || namespace_of(gateway) == namespace_of(route))
            && (listener["protocol"] == "TLS") == (route["kind"] == "TLSRoute")
    };
    if listeners.is_empty() {
        "NoMatchingParent"
    } else if listeners.iter().any(allows) {
        "Accepted"
    } else {
        "NotAllowedByListeners"
    }
}
