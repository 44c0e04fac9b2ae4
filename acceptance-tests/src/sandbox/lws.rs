//! Plays LeaderWorkerSet's controller. As upstream, it makes one StatefulSet of leaders, and one of workers for each leader.

mod groups;
pub(super) mod pod_webhook;
mod sets;

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use serde_json::{Value, json};

use super::crds::{self, Crd};
use super::stand_in::{StandIn, owned_by};
use crate::kubectl::{Kubectl, kind, name_of, namespace_of};
use crate::text;

/// The kind, as [`Kubectl`] takes it.
pub const LEADER_WORKER_SET: &str = "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet";

pub(super) const CRD: Crd = Crd::namespaced(
    "leaderworkerset.x-k8s.io",
    "LeaderWorkerSet",
    "leaderworkersets",
);

const NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const REVISION: &str = "leaderworkerset.sigs.k8s.io/template-revision-hash";
const SIZE: &str = "leaderworkerset.sigs.k8s.io/size";
const SUBDOMAIN_POLICY: &str = "leaderworkerset.sigs.k8s.io/subdomainPolicy";
const SERVICE_PER_GROUP: &str = "UniquePerReplica";

/// What the real controller needs too.
pub(super) fn prepare(kubectl: &Kubectl) -> Result<()> {
    crds::install(kubectl, &[CRD])
}

pub(super) fn start(kubectl: &Kubectl) -> [StandIn; 2] {
    [sets::start(kubectl), groups::start(kubectl)]
}

fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["labels"][key])
}

fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Changes with everything that replaces the groups.
fn revision(set: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    for part in ["leaderWorkerTemplate", "networkConfig"] {
        set["spec"][part].to_string().hash(&mut hasher);
    }
    format!("{:x}", hasher.finish())
}

fn size(set: &Value) -> u64 {
    set["spec"]["leaderWorkerTemplate"]["size"]
        .as_u64()
        .unwrap_or(1)
}

fn has_service_per_group(set: &Value) -> bool {
    set["spec"]["networkConfig"]["subdomainPolicy"] == SERVICE_PER_GROUP
}

/// The StatefulSet that is named after its `owner`, which is the set or a leader. It inherits the set's labels and annotations.
fn stateful_set(set: &Value, owner: &Value, template: &Value, selector: &Value) -> Value {
    let mut template = template.clone();
    let mut labels = set["metadata"]["labels"].clone();
    for (key, value) in selector.as_object().into_iter().flatten() {
        template["metadata"]["labels"][key] = value.clone();
    }
    template["metadata"]["labels"][REVISION] = revision(set).into();
    template["metadata"]["annotations"][SIZE] = size(set).to_string().into();
    (labels[NAME], labels[REVISION]) = (name_of(set).into(), revision(set).into());
    json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet",
        "metadata": {
            "namespace": namespace_of(set), "name": name_of(owner), "ownerReferences": controlled_by(owner),
            "labels": labels, "annotations": set["metadata"]["annotations"],
        },
        "spec": {
            "serviceName": name_of(if has_service_per_group(set) { owner } else { set }),
            "podManagementPolicy": "Parallel", "selector": { "matchLabels": selector }, "template": template,
        },
    })
}

fn controlled_by(owner: &Value) -> Value {
    let mut references = owned_by(owner);
    references[0]["controller"] = true.into();
    references[0]["blockOwnerDeletion"] = true.into();
    references
}

/// Makes the headless Service that is named after its `owner`. As upstream, it accepts any Service of that name in its place.
fn ensure_service(kubectl: &Kubectl, owner: &Value, selector: &Value) -> Result<()> {
    let (namespace, name) = (namespace_of(owner), name_of(owner));
    if kubectl.find(kind::SERVICE, namespace, name)?.is_none() {
        kubectl.create(&json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": { "namespace": namespace, "name": name, "labels": { NAME: selector[NAME] }, "ownerReferences": controlled_by(owner) },
            "spec": { "clusterIP": "None", "selector": selector, "publishNotReadyAddresses": true },
        }))?;
    }
    Ok(())
}
