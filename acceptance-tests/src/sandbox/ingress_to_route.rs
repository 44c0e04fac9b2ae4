//! Plays OKD's route-controller-manager, late.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::front::key_pair;
use super::stand_in::{StandIn, now, owned_by};
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of};
use crate::{items, random_hex, text};

const DELAY: Duration = Duration::from_millis(800);

struct Converter {
    kubectl: Kubectl,
    classes: Watched,
    secrets: Watched,
    services: Watched,
}

pub(super) fn start(kubectl: &Kubectl) -> StandIn {
    let converter = Converter {
        kubectl: kubectl.clone(),
        classes: kubectl.watch(kind::INGRESS_CLASS),
        secrets: kubectl.watch(kind::SECRET),
        services: kubectl.watch(kind::SERVICE),
    };
    StandIn::start(kubectl.watch(kind::INGRESS), move |ingress, memory, _| {
        let outcome = converter.route_specs(ingress);
        let seen = json!([outcome, ingress["metadata"]["annotations"]]);
        if !converter.is_ours(ingress) || memory.age_of(&seen) < DELAY || memory.status == seen {
            return Ok(());
        }
        converter.convert(ingress, outcome)?;
        memory.status = seen;
        Ok(())
    })
}

impl Converter {
    fn is_ours(&self, ingress: &Value) -> bool {
        let is_okds = |name| {
            self.classes
                .get("", name)
                .is_some_and(|class| class["spec"]["controller"] == "openshift.io/ingress-to-route")
        };
        ingress["metadata"]["deletionTimestamp"].is_null()
            && ingress["spec"]["ingressClassName"]
                .as_str()
                .is_none_or(is_okds)
    }

    /// For each path of each rule: its Route's spec, or why there can be none.
    fn route_specs(&self, ingress: &Value) -> Vec<Result<Value, String>> {
        let rules = items(&ingress["spec"]["rules"]).filter(|rule| rule["host"].is_string());
        rules
            .flat_map(|rule| {
                items(&rule["http"]["paths"])
                    .map(|path| self.route_spec(ingress, &rule["host"], path))
            })
            .collect()
    }

    fn route_spec(&self, ingress: &Value, host: &Value, path: &Value) -> Result<Value, String> {
        let namespace = namespace_of(ingress);
        let is_for_host = |entry: &&Value| {
            entry["hosts"].is_null() || items(&entry["hosts"]).any(|it| it == host)
        };
        let entry = items(&ingress["spec"]["tls"])
            .find(is_for_host)
            .unwrap_or(&Value::Null);
        let service = &path["backend"]["service"]["name"];
        if path["pathType"] == "Exact" {
            return Err("Unsupported exact path type in rule".to_owned());
        }
        if self.services.get(namespace, text(service)).is_none() {
            return Err(format!("Backend service {service} not found"));
        }
        let mut tls = json!({ "termination": "edge", "insecureEdgeTerminationPolicy": "Redirect" });
        if !entry["hosts"].is_null() {
            let secret = self.secrets.get(namespace, text(&entry["secretName"]));
            let secret = secret.filter(|it| it["type"] == "kubernetes.io/tls");
            let secret = secret.ok_or(format!(
                "Invalid or missing TLS secret for rule host {host}"
            ))?;
            let [certificate, key] = key_pair(&secret);
            (tls["certificate"], tls["key"]) = (certificate.into(), key.into());
        }
        let mut route = json!({ "host": host, "path": path["path"], "to": { "kind": "Service", "name": service } });
        if !entry.is_null() {
            route["tls"] = tls;
        }
        Ok(route)
    }

    /// A Route for another host is made before the old one is deleted. If none can be made, the old one goes all the same.
    fn convert(&self, ingress: &Value, outcomes: Vec<Result<Value, String>>) -> Result<()> {
        let (namespace, metadata) = (namespace_of(ingress), &ingress["metadata"]);
        let mut old = self.kubectl.list(kind::ROUTE, namespace)?;
        let mut owners = owned_by(ingress);
        owners[0]["controller"] = true.into();
        old.retain(|route| route["metadata"]["ownerReferences"] == owners);
        for outcome in outcomes {
            match outcome {
            Ok(spec) => {
                let name = match old.iter().position(|route| ["host", "path"].iter().all(|it| route["spec"][it] == spec[it])) {
                    Some(position) => name_of(&old.remove(position)).to_owned(),
                    None => format!("{}-{}", name_of(ingress), random_hex(3)?),
                };
                let metadata = json!({
                    "namespace": namespace, "name": name, "ownerReferences": owners,
                    "labels": metadata["labels"], "annotations": metadata["annotations"],
                });
                self.kubectl.apply(&json!({ "apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": metadata, "spec": spec }))?;
            }
            // The Event names the Ingress without its UID.
            Err(why) => drop(self.kubectl.create(&json!({
                "apiVersion": "v1", "kind": "Event", "metadata": { "namespace": namespace, "generateName": name_of(ingress) },
                "involvedObject": { "kind": "Ingress", "namespace": namespace, "name": name_of(ingress) },
                "type": "Normal", "reason": "IncompleteIngressToRouteRules", "lastTimestamp": now(),
                "message": format!("Incomplete ingress to route rules detected: {why} at index 0, path index 0"),
            }))?),
        }
        }
        old.iter()
            .try_for_each(|route| self.kubectl.delete(kind::ROUTE, namespace, name_of(route)))
    }
}
