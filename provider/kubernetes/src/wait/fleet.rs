//! Waiting for a DaemonSet or a StatefulSet.

use super::pod::PodDiagnoser;
use super::pod_status::is_on_down_node;
use super::related_events::refused_pods;
use super::rollout::selector;
use super::{Condition, FAILURE_GRACE, Progress, RelatedObjects, RelatedWatch};
use crate::{Object, ObjectRef, kinds};
use k8s_openapi::api::apps::v1::{DaemonSetStatus, StatefulSetStatus};
use serde_json::Value as Json;
use std::time::Duration;

/// Every pod of a DaemonSet or StatefulSet runs its current template and is ready. A DaemonSet's pods on nodes that
/// are down do not count.
pub struct Fleet {
    workload: ObjectRef,
    selector: String,
    diagnoser: PodDiagnoser,
}

/// How far the rollout of a DaemonSet or StatefulSet has come.
pub struct PodCounts {
    /// The pods that it should have.
    pub wanted: i64,
    /// Those that run its current template.
    pub updated: i64,
    /// Those that are ready.
    pub ready: i64,
}

impl PodCounts {
    /// All are zero for a null workload.
    pub fn of(workload: &Json) -> Self {
        // A watched object may lack its `kind`. Only a StatefulSet has replicas.
        if let Some(wanted) = workload.at("/spec/replicas").as_i64() {
            let status: StatefulSetStatus = workload.status();
            return Self {
                wanted,
                updated: status.updated_replicas.unwrap_or(0).into(),
                ready: status.ready_replicas.unwrap_or(0).into(),
            };
        }
        let status: DaemonSetStatus = workload.status();
        Self {
            wanted: status.desired_number_scheduled.into(),
            updated: status.updated_number_scheduled.unwrap_or(0).into(),
            ready: status.number_available.unwrap_or(0).into(),
        }
    }
}

fn is_current(pod: &Json, workload: &Json) -> bool {
    match workload.annotation("deprecated.daemonset.template.generation") {
        "" => {
            let revision = workload.status::<StatefulSetStatus>().update_revision;
            pod.label("controller-revision-hash") == revision.unwrap_or_default()
        }
        generation => pod.label("pod-template-generation") == generation,
    }
}

impl Fleet {
    /// `desired` is the workload as we write it, or null if it is someone else's.
    pub fn new(workload: ObjectRef, desired: &Json, scheduling_grace: Duration) -> Self {
        Self {
            workload,
            selector: selector(desired),
            diagnoser: PodDiagnoser::new(scheduling_grace),
        }
    }

    /// Whether the rollout is over, but for `excused` pods.
    pub fn is_complete(workload: &Json, excused: i64) -> bool {
        let PodCounts {
            wanted,
            updated,
            ready,
        } = PodCounts::of(workload);
        // These strategies leave old pods running on purpose.
        let held_back = match workload.text("/spec/updateStrategy/type") {
            "OnDelete" => wanted,
            _ => workload.count("/spec/updateStrategy/rollingUpdate/partition"),
        };
        workload.is_observed()
            && (updated + held_back).min(ready) + excused >= wanted
            && (ready > 0 || wanted == 0)
    }
}

impl Condition for Fleet {
    fn subject(&self) -> &ObjectRef {
        &self.workload
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let namespace = &self.workload.namespace;
        let others = if self.workload.is(kinds::DAEMON_SET) {
            kinds::NODE.all("")
        } else {
            kinds::CLAIM.all(namespace)
        };
        let pods = RelatedWatch::labelled(kinds::POD.all(namespace), &self.selector);
        vec![pods, kinds::EVENT.all(namespace).into(), others.into()]
    }

    fn assess(&mut self, workload: Option<&Json>, related: &RelatedObjects) -> Progress {
        self.diagnoser.note_earlier_failures(related);
        let Some(workload) = workload else {
            return Progress::pending("It does not exist yet.");
        };
        if !workload.is_observed() {
            return Progress::unanswered("Its controller has not seen the change yet.");
        }
        let (down, pods): (Vec<_>, Vec<_>) = related
            .of(kinds::POD)
            .filter(|pod| pod.is_owned_by(workload))
            .partition(|pod| is_on_down_node(pod, related));
        let (pods, old): (Vec<_>, Vec<_>) = pods
            .into_iter()
            .filter(|pod| !pod.is_terminating())
            .partition(|pod| is_current(pod, workload));
        let verdict = self
            .diagnoser
            .worst(pods.iter().copied(), related, false)
            .filter(|it| *it != Progress::Ready);
        let PodCounts {
            wanted,
            updated,
            ready,
        } = PodCounts::of(workload);
        let excused = i64::try_from(down.len()).unwrap_or_default();
        let are_all_here = i64::try_from(pods.len()).unwrap_or_default() + excused >= wanted;
        if Self::is_complete(
            workload,
            if verdict.is_none() && are_all_here {
                excused
            } else {
                0
            },
        ) {
            return Progress::Ready;
        }
        let refusal = || {
            refused_pods(related, |involved| involved["uid"] == workload.uid())
                .filter(|_| !are_all_here)
        };
        let down: Vec<_> = down.iter().map(|pod| pod.text("/spec/nodeName")).collect();
        let mut detail = format!("Of {wanted} pods, {updated} are updated and {ready} ready.");
        if !down.is_empty() {
            detail += &format!(" The rollout waits for these nodes, which are down: {down:?}.");
        }
        verdict
            .or_else(refusal)
            .or_else(|| self.blocking_pod(workload, old, related))
            .unwrap_or_else(|| Progress::pending(detail))
    }
}

impl Fleet {
    /// A StatefulSet that starts its pods in order replaces none until it is ready, even after its template is mended.
    fn blocking_pod(
        &self,
        workload: &Json,
        old: Vec<&Json>,
        related: &RelatedObjects,
    ) -> Option<Progress> {
        if workload.text("/spec/podManagementPolicy") != "OrderedReady" {
            return None;
        }
        let Progress::Stuck(mut report, _) = self.diagnoser.worst(old, related, false)? else {
            return None;
        };
        report.detail += "\nIt has an earlier template, and a StatefulSet does not replace a pod that is not ready. Delete the pod.";
        Some(Progress::Stuck(report, FAILURE_GRACE))
    }
}
