//! What the kubelet reports of a pod and its containers.

use super::RelatedObjects;
use crate::{Object, kinds};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PodStatus};
use serde_json::Value as Json;

/// Whether all of a pod's containers have ended with success.
pub fn has_succeeded(pod: &Json) -> bool {
    pod.status::<PodStatus>().phase.as_deref() == Some("Succeeded")
}

/// Whether the workload of this kind and name runs the pod.
pub fn is_run_by(pod: &Json, kind: &str, name: &str) -> bool {
    let (kind, name) = match kind {
        "Deployment" => (
            "ReplicaSet",
            format!("{name}-{}", pod.label("pod-template-hash")),
        ),
        kind => (kind, name.to_owned()),
    };
    pod.item("/metadata/ownerReferences", "name", &name)["kind"] == kind
}

/// Whether its node is among the `related`, and not ready.
pub fn is_on_down_node(pod: &Json, related: &RelatedObjects) -> bool {
    let mut nodes = related.of(kinds::NODE);
    nodes
        .any(|node| node.name() == pod.text("/spec/nodeName") && !node.condition("Ready").is_true())
}

/// Whether one of `pods` is younger, and runs another template of the same workload.
pub(super) fn is_superseded(pod: &Json, pods: &[&Json]) -> bool {
    fn workload_and_template(pod: &Json) -> (&str, &str) {
        let owner = pod.text("/metadata/ownerReferences/0/name");
        match pod.label("pod-template-hash") {
            "" => (owner, pod.label("controller-revision-hash")),
            hash => (owner.trim_end_matches(hash), hash),
        }
    }
    let (workload, template) = workload_and_template(pod);
    let created = "/metadata/creationTimestamp";
    pods.iter().any(|other| {
        let (its_workload, its_template) = workload_and_template(other);
        its_workload == workload
            && its_template != template
            && other.text(created) > pod.text(created)
    })
}

/// The reason and message of a pod that has failed.
pub(super) fn failure(pod: &Json) -> Option<String> {
    let status: PodStatus = pod.status();
    (status.phase? == "Failed").then(|| {
        let message = status.message.unwrap_or_default();
        format!("{}: {}", status.reason.unwrap_or_default(), message.trim())
    })
}

/// The status of one container.
pub(super) struct Container {
    pub name: String,
    pub image: String,
    pub is_ready: bool,
    pub is_running: bool,
    /// Why it is not started, such as `CrashLoopBackOff`; empty unless it is waiting.
    pub waiting_reason: String,
    pub waiting_message: String,
    /// How it last ended.
    pub last_exit: Option<ContainerStateTerminated>,
    /// Whether that was a previous run, whose log must be asked for as such.
    pub has_previous_run: bool,
    /// How often it has ended.
    pub exits: i64,
}

/// The pod's init containers, and then the others.
pub(super) fn containers(pod: &Json) -> impl Iterator<Item = Container> + use<> {
    let status: PodStatus = pod.status();
    let lists = [status.init_container_statuses, status.container_statuses];
    lists.into_iter().flatten().flatten().map(Container::from)
}

impl From<ContainerStatus> for Container {
    fn from(status: ContainerStatus) -> Self {
        let state = status.state.unwrap_or_default();
        let waiting = state.waiting.unwrap_or_default();
        let previous_exit = status.last_state.and_then(|state| state.terminated);
        let has_previous_run = state.terminated.is_none() && previous_exit.is_some();
        let last_exit = state.terminated.or(previous_exit);
        // The restart count includes only exits after which the container was started again.
        let is_down = state.running.is_none() && last_exit.is_some();
        Self {
            name: status.name,
            image: status.image,
            is_ready: status.ready,
            is_running: state.running.is_some(),
            waiting_reason: waiting.reason.unwrap_or_default(),
            waiting_message: waiting.message.unwrap_or_default(),
            last_exit,
            has_previous_run,
            exits: i64::from(status.restart_count) + i64::from(is_down),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_a_younger_template_of_the_same_workload_supersedes_a_pod() {
        let pod = |deployment: &str, hash: &str, second: u8| {
            json!({"metadata": {
                "labels": {"pod-template-hash": hash}, "ownerReferences": [{"name": format!("{deployment}-{hash}")}],
                "creationTimestamp": format!("2030-01-01T00:00:0{second}Z"),
            }})
        };
        let old = pod("web", "a", 2);
        assert!(is_superseded(&old, &[&old, &pod("web", "b", 3)]));
        assert!(!is_superseded(
            &old,
            &[&pod("web", "a", 3), &pod("web", "b", 1), &pod("db", "b", 3)]
        ));
    }
}
