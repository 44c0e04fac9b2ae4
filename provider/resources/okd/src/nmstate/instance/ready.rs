//! Waiting for the operator's workloads.

use harmony_kubernetes::wait::{
    Condition, FAILURE_GRACE, Fleet, PodCounts, PodDiagnoser, Progress, RelatedObjects,
    RelatedWatch, Rollout, is_on_down_node, is_run_by,
};
use harmony_kubernetes::{Kind, Object, ObjectRef, kinds};
use serde_json::Value as Json;
use std::time::Duration;

/// The operator's workloads, whose namespace depends on how it was installed.
pub const WORKLOADS: [(Kind, &str); 2] = [
    (kinds::DAEMON_SET, "nmstate-handler"),
    (kinds::DEPLOYMENT, "nmstate-webhook"),
];
/// For a pod without a node, or one that keeps exiting.
const POD_GRACE: Duration = Duration::from_secs(120);

/// Only operators from 0.85 on report conditions, so this goes by the workloads.
pub struct Deployed {
    instance: ObjectRef,
    diagnoser: PodDiagnoser,
}

impl Deployed {
    pub fn new(instance: ObjectRef) -> Self {
        Self {
            instance,
            diagnoser: PodDiagnoser::new(POD_GRACE),
        }
    }

    /// The verdict on the worst of the workloads' pods, apart from those on nodes that are down.
    fn pods(&self, related: &RelatedObjects) -> Option<Progress> {
        let pods = related.of(kinds::POD).filter(|pod| {
            WORKLOADS
                .iter()
                .any(|(kind, name)| is_run_by(pod, kind.name, name))
                && !is_on_down_node(pod, related)
        });
        self.diagnoser
            .worst_allowing_exits(pods, related, Some(POD_GRACE))
    }
}

impl Condition for Deployed {
    fn subject(&self) -> &ObjectRef {
        &self.instance
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let workloads = WORKLOADS
            .into_iter()
            .map(|(kind, name)| RelatedWatch::from(kind.named("", name)).required());
        let pods = RelatedWatch::labelled(kinds::POD.all(""), "app=kubernetes-nmstate");
        workloads
            .chain([kinds::NODE.all("").into(), pods])
            .collect()
    }

    fn assess(&mut self, instance: Option<&Json>, related: &RelatedObjects) -> Progress {
        self.diagnoser.note_earlier_failures(related);
        let Some(instance) = instance else {
            return Progress::failed("It was deleted.", Duration::ZERO);
        };
        let [handlers, webhook] = WORKLOADS.map(|(kind, _)| {
            related
                .of(kind)
                .find(|it| !it.is_terminating())
                .unwrap_or(&Json::Null)
        });
        let selector = instance.at("/spec/nodeSelector").as_object();
        let is_selected = |labels: &Json| {
            selector
                .into_iter()
                .flatten()
                .all(|(key, value)| labels[key] == *value)
        };
        let pod = handlers.at("/spec/template/spec");
        let is_tolerated = |wanted: &Json| {
            pod.items("/tolerations")
                .iter()
                .any(|it| it["key"] == wanted["key"])
        };
        let is_current = is_selected(&pod["nodeSelector"])
            && instance.items("/spec/tolerations").iter().all(is_tolerated);
        let PodCounts { wanted, ready, .. } = PodCounts::of(handlers);
        // A node that is down excuses a handler only if it should run one.
        let down = related
            .of(kinds::NODE)
            .filter(|node| is_selected(node.at("/metadata/labels")))
            .map(|node| i64::from(!node.condition("Ready").is_true()))
            .sum();
        match instance.condition("Degraded") {
            _ if is_current && Fleet::is_complete(handlers, down) && wanted == 0 => {
                Progress::failed(
                    "No node has the labels of `node_selector` and only taints that `toleration` allows.",
                    Duration::from_secs(10),
                )
            }
            _ if is_current
                && Fleet::is_complete(handlers, down)
                && !webhook.is_null()
                && Rollout::is_complete(webhook) =>
            {
                Progress::Ready
            }
            degraded if degraded.is_true() && degraded.reason == "InternalError" => {
                Progress::failed(degraded.explanation(), FAILURE_GRACE)
            }
            _ if handlers.is_null() || !is_current => {
                Progress::unanswered("The operator has not deployed its handler. Is it running?")
            }
            _ => self.pods(related).unwrap_or_else(|| {
                Progress::pending(format!(
                    "{ready} of {wanted} handlers are ready, and the webhook may not be."
                ))
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nmstate::instance::NMSTATE;
    use harmony_kubernetes::backend::Live;
    use serde_json::json;

    fn is_ready_with_a_down_node(role: &str) -> bool {
        let selector = json!({ "role": "storage" });
        let handlers = json!({
            "kind": "DaemonSet",
            "metadata": { "generation": 1 },
            "spec": { "template": { "spec": { "nodeSelector": selector } } },
            "status": {
                "observedGeneration": 1, "desiredNumberScheduled": 3, "updatedNumberScheduled": 3,
                "numberReady": 2, "numberAvailable": 2,
            },
        });
        let webhook = json!({
            "kind": "Deployment",
            "metadata": { "generation": 1 },
            "spec": { "replicas": 1 },
            "status": { "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1 },
        });
        let node = json!({ "kind": "Node", "metadata": { "labels": { "role": role } } });
        let live = Live::from_iter([
            (
                kinds::DAEMON_SET.named("nmstate", "nmstate-handler"),
                handlers,
            ),
            (
                kinds::DEPLOYMENT.named("nmstate", "nmstate-webhook"),
                webhook,
            ),
            (kinds::NODE.named("", "down"), node),
        ]);
        let instance = json!({ "spec": { "nodeSelector": selector } });
        Deployed::new(NMSTATE.named("", "nmstate")).assess(Some(&instance), &live.related())
            == Progress::Ready
    }

    #[test]
    fn only_a_selected_node_that_is_down_excuses_a_handler() {
        assert!(is_ready_with_a_down_node("storage"));
        assert!(!is_ready_with_a_down_node("compute"));
    }
}
