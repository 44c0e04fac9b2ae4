//! Installs upstream CRDs where they are at hand, and schemaless ones otherwise.

use anyhow::Result;
use serde_json::{Value, json};

use crate::kubectl::{Kubectl, kind};
use crate::{eventually, items, optional_upstream_file, upstream_file};

/// The plurals of the kinds that upstream's data has no CRD for. They are always schemaless.
const ALWAYS_SCHEMALESS: [&str; 7] = [
    "apiservers",
    "argocds",
    "clusteroperators",
    "infrastructures",
    "packagemanifests",
    "securitycontextconstraints",
    "verticalpodautoscalers",
];

/// A custom kind.
pub(super) struct Crd {
    pub group: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub scope: &'static str,
}

pub(super) fn install(kubectl: &Kubectl, crds: &[Crd]) -> Result<()> {
    install_as(kubectl, "v1", crds)
}

pub(super) fn install_as(kubectl: &Kubectl, version: &str, crds: &[Crd]) -> Result<()> {
    for crd in crds {
        let upstream = if ALWAYS_SCHEMALESS.contains(&crd.plural) {
            None
        } else {
            let file = |folder: &str| format!("{folder}/{}_{}.yaml", crd.group, crd.plural);
            match upstream_file(&file("more-crds")) {
                Ok(found) => Some(found),
                Err(_) => optional_upstream_file(&file("crds"))?,
            }
        };
        kubectl.create(&match upstream {
            Some(file) => serde_saphyr::from_str(&std::fs::read_to_string(file)?)?,
            None => crd.schemaless(version),
        })?;
    }
    await_served(kubectl, version, crds)
}

/// For kinds that a real controller must be able to watch, and that no scenario uses.
pub(super) fn install_schemaless(kubectl: &Kubectl, version: &str, crds: &[Crd]) -> Result<()> {
    for crd in crds {
        kubectl.create(&crd.schemaless(version))?;
    }
    await_served(kubectl, version, crds)
}

fn await_served(kubectl: &Kubectl, version: &str, crds: &[Crd]) -> Result<()> {
    for crd in crds {
        eventually(&crd.name(), || {
            let live = kubectl.get(kind::CRD, "", &crd.name())?;
            let established = items(&live["status"]["conditions"])
                .any(|c| c["type"] == "Established" && c["status"] == "True");
            Ok(established
                .then(|| {
                    kubectl
                        .raw(&format!("/apis/{}/{version}/{}", crd.group, crd.plural))
                        .ok()
                })
                .flatten())
        })?;
    }
    Ok(())
}

impl Crd {
    pub(super) const fn namespaced(
        group: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self {
            group,
            kind,
            plural,
            scope: "Namespaced",
        }
    }

    pub(super) const fn global(
        group: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self {
            group,
            kind,
            plural,
            scope: "Cluster",
        }
    }

    pub(super) fn is_installed(&self, kubectl: &Kubectl) -> Result<bool> {
        Ok(kubectl.find(kind::CRD, "", &self.name())?.is_some())
    }

    fn name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    fn subresources(&self) -> Value {
        match self.kind {
            "Application" => Value::Null,
            "LeaderWorkerSet" => {
                let scale = json!({ "specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.hpaPodSelector" });
                json!({ "status": {}, "scale": scale })
            }
            _ => json!({ "status": {} }),
        }
    }

    fn schemaless(&self, version: &str) -> Value {
        let anything = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            // Groups under k8s.io are refused without this annotation.
            "metadata": { "name": self.name(), "annotations": { "api-approved.kubernetes.io": "unapproved, a stand-in" } },
            "spec": {
                "group": self.group,
                "scope": self.scope,
                "names": { "kind": self.kind, "plural": self.plural },
                "versions": [{
                    "name": version, "served": true, "storage": true,
                    "subresources": self.subresources(),
                    "schema": { "openAPIV3Schema": anything },
                }],
            },
        })
    }
}
