//! Plays the Operator Lifecycle Manager: catalogs here, Subscriptions in `resolver`.

mod csvs;
pub(super) mod packages;
mod resolver;

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::crds::{self, Crd};
use super::stand_in::{StandIn, owned_by};
use crate::kubectl::{Kubectl, kind, name_of, namespace_of};
use crate::{items, text};

/// Until then the status is about the catalog's earlier image.
const DELAY: Duration = Duration::from_millis(800);
pub(super) const GROUP: &str = "operators.coreos.com";

/// The kinds that the provider writes and reads, and the namespace of the global catalogs.
pub(super) fn prepare(kubectl: &Kubectl) -> Result<()> {
    let alpha = [
        Crd::namespaced(GROUP, "CatalogSource", "catalogsources"),
        Crd::namespaced(GROUP, "ClusterServiceVersion", "clusterserviceversions"),
        Crd::namespaced(GROUP, "InstallPlan", "installplans"),
        Crd::namespaced(GROUP, "Subscription", "subscriptions"),
    ];
    crds::install_as(kubectl, "v1alpha1", &alpha)?;
    crds::install(
        kubectl,
        &[Crd::namespaced(GROUP, "OperatorGroup", "operatorgroups")],
    )?;
    kubectl.namespace("openshift-marketplace")
}

pub(super) fn start(kubectl: &Kubectl) -> Result<[StandIn; 3]> {
    // The real package server is an aggregated API, which also lists the global catalogs in every namespace.
    let packages = Crd::namespaced(
        "packages.operators.coreos.com",
        "PackageManifest",
        "packagemanifests",
    );
    crds::install(kubectl, &[packages])?;
    Ok([
        catalogs(kubectl.clone()),
        resolver::start(kubectl.clone()),
        csvs::start(kubectl),
    ])
}

fn catalogs(kubectl: Kubectl) -> StandIn {
    let pods = kubectl.watch(kind::POD);
    StandIn::start(kubectl.watch(kind::CATALOG), move |catalog, memory, _| {
        let (namespace, name, spec) = (namespace_of(catalog), name_of(catalog), &catalog["spec"]);
        if memory.age_of(spec) < DELAY {
            return Ok(());
        }
        let wanted = format!("{name}-{}", catalog["metadata"]["generation"]);
        let is_its = |pod: &Value| {
            namespace_of(pod) == namespace && pod["metadata"]["labels"]["olm.catalogSource"] == name
        };
        for old in pods
            .all()
            .iter()
            .filter(|pod| is_its(pod) && name_of(pod) != wanted)
        {
            kubectl.delete(kind::POD, namespace, name_of(old))?;
        }
        let Some(pod) = pods.get(namespace, &wanted) else {
            return kubectl.create(&pod(catalog, &wanted)).map(drop);
        };
        let is_ready = items(&pod["status"]["conditions"])
            .any(|it| it["type"] == "Ready" && it["status"] == "True");
        let status = json!({ "connectionState": { "lastObservedState": if is_ready { "READY" } else { "TRANSIENT_FAILURE" } } });
        let is_news = status != memory.status;
        memory.report(&kubectl, catalog, status)?;
        // The package server follows the catalog.
        packages::ALL
            .iter()
            .filter(|_| is_ready && is_news)
            .try_for_each(|package| kubectl.apply(&package.manifest(catalog)).map(drop))
    })
}

fn pod(catalog: &Value, name: &str) -> Value {
    let (config, labels) = (
        &catalog["spec"]["grpcPodConfig"],
        json!({ "olm.catalogSource": name_of(catalog) }),
    );
    let resources =
        json!({ "requests": { "memory": config["memoryTarget"].as_str().unwrap_or("50Mi") } });
    // To extract a catalog, its image runs first, and OLM's own serves.
    let own = json!({ "name": "extract-content", "image": text(&catalog["spec"]["image"]) });
    let (image, first) = match config.get("extractContent") {
        Some(_) => ("example.test/opm:1", Some([own])),
        None => (text(&catalog["spec"]["image"]), None),
    };
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": { "namespace": namespace_of(catalog), "name": name, "labels": labels, "ownerReferences": owned_by(catalog) },
        "spec": {
            "containers": [{ "name": "registry-server", "image": image, "resources": resources }], "initContainers": first,
            "nodeSelector": config["nodeSelector"], "tolerations": config["tolerations"],
        },
    })
}
