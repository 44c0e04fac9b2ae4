//! The parts that Routes, Ingresses and Gateway API routes all have, each in a place of its own.

use crate::backend::Desired;
use crate::{Object, ObjectRef, kinds};
use serde_json::Value as Json;
use std::collections::BTreeSet;

/// A host and a path, of which OKD's router serves each pair from one Route.
pub type Location<'a> = (&'a str, &'a str);

pub fn is_wildcard(route: &Json) -> bool {
    route.text("/spec/wildcardPolicy") == "Subdomain"
}

fn ingress_paths(ingress: &Json) -> impl Iterator<Item = (&Json, &Json)> {
    let rules = ingress.items("/spec/rules").iter();
    rules.flat_map(|rule| {
        rule.items("/http/paths")
            .iter()
            .map(move |path| (rule, path))
    })
}

/// Those of a Route or an Ingress, as far as it names its hosts.
pub fn locations(route: &Json) -> Vec<Location<'_>> {
    let own = (route.text("/spec/host"), route.text("/spec/path"));
    let in_rules =
        ingress_paths(route).map(|(rule, path)| (rule.text("/host"), path.text("/path")));
    let all = in_rules.chain([own]);
    all.filter(|(host, _)| !host.is_empty() && !host.starts_with('*'))
        .collect()
}

/// The hosts that it names.
pub fn hosts(route: &Json) -> BTreeSet<&str> {
    let of_rules = route
        .items("/spec/rules")
        .iter()
        .map(|rule| rule.text("/host"));
    let of_gateway = route.items("/spec/hostnames").iter().map(|it| it.text(""));
    let all = of_rules.chain(of_gateway).chain([route.text("/spec/host")]);
    all.filter(|host| !host.is_empty()).collect()
}

/// Whether the object is a Certificate that cert-manager fills this Secret for.
pub fn fills(object: &Desired, secret: &ObjectRef) -> bool {
    let filled = kinds::SECRET.named(
        &object.reference.namespace,
        object.body.text("/spec/secretName"),
    );
    object.reference.is(kinds::CERTIFICATE) && filled == *secret
}

/// Each TLS Secret, with each host that it is for. The host is empty if the route does not name it.
pub fn tls_secrets<'a>(namespace: &str, route: &'a Json) -> Vec<(ObjectRef, &'a str)> {
    let mut all = vec![(
        route.text("/spec/tls/externalCertificate/name"),
        route.text("/spec/host"),
    )];
    for entry in route.items("/spec/tls") {
        let name = entry.text("/secretName");
        match entry.items("/hosts") {
            [] => all.push((name, "")),
            hosts => all.extend(hosts.iter().map(|host| (name, host.text("")))),
        }
    }
    all.into_iter()
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, host)| (kinds::SECRET.named(namespace, name), host))
        .collect()
}

/// The Services that it sends requests to.
pub fn services(namespace: &str, route: &Json) -> BTreeSet<ObjectRef> {
    // With this port, the name is that of an action of AWS's load balancer controller.
    let of_ingress = ingress_paths(route)
        .map(|(_, path)| path.at("/backend/service"))
        .filter(|service| service.at("/port/name") != "use-annotation");
    let of_gateway = route
        .items("/spec/rules")
        .iter()
        .flat_map(|rule| rule.items("/backendRefs"));
    let backends = of_ingress.chain(of_gateway).chain([route.at("/spec/to")]);
    backends
        .filter(|backend| !backend.is_null() && matches!(backend.text("/kind"), "" | "Service"))
        .map(|backend| {
            kinds::SERVICE.named(
                backend["namespace"].as_str().unwrap_or(namespace),
                backend.text("/name"),
            )
        })
        .collect()
}

/// Whether it has cert-manager make a Certificate for each of its Secrets, which then come only after the Ingress.
pub fn requests_certificates(ingress: &Json) -> bool {
    let requests = [
        "cert-manager.io/issuer",
        "cert-manager.io/cluster-issuer",
        "kubernetes.io/tls-acme",
    ];
    requests
        .iter()
        .any(|key| !ingress.annotation(key).is_empty())
}
