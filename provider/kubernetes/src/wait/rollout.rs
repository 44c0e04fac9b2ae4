//! Waiting for a Deployment.

use super::pod::PodDiagnoser;
use super::{Cause, Condition, FAILURE_GRACE, Progress, RelatedObjects, RelatedWatch, Report};
use crate::{Object, ObjectRef, kinds};
use k8s_openapi::api::apps::v1::DeploymentStatus;
use serde_json::Value as Json;
use std::time::Duration;

/// Every replica of a Deployment runs its current template and is available.
pub struct Rollout {
    deployment: ObjectRef,
    selector: String,
    diagnoser: PodDiagnoser,
    /// Whether the progress deadline has been seen unexpired: one that ran out in an earlier run proves nothing now.
    progressed: bool,
}

impl Rollout {
    /// `desired` is the Deployment as we write it. A pod may be without a node or a volume for `scheduling_grace`.
    pub fn new(deployment: ObjectRef, desired: &Json, scheduling_grace: Duration) -> Self {
        Self {
            deployment,
            selector: selector(desired),
            diagnoser: PodDiagnoser::new(scheduling_grace),
            progressed: false,
        }
    }

    /// Whether the Deployment's status is about its current generation, and says that the rollout is over.
    pub fn is_complete(deployment: &Json) -> bool {
        let status: DeploymentStatus = deployment.status();
        let wanted = deployment.count("/spec/replicas");
        let counts = [
            status.replicas,
            status.updated_replicas,
            status.available_replicas,
        ];
        deployment.is_observed()
            && counts
                .iter()
                .all(|count| i64::from(count.unwrap_or(0)) == wanted)
    }
}

/// The labels by which a workload finds its pods.
pub(super) fn selector(workload: &Json) -> String {
    let labels = workload
        .at("/spec/selector/matchLabels")
        .as_object()
        .into_iter()
        .flatten();
    labels
        .map(|(key, value)| format!("{key}={}", value.text("")))
        .collect::<Vec<_>>()
        .join(",")
}

/// The pod template, without the label that the controller adds to a ReplicaSet's copy.
fn template(object: &Json) -> Json {
    let mut template = object.at("/spec/template").clone();
    template
        .pointer_mut("/metadata/labels")
        .and_then(Json::as_object_mut)
        .map(|labels| labels.remove("pod-template-hash"));
    template
}

impl Condition for Rollout {
    fn subject(&self) -> &ObjectRef {
        &self.deployment
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let sources = [
            (kinds::REPLICA_SET, &*self.selector),
            (kinds::POD, &self.selector),
            (kinds::CLAIM, ""),
            (kinds::EVENT, ""),
        ];
        sources
            .map(|(kind, labels)| {
                RelatedWatch::labelled(kind.all(&self.deployment.namespace), labels)
            })
            .into()
    }

    fn assess(&mut self, deployment: Option<&Json>, related: &RelatedObjects) -> Progress {
        self.diagnoser.note_earlier_failures(related);
        let stuck =
            |cause, detail: String, grace| Progress::Stuck(Report::new(cause, detail), grace);
        let Some(deployment) = deployment.filter(|deployment| !deployment.is_terminating()) else {
            return stuck(
                Cause::Pending,
                "Someone deleted it.".to_owned(),
                Duration::ZERO,
            );
        };
        if Self::is_complete(deployment) {
            return Progress::Ready;
        }
        if deployment.at("/spec/paused") == true {
            let detail = "Its rollout is paused. Resume it with `kubectl rollout resume`.";
            return stuck(Cause::Pending, detail.to_owned(), Duration::ZERO);
        }

        // Not by revision: under `Recreate` that moves on only once the old pods are gone.
        let current = related
            .of(kinds::REPLICA_SET)
            .find(|set| set.is_owned_by(deployment) && template(set) == template(deployment));
        let refusal = current.unwrap_or(&Json::Null).condition("ReplicaFailure");
        if refusal.is_true() {
            return stuck(Cause::PodsRefused, refusal.message, FAILURE_GRACE);
        }
        // Pods on their way out still hold the GPU and the volume.
        let making_room = related.of(kinds::POD).any(Object::is_terminating);
        let pods = related
            .of(kinds::POD)
            .filter(|pod| current.is_some_and(|set| pod.is_owned_by(set)) && !pod.is_terminating());
        let pods: Vec<_> = pods.collect();
        if let Some(evicted) = self.diagnoser.evicted(pods.iter().copied()) {
            return evicted;
        }
        let mut report = match self.diagnoser.worst(pods, related, making_room) {
            Some(stuck @ Progress::Stuck(..)) => return stuck,
            // This comes after the pods, because every annotation, a create's heartbeat too, makes a new generation.
            _ if !deployment.is_observed() => {
                return Progress::unanswered("The Deployment controller has not seen the change.");
            }
            Some(Progress::Waiting(report)) => report,
            _ => {
                let status: DeploymentStatus = deployment.status();
                let wanted = deployment.count("/spec/replicas");
                let updated = status.updated_replicas.unwrap_or(0);
                let available = status.available_replicas.unwrap_or(0);
                Report::new(
                    Cause::Pending,
                    format!(
                        "Of {wanted} replicas, {updated} are updated and {available} available."
                    ),
                )
            }
        };
        let expired = deployment.condition("Progressing").reason == "ProgressDeadlineExceeded";
        self.progressed |= !expired;
        if expired && self.progressed {
            report.cause = Cause::TooSlow;
            report.detail = format!("Its progress deadline has passed. {}", report.detail);
            return Progress::Stuck(report, Duration::ZERO);
        }
        Progress::Waiting(report)
    }
}
