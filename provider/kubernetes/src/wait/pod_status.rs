//! What the kubelet reports of a pod and its containers.

use crate::Object;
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
